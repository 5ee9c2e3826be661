"""How many neighbours the balls of each scale hold, merged from the tallies of the tiles."""

from typing import Any

import numpy as np

from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import buckets

# A ball with fewer points than this spans no plane.
_ENOUGH_NEIGHBORS = 3


def write_tally(folder: Folder, tile: int, n_neighbors: np.ndarray) -> None:
    """Store, for each scale, the counts that occur and how often."""
    tallies = (np.stack(np.unique(counts, return_counts=True)) for counts in n_neighbors.T)
    buckets.write_arrays(
        folder, str(tile), {str(scale): tally for scale, tally in enumerate(tallies)}
    )


def summarise(folder: Folder, n_tiles: int, scales: tuple[float, ...]) -> list[dict[str, Any]]:
    """One line of the run record for each scale."""
    totals = buckets.read_arrays(folder, "0")
    for tile in range(1, n_tiles):
        for key, more in buckets.read_arrays(folder, str(tile)).items():
            counts, times = np.concatenate([totals[key], more], axis=1)
            counts, group = np.unique(counts, return_inverse=True)
            totals[key] = np.stack([counts, np.bincount(group, times).astype(np.int64)])
    lines = []
    for scale, (counts, times) in zip(scales, totals.values(), strict=True):
        total = int(times.sum())
        middle = counts[np.searchsorted(times.cumsum(), [(total + 1) // 2, total // 2 + 1])]
        too_few = float(times[counts < _ENOUGH_NEIGHBORS].sum() / total)
        lines.append({"scale": scale, "median_neighbors": middle.mean(), "share_too_few": too_few})
    return lines
