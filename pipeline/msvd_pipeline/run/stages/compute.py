"""Measure each tile's centres against the whole cloud."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from msvd.dimension import estimate_whole
from msvd.measure import measure
from msvd.method import Method
from msvd.scales import choose_radii, sparse_advice
from msvd_pipeline.run.context import Run
from msvd_pipeline.run.stages import shuffle, summary
from msvd_pipeline.run.stages.sort import load_probes, move_to
from msvd_pipeline.run.stages.write import Source
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import buckets
from msvd_pipeline.tiles.buckets import Bucket
from msvd_pipeline.tiles.catalogue import load_tiles, write_cells
from msvd_pipeline.tiles.cloud import TiledCloud
from msvd_pipeline.tiles.geometry import inside, middle
from msvd_pipeline.tiles.recall import RecallingCloud, for_pools
from msvd_pipeline.tiles.records import Records, concatenate, group, take


@dataclass(frozen=True)
class StoredCloud:
    """What a task needs to open the cloud. `pools` is the output of `measure_pools`."""

    staged: Folder
    tiles: Folder
    capacity: int
    pools: tuple[Folder, Method] | None = None

    def open(self) -> TiledCloud:
        if self.pools is None:
            return TiledCloud(load_tiles(self.tiles), self.capacity)
        folder, method = self.pools
        tiles = load_tiles(self.tiles)
        return RecallingCloud(tiles, self.capacity, replace(tiles, folder=folder), method)

    def probes(self) -> np.ndarray:
        return load_probes(self.staged)


@dataclass(frozen=True)
class _Measuring:
    """Applies `ask` to the centres of a tile. `heaps` holds the answers that tiles share."""

    ask: Callable[[TiledCloud, np.ndarray, Method], Records]
    cloud: StoredCloud
    method: Method
    batch_rows: int
    heaps: Folder

    def __call__(self, centres: np.ndarray) -> Records:
        commonest = middle(centres)
        in_heap = inside(centres, np.stack([commonest, commonest]))
        if in_heap.sum() <= max(len(centres) // 2, 1):
            return self._in_batches(centres)
        values = self._of_heap(commonest + 0.0)
        if not in_heap.all():
            values = concatenate([values, self._in_batches(centres[~in_heap])])
        return take(values, np.where(in_heap, 0, np.cumsum(~in_heap)))

    def _of_heap(self, position: np.ndarray) -> Records:
        """A heap of copies can fill many tiles, and to measure it is to read them all."""
        name = hashlib.sha256(position.tobytes()).hexdigest()
        if name not in self.heaps.names():
            buckets.write_arrays(self.heaps, name, self._in_batches(position[None]))
        return buckets.read_arrays(self.heaps, name)

    def _in_batches(self, centres: np.ndarray) -> Records:
        cloud = self.cloud.open()
        cloud.focus(centres, self.method)
        if len(centres) <= self.batch_rows:
            return self.ask(cloud, centres, self.method)
        # Copies lie side by side. Measured once, a heap is not read again for every batch of it.
        fresh = np.r_[True, (centres[1:] != centres[:-1]).any(axis=1)]
        batches = np.array_split(centres[fresh], -(-fresh.sum() // self.batch_rows))
        values = concatenate([self.ask(cloud, batch, self.method) for batch in batches])
        return values if fresh.all() else take(values, np.cumsum(fresh) - 1)


def choose_scales(run: Run, cloud: StoredCloud) -> tuple[float, ...]:
    return tuple(run.stage("choose-radii", [partial(_choose_radii, cloud)])[0])


def measure_pools(run: Run, cloud: StoredCloud, n_tiles: int, method: Method) -> StoredCloud:
    """The same cloud, with what an estimate asks about each of its points stored beside it."""
    folder = run.folder / "pools"
    measuring = _Measuring(for_pools, cloud, method, run.layout.batch_rows, folder / "heaps")
    run.stage("pools", [partial(_pool_tile, measuring, folder, tile) for tile in range(n_tiles)])
    return replace(cloud, pools=(folder, method))


def compute(
    run: Run, cloud: StoredCloud, centres: Folder, counts: list[int], method: Method, spatial: bool
) -> tuple[Source, dict[str, Any]]:
    """The values by output block, and the findings about the whole cloud."""
    layout, folder, tallies = run.layout, run.folder / "compute", run.folder / "counts"
    n_blocks = 1 if spatial else -(-sum(counts) // layout.block_rows)
    key_rows, *finer = (s * layout.block_rows for s in shuffle.strides(len(counts), n_blocks))
    measuring = _Measuring(measure, cloud, method, layout.batch_rows, run.folder / "heaps")
    job = partial(_compute_tile, measuring, centres, folder, tallies, key_rows)
    firsts = accumulate(counts[:-1], initial=0)
    tasks = [partial(job, tile, at if spatial else None) for tile, at in enumerate(firsts)]
    if method.estimate:
        whole, *results = run.stage("compute", [partial(_measure_whole, cloud, method), *tasks])
    else:
        whole, results = {}, run.stage("compute", tasks)
    [findings] = run.stage("summarise", [partial(_summarise, cloud, method, tallies, len(counts))])
    cloud.tiles.remove()
    centres.remove()
    if cloud.pools:
        cloud.pools[0].remove()
    files = [Bucket(*result) for result in results]
    values = shuffle.refine(run, "reorder", folder, files, "slot", finer, layout.block_rows)
    return Source(*values), findings | {"whole": whole}


def _pool_tile(measuring: _Measuring, target: Folder, tile: int) -> None:
    segments, boxes = load_tiles(measuring.cloud.tiles).cells(tile)
    records = buckets.read_all(measuring.cloud.tiles, segments, ["position"])
    counts = np.array([segment.rows for segment in segments])
    write_cells(target, tile, records | measuring(records["position"]), counts, boxes)


def _compute_tile(
    measuring: _Measuring,
    centres: Folder,
    target: Folder,
    tallies: Folder,
    key_rows: int,
    tile: int,
    first_slot: int | None,
) -> Bucket:
    """With a `first_slot`, the centres take their slots in the order of the tile."""
    records = buckets.read_all(centres, load_tiles(centres).cells(tile).segments)
    if first_slot is not None:
        records = move_to(records, first_slot)
    elif len(records["slot"]) <= measuring.batch_rows:
        # Centres are fewer bytes to move than their values. Several batches must stay compact.
        records, _ = group(records, records["slot"] // key_rows)
    values = measuring(records["position"])
    summary.write_tally(tallies, tile, values["n_neighbors"])
    values |= {"slot": records["slot"]} if first_slot is None else records
    return buckets.scatter(target, str(tile), values, values["slot"] // key_rows)


def _choose_radii(cloud: StoredCloud) -> tuple[float, ...]:
    return choose_radii(cloud.open(), cloud.probes())


def _measure_whole(cloud: StoredCloud, method: Method) -> dict[str, float | None]:
    """None where a value is unknown, since JSON has no NaN."""
    scalars = estimate_whole(cloud.open(), cloud.probes(), method)
    return {name: None if np.isnan(value) else float(value) for name, value in scalars.items()}


def _summarise(cloud: StoredCloud, method: Method, tallies: Folder, n_tiles: int) -> dict[str, Any]:
    lines = summary.summarise(tallies, n_tiles, method.scales)
    advice = sparse_advice(cloud.open(), cloud.probes, method, lines[0]["share_too_few"])
    return {"summary": lines, "warnings": [advice] if advice else []}
