"""Everything that is counted or kept about one version's batches: metrics, drift and records."""

from collections.abc import Callable

import numpy as np

from mlpserve.bundles.bundle import Bundle
from mlpserve.features.encoded import Matrix
from mlpserve.features.validator import Rows
from mlpserve.serving.batch import Batch
from mlpserve.serving.monitoring.drift import Window
from mlpserve.serving.monitoring.metrics import ROWS, SECONDS, Metrics, observe

# Takes the rows of some requests, those rows as one matrix, and their `[outputs, rows]`.
Record = Callable[[list[Rows], Matrix, Matrix], None]


class BatchObserver:
    """Called on the event loop, once for each batch, after its replies have been handed over."""

    def __init__(
        self, bundle: Bundle, metrics: Metrics, drift_rows: int, record: Record | None = None
    ) -> None:
        def series(family: str, *labels: str) -> list[float]:
            return metrics.series(family, bundle.name, bundle.version, *labels)

        self._record = record
        self.window = Window(bundle.manifest, drift_rows)
        self._queue_seconds, self._engine_seconds = (
            series("queue_seconds"),
            series("engine_seconds"),
        )
        self._rows, self._warnings = series("batch_rows"), series("warnings")
        self.faults = series("engine_faults")
        # For each transport, the series in which a request counts its success and its latency.
        self.successes = {
            transport: (series("requests", transport, "ok"), series("request_seconds", transport))
            for transport in ("rest", "grpc")
        }

    def ran(self, batch: Batch, values: Matrix, warnings: int, seconds: float, now: float) -> None:
        """`values` is `[outputs, rows]`, and `seconds` the model's time."""
        encoded = batch.encoded
        observe(self._queue_seconds, SECONDS, batch.waited)
        observe(self._engine_seconds, SECONDS, seconds)
        observe(self._rows, ROWS, len(encoded))
        self._warnings[0] += warnings
        if not batch.observed:
            parts = [request.rows for request in batch.requests]
            kept = np.repeat([rows.observed for rows in parts], [rows.count for rows in parts])
            encoded, values = encoded[kept], values[:, kept]
        self.window.add(encoded, values[0], now)
        if self._record and len(encoded):
            self._record([one.rows for one in batch.requests if one.rows.observed], encoded, values)
