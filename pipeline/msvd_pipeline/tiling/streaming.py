"""Exact answers about points that are too many to hold, from passes over them piece by piece."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from msvd.cloud import Arrays, Nearest, reach
from msvd.index import Index, spectra_from_moments
from msvd.method import Method
from msvd_pipeline.buckets import Segment, count_rows, pack
from msvd_pipeline.tiling.tiles import Tiles

T = TypeVar("T")
Answers = Iterator[tuple[np.ndarray, T]]

# With this many centres to a pass, the pass costs less than the sums do.
_ENOUGH_CENTRES = 2048


@dataclass(frozen=True)
class Stream:
    """Some cells, read in pieces of up to `limit` points.

    As many points again may be carried from piece to piece. The methods yield their answers in
    parts, each with the rows of the centres that it is for.
    """

    tiles: Tiles
    cells: list[Segment]
    limit: int

    def nearest(self, centres: np.ndarray, k: int) -> Answers[Nearest]:
        step = max(1, self.limit * centres.shape[1] // (2 * k))
        waiting = _batches(np.arange(len(centres)), step)
        while waiting:
            rows = waiting.pop()
            if (found := self._nearest_of_batch(centres[rows], k)) is None:
                waiting += np.array_split(rows, 2)
            else:
                yield rows, found

    def distances(self, centres: np.ndarray, k: int) -> Answers[Arrays]:
        least = np.empty((len(centres), 0))
        for piece in self._pieces():
            more = Index(piece, 1).nearest(centres, min(k, len(piece))).distances
            least = np.sort(np.hstack([least, more]), axis=1)[:, :k]
        yield np.arange(len(centres)), {"distances": least}

    def by_radius(self, centres: np.ndarray, method: Method) -> Answers[Arrays]:
        radii = np.broadcast_to(method.scales, (len(centres), len(method.scales)))
        step = self._centres_per_sum(centres.shape[1], method)
        waiting = [np.arange(len(centres))]
        while waiting:
            rows = waiting.pop()
            if step >= min(len(rows), _ENOUGH_CENTRES):
                for part, answer in self._sum_moments(centres[rows], radii[rows], method):
                    yield rows[part], answer
            # Moments are large in high dimension, where the neighbours themselves may be few.
            elif (points := self._within(centres[rows], method.scales[-1])) is None:
                waiting += np.array_split(rows, 2)
            else:
                yield rows, Index(points, 1).spectra(centres[rows], method)

    def by_count(self, centres: np.ndarray, method: Method) -> Answers[Arrays]:
        places = np.array(method.scales) - 1
        # One neighbour more than asked shows whether ties reach past those that were gathered.
        for rows, found in self.nearest(centres, min(int(places[-1]) + 2, count_rows(self.cells))):
            yield rows, Index(found.points, 1).spectra(centres[rows], method)
            radii = found.distances[:, places]
            edge = reach(centres[rows], radii[:, -1:])[:, 0] * (1 + 1e-9)
            tied = np.flatnonzero(found.distances[:, -1] <= edge)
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
        edge = reach(centres, [radius]).max() * (1 + 1e-9)
        carried = centres[:0]
        for piece in self._pieces():
            distances = index.nearest(piece, 1).distances[:, 0]
            carried = np.concatenate([carried, piece[distances <= max(edge, distances.min())]])
            if len(carried) > self.limit:
                return None
        return carried

    def _sum_moments(
        self, centres: np.ndarray, radii: np.ndarray, method: Method
    ) -> Answers[Arrays]:
        step = self._centres_per_sum(centres.shape[1], method)
        for rows in _batches(np.arange(len(centres)), step):
            batch = centres[rows], radii[rows], method
            moments = sum(Index(piece, 1).moments(*batch) for piece in self._pieces())
            yield rows, spectra_from_moments(np.asarray(moments), method, centres[rows])

    def _centres_per_sum(self, n_axes: int, method: Method) -> int:
        """As many as let the moments take the room of one piece's coordinates."""
        return max(1, self.limit * n_axes // (len(method.scales) * (n_axes + 1) ** 2))


def compact(found: Nearest) -> Nearest:
    """The same neighbours, without the points that are no one's."""
    used = np.zeros(len(found.points), bool)
    used[found.indices] = True
    if used.all():
        return found
    return Nearest(found.points[used], (np.cumsum(used) - 1)[found.indices], found.distances)


def _batches(rows: np.ndarray, step: int) -> list[np.ndarray]:
    return [rows[start : start + step] for start in range(0, len(rows), step)]
