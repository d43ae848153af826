"""One onnxruntime session, run on rows."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from mlpserve.errors import ModelFault, Remark
from mlpserve.features.encoded import Matrix
from mlpserve.inference import devices

# Beyond this, a layer's activations leave the CPU's cache and rows per second fall several times.
PIECE_ROWS = 1024

_INPUT_TYPES = {"tensor(double)": np.float64, "tensor(float)": np.float32}
_TIMED_ROWS = 128


class Engine:
    """Runs a graph on the CPU. `run` may be called from several threads at once."""

    piece_rows = PIECE_ROWS
    on_gpu = False
    fault: str | None = None  # why the device failed the latest batch, if it did

    def __init__(self, graph: bytes, outputs: Sequence[str], sample: Matrix) -> None:
        """Open the graph and warm it up on `sample`, a few input rows. Raises `ModelFault`."""
        self._outputs, self._sample = list(outputs), sample
        # This runs batches too long for the event loop. It starts on first use, and ends with the
        # engine.
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="engine")
        self._session = self._open(graph)
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _INPUT_TYPES:
            raise ModelFault("the model must take one input, of float32 or float64")
        self._input, self.input_type = inputs[0].name, _INPUT_TYPES[inputs[0].type]
        self._call_seconds = self.measure(1)
        more = max(self.measure(_TIMED_ROWS) - self._call_seconds, 0)
        self._row_seconds = more / (_TIMED_ROWS - 1)

    def seconds(self, rows: int) -> float:
        """Estimate how long `run` will take, from timings at warm-up."""
        return self._call_seconds + rows * self._row_seconds

    def measure(self, rows: int) -> float:
        """Return the seconds taken by the fastest of three runs on this many rows."""
        inputs, timings = np.resize(self._sample, (rows, self._sample.shape[1])), []
        for _ in range(3):
            start = time.perf_counter()
            self.run(inputs)
            timings.append(time.perf_counter() - start)
        return min(timings)

    def run(self, inputs: Matrix) -> Matrix:
        """Map `[rows, columns]` to finite `[outputs, rows]`, or raise `ModelFault`."""
        size = self.piece_rows
        if len(inputs) <= size:
            values = self._run_piece(inputs)
        else:
            starts = range(0, len(inputs), size)
            values = np.hstack([self._run_piece(inputs[at : at + size]) for at in starts])
        if 0 in (finite := np.isfinite(values)).tobytes():  # quicker than `all()` for a few rows
            row = int(finite.all(axis=0).argmin())
            raise ModelFault.of([Remark(row, None, "the model's answer is not a finite number")])
        return values

    def _open(self, graph: bytes) -> ort.InferenceSession:
        try:
            return devices.cpu_session(graph)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise ModelFault(f"onnxruntime cannot load the model: {error}") from None

    def _run_piece(self, piece: Matrix) -> Matrix:
        feed = {self._input: np.asarray(piece, self.input_type)}
        try:
            # The public `run` adds only redundant checks, which take a third of a small batch's
            # time.
            results = self._session._sess.run(self._outputs, feed, None)
        except Exception as error:
            raise ModelFault(f"the model failed: {error}") from None
        return stack(results, len(piece))


def stack(results: Sequence[NDArray[Any]], rows: int) -> Matrix:
    """Copy a graph's outputs into one `[outputs, rows]`."""
    for result in results:
        if result.size != rows:
            raise ModelFault(f"the model returned {result.size:,} values for {rows:,} rows")
    if len(results) == 1:
        return results[0].astype(np.float64).reshape(1, rows)
    return np.concatenate(results, None, dtype=np.float64).reshape(-1, rows)
