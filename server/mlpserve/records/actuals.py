"""Actual values on their way to the disk."""

import numpy as np
import pyarrow as pa

from mlpserve.features.encoded import Matrix
from mlpserve.records.layout import ACTUAL, ID, TIME, ModelRecords
from mlpserve.records.segments import TIMESTAMP, SegmentWriter, microseconds


def actuals_table(ids: list[str], values: Matrix) -> pa.Table:
    """Stamped with the present time: of several values for one id, the latest counts."""
    times = pa.array(np.full(len(ids), microseconds()), TIMESTAMP)
    return pa.table({ID: pa.array(ids, pa.string()), TIME: times, ACTUAL: values})


def store_actuals(records: ModelRecords, ids: list[str], values: Matrix) -> None:
    """Write one file, which is on the disk when this returns. Raises `OSError`."""
    SegmentWriter(records.actuals).append(actuals_table(ids, values))
