"""Measure each tile's centres against the whole cloud."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from msvd.measure import measure, measure_whole
from msvd.method import Method
from msvd.scales import choose_radii, sparse_advice
from msvd_pipeline import buckets
from msvd_pipeline.buckets import Bucket
from msvd_pipeline.folder import Folder
from msvd_pipeline.stages import shuffle
from msvd_pipeline.stages.sort import load_probes, move_to
from msvd_pipeline.stages.write import Source
from msvd_pipeline.tiling.cloud import TiledCloud
from msvd_pipeline.tiling.tiles import load_tiles
from msvd_pipeline.work.run import Run

#: A ball with fewer points than this spans no plane.
ENOUGH_NEIGHBORS = 3


@dataclass(frozen=True)
class StoredCloud:
    """What a task needs to open the cloud."""

    staged: Folder
    tiles: Folder
    capacity: int

    def open(self) -> TiledCloud:
        return TiledCloud(load_tiles(self.tiles), self.capacity)

    def probes(self) -> np.ndarray:
        return load_probes(self.staged)


@dataclass(frozen=True)
class _Measuring:
    cloud: StoredCloud
    centres: Folder
    method: Method
    batch_rows: int
    values: Folder
    key_rows: int
    counts: Folder

    def tile(self, tile: int, first_slot: int | None) -> Bucket:
        """With a `first_slot`, the centres take their slots in the order of the tile."""
        records = buckets.read_all(self.centres, load_tiles(self.centres).cells(tile).segments)
        cloud = self.cloud.open()
        cloud.focus(records["position"], self.method)
        if first_slot is not None:
            records = move_to(records, first_slot)
        elif len(records["slot"]) <= self.batch_rows:
            # Centres are fewer bytes to move than their values. Several batches must stay compact.
            records, _ = buckets.group(records, records["slot"] // self.key_rows)
        values = self._measure(cloud, records["position"])
        del cloud
        self.counts.write_arrays(str(tile), _tally(values["n_neighbors"]))
        values |= {"slot": records["slot"]} if first_slot is None else records
        return buckets.scatter(self.values, str(tile), values, values["slot"] // self.key_rows)

    def _measure(self, cloud: TiledCloud, centres: np.ndarray) -> buckets.Records:
        if len(centres) <= self.batch_rows:
            return measure(cloud, centres, self.method)
        # Copies lie side by side. Measured once, a heap is not read again for every batch of it.
        fresh = np.r_[True, (centres[1:] != centres[:-1]).any(axis=1)]
        batches = np.array_split(centres[fresh], -(-fresh.sum() // self.batch_rows))
        values = buckets.concatenate([measure(cloud, batch, self.method) for batch in batches])
        return values if fresh.all() else buckets.take(values, np.cumsum(fresh) - 1)


def choose_scales(run: Run, cloud: StoredCloud) -> tuple[float, ...]:
    return tuple(run.stage("choose-radii", [partial(_choose_radii, cloud)])[0])


def compute(
    run: Run, cloud: StoredCloud, centres: Folder, counts: list[int], method: Method, spatial: bool
) -> tuple[Source, dict[str, Any]]:
    """The values by output block, and the findings about the whole cloud."""
    layout, folder, tallies = run.layout, run.folder / "compute", run.folder / "counts"
    n_blocks = 1 if spatial else -(-sum(counts) // layout.block_rows)
    key_rows, *finer = (s * layout.block_rows for s in shuffle.strides(len(counts), n_blocks))
    job = _Measuring(cloud, centres, method, layout.batch_rows, folder, key_rows, tallies)
    firsts = accumulate(counts[:-1], initial=0)
    tasks = [partial(job.tile, tile, at if spatial else None) for tile, at in enumerate(firsts)]
    if method.estimate:
        whole, *results = run.stage("compute", [partial(_measure_whole, cloud, method), *tasks])
    else:
        whole, results = {}, run.stage("compute", tasks)
    [findings] = run.stage("summarise", [partial(_summarise, cloud, method, tallies, len(counts))])
    cloud.tiles.remove()
    centres.remove()
    files = [Bucket(*result) for result in results]
    values = shuffle.refine(run, "reorder", folder, files, "slot", finer, layout.block_rows)
    return Source(*values), findings | {"whole": whole}


def _choose_radii(cloud: StoredCloud) -> tuple[float, ...]:
    return choose_radii(cloud.open(), cloud.probes())


def _measure_whole(cloud: StoredCloud, method: Method) -> dict[str, float | None]:
    """None where a value is unknown, since JSON has no NaN."""
    scalars = measure_whole(cloud.open(), cloud.probes(), method)
    return {name: None if np.isnan(value) else float(value) for name, value in scalars.items()}


def _tally(n_neighbors: np.ndarray) -> buckets.Records:
    """For each scale, the counts that occur, and how often."""
    return {
        str(scale): np.stack(np.unique(counts, return_counts=True))
        for scale, counts in enumerate(n_neighbors.T)
    }


def _summarise(cloud: StoredCloud, method: Method, tallies: Folder, n_tiles: int) -> dict[str, Any]:
    totals = buckets.read_arrays(tallies, "0")
    for tile in range(1, n_tiles):
        for key, more in buckets.read_arrays(tallies, str(tile)).items():
            counts, times = np.concatenate([totals[key], more], axis=1)
            counts, group = np.unique(counts, return_inverse=True)
            totals[key] = np.stack([counts, np.bincount(group, times).astype(np.int64)])
    summary = []
    for scale, (counts, times) in zip(method.scales, totals.values(), strict=True):
        total = int(times.sum())
        middle = counts[np.searchsorted(times.cumsum(), [(total + 1) // 2, total // 2 + 1])]
        too_few = float(times[counts < ENOUGH_NEIGHBORS].sum() / total)
        summary.append(
            {"scale": scale, "median_neighbors": middle.mean(), "share_too_few": too_few}
        )
    # The spacing costs a search, so look only when many balls are lonely.
    lonely = summary[0]["share_too_few"] > 0.4
    advice = sparse_advice(cloud.open(), cloud.probes(), method) if lonely else None
    return {"summary": summary, "warnings": [advice] if advice else []}
