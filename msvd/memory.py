"""How much memory this process may use."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# The files that hold a group's limits, by the controller's name: none in version 2 of cgroups.
_LIMIT_FILES = {
    "": ("memory.max", "memory.high"),
    "memory": ("memory.limit_in_bytes", "memory.soft_limit_in_bytes"),
}


def memory_limit() -> int:
    """The machine's memory in bytes, or the lowest limit of the control groups around the process.

    Slurm and systemd put their limits on nested groups, which Dask's own reading does not see.
    """
    limits = [int(psutil.virtual_memory().total)]
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []:
        _, controller, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            for name in _LIMIT_FILES.get(controller, ()):
                with suppress(OSError, ValueError):  # the file is absent, or says "max"
                    limits.append(int((_GROUPS / controller / group / name).read_text()))
    if hasattr(psutil, "RLIMIT_RSS"):  # as Slurm sets it where there are no control groups
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_RSS)[1])
    return min(limit for limit in limits if limit > 0)


def free_memory() -> int:
    """How much more this process may take."""
    return max(memory_limit() - psutil.Process().memory_info().rss, 0)


def workers_that_fit(most: int, bytes_each: int) -> int:
    """How many threads or processes the free memory has room for, from 1 to `most`."""
    return max(min(most, free_memory() // bytes_each), 1)


def show_bytes(size: float) -> str:
    """A size as the setting `memory` takes it."""
    return f"{size / 1e9:,.1f}GB" if size >= 1e9 else f"{-(-size // 1e6):.0f}MB"
