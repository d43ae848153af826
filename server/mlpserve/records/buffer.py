"""One version's answered rows, held in memory until they are written."""

from collections.abc import Sequence
from operator import length_hint

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mlpserve.bundles.manifest import Manifest
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Feature
from mlpserve.features.validator import Rows
from mlpserve.records.layout import ID, MODEL_VERSION, TARGET_KEY, TIME, column_of
from mlpserve.records.segments import TIMESTAMP

_OBJECT_BYTES = 64  # roughly what Python takes for a short string, and a place in a list for it
_BATCH_BYTES = 400


class RowBuffer:
    """`add` runs on the event loop, so it only copies. `table` runs later, on another thread."""

    def __init__(self, version: str, manifest: Manifest) -> None:
        self._version, self._manifest = version, manifest
        self.rows = 0
        self._encoded: list[Matrix] = []
        self._values: list[Matrix] = []
        self._times: list[int] = []
        self._ids: list[str | None] = []
        features = manifest.model_schema.features
        self._sent: dict[int, list[object]] = {
            column: [] for column, feature in enumerate(features) if not feature.numeric
        }

    def add(self, parts: Sequence[Rows], encoded: Matrix, values: Matrix, time: int) -> int:
        """Take one batch, whose requests had these rows. Returns about how many bytes it holds."""
        first, ids = self.rows, self._ids
        for rows in parts:
            ids += rows.ids or [None] * rows.count
        text = sum(map(length_hint, ids[first:]))
        for column, values_sent in self._sent.items():
            for rows in parts:
                values_sent += rows.sent[column]  # type: ignore[index]
            text += sum(map(length_hint, values_sent[first:]))
        # A copy, since the batch may be a view that keeps a whole request's body alive.
        self._encoded.append(encoded.astype(np.float64))
        self._values.append(values)
        self._times.append(time)
        self.rows += len(encoded)
        objects = len(encoded) * (1 + len(self._sent))
        return _BATCH_BYTES + 8 * (encoded.size + values.size) + _OBJECT_BYTES * objects + text

    def table(self) -> pa.Table:
        """Numbers as the model read them, and other features as the text that was sent."""
        schema, values = self._manifest.model_schema, np.hstack(self._values)
        times = np.repeat(self._times, [*map(len, self._encoded)])
        columns = {
            ID: pa.array(self._ids, pa.string()),
            TIME: pa.array(times, TIMESTAMP),
            MODEL_VERSION: pa.repeat(int(self._version), self.rows),
        }
        for at, encoded in enumerate(np.vstack(self._encoded).T):
            missing = np.isnan(encoded)
            column = (
                _text(schema.features[at], self._sent[at], missing)
                if at in self._sent
                else pa.array(encoded, mask=missing)
            )
            columns[column_of(schema.names[at])] = column
        columns |= zip(self._manifest.outputs, values, strict=True)
        table = pa.table(columns, metadata={TARGET_KEY: schema.target or ""})
        answered = ~np.isnan(values[0])  # The model can fail on one request of a batch.
        return table if answered.all() else table.filter(answered)


def _text(feature: Feature, sent: list[object], missing: NDArray[np.bool_]) -> pa.Array:
    try:
        return pa.array(sent, pa.string(), missing)
    except pa.ArrowException:  # Some were sent as numbers, or as true and false.
        pairs = zip(sent, missing.tolist(), strict=True)
        texts = [one if gone or type(one) is str else feature.as_text(one) for one, gone in pairs]
        return pa.array(texts, pa.string(), missing)
