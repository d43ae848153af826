"""How many cores this process may really use, and how its threads share them."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def usable_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """Count the cores in the affinity mask, or fewer if a container's CPU quota is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    group = next((Path(line[4:]) for line in _words(own) if line.startswith("0::/")), Path())
    quotas = [_words(cgroups / folder / "cpu.max") for folder in (group, *group.parents)]
    quotas.append(
        _words(cgroups / "cpu/cpu.cfs_quota_us") + _words(cgroups / "cpu/cpu.cfs_period_us")
    )
    shares = [int(quota[0]) / int(quota[1]) for quota in quotas if quota and quota[0].isdigit()]
    return max(1, math.floor(min([cores or 1, *shares])))


@contextmanager
def batch_scheduled_threads() -> Iterator[None]:
    """Start threads under `SCHED_BATCH`, so that they do not pre-empt the event loop.

    If they share its core, a gRPC library's threads then hand over many events at once.
    """
    changed = False
    with suppress(AttributeError, OSError):  # Only Linux has it, and a sandbox may forbid it.
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            changed = True
    try:
        yield
    finally:
        if changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
