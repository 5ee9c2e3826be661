"""From the memory budget and a cloud's metadata to the sizes of parts, tiles and chunks."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from msvd.dimension import tangent_size
from msvd.errors import InputError
from msvd.method import Method
from msvd.scales import LADDER_COUNTS, LADDER_STEPS
from msvd_pipeline.tiling.geometry import MAX_AXES

if TYPE_CHECKING:
    from distributed import Client

    from msvd_pipeline.config import Settings
    from msvd_pipeline.readers import Inputs

#: A process with its libraries loaded, while it compiles the kernels.
PROCESS_BYTES = 450_000_000
#: The most byte ranges that one task of a shuffle writes or reads.
FAN_OUT = 256

_LEAST_TASK_BYTES = 48_000_000
_BUFFER_BYTES = 32_000_000
_CHUNK_BYTES = 16 << 20
_TEXT_BYTES = 256
_LAZ_CHUNK = 50_000
_TASK_SECONDS = 8


class Budget(NamedTuple):
    """How many tasks run at a time, and the bytes that each may take."""

    threads: int
    task_bytes: int
    local: bool


@dataclass(frozen=True)
class Workload:
    """The sizes that the memory, disk and time of a run follow from."""

    n_rows: int
    n_centres: int
    n_axes: int
    row_bytes: int
    method: Method | None

    @classmethod
    def of(
        cls, cloud: Inputs, centres: Inputs, sample: int | None, method: Method | None
    ) -> Workload:
        columns = max(_column_bytes(cloud), _column_bytes(centres))
        n_centres = min(centres.n_rows, sample or centres.n_rows)
        n_axes = len(cloud.axes)
        return cls(cloud.n_rows, n_centres, n_axes, 8 * n_axes + 9 + columns, method)

    @property
    def value_bytes(self) -> int:
        """Of one centre's results."""
        if (method := self.method) is None:
            return 0
        components = method.n_components or self.n_axes
        per_scale = components * (1 + self.n_axes * method.vectors) + 3 * method.normals
        per_scale += bool(method.n_components) + (method.kernel != "uniform")
        estimate = method.estimate * (12 + self.n_axes * tangent_size(self.n_axes, method))
        floats = self._n_scales * per_scale + estimate
        count_and_radius = 12 if method.neighbors else 4
        return floats * np.dtype(method.dtype).itemsize + count_and_radius * self._n_scales

    @property
    def index_bytes(self) -> int:
        """Of one point while it is loaded and indexed."""
        return 24 * self.n_axes + 120

    @property
    def scratch_bytes(self) -> int:
        """Of one centre while it is being measured."""
        if self.method is None or not self.method.estimate:
            return 16 * self.n_axes + 64
        return self.value_bytes + 32 * self._n_scales * self.n_axes * (self.n_axes > 3) + 1000

    @property
    def centre_seconds(self) -> float:
        """Roughly the time that one core spends on one centre."""
        if (method := self.method) is None:
            return 2e-7
        order = min(self.n_axes, self.largest_count)
        solving = 0.06 if self.n_axes <= 3 else (0.09 + 0.002 * order) * self.n_axes
        searching = 2e-5 * self.n_rows * self.n_axes if self.n_axes > MAX_AXES else 0.5
        extras = (3 if method.neighbors and self.n_axes <= 3 else 1) * (1 + method.estimate)
        return 1e-6 * (self._n_scales * solving + searching) * extras

    @property
    def largest_count(self) -> int:
        """The most neighbours asked for, or a usual number where radii decide."""
        return (
            self.method.neighbors[-1] if self.method and self.method.neighbors else LADDER_COUNTS[1]
        )

    @property
    def output_bytes(self) -> int:
        """Before compression."""
        return self.n_centres * (self.row_bytes + self.value_bytes)

    def work_bytes(self, layout: Layout) -> int:
        """The most temporary data at any one time."""
        points = self.n_rows * (8 * self.n_axes + 8) * (self.method is not None)
        values = self.n_centres * (self.value_bytes + 8) * (self.method is not None)
        reordered = values * (self.n_centres > FAN_OUT * layout.block_rows)
        return self.n_rows * self.row_bytes + max(2 * points, points + values, values + reordered)

    @property
    def _n_scales(self) -> int:
        return (len(self.method.scales) or LADDER_STEPS) if self.method else 0


@dataclass(frozen=True)
class Layout:
    """How a run divides its work. A resumed run keeps it, and so gives the same bits."""

    part_rows: int  # input rows that are read and sorted together
    tile_points: int
    cell_points: int  # the least that is read from a neighbouring tile
    capacity: int  # points of the cloud that a task may hold
    batch_rows: int  # centres that are measured together
    chunk_rows: int
    block_rows: int  # output rows that are written together: whole chunks
    task_bytes: int  # what the largest task needs, given all of the above


def find_budget(settings: Settings, client: Client | None) -> Budget:
    if client is not None:
        return _cluster_budget(client, settings.memory)
    from dask.system import CPU_COUNT

    memory = settings.memory or _machine_memory() // 2
    spare = memory - PROCESS_BYTES
    threads = settings.workers or max(1, min(CPU_COUNT, spare // (4 * _LEAST_TASK_BYTES)))
    if spare < threads * _LEAST_TASK_BYTES:
        least = PROCESS_BYTES + threads * _LEAST_TASK_BYTES
        raise InputError(
            f"memory={megabytes(memory)} is too little: the libraries and {threads} worker(s) "
            f"need {megabytes(least)}. Raise --memory"
            + (" or lower --workers." if threads > 1 else ".")
        )
    return Budget(threads, spare // threads, local=True)


def choose_layout(load: Workload, budget: Budget, settings: Settings) -> Layout:
    """The sizes that keep every task within the budget. Refuses what cannot fit."""
    room = budget.task_bytes - _BUFFER_BYTES
    centre_bytes = 3 * (load.value_bytes + load.row_bytes)
    capacity = min(int(0.45 * room) // load.index_bytes, max(load.n_rows, 16))
    most_tile = int(0.35 * room) // centre_bytes
    if capacity < min(load.n_rows, 4 * load.largest_count) or most_tile < min(load.n_rows, 16):
        raise InputError(
            f"A task has {megabytes(budget.task_bytes)}, too little for these balls in "
            f"{load.n_axes} dimensions. Raise --memory, lower --workers, or ask for less with "
            "--n-components or fewer neighbours."
        )
    if capacity < load.n_rows:
        most_tile = min(most_tile, capacity // 3)
    tile = min(settings.tile_points or _usual_tile(load, budget, most_tile), load.n_rows)
    if tile > most_tile:
        raise InputError(
            f"tile_points={settings.tile_points} does not fit the {megabytes(budget.task_bytes)} "
            f"that a task has. Use at most {most_tile}, leave it out, or raise --memory."
        )
    part = min(_usual_rows(load.n_rows), room // (8 * load.row_bytes))
    part -= part % _LAZ_CHUNK * (part > _LAZ_CHUNK)
    batch = max(1, min(2 * tile, int(0.2 * room) // load.scratch_bytes))
    chunk, block = _output_rows(load, budget, room // centre_bytes, settings.order)
    computing = capacity * load.index_bytes + tile * centre_bytes + batch * load.scratch_bytes
    need = max(computing, min(part, load.n_rows) * 8 * load.row_bytes, block * centre_bytes)
    cell = min(max(tile // 8, 8), 4096)
    return Layout(part, tile, cell, capacity, batch, chunk, block, need + _BUFFER_BYTES)


def megabytes(size: float) -> str:
    return f"{size / 1e9:.3g}GB" if size >= 1e9 else f"{math.ceil(size / 1e6)}MB"


def _usual_rows(n_rows: int) -> int:
    """Small pieces suit the caches, but few, large ones save a pass of a shuffle."""
    return min(max(1 << 18, -(-n_rows // (FAN_OUT - 16))), 1 << 21)


def _usual_tile(load: Workload, budget: Budget, most: int) -> int:
    """Tiles that take seconds, and share out evenly among the threads."""
    brief = max(8192, int(_TASK_SECONDS / load.centre_seconds))
    n_tiles = -(-load.n_rows // min(_usual_rows(load.n_rows), brief, most))
    worth_a_thread = int(load.n_rows * load.centre_seconds / 0.02)
    n_tiles = max(n_tiles, min(n_tiles + -n_tiles % budget.threads, worth_a_thread))
    return -(-load.n_rows // n_tiles)


def _output_rows(load: Workload, budget: Budget, most: int, order: str) -> tuple[int, int]:
    """The rows of a chunk, and of a block."""
    # Small chunks let a spatial query skip more, and large ones keep a huge store quick to open.
    wanted = max(load.n_centres // 2048, 1 << 14 if order == "spatial" else 1 << 17)
    widest = max(load.value_bytes, 8 * load.n_axes)
    limit = max(1, min(wanted, 1 << 18, _CHUNK_BYTES // widest, most))
    chunk = min(1 << (limit.bit_length() - 1), load.n_centres)
    block = min(_usual_rows(load.n_centres), load.n_centres // (2 * budget.threads), most)
    return chunk, max(1, min(-(-block // chunk), most // chunk)) * chunk


def _column_bytes(inputs: Inputs) -> int:
    return sum(
        math.prod(column.shape)
        * (_TEXT_BYTES if column.dtype.kind == "T" else column.dtype.itemsize)
        for column in inputs.columns.values()
    )


def _machine_memory() -> int:
    """The memory of the machine, or the lower limit of the container."""
    import psutil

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
        # Dask pauses a worker at 80% of its limit.
        limits = [limit for limit in (0.75 * (worker["memory_limit"] or 0), memory) if limit]
        limit = int(min(limits, default=PROCESS_BYTES + worker["nthreads"] * 10**9))
        shares.append((limit - PROCESS_BYTES) // worker["nthreads"])
    if min(shares) < _LEAST_TASK_BYTES:
        raise InputError(
            f"A worker has too little memory. Give each {megabytes(PROCESS_BYTES / 0.75)}, and "
            f"at least {megabytes(_LEAST_TASK_BYTES / 0.75)} more for each thread."
        )
    return Budget(sum(worker["nthreads"] for worker in workers), min(shares), local=False)
