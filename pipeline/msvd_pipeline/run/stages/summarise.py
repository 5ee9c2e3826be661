"""Findings about the whole cloud: its estimates, and how many neighbours its balls hold."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from msvd.interface import Method, estimate_whole, sparse_advice
from msvd_pipeline.run.context import Run, Work
from msvd_pipeline.run.stages.screening import for_whole_estimate
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.records import Records
from msvd_pipeline.tiles.shuffle import merge_down
from msvd_pipeline.tiles.stored import StoredCloud

# A ball with fewer points than this spans no plane.
_ENOUGH_NEIGHBORS = 3


def estimate_cloud(run: Run, work: Work) -> None:
    if work.method.estimate:
        exact = for_whole_estimate(run, work)
        [found] = run.tasks.map("estimate", partial(_estimate, work.method), [exact])
        work.whole = {name: np.array(values, dtype) for name, (values, dtype) in found.items()}
    unknown: Any = None  # JSON has no NaN
    work.record["whole"] = {n: np.where(v != v, unknown, v).tolist() for n, v in work.whole.items()}


def summarise(run: Run, work: Work) -> None:
    tallies = [f"{tile}.tally" for tile in range(len(work.centre_tiles.counts))]
    folder, tallies = merge_down(run.tasks, "summarise", run.folder("compute"), tallies, _added)
    task = partial(_summarise, work.stored, work.method, folder)
    work.record |= run.tasks.map("summarise", task, [tallies])[0]


def write_tally(folder: Folder, name: object, n_neighbors: np.ndarray) -> None:
    """Store, for each scale, the counts that occur and how often."""
    tallies = (np.stack(np.unique(counts, return_counts=True)) for counts in n_neighbors.T)
    workfiles.write_arrays(folder, f"{name}.tally", {str(i): t for i, t in enumerate(tallies)})


def summary_of(folder: Folder, tallies: list[str], scales: Sequence[float]) -> list[dict[str, Any]]:
    """One line of the run record for each scale."""
    lines, totals = [], _added(workfiles.read_many(folder, tallies))
    for scale, (counts, times) in zip(scales, totals.values(), strict=True):
        total = int(times.sum())
        middle = counts[np.searchsorted(times.cumsum(), [(total + 1) // 2, total // 2 + 1])]
        too_few = float(times[counts < _ENOUGH_NEIGHBORS].sum() / total)
        lines.append({"scale": scale, "median_neighbors": middle.mean(), "share_too_few": too_few})
    return lines


def _added(tallies: Iterable[Records]) -> Records:
    totals: Records = {}
    for tally in tallies:
        for scale, more in tally.items():
            counts, times = np.concatenate([totals.get(scale, more[:, :0]), more], axis=1)
            counts, group = np.unique(counts, return_inverse=True)
            totals[scale] = np.stack([counts, np.bincount(group, times).astype(np.int64)])
    return totals


def _estimate(method: Method, _out: Folder, _number: int, cloud: StoredCloud) -> dict[str, Any]:
    found = estimate_whole(cloud.open(), cloud.probes(), method)
    return {name: (np.asarray(v).tolist(), np.asarray(v).dtype.str) for name, v in found.items()}


def _summarise(
    cloud: StoredCloud, method: Method, source: Folder, _out: Folder, _: int, tallies: list[str]
) -> dict[str, Any]:
    lines = summary_of(source, tallies, method.scales)
    advice = sparse_advice(cloud.open(), cloud.probes, method, lines[0]["share_too_few"])
    return {"summary": lines, "warnings": [advice] if advice else []}
