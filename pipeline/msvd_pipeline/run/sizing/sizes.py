"""The sizes into which a run divides its work, so that every task stays within the budget."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from msvd.errors import InputError
from msvd.interface import MOST_CUT_AXES, POOL, show_bytes
from msvd_pipeline.config import Settings
from msvd_pipeline.run.sizing.budget import Budget
from msvd_pipeline.run.sizing.workload import Workload
from msvd_pipeline.tiles.shuffle import FAN_OUT

#: Where the values take several passes to reorder, they are moved in so many parts.
WAVES = 3
# The most of a task's memory that these may take. The rest is for measuring.
_FOR_CLOUD, _FOR_TILE = 0.45, 0.35
_BUFFER_BYTES = 32_000_000
_CHUNK_BYTES = 16 << 20
_CELL_VALUES = 3 * 4096
_PIECE_VALUES = 1 << 21
_LAZ_CHUNK = 50_000
_TASK_SECONDS = 8
_MOST_TILES = 200_000
# What the run itself keeps in memory about a tile, and about each of its sections in a shuffle.
_TILE_BYTES, _SECTION_BYTES = 8000, 200
_BOOKKEEPING_BYTES = 24_000_000


@dataclass(frozen=True)
class Sizes:
    """A resumed run keeps its sizes, and so gives the same bits."""

    part_rows: int  # input rows that are read and sorted together
    tile_points: int
    cell_points: int  # the least that is read from a neighbouring tile
    capacity: int  # points of the cloud that a task may hold
    batch_rows: int  # centres that are measured together
    chunk_rows: int
    block_rows: int  # output rows that are written together: whole chunks

    def task_bytes(self, load: Workload) -> int:
        """What the largest task may need."""
        centres = self.batch_rows if load.has_few_centres else self.tile_points
        computing = self.capacity * load.index_bytes + centres * load.centre_bytes
        computing += load.scratch_bytes(self.batch_rows) + load.solver_bytes
        tiling = self.tile_points * load.tile_bytes + load.ground_bytes
        computing = max(computing, tiling, load.whole_bytes)
        writing = self.block_rows * load.centre_bytes
        return max(load.reading_bytes(self.part_rows), computing, writing) + _BUFFER_BYTES

    def tile_centres(self, load: Workload) -> int:
        """The centres in a tile. Few centres still spread over about as many tiles as the cloud."""
        # In many axes each tile may index the whole cloud, which takes as long as 1,000 balls.
        least = 1024 if load.n_axes > MOST_CUT_AXES and not load.pooled else 64
        share = self.tile_points * load.n_centres // load.n_rows + 1
        most = self.batch_rows if load.has_few_centres else self.tile_points
        return min(max(share, least), most)

    def shares_pools(self, load: Workload) -> bool:
        """Whether every point is measured once beforehand, as batches would repeat each other."""
        several = 3 * min(self.batch_rows, self.tile_points) < load.n_rows
        reach_most_points = load.n_centres * POOL > load.n_rows
        return load.pooled and load.n_axes > MOST_CUT_AXES and several and reach_most_points

    def writes_rows_first(self, load: Workload, order: str) -> bool:
        """Whether positions and columns are stored before the values, which saves much room."""
        is_large = load.n_centres > self.part_rows
        return is_large and order == "input" and not load.columns_meet_values

    def work_bytes(self, load: Workload, rows_first: bool) -> int:
        """The most temporary data at any one time, before compression."""
        read = load.n_rows * load.row_bytes
        if not load.value_bytes:
            return read
        points = load.n_rows * (8 * load.n_axes + 8)
        values = load.n_centres * (load.value_bytes + 8)
        reordered = values // WAVES * (load.n_centres > FAN_OUT * self.block_rows)
        pools = load.n_rows * load.member_bytes * self.shares_pools(load)
        packed = points * (load.n_axes > MOST_CUT_AXES)
        later = max(2 * points, points + packed + pools + values, values + reordered)
        return max(read + points, later) if rows_first else read + later


def choose_sizes(load: Workload, budget: Budget, settings: Settings) -> Sizes:
    """Takes fewer threads where their number is open, and refuses what still cannot fit."""
    try:
        return _sizes_within(load, budget, settings)
    except InputError:
        if not budget.local or settings.workers or budget.threads == 1:
            raise
        return choose_sizes(load, budget.halved(), settings)


def refit(sizes: Sizes, load: Workload, budget: Budget) -> Sizes | None:
    """An earlier run's sizes, holding less of the cloud if it must. None if it cannot fit."""
    while not budget.threads_for(sizes.task_bytes(load)):
        if sizes.capacity < 2 * max(sizes.tile_points, 4 * load.largest_count):
            return None
        sizes = replace(sizes, capacity=sizes.capacity // 2, batch_rows=sizes.batch_rows // 2 + 1)
    return sizes


def _sizes_within(load: Workload, budget: Budget, settings: Settings) -> Sizes:
    room = budget.task_bytes - _BUFFER_BYTES - load.solver_bytes
    has = f"A task has {show_bytes(budget.task_bytes)}"
    capacity = min(int(_FOR_CLOUD * room) // load.index_bytes, max(load.n_rows, 16))
    few = load.has_few_centres
    most_tile = int(room if few else _FOR_TILE * room) // load.tile_bytes
    fits = capacity >= min(load.n_rows, 4 * load.largest_count)
    fits &= most_tile >= min(load.n_rows, 16)
    if not fits or load.whole_bytes + _BUFFER_BYTES > budget.task_bytes:
        raise InputError(
            f"{has}, too little for these balls in {load.n_axes} dimensions. Raise --memory, lower "
            "--workers, or ask for less with --n-components or fewer neighbours."
        )
    if capacity < load.n_rows and not few:
        most_tile = min(most_tile, capacity // 3)
    tile = min(settings.tile_points or _usual_tile(load, budget, most_tile), load.n_rows)
    if tile > most_tile:
        raise InputError(
            f"{has}, too little for tile_points={tile}. Use at most {most_tile}, leave it out, or "
            "raise --memory."
        )
    part = min(_usual_rows(load.n_rows, load.n_axes), room // (8 * load.row_bytes))
    part -= part % _LAZ_CHUNK * (part > _LAZ_CHUNK)
    chunk, block = _output_rows(load, budget, room // load.centre_bytes, settings.order)
    if settings.tile_points and budget.local:
        tile = max(tile, min(_least_tile(load, budget, part, block), most_tile))
    if (n_tiles := load.n_rows // tile) > _MOST_TILES:
        raise InputError(
            f"{load.n_rows:,} points would make {n_tiles:,} tiles of {tile:,}, and a run takes up "
            f"to {_MOST_TILES:,}. Raise --tile-points and --memory, or split the cloud."
        )
    if load.n_axes <= MOST_CUT_AXES:  # halos are thin, so more would lie unused
        capacity = min(capacity, max(4 * tile, 4 * load.largest_count, 1 << 22))
    if (reading := load.reading_bytes(part) + _BUFFER_BYTES) > budget.task_bytes:
        raise InputError(
            f"{has}, but one chunk of the input takes {show_bytes(reading)} to read. Store it in "
            "smaller chunks, raise --memory or lower --workers."
        )

    def measuring(batch: int) -> int:
        return load.scratch_bytes(batch) + (batch if few else tile) * load.centre_bytes

    spare, most = room - capacity * load.index_bytes, load.n_centres if few else 2 * tile
    batch = max(1, bisect_right(range(1, most + 1), spare, key=measuring))
    cell = max(8, min(tile // 8, 4096, max(_CELL_VALUES // load.n_axes, 128)))
    return Sizes(part, tile, cell, capacity, batch, chunk, block)


def _usual_rows(n_rows: int, n_axes: int = 1) -> int:
    """Small pieces suit the caches, but few, large ones save a pass of a shuffle."""
    least = min(1 << 18, _PIECE_VALUES // n_axes + 1)
    return min(max(least, -(-n_rows // (FAN_OUT * 3 // 4))), 1 << 22)


def _least_tile(load: Workload, budget: Budget, part: int, block: int) -> int:
    """Smaller tiles are so many that keeping track of them would not fit the budget."""
    sections = min(load.n_rows // part, FAN_OUT) + min(load.n_centres // block, FAN_OUT)
    allowed = max(_BOOKKEEPING_BYTES, budget.threads * budget.task_bytes // 20)
    return load.n_rows * (_TILE_BYTES + sections * _SECTION_BYTES) // allowed


def _usual_tile(load: Workload, budget: Budget, most: int) -> int:
    """Tiles that take seconds, and share out evenly among the threads."""
    brief = max(8192, int(_TASK_SECONDS / load.centre_seconds), 4 * load.n_rows // _MOST_TILES)
    if load.method.recall and load.n_axes > MOST_CUT_AXES:
        # Each task reads much of the cloud, and only a large one computes for longer than that.
        brief = max(brief, load.n_rows // 32)
    n_tiles = -(-load.n_rows // min(_usual_rows(load.n_rows), brief, most))
    worth_a_thread = int(load.n_rows * load.centre_seconds / 0.02)
    n_tiles = max(n_tiles, min(n_tiles + -n_tiles % budget.threads, worth_a_thread))
    return -(-load.n_rows // n_tiles)


def _output_rows(load: Workload, budget: Budget, most: int, order: str) -> tuple[int, int]:
    """The rows of a chunk, and of a block."""
    # Small chunks let a spatial query skip more, and large ones keep a huge store quick to open.
    wanted = max(load.n_centres // 2048, 1 << 14 if order == "spatial" else 1 << 17)
    limit = max(1, min(wanted, 1 << 18, _CHUNK_BYTES // load.widest_bytes, most))
    chunk = min(1 << (limit.bit_length() - 1), load.n_centres)
    usual = _usual_rows(load.n_centres, load.n_axes)
    block = min(usual, load.n_centres // (2 * budget.threads), most)
    return chunk, max(1, min(-(-block // chunk), most // chunk)) * chunk
