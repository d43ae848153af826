"""One onnxruntime session on one device."""

import time
from collections.abc import Sequence

import numpy as np

from mlpserve.errors import DeviceUnavailable, ModelFault, Remark
from mlpserve.model import devices
from mlpserve.model.devices import Device
from mlpserve.schema import Matrix

# Beyond this, a layer's activations leave the CPU's cache and rows per second fall several times.
PIECE_ROWS = 1024

_INPUT_TYPES = {"tensor(double)": np.float64, "tensor(float)": np.float32}
_TIMED_ROWS = 128


class Engine:
    """Runs a graph. `run` may be called from several threads at once."""

    def __init__(
        self, graph: bytes, outputs: Sequence[str], sample: Matrix, device: str = "cpu"
    ) -> None:
        """Open the graph and warm it up on `sample`, a few rows of its input.

        Raises `DeviceUnavailable` if `device` is a GPU that cannot run it, else `ModelFault`.
        """
        self._outputs = list(outputs)
        index, reason = devices.gpu_index(device), "it was asked for"
        if index is not None:
            try:
                self._open_cuda(graph, index, sample)
            except DeviceUnavailable as error:
                if device != "auto":
                    raise
                index, reason = None, str(error)
            else:
                reason = "a session ran on it" if device == "auto" else reason
        if index is None:
            self._open_cpu(graph)
        self.device = Device("cpu" if index is None else f"cuda:{index}", reason)
        self._call_seconds = self._time(sample[:1])
        full = self._time(np.resize(sample, (_TIMED_ROWS, sample.shape[1])))
        self._row_seconds = max(full - self._call_seconds, 0) / (_TIMED_ROWS - 1)

    def seconds(self, rows: int) -> float:
        """How long `run` should take, from timings at warm-up."""
        return self._call_seconds + rows * self._row_seconds

    def run(self, inputs: Matrix) -> Matrix:
        """`[rows, columns]` to `[outputs, rows]` of finite numbers, or `ModelFault`."""
        values = np.empty((len(self._outputs), len(inputs)))
        for at in range(0, len(inputs), PIECE_ROWS):
            piece = inputs[at : at + PIECE_ROWS].astype(self.input_type, copy=False)
            try:
                results = self._session.run(self._outputs, {self._input: piece})
            except Exception as error:  # onnxruntime's errors share no narrower base
                raise ModelFault(f"the model failed: {error}") from None
            for index, result in enumerate(results):
                if result.size != len(piece):
                    count = f"{result.size:,} values for {len(piece):,} rows"
                    raise ModelFault(f"the model returned {count}")
                values[index, at : at + PIECE_ROWS] = result.ravel()
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).all(axis=0).argmin())
            raise ModelFault.of([Remark(row, None, "the model's answer is not a finite number")])
        return values

    def _open_cpu(self, graph: bytes) -> None:
        try:
            self._session = devices.cpu_session(graph)
        except Exception as error:
            raise ModelFault(f"onnxruntime cannot load the model: {error}") from None
        self._find_input()

    def _open_cuda(self, graph: bytes, index: int, sample: Matrix) -> None:
        self._session = devices.cuda_session(graph, index)
        self._find_input()
        try:
            self.run(sample)
        except ModelFault as error:
            raise DeviceUnavailable(f"on cuda:{index}, {error}") from None

    def _find_input(self) -> None:
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _INPUT_TYPES:
            raise ModelFault("the model must take one input, of float32 or float64")
        self._input, self.input_type = inputs[0].name, _INPUT_TYPES[inputs[0].type]

    def _time(self, inputs: Matrix) -> float:
        timings = []
        for _ in range(3):
            start = time.perf_counter()
            self.run(inputs)
            timings.append(time.perf_counter() - start)
        return min(timings)
