"""How many cores this process may really use."""

import math
import os
from pathlib import Path


def usable_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """The cores in its affinity mask, or fewer if a container's CPU quota says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    group = next((Path(line[4:]) for line in _words(own) if line.startswith("0::/")), Path())
    quotas = [_words(cgroups / folder / "cpu.max") for folder in (group, *group.parents)]
    quotas.append(
        _words(cgroups / "cpu/cpu.cfs_quota_us") + _words(cgroups / "cpu/cpu.cfs_period_us")
    )
    shares = [int(quota[0]) / int(quota[1]) for quota in quotas if quota and quota[0].isdigit()]
    return max(1, math.floor(min([cores or 1, *shares])))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
