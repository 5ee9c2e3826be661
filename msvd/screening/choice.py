"""Judge from a sample whether the tree or screening finds some balls sooner."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from msvd.kernels.tree import principal_frame

_CENTRES = 32
# Costs are in the time that screening takes for one coordinate of one pair.
_TREE_PAIR = 9
# Counted three times, since the tree also takes a float64 copy of the cloud.
_TREE_BUILDING = 3 * 400
_LISTING = 8000
_PAIR_OVERHEAD = 8
# The tree visits whole leaves, for eight centres at once: so many points for each that it must.
_TREE_WASTE = 8


class SearchCosts:
    """The tree is cut on a few principal axes, so it must visit all that is near along those."""

    def __init__(self, sample: NDArray[Any], n_points: int) -> None:
        sample = np.asarray(sample, np.float64).clip(-1e140, 1e140)
        frame = principal_frame(sample)
        keys = (sample - frame.origin) @ frame.basis
        self._n_points, self._n_axes = n_points, sample.shape[1]
        self._distances = np.sort(cdist(sample[:_CENTRES], sample), axis=1)
        self._along_keys = cdist(keys[:_CENTRES], keys)

    def favour_screening(self, k: int, radius: float, n_centres: int, visited: float) -> bool:
        """Balls hold `k` points, or else have a `radius`. Screening would visit so many points."""
        n, n_axes, n_sampled = self._n_points, self._n_axes, self._distances.shape[1]
        # A sample overstates the smallest balls, which errs towards screening.
        rank = min(max(k * n_sampled // n, 1), n_sampled - 1)
        radii = self._distances[:, rank, None] if k else radius
        held = k or n * max((self._distances <= radius).mean() - 1 / n_sampled, 0)
        share = (self._along_keys <= radii).mean() - 1 / n_sampled
        tree = n * n_axes * (_TREE_PAIR * min(_TREE_WASTE * share, 1) + _TREE_BUILDING / n_centres)
        return bool(visited * (n_axes + _PAIR_OVERHEAD) + _LISTING * held < tree)
