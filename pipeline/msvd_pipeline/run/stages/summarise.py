"""Findings about the whole cloud: its estimates, and how many neighbours its balls hold."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from msvd.interface import Method, estimate_whole, sparse_advice
from msvd_pipeline.run.context import Run, Work
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.stored import StoredCloud

# A ball with fewer points than this spans no plane.
_ENOUGH_NEIGHBORS = 3


def estimate_cloud(run: Run, work: Work) -> None:
    if work.method.estimate:
        exact = replace(work.stored, visits=0, pools=None)
        [found] = run.tasks.map("estimate", partial(_estimate, work.method), [exact])
        work.whole = {name: np.array(values, dtype) for name, (values, dtype) in found.items()}
    unknown: Any = None  # JSON has no NaN
    work.record["whole"] = {n: np.where(v != v, unknown, v).tolist() for n, v in work.whole.items()}


def summarise(run: Run, work: Work) -> None:
    task = partial(_summarise, work.stored, work.method, run.folder("compute"))
    work.record |= run.tasks.map("summarise", task, [len(work.centre_tiles.counts)])[0]


def write_tally(folder: Folder, tile: int, n_neighbors: np.ndarray) -> None:
    """Store, for each scale, the counts that occur and how often."""
    tallies = (np.stack(np.unique(counts, return_counts=True)) for counts in n_neighbors.T)
    workfiles.write_arrays(folder, f"{tile}.tally", {str(i): t for i, t in enumerate(tallies)})


def _estimate(method: Method, _out: Folder, _number: int, cloud: StoredCloud) -> dict[str, Any]:
    found = estimate_whole(cloud.open(), cloud.probes(), method)
    return {name: (np.asarray(v).tolist(), np.asarray(v).dtype.str) for name, v in found.items()}


def _summarise(
    cloud: StoredCloud, method: Method, tallies: Folder, _out: Folder, _number: int, n_tiles: int
) -> dict[str, Any]:
    totals = workfiles.read_arrays(tallies, "0.tally")
    for tile in range(1, n_tiles):
        for key, more in workfiles.read_arrays(tallies, f"{tile}.tally").items():
            counts, times = np.concatenate([totals[key], more], axis=1)
            counts, group = np.unique(counts, return_inverse=True)
            totals[key] = np.stack([counts, np.bincount(group, times).astype(np.int64)])
    lines = []
    for scale, (counts, times) in zip(method.scales, totals.values(), strict=True):
        total = int(times.sum())
        middle = counts[np.searchsorted(times.cumsum(), [(total + 1) // 2, total // 2 + 1])]
        too_few = float(times[counts < _ENOUGH_NEIGHBORS].sum() / total)
        lines.append({"scale": scale, "median_neighbors": middle.mean(), "share_too_few": too_few})
    advice = sparse_advice(cloud.open(), cloud.probes, method, lines[0]["share_too_few"])
    return {"summary": lines, "warnings": [advice] if advice else []}
