"""Keep the nearest points of some centres, so that later questions about them need no search.

An estimate asks about each centre many times, and a search is a pass over the cloud.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from msvd.cloud import Floats
from msvd.kernels.hashing import hash_rows
from msvd.kernels.tree import Integers
from msvd.screening.candidates import IdLists

# A ranking goes so far beyond the count that it serves, to show where the ties end.
BEYOND = 8
# More than the roundings by which a tie may lie beyond a radius.
_TIES = 32 * 2.0**-52


class Ranking(NamedTuple):
    """The nearest points of finite `centres`, in order. Copies of a position repeat its id."""

    centres: Floats
    ids: Integers
    distances: Floats

    def rows_of(self, centres: Floats) -> Integers:
        """The row here of each centre, or −1."""
        own = hash_rows(self.centres)[0]
        order = np.argsort(own)
        rows = order[np.searchsorted(own, hash_rows(centres)[0], sorter=order) % len(own)]
        return np.where((self.centres[rows] == centres).all(axis=1), rows, -1)

    def balls(self, rows: Integers, k: int, radius: float) -> tuple[Integers, IdLists]:
        """Which of these rows reach past their ball of `k` points or a `radius`, and its points."""
        ids, distances = self.ids[rows], self.distances[rows]
        radii = distances[:, min(k, ids.shape[1]) - 1] if k else radius
        limits = radii + _TIES * (radii + np.abs(self.centres[rows]).max(axis=1))
        inside = distances <= limits[:, None]
        complete = np.flatnonzero(~inside[:, -1] & (limits < np.inf))
        wanted = (inside & (np.diff(ids, axis=1, prepend=-1) != 0))[complete]
        first = np.argsort(~wanted, axis=1, kind="stable")
        return complete, IdLists(np.take_along_axis(ids[complete], first, 1), wanted.sum(axis=1))


class Rankings:
    """The first ranking and the latest, each of `least` points or more, within `room` bytes."""

    def __init__(self, least: int, room: int) -> None:
        self._least, self._room = least, room
        self._kept: list[Ranking] = []

    def count_for(self, n_centres: int, k: int) -> int:
        """How many points to rank for a question about `k`; 0 if there is no room to keep them."""
        count = max(k, self._least) + BEYOND
        return count if 16 * n_centres * count <= self._room else 0

    def keep(self, ranking: Ranking) -> None:
        if len(ranking.centres):
            self._kept[1:] = [ranking]

    def find(self, centres: Floats) -> Iterator[tuple[Ranking, Integers, Integers]]:
        """Each ranking that has some of the centres, with their rows there and in `centres`."""
        waiting = np.ones(len(centres), bool)
        for ranking in self._kept:
            rows = ranking.rows_of(centres)
            if len(found := np.flatnonzero(waiting & (rows >= 0))):
                waiting[found] = False
                yield ranking, rows[found], found
