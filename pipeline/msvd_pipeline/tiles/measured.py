"""A tiled cloud with each point's spectra stored beside it, so that no task computes them again.

An estimate averages the spectra of each centre's nearest points, its pool. In many dimensions,
most of those lie in other tiles.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from msvd.interface import POOL, Arrays, Cloud, Method
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.catalogue import Tiles
from msvd_pipeline.tiles.cloud import assemble
from msvd_pipeline.tiles.geometry import Reach
from msvd_pipeline.tiles.records import as_items, take
from msvd_pipeline.tiles.streaming import Answers

_DISTANCES = "distances"


def for_pools(cloud: Cloud, points: np.ndarray, method: Method) -> Arrays:
    """All that the pools of `method` ask about these points."""
    distances = cloud.distances(points, min(POOL, cloud.n_points))
    return cloud.spectra(points, method.plain) | {_DISTANCES: distances}


class MeasuredCloud:
    """The records of `measured` hold what `for_pools` gave for their positions."""

    def __init__(self, cloud: Cloud, measured: Tiles, method: Method) -> None:
        self.n_points, self.n_axes, self.threads = cloud.n_points, cloud.n_axes, cloud.threads
        self.nearest = cloud.nearest
        self._cloud = cloud
        self._measured = measured
        self._plain = method.plain

    def spectra(self, centres: np.ndarray, method: Method) -> Arrays:
        compute = self._cloud.spectra
        if replace(method, estimate=False) != self._plain:
            return compute(centres, method)
        fields = [name for name, *_ in self._measured.cells(0).sections[0].fields]
        names = [name for name in fields if name not in ("position", _DISTANCES)]
        return look_up(self._measured, centres, names, lambda others: compute(others, method))

    def distances(self, centres: np.ndarray, k: int) -> np.ndarray:
        compute = self._cloud.distances
        if k != min(POOL, self.n_points):
            return compute(centres, k)
        found = look_up(
            self._measured, centres, [_DISTANCES], lambda others: {_DISTANCES: compute(others, k)}
        )
        return found[_DISTANCES]


def look_up(
    tiles: Tiles,
    centres: np.ndarray,
    names: Sequence[str] = (),
    compute: Callable[[np.ndarray], Arrays] | None = None,
) -> Arrays:
    """These fields, or all but the position, of the records that lie at the centres.

    `compute` gives them for centres that are no points of the cloud.
    """
    wanted, of_centre = np.unique(as_items(centres), return_inverse=True)
    missing = np.ones(len(wanted), bool)

    def answers() -> Answers[Arrays]:
        cells, _ = tiles.touched(Reach.about(centres, 0, tiles.axes))
        for records in workfiles.read_each(tiles.folder, cells):
            items = as_items(records.pop("position"))
            places = np.searchsorted(wanted, items) % len(wanted)
            rows = np.flatnonzero(wanted[places] == items)
            missing[places[rows]] = False
            yield places[rows], {name: records[name][rows] for name in names or records}
        if compute and len(rows := np.flatnonzero(missing[of_centre])):
            yield of_centre[rows], compute(centres[rows])

    return take(assemble(answers(), len(wanted)), of_centre)
