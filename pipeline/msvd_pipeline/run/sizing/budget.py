"""How many tasks run at a time, and the memory that each may take."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from dask.system import CPU_COUNT

from msvd.errors import InputError
from msvd.interface import MOST_CUT_AXES, memory_limit, show_bytes
from msvd_pipeline.config import Settings
from msvd_pipeline.run.sizing.workload import Workload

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


def find_budget(settings: Settings, load: Workload | None, client: Client | None) -> Budget:
    if client is not None:
        return _cluster_budget(client, settings.memory)
    limit = memory_limit()
    # A tenth is left for file buffers. Under a low limit, half would be too little for any run.
    memory = min(settings.memory or max(limit // 2, 2 * PROCESS_BYTES), limit * 9 // 10)
    spare = memory - PROCESS_BYTES
    # Small tiles have much halo. In many axes that is the whole cloud, whatever their size.
    ample = (2 if load and load.n_axes > MOST_CUT_AXES else 4) * _LEAST_TASK_BYTES
    threads = settings.workers or max(1, min(CPU_COUNT, spare // ample))
    if spare < threads * _LEAST_TASK_BYTES:
        least = show_bytes(PROCESS_BYTES + threads * _LEAST_TASK_BYTES)
        remedy = "Raise --memory" if memory == settings.memory else "Give the job more memory"
        remedy += " or lower --workers" * (threads > 1)
        raise InputError(
            f"memory={show_bytes(memory)} is too little: a run needs {least}. {remedy}."
        )
    return Budget(threads, spare // threads, local=True)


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
            f"A worker has too little memory. Give each {show_bytes(PROCESS_BYTES / _USABLE)}, and "
            f"at least {show_bytes(_LEAST_TASK_BYTES / _USABLE)} more for each thread."
        )
    return Budget(sum(worker["nthreads"] for worker in workers), min(shares), local=False)
