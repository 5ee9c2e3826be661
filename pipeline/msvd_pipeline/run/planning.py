"""What a run would take, from metadata and a bounded sample. Nothing is written."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from msvd.dimension.points import POOL
from msvd.errors import InputError
from msvd_pipeline.config import Settings
from msvd_pipeline.readers.zarr_chunks import MissingChunkError
from msvd_pipeline.run.preview import Survey, survey
from msvd_pipeline.run.sizing.budget import PROCESS_BYTES, find_budget
from msvd_pipeline.run.sizing.layout import Layout, choose_layout
from msvd_pipeline.run.stages.sequence import Computation
from msvd_pipeline.run.stages.shuffle import strides

if TYPE_CHECKING:
    from distributed import Client

# Moving one byte through the stages, and indexing one coordinate of a halo.
_BYTE_SECONDS = 3e-9
_HALO_SECONDS = 3e-8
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
    #: Whether the whole cloud was surveyed. Only then are chosen radii those that a run chooses.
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
    """Raises InputError where `compute` would refuse the settings for lack of memory."""
    if settings.input is None:
        raise InputError("Give an input to plan for.")
    budget = find_budget(settings, client)
    computation = Computation.open(settings, measured=True)
    assert computation.method is not None
    load = computation.workload
    layout = choose_layout(load, budget, settings)
    notes: tuple[str, ...] = ()
    try:
        found = survey(computation, layout.capacity)
    except MissingChunkError as error:
        found = Survey(
            computation.method.scales, computation.method.neighbors or (), load.n_axes, 1, False
        )
        notes = (f"Planned from metadata alone, and a run would stop here: {error}",)
    n_points = max(1, round(found.valid_share * load.n_rows))
    tiles = -(-n_points // layout.tile_points)
    count = found.neighbors[-1] if found.neighbors else load.largest_count
    halo = _halo(found.dimension, count, layout.tile_points, tiles)
    moved = load.n_rows * load.row_bytes + load.output_bytes
    measured = max(load.n_centres, min(load.n_centres * POOL, load.n_rows) * load.pooled)
    seconds = measured * load.centre_seconds + moved * _BYTE_SECONDS
    centre_tiles = -(-load.n_centres // layout.tile_centres(load))
    seconds += centre_tiles * layout.tile_points * halo * load.n_axes * _HALO_SECONDS
    threads = max(1, min(budget.threads_for(layout.task_bytes(load)), tiles))
    # A task holds its tile and halo, which is often far less than it may.
    held = min(layout.capacity, int(2 * layout.tile_points * (1 + halo)))
    task = replace(layout, capacity=held).task_bytes(load)
    return Plan(
        n_rows=load.n_rows,
        n_axes=load.n_axes,
        units=computation.cloud.units,
        scale_kind="neighbors" if computation.method.neighbors else "radii",
        scales=found.scales,
        expected_neighbors=found.neighbors,
        exact=found.whole,
        tiles=tiles,
        tile_points=layout.tile_points,
        workers=threads,
        halo_overhead=round(halo, 3),
        peak_memory=PROCESS_BYTES + threads * task if budget.local else task,
        work_bytes=layout.work_bytes(load),
        output_bytes=load.output_bytes,
        **_traffic(computation, layout, tiles)._asdict(),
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


def _traffic(computation: Computation, layout: Layout, tiles: int) -> _Traffic:
    """The tasks, the files written, and all reads and writes of them."""
    load = computation.workload
    parts = len(computation.cloud.parts(layout.part_rows))
    blocks = -(-load.n_centres // layout.block_rows)
    sorting = _fans(parts, tiles)
    reordering = [2] if computation.settings.order == "spatial" else _fans(tiles, blocks)
    shuffling = parts * len(sorting) + blocks * (len(reordering) - 1)
    tasks = parts + shuffling + (2 + layout.shares_pools(load)) * tiles + blocks + 2
    arrays = len(computation.centres.columns) + 4 + 10 * computation.settings.estimate
    chunks = -(-load.n_centres // layout.chunk_rows) * arrays
    objects = tasks + 3 * parts + shuffling + 4 * tiles + chunks
    rim = min(tiles - 1, 8) + 4 * math.isqrt(layout.tile_points // layout.cell_points)
    reads = 2 * tasks + 4 * parts + parts * sum(sorting) + tiles * (sum(reordering) + rim + 4)
    return _Traffic(tasks, objects, objects + reads)


def _fans(n_files: int, n_keys: int) -> list[int]:
    """The ranges in each file of each pass of a shuffle."""
    steps = strides(n_files, n_keys)
    return [-(-coarse // fine) for coarse, fine in zip([n_keys, *steps], steps, strict=False)]
