"""Judge from a sample whether the tree or screening finds some balls sooner."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.copies import find_copies
from msvd.kernels.tree import MAX_KEYS, principal_frame

_CENTRES = 32
# Costs are in the time that screening takes for one coordinate of one pair.
_TREE_PAIR, _LISTING = 9, 8000
# Counted three times, since the tree also takes a float64 copy of the cloud.
_TREE_BUILDING = 3 * 400
# Beside its coordinates, a pair costs as much as so many more.
_SCREEN_OVERHEAD, _TREE_OVERHEAD = 16, 30
# The tree visits whole leaves, for eight centres at once. That multiplies the points to visit by
# so much for each dimension that they fill.
_TREE_WASTE = 1.8


class SearchCosts:
    """The tree is cut on a few principal axes, so it must visit all that is near along those."""

    def __init__(self, sample: NDArray[Any], n_points: int) -> None:
        from scipy.spatial.distance import cdist

        sample = np.asarray(sample, np.float64).clip(-1e140, 1e140)
        # The tree merges copies, so they must not count as a crowd that it has to visit.
        distinct = np.sort(find_copies(sample).distinct)
        sample, n_points = sample[distinct], max(n_points * len(distinct) // len(sample), 1)
        frame = principal_frame(sample)
        keys = (sample - frame.origin) @ frame.basis
        self._n_points, self._n_axes = n_points, sample.shape[1]
        self._distances = np.sort(cdist(sample[:_CENTRES], sample), axis=1)
        self._along_keys = np.sort(cdist(keys[:_CENTRES], keys), axis=1)
        self._waste = _TREE_WASTE ** _filled_dimensions(self._along_keys)

    def favour_screening(self, k: int, radius: float, n_centres: int, visited: float) -> bool:
        """Balls hold `k` points, or else have a `radius`. Screening would visit so many points."""
        n, n_axes, n_sampled = self._n_points, self._n_axes, self._distances.shape[1]
        # A sample overstates the smallest balls, which errs towards screening.
        rank = min(max(k * n_sampled // n, 1), n_sampled - 1)
        radii = self._distances[:, rank, None] if k else radius
        held = k or n * max((self._distances <= radius).mean() - 1 / n_sampled, 0)
        share = (self._along_keys <= radii).mean() - 1 / n_sampled
        pairs = n * min(self._waste * share, 1) * _TREE_PAIR * (n_axes + _TREE_OVERHEAD)
        tree = pairs + n * n_axes * _TREE_BUILDING / n_centres
        return bool(visited * (n_axes + _SCREEN_OVERHEAD) + _LISTING * held < tree)


def _filled_dimensions(distances: NDArray[Any]) -> float:
    """From sorted distances: in m dimensions, 8 times the points need 8^(1/m) times the radius."""
    if distances.shape[1] <= 16 or not (apart := distances[:, 2] > 0).any():
        return 0
    growth = np.median(np.log(distances[apart, 16]) - np.log(distances[apart, 2]))
    return float(np.log(8) / max(growth, np.log(8) / MAX_KEYS))
