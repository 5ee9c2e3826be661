"""A tiled cloud whose own points have been measured, so that no task measures them again.

An estimate averages over each centre's nearest points. In many dimensions, most of those lie in
other tiles.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from msvd.cloud import Arrays
from msvd.dimension.points import POOL
from msvd.method import Method
from msvd_pipeline.tiles import buckets
from msvd_pipeline.tiles.catalogue import Tiles
from msvd_pipeline.tiles.cloud import TiledCloud, assemble
from msvd_pipeline.tiles.geometry import Reach
from msvd_pipeline.tiles.records import as_items, take
from msvd_pipeline.tiles.streaming import Answers

_DISTANCES = "distances"


def for_pools(cloud: TiledCloud, points: np.ndarray, method: Method) -> Arrays:
    """All that the pools of `method` ask about these points."""
    distances = cloud.distances(points, min(POOL, cloud.n_points))
    return cloud.spectra(points, method.plain) | {_DISTANCES: distances}


class RecallingCloud(TiledCloud):
    """The records of `measured` hold what `for_pools` gave for their positions."""

    def __init__(self, tiles: Tiles, capacity: int, measured: Tiles, method: Method) -> None:
        super().__init__(tiles, capacity)
        self._measured = measured
        self._plain = method.plain

    def spectra(self, centres: np.ndarray, method: Method) -> Arrays:
        compute = super().spectra
        if replace(method, estimate=False) != self._plain:
            return compute(centres, method)
        fields = [name for name, *_ in self._measured.cells(0).segments[0].fields]
        names = [name for name in fields if name not in ("position", _DISTANCES)]
        return self._recall(centres, names, lambda others: compute(others, method))

    def distances(self, centres: np.ndarray, k: int) -> np.ndarray:
        compute = super().distances
        if k != min(POOL, self.n_points):
            return compute(centres, k)
        found = self._recall(centres, [_DISTANCES], lambda others: {_DISTANCES: compute(others, k)})
        return found[_DISTANCES]

    def _recall(
        self, centres: np.ndarray, names: list[str], compute: Callable[[np.ndarray], Arrays]
    ) -> Arrays:
        """The stored values of those centres that are points of the cloud, and computed ones."""
        wanted, twins = np.unique(as_items(centres), return_inverse=True)
        missing = np.ones(len(wanted), bool)

        def answers() -> Answers[Arrays]:
            cells, _ = self._measured.touched(Reach.about(centres, 0, self._measured.axes))
            for records in buckets.read_each(self._measured.folder, cells):
                items = as_items(records["position"])
                places = np.searchsorted(wanted, items) % len(wanted)
                rows = np.flatnonzero(wanted[places] == items)
                missing[places[rows]] = False
                yield places[rows], {name: records[name][rows] for name in names}
            if len(rows := np.flatnonzero(missing[twins])):
                yield twins[rows], compute(centres[rows])

        return take(assemble(answers(), len(wanted)), twins)
