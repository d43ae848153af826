"""Opens onnxruntime sessions, and verifies that each runs on the device that was asked for."""

import ctypes
import io
import re
from contextlib import redirect_stdout
from functools import cache
from importlib import metadata

import onnxruntime as ort

from mlpserve.errors import DeviceUnavailable

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
GPU_INSTALL = (
    "pip uninstall -y onnxruntime onnxruntime-gpu && "
    'pip install "onnxruntime-gpu[cuda,cudnn]==1.32.*"'
)
# The operators that hold a model's weights. Others, such as Shape and Scaler, may stay on the CPU.
_HEAVY = re.compile("MatMul|Gemm|Conv|Einsum|Regressor|TreeEnsemble")

# The variable set in `mlpserve/__init__.py` comes too late if the caller imported it first.
ort.disable_telemetry_events()


def require_cuda() -> None:
    if CUDA in ort.get_available_providers():
        return
    cause = "this build of onnxruntime has no CUDA provider"
    if any(metadata.distributions(name="onnxruntime-gpu")):
        cause += ", since onnxruntime has overwritten the files of onnxruntime-gpu"
    raise DeviceUnavailable(f"{cause}; for a GPU, run: {GPU_INSTALL}")


@cache
def gpu_count() -> int:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves visible. onnxruntime has no call for this."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def cpu_session(graph: bytes) -> ort.InferenceSession:
    options = _options()
    options.enable_mem_pattern = False  # It plans for each batch size, and touches more memory.
    return ort.InferenceSession(graph, options, providers=[CPU], enable_fallback=0)


def cuda_session(graph: bytes, index: int, memory_mb: int) -> ort.InferenceSession:
    """A session whose layers all run on the GPU. It never falls back to the CPU as a whole."""
    load_failure = _load_cuda_libraries()
    options = _options()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings = {
        "device_id": index,
        "use_tf32": 0,  # it keeps 10 bits of each operand, so answers would differ from the CPU's
        "gpu_mem_limit": memory_mb * 2**20,
        "arena_extend_strategy": "kSameAsRequested",
    }
    try:
        session = ort.InferenceSession(graph, options, [(CUDA, settings), CPU], enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise DeviceUnavailable(f"cuda:{index} cannot run the model: {error}") from None
    if session.get_providers()[0] != CUDA:
        cause = f": {load_failure}" if load_failure else ""
        raise DeviceUnavailable(f"onnxruntime could not load its CUDA libraries{cause}")
    if heavy := [*filter(_HEAVY.search, operators_on_cpu(session))]:
        raise DeviceUnavailable(f"onnxruntime cannot run the model's {', '.join(heavy)} on CUDA")
    return session


def operators_on_cpu(session: ort.InferenceSession) -> list[str]:
    """The kinds of node that a `cuda_session` leaves to the CPU."""
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == CPU]
    return sorted({node.op_type for part in parts for node in part.get_nodes()})


@cache
def _load_cuda_libraries() -> str:
    """Load them and return the first failure, which onnxruntime would print to standard output."""
    ort.set_default_logger_severity(3)  # Otherwise each session warns about plug-in providers.
    with redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls()
    return printed.getvalue().partition("\n")[0]


def _options() -> ort.SessionOptions:
    options = ort.SessionOptions()
    # Workers and pieces provide the parallelism. A thread pool would spin, and ignore CPU quotas.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # every failure is also raised
    return options
