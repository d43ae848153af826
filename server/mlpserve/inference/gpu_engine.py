"""The engine for a GPU: one thread, and buffers that are bound once for each size of batch."""

import math
import threading
from collections.abc import Callable, Sequence

import numpy as np
import onnxruntime as ort

from mlpserve.errors import DeviceFault, ModelFault
from mlpserve.features.encoded import Matrix
from mlpserve.inference.devices import CUDA
from mlpserve.inference.engine import Engine, stack

GPU_PIECE_ROWS = 16_384
_SMALLEST_BUCKET = 16


def bucket_for(rows: int) -> int:
    """The power of two that a batch is padded to, so that the device sees few shapes."""
    return max(_SMALLEST_BUCKET, 1 << (rows - 1).bit_length())


def rows_that_fit(graph: bytes, memory_mb: int) -> int:
    """Return the largest bucket that is sure to run within this much GPU memory.

    It assumes that all intermediate tensors are held at once. It then reserves as much again for
    the smaller buckets, whose blocks onnxruntime's arena keeps.
    """
    import onnx  # slow to import, and a CPU never needs it

    model = onnx.load_model_from_string(graph)
    weights = {tensor.name for tensor in model.graph.initializer}
    for value in model.graph.input:
        if value.name not in weights and value.type.tensor_type.shape.dim:
            value.type.tensor_type.shape.dim[0].dim_value = _SMALLEST_BUCKET
    del model.graph.value_info[:]
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    tensors = [v.type.tensor_type for v in inferred.value_info if v.name not in weights]
    held = sum(
        math.prod(size.dim_value or _SMALLEST_BUCKET for size in tensor.shape.dim)
        * (4 if tensor.elem_type == onnx.TensorProto.FLOAT else 8)
        for tensor in tensors
    )
    rows = (memory_mb * 2**20 - len(graph)) * _SMALLEST_BUCKET // max(2 * held, 1)
    return min(max(bucket_for(max(rows, 0) + 1) // 2, _SMALLEST_BUCKET), GPU_PIECE_ROWS)


class _Bucket:
    """One batch size's I/O binding: a device input, its host staging copy, and host outputs."""

    def __init__(
        self, session: ort.InferenceSession, outputs: list[str], staged: Matrix, gpu: int
    ) -> None:
        self._session, self._staged = session, staged
        self._name = name = session.get_inputs()[0].name
        memory = ("cuda", gpu) if session.get_providers()[0] == CUDA else ("cpu", 0)
        self._input = ort.OrtValue.ortvalue_from_shape_and_type(staged.shape, staged.dtype, *memory)
        # An ordinary run gives each output's shape and type, and warms this shape's kernels.
        self._results = [result.copy() for result in session.run(outputs, {name: staged})]
        self._binding = session.io_binding()
        for output, result in zip(outputs, self._results, strict=True):
            self._binding.bind_output(
                output, "cpu", 0, result.dtype, result.shape, result.ctypes.data
            )

    def run(self, piece: Matrix) -> Matrix:
        # The padding repeats a row of this batch, so that no earlier request can affect it.
        self._staged[: len(piece)], self._staged[len(piece) :] = piece, piece[-1]
        self._input.update_inplace(self._staged)
        # Bind it on each run, because binding copies the input if a node on the CPU reads it.
        self._binding.bind_ortvalue_input(self._name, self._input)
        self._binding.synchronize_inputs()
        self._session.run_with_iobinding(self._binding)
        self._binding.synchronize_outputs()
        return stack(self._results, len(self._staged))[:, : len(piece)].copy()


class BoundEngine(Engine):
    """Any thread may call `run`, but the session is only ever used on `thread`.

    It works on any provider, which is how it is tested without a GPU.
    """

    on_gpu = True

    def __init__(
        self,
        graph: bytes,
        outputs: Sequence[str],
        sample: Matrix,
        open_session: Callable[[bytes], ort.InferenceSession],
        gpu: int = 0,
        piece_rows: int = GPU_PIECE_ROWS,
    ) -> None:
        self._open_session, self._gpu, self.piece_rows = open_session, gpu, piece_rows
        self._buckets: dict[int, _Bucket] = {}
        super().__init__(graph, outputs, sample)

    def _open(self, graph: bytes) -> ort.InferenceSession:
        self._owner = self.thread.submit(threading.get_ident).result()
        return self.thread.submit(self._open_session, graph).result()

    def _run_piece(self, piece: Matrix) -> Matrix:
        if threading.get_ident() != self._owner:
            return self.thread.submit(self._run_piece, piece).result()
        size = bucket_for(len(piece))
        try:
            if size not in self._buckets:
                staged = np.resize(self._sample, (size, piece.shape[1])).astype(self.input_type)
                self._buckets[size] = _Bucket(self._session, self._outputs, staged, self._gpu)
            values = self._buckets[size].run(piece)
        except ModelFault:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base
            self._buckets.pop(size, None)
            self.fault = f"the GPU failed: {error}"
            raise DeviceFault(self.fault) from None
        self.fault = None
        return values
