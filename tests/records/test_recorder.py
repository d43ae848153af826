"""The recorder of predictions, with a disk that does not answer."""

import threading

import numpy as np
import pandas as pd

from mlpserve.features.validator import Validator
from mlpserve.records.segments import SegmentWriter
from mlpserve.serving.monitoring.metrics import Metrics
from mlpserve.serving.recording import predictions
from tests.support import bundles


def test_a_stuck_disk_blocks_no_batch_and_memory_stays_bounded(tmp_path, monkeypatch):
    stuck, answers, append = threading.Event(), threading.Event(), SegmentWriter.append

    def hang(writer, table):
        stuck.set()
        answers.wait(30)
        return append(writer, table)

    monkeypatch.setattr(SegmentWriter, "append", hang)
    monkeypatch.setattr(predictions, "_MOST_BYTES", 100_000)
    monkeypatch.setattr(predictions, "_STALLED_SECONDS", 0)
    metrics, rows = Metrics(), Validator(bundles.NUMERIC).rows([[1, 1, 1]] * 100)
    recorder = predictions.PredictionRecorder(tmp_path / "records", metrics, lambda size: None)
    record = recorder.of(bundles.publish(tmp_path, "m"))
    record([rows], rows.matrix, np.ones((1, 100)))
    recorder.flush()
    assert stuck.wait(30)
    for _ in range(99):
        record([rows], rows.matrix, np.ones((1, 100)))
    (lost,) = metrics.series("records_lost", "m", "1")
    assert recorder.stalled and lost > 8000 and recorder.waiting_rows == 10_000 - lost
    answers.set()
    recorder.flush().result(30)
    written = len(pd.read_parquet(tmp_path / "records/m/predictions"))
    assert [written] == [10_000 - lost] == metrics.series("records_written", "m", "1")
