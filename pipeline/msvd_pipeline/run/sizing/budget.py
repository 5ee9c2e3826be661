"""How many tasks run at a time, and the memory that each may take."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import psutil
from dask.system import CPU_COUNT

from msvd.errors import InputError
from msvd_pipeline.config import Settings

if TYPE_CHECKING:
    from distributed import Client

#: A process with its libraries loaded, while it compiles the kernels.
PROCESS_BYTES = 450_000_000
_LEAST_TASK_BYTES = 48_000_000
# Dask pauses a worker at 80% of its limit.
_USABLE = 0.75


class Budget(NamedTuple):
    """Local threads share one budget, so fewer of them can each have more."""

    threads: int
    task_bytes: int
    local: bool

    def threads_for(self, task_bytes: int) -> int:
        """How many tasks of this size fit at a time."""
        if task_bytes <= self.task_bytes:
            return self.threads
        return self.threads * self.task_bytes // task_bytes if self.local else 0

    def halved(self) -> Budget:
        threads = self.threads // 2
        return Budget(threads, self.threads * self.task_bytes // threads, self.local)


def find_budget(settings: Settings, client: Client | None) -> Budget:
    if client is not None:
        return _cluster_budget(client, settings.memory)
    memory = settings.memory or _machine_memory() // 2
    spare = memory - PROCESS_BYTES
    threads = settings.workers or max(1, min(CPU_COUNT, spare // (4 * _LEAST_TASK_BYTES)))
    if spare < threads * _LEAST_TASK_BYTES:
        least = megabytes(PROCESS_BYTES + threads * _LEAST_TASK_BYTES)
        remedy = "Raise --memory or lower --workers" if threads > 1 else "Raise --memory"
        raise InputError(
            f"memory={megabytes(memory)} is too little: a run needs {least}. {remedy}."
        )
    return Budget(threads, spare // threads, local=True)


def megabytes(size: float) -> str:
    return f"{size / 1e9:,.1f}GB" if size >= 1e9 else f"{math.ceil(size / 1e6)}MB"


def _machine_memory() -> int:
    """The memory of the machine, or the lower limit of the container."""
    # `distributed.system.MEMORY_LIMIT` is the same, but its import adds 0.2 s to every local run.
    memory = int(psutil.virtual_memory().total)
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup", name).read_text()))
    return memory


def _cluster_budget(client: Client, memory: int | None) -> Budget:
    workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
    if not workers:
        raise InputError("The cluster has no workers. Start some, then run again.")
    shares = []
    for worker in workers:
        limits = [limit for limit in (_USABLE * (worker["memory_limit"] or 0), memory) if limit]
        limit = int(min(limits, default=PROCESS_BYTES + worker["nthreads"] * 10**9))
        shares.append((limit - PROCESS_BYTES) // worker["nthreads"])
    if min(shares) < _LEAST_TASK_BYTES:
        raise InputError(
            f"A worker has too little memory. Give each {megabytes(PROCESS_BYTES / _USABLE)}, and "
            f"at least {megabytes(_LEAST_TASK_BYTES / _USABLE)} more for each thread."
        )
    return Budget(sum(worker["nthreads"] for worker in workers), min(shares), local=False)
