"""Opening an onnxruntime session that really runs where it says."""

import ctypes
from functools import cache
from importlib import metadata

import onnxruntime as ort

from mlpserve.errors import DeviceUnavailable

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
GPU_INSTALL = (
    'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'
)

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
    return ort.InferenceSession(graph, _options(), providers=[CPU], enable_fallback=0)


def cuda_session(graph: bytes, index: int, memory_mb: int) -> ort.InferenceSession:
    """A session with every node on the GPU. onnxruntime's quiet fall-backs are all turned off."""
    ort.preload_dlls()
    options = _options()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    settings = {
        "device_id": index,
        "use_tf32": 0,  # it keeps 10 bits of each operand, so answers would differ from the CPU's
        "gpu_mem_limit": memory_mb * 2**20,
        "arena_extend_strategy": "kSameAsRequested",
    }
    try:
        session = ort.InferenceSession(graph, options, [(CUDA, settings)], enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise DeviceUnavailable(f"cuda:{index} cannot run the model: {error}") from None
    if session.get_providers()[0] != CUDA:
        raise DeviceUnavailable("onnxruntime could not load its CUDA libraries")
    return session


def _options() -> ort.SessionOptions:
    options = ort.SessionOptions()
    # Cores are used through workers and pieces. A pool would spin, and ignore CPU quotas.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # every failure is also raised
    return options
