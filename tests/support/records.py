"""Records written as a server writes them, with no server."""

import numpy as np
import pyarrow as pa

from mlpserve.records.actuals import store_actuals
from mlpserve.records.layout import TARGET_KEY, column_of
from mlpserve.records.segments import TIMESTAMP, SegmentWriter, microseconds


def record(records, ids, predictions, features=None, *, version=1, width=None, time=None):
    """One file. With `width`, intervals reach that far either side. `time` is in microseconds."""
    predictions = np.asarray(predictions, dtype=float)
    columns = {
        "_id": pa.array([None if one is None else str(one) for one in ids], pa.string()),
        "_time": pa.array(
            np.zeros(len(predictions), int) + (microseconds() if time is None else time), TIMESTAMP
        ),
        "_version": np.full(len(predictions), version),
        **{column_of(name): values for name, values in (features or {}).items()},
        "prediction": predictions,
    }
    if width is not None:
        columns |= {"lower": predictions - width, "upper": predictions + width}
    table = pa.table(columns, metadata={TARGET_KEY: "power"})
    SegmentWriter(records.predictions(str(version))).append(table)


def label(records, ids, values):
    store_actuals(records, [*map(str, ids)], np.asarray(values, dtype=float))
