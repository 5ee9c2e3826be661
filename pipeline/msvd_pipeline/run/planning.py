"""What a run would take, from metadata and a bounded sample. Nothing is written."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from msvd.errors import InputError
from msvd.interface import MOST_CUT_AXES
from msvd_pipeline.config import Settings
from msvd_pipeline.run.preview import Preview, preview
from msvd_pipeline.run.sizing.budget import PROCESS_BYTES, find_budget
from msvd_pipeline.run.sizing.sizes import Sizes, choose_sizes
from msvd_pipeline.run.sizing.wide_balls import describe_wide_balls, rim_seconds
from msvd_pipeline.run.sizing.workload import Workload, open_for_measuring
from msvd_pipeline.tiles.shuffle import strides

if TYPE_CHECKING:
    from distributed import Client

# Moving one byte through the stages, and indexing one coordinate of a halo.
_BYTE_SECONDS = 3e-9
_HALO_SECONDS = 3e-8
# In many axes, a halo is only read.
_SCREENED_SECONDS = 3e-9
_START_SECONDS = 1.5


@dataclass(frozen=True)
class Plan:
    """Sizes are in bytes. Everything from `halo_overhead` on is an estimate."""

    n_rows: int
    n_axes: int
    units: str | None
    scale_kind: str
    #: Empty where radii are to be chosen, and no sample could be read.
    scales: tuple[float, ...]
    #: For each scale, or empty where the sample does not tell.
    expected_neighbors: tuple[float, ...]
    #: Whether the whole cloud was read. Only then are chosen radii those that a run chooses.
    exact: bool
    tiles: int
    tile_points: int
    workers: int
    #: Points of other tiles that a task needs, for each of its own.
    halo_overhead: float
    #: Of the whole local run, or of one task on a cluster.
    peak_memory: int
    work_bytes: int
    output_bytes: int
    tasks: int
    objects: int
    requests: int
    seconds: float
    notes: tuple[str, ...]


class _Traffic(NamedTuple):
    tasks: int
    objects: int
    requests: int


def plan(settings: Settings, client: Client | None = None) -> Plan:
    """Raises InputError where a run would refuse the settings for lack of memory."""
    from msvd_pipeline.readers.zarr_chunks import MissingChunkError

    if settings.input is None:
        raise InputError("Give an input to plan for.")
    load = open_for_measuring(settings)
    method, budget = load.method, find_budget(settings, load, client)
    sizes = choose_sizes(load, budget, settings)
    notes: tuple[str, ...] = tuple(filter(None, [load.cloud.reprojection]))
    try:
        found = preview(load, settings.where, sizes.capacity)
    except MissingChunkError as error:
        found = Preview(method.scales, method.neighbors or (), load.n_axes, 1, False)
        notes += (f"Planned from metadata alone, and a run would stop here: {error}",)
    n_points = max(1, round(found.valid_share * load.n_rows))
    tiles = -(-n_points // sizes.tile_points)
    count = found.neighbors[-1] if found.neighbors else load.largest_count
    halo = _halo(found.dimension, count, sizes.tile_points, tiles)
    moved = load.n_rows * load.row_bytes + load.output_bytes
    seconds = load.n_measured * load.centre_seconds + moved * _BYTE_SECONDS
    per_value = _SCREENED_SECONDS if load.n_axes > MOST_CUT_AXES else _HALO_SECONDS
    centre_tiles = -(-load.n_centres // sizes.tile_centres(load))
    seconds += centre_tiles * sizes.tile_points * halo * load.n_axes * per_value
    if method.radii and found.neighbors:
        each = rim_seconds(found.neighbors, n_points, found.dimension, load.n_axes, method.kernel)
        # A halo that is read in pieces has each ball summed once for every piece.
        pieces = sizes.tile_points * (1 + halo) / sizes.capacity
        wide = load.n_centres * each * (1 if pieces <= 1 else math.sqrt(2 * pieces))
        seconds += wide
        notes += tuple(filter(None, [describe_wide_balls(method.radii[-1], count, wide)]))
    threads = max(1, min(budget.threads_for(sizes.task_bytes(load)), tiles))
    notes += tuple(filter(None, [load.recall_advice(threads)]))
    # A task holds its tile and halo, which is often far less than it may.
    held = min(sizes.capacity, int(2 * sizes.tile_points * (1 + halo)))
    task = replace(sizes, capacity=held).task_bytes(load)
    return Plan(
        n_rows=load.n_rows,
        n_axes=load.n_axes,
        units=load.cloud.units,
        scale_kind="neighbors" if method.neighbors else "radii",
        scales=found.scales,
        expected_neighbors=found.neighbors,
        exact=found.whole,
        tiles=tiles,
        tile_points=sizes.tile_points,
        workers=threads,
        halo_overhead=round(halo, 3),
        peak_memory=PROCESS_BYTES + threads * task if budget.local else task,
        work_bytes=sizes.work_bytes(load, sizes.writes_rows_first(load, settings.order)),
        output_bytes=load.output_bytes,
        **_traffic(load, settings.order, sizes, tiles)._asdict(),
        seconds=round(_START_SECONDS + seconds / threads, 1),
        notes=notes,
    )


def _halo(dimension: float, count: float, size: float, cubes: float) -> float:
    """The points near one of `cubes` of `size` evenly spread ones, for each of its own."""
    m = min(dimension, 64)
    unit_ball = math.pi ** (m / 2) / math.gamma(m / 2 + 1)
    radius_to_side = (count / unit_ball / size) ** (1 / m)
    inner_faces = 2 * (1 - cubes ** (-1 / m))
    return min((1 + inner_faces * radius_to_side) ** m, cubes) - 1


def _traffic(load: Workload, order: str, sizes: Sizes, tiles: int) -> _Traffic:
    """The tasks, the files written, and all reads and writes of them."""
    parts = len(load.cloud.parts(sizes.part_rows))
    blocks = -(-load.n_centres // sizes.block_rows)
    sorting = _fans(parts, tiles)
    reordering = [2] if order == "spatial" else _fans(tiles, blocks)
    shuffling = parts * len(sorting) + blocks * (len(reordering) - 1)
    writing = blocks * (1 + sizes.writes_rows_first(load, order))
    tasks = (
        parts + shuffling + (2 + sizes.shares_pools(load) + 3 * load.linked) * tiles + writing + 2
    )
    arrays = len(load.centres.columns) + 4 + 16 * load.method.estimate
    chunks = -(-load.n_centres // sizes.chunk_rows) * arrays
    objects = tasks + 2 * parts + shuffling + 4 * tiles + chunks
    rim = min(tiles - 1, 8) + 4 * math.isqrt(sizes.tile_points // sizes.cell_points)
    reads = 2 * tasks + 4 * parts + parts * sum(sorting) + tiles * (sum(reordering) + rim + 4)
    return _Traffic(tasks, objects, objects + reads)


def _fans(n_files: int, n_keys: int) -> list[int]:
    """The ranges in each file of each pass of a shuffle."""
    steps = strides(n_files, n_keys)
    return [-(-coarse // fine) for coarse, fine in zip([n_keys, *steps], steps, strict=False)]
