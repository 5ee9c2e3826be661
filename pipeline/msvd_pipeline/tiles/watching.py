"""Finding out how far from its centres a measurement looks, whatever it asks of the cloud."""

from collections.abc import Callable
from typing import Any

import numpy as np

from msvd.interface import LARGE_CLOUD, Arrays, Cloud, Index, Method, Nearest
from msvd_pipeline.tiles.geometry import reach as widened

#: The field that `with_reach` adds.
REACH = "reach"


def needs_watching(method: Method) -> bool:
    """Whether values can depend on points beyond the largest radius."""
    return bool(method.neighbors or method.estimate)


def with_reach(
    ask: Callable[[Any, np.ndarray, Method], Arrays],
    cloud: Cloud,
    centres: np.ndarray,
    method: Method,
) -> Arrays:
    """The values that `ask` gives. No point farther than `reach` from all centres bears on them."""
    watched = _WatchedCloud(cloud, centres)
    if method.estimate and cloud.n_points < LARGE_CLOUD:  # it then depends on their number too
        watched.reach = np.inf
    return ask(watched, centres, method) | {REACH: np.full(len(centres), watched.reach)}


class _WatchedCloud:
    def __init__(self, cloud: Cloud, centres: np.ndarray) -> None:
        self._cloud, self._centres = cloud, centres
        self._index: Index | None = None
        self.reach = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cloud, name)

    def spectra(self, centres: np.ndarray, method: Method) -> Arrays:
        found = self._cloud.spectra(centres, method)
        if method.neighbors:
            self._note(centres, found["radius"][:, -1], method.neighbors[-1])
        else:
            self._note(centres, method.scales[-1], 0)
        return found

    def nearest(self, centres: np.ndarray, k: int) -> Nearest:
        found = self._cloud.nearest(centres, k)
        self._note(centres, found.distances[:, -1], k)
        return found

    def distances(self, centres: np.ndarray, k: int) -> np.ndarray:
        found = self._cloud.distances(centres, k)
        self._note(centres, found[:, -1], k)
        return found

    def _note(self, centres: np.ndarray, radii: float | np.ndarray, count: int) -> None:
        if not len(centres):
            return
        # A count that was cut down to the size of the cloud would take any further point.
        reach = widened(centres, radii if count < self._cloud.n_points else np.inf)
        if centres is not self._centres:
            self._index = self._index or Index(self._centres, 1)
            reach = reach + self._index.distances(centres, 1)[:, 0]
        self.reach = max(self.reach, float(reach.max()))
