"""Exact answers about points that are too many to hold, from passes over them piece by piece."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from msvd.interface import (
    MOST_CUT_AXES,
    Arrays,
    Index,
    Method,
    Nearest,
    compact,
    spectra_from_moments,
)
from msvd_pipeline.tiles.catalogue import Tiles
from msvd_pipeline.tiles.dense import DenseCluster, find_dense_cluster
from msvd_pipeline.tiles.geometry import middle, reach
from msvd_pipeline.tiles.workfiles import Section, count_rows, pack

type Answers[T] = Iterator[tuple[np.ndarray, T]]


@dataclass(frozen=True)
class CellStream:
    """Some cells, read in pieces of up to `limit` points.

    As many points again may be carried from piece to piece. The methods yield their answers in
    parts, each with the rows of the centres that it is for.
    """

    tiles: Tiles
    cells: list[Section]
    limit: int

    def nearest(self, centres: np.ndarray, k: int) -> Answers[Nearest]:
        start, step = 0, max(1, self.limit * centres.shape[1] // (2 * k))
        while len(rows := np.arange(start, min(start + step, len(centres)))):
            if (found := self._nearest_of_batch(centres[rows], k)) is None:
                step = len(rows) // 2
            else:
                yield rows, found
                start += step

    def distances(self, centres: np.ndarray, k: int) -> Answers[Arrays]:
        least = np.empty((len(centres), 0))
        for piece in self._pieces():
            more = Index(piece, 1).distances(centres, min(k, len(piece)))
            least = np.sort(np.hstack([least, more]), axis=1)[:, :k]
        yield np.arange(len(centres)), {"distances": least}

    def by_radius(self, centres: np.ndarray, method: Method) -> Answers[Arrays]:
        radii = np.broadcast_to(method.scales, (len(centres), len(method.scales)))
        per_sum = self._centres_per_sum(centres.shape[1], method)
        # Moments are large in high dimension, where the neighbours themselves may be few.
        start, step = 0, len(centres) if centres.shape[1] > MOST_CUT_AXES else 0
        while len(rows := np.arange(start, min(start + step, len(centres)))) > per_sum:
            if (points := self._within(centres[rows], method.scales[-1])) is None:
                step = len(rows) // 2
            else:
                yield rows, Index(points, 1).spectra(centres[rows], method)
                start += step
        for rows, answer in self._sum_moments(centres[start:], radii[start:], method):
            yield start + rows, answer

    def by_count(self, centres: np.ndarray, method: Method) -> Answers[Arrays]:
        places = np.array(method.scales) - 1
        # One neighbour more than asked shows whether ties reach past those that were gathered.
        for rows, found in self.nearest(centres, min(int(places[-1]) + 2, count_rows(self.cells))):
            yield rows, Index(found.points, 1).spectra(centres[rows], method)
            radii = found.distances[:, places]
            tied = np.flatnonzero(found.distances[:, -1] <= reach(centres[rows], radii[:, -1]))
            for part, answer in self._sum_moments(centres[rows[tied]], radii[tied], method):
                yield rows[tied[part]], answer

    def _pieces(self) -> Iterator[np.ndarray]:
        return map(self.tiles.positions, pack(self.cells, self.limit))

    def _nearest_of_batch(self, centres: np.ndarray, k: int) -> Nearest | None:
        """None if the centres' neighbours are together too many to carry."""
        carried = centres[:0]
        found = None
        for piece in self._pieces():
            if len(carried) > self.limit and len(centres) > 1:
                return None
            carried = np.concatenate([carried, piece])
            if len(carried) >= k:
                found = compact(Index(carried, 1).nearest(centres, k))
                carried = found.points
        assert found is not None, "a stream holds at least k points"
        return found

    def _within(self, centres: np.ndarray, radius: float) -> np.ndarray | None:
        """Points that include all within `radius` of a centre, or None if they are too many."""
        index = Index(centres, 1)
        edge = reach(centres, radius).max()
        carried = centres[:0]
        for piece in self._pieces():
            distances = index.distances(piece, 1)[:, 0]
            carried = np.concatenate([carried, piece[distances <= max(edge, distances.min())]])
            if len(carried) > self.limit:
                return None
        return carried

    def _sum_moments(
        self, centres: np.ndarray, radii: np.ndarray, method: Method
    ) -> Answers[Arrays]:
        step = self._centres_per_sum(centres.shape[1], method)
        waiting = np.arange(len(centres))
        if len(centres) and (cluster := self._dense_cluster(centres, radii, method)):
            whole, cut = cluster.coverage(centres, radii)
            others = replace(self, cells=cluster.other_cells)
            for rows in _batches(waiting[~cut.any(axis=1)], step):
                moments = cluster.moments(centres[rows], whole[rows])
                moments += others._moments(centres[rows], radii[rows], method)
                yield rows, spectra_from_moments(moments, method, centres[rows])
            waiting = waiting[cut.any(axis=1)]
        for rows in _batches(waiting, step):
            moments = self._moments(centres[rows], radii[rows], method)
            yield rows, spectra_from_moments(moments, method, centres[rows])

    def _moments(self, centres: np.ndarray, radii: np.ndarray, method: Method) -> np.ndarray:
        sums = (Index(piece, 1).moments(centres, radii, method) for piece in self._pieces())
        return np.asarray(sum(sums))

    def _dense_cluster(
        self, centres: np.ndarray, radii: np.ndarray, method: Method
    ) -> DenseCluster | None:
        if method.kernel != "uniform" or centres.shape[1] > MOST_CUT_AXES:
            return None
        return find_dense_cluster(self.tiles, self.cells, middle(centres), radii.min())

    def _centres_per_sum(self, n_axes: int, method: Method) -> int:
        """As many as let the moments take the room of one piece's coordinates."""
        return max(1, self.limit * n_axes // (len(method.scales) * (n_axes + 1) ** 2))


def _batches(rows: np.ndarray, step: int) -> list[np.ndarray]:
    return [rows[start : start + step] for start in range(0, len(rows), step)]
