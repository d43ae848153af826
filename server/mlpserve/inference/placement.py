"""Which device a model runs on. Pure policy: the measurements are made elsewhere."""

import re
from dataclasses import dataclass

from mlpserve.errors import DeviceUnavailable, InvalidInput, quote

GPU_MEMORY_MB = 2048


@dataclass(frozen=True)
class Workload:
    """What the model will be asked to do, and by whom."""

    batch_rows: int = 1024  # a typical full batch
    cores: int = 1  # how many such batches the CPU would run at once
    worker: int = 0  # which of a server's processes this is
    gpu_memory_mb: int = GPU_MEMORY_MB


@dataclass(frozen=True)
class Device:
    name: str  # "cpu" or "cuda:N"
    reason: str
    # Milliseconds for a batch of `timed_rows` on each, wherever CUDA could be tried.
    timed_rows: int | None = None
    cpu_ms: float | None = None
    cuda_ms: float | None = None


ASKED_FOR = "it was asked for"


def check_request(request: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", request):
        raise InvalidInput(f"the device {quote(request)} is not auto, cpu, cuda or cuda:N")


def gpu_for(request: str, worker: int, gpus: int) -> int:
    """The GPU to try. Unless one is named, workers take the visible ones in turn."""
    if not gpus:
        raise DeviceUnavailable("the NVIDIA driver shows no GPU")
    named = request.partition(":")[2]
    if named and int(named) >= gpus:
        raise DeviceUnavailable(f"there is no {request}: the last visible GPU is cuda:{gpus - 1}")
    return int(named) if named else worker % gpus


def choose(
    request: str, gpu: int, load: Workload, cpu_seconds: float, gpu_seconds: float
) -> Device:
    """Choose the device from a batch's time on each. Both are known to give correct answers."""
    cpu_ms, cuda_ms = round(cpu_seconds / load.cores * 1000, 4), round(gpu_seconds * 1000, 4)
    name, reason = f"cuda:{gpu}", ASKED_FOR
    if request == "auto":
        name = name if cuda_ms < cpu_ms else "cpu"
        reason = f"it is the faster for a batch of {load.batch_rows:,} rows"
    return Device(name, reason, load.batch_rows, cpu_ms, cuda_ms)
