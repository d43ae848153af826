"""Opening an onnxruntime session that really runs where it says."""

import re
from dataclasses import dataclass

import onnxruntime as ort

from mlpserve.errors import DeviceUnavailable, InvalidInput, quote

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

# The variable set in `mlpserve/__init__.py` comes too late if the caller imported it first.
ort.disable_telemetry_events()


@dataclass(frozen=True)
class Device:
    name: str  # "cpu" or "cuda:N"
    reason: str


def gpu_index(request: str) -> int | None:
    """The GPU to try for `auto`, `cpu`, `cuda` or `cuda:N`."""
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]{1,3}))?", request)
    if not match:
        raise InvalidInput(f"the device {quote(request)} is not auto, cpu, cuda or cuda:N")
    return None if request == "cpu" else int(match[1] or 0)


def require_cuda() -> None:
    if CUDA not in ort.get_available_providers():
        raise DeviceUnavailable(
            "this build of onnxruntime has no CUDA provider; a GPU needs onnxruntime-gpu"
        )


def cpu_session(graph: bytes) -> ort.InferenceSession:
    return ort.InferenceSession(graph, _options(), providers=[CPU], enable_fallback=0)


def cuda_session(graph: bytes, index: int) -> ort.InferenceSession:
    """A session with every node on the GPU. onnxruntime's quiet fall-backs are all turned off."""
    require_cuda()
    ort.preload_dlls()
    options = _options()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    # TF32 keeps 10 bits of each operand, so its answers would differ from the CPU's.
    provider = (CUDA, {"device_id": index, "use_tf32": 0})
    try:
        session = ort.InferenceSession(graph, options, providers=[provider], enable_fallback=0)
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
