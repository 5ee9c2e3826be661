"""Where screening gets its points: an array in memory, or any other source of cells."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Floats
from msvd.kernels.copies import find_copies
from msvd.kernels.lanes import LANES
from msvd.kernels.parallel import spans
from msvd.kernels.tree import Integers
from msvd.points import Points
from msvd.screening.cells import cell_points, find_cells

NO_COPIES = np.empty(0, np.int64)
_SAMPLE = 1024
# Rows that are offered to the lists in one call, which Ctrl-C cannot interrupt.
_RUN = 8192


class Cell(NamedTuple):
    """Some `rows` of `points`. A point's id is its row plus `first_id`."""

    points: Points
    rows: Integers
    first_id: int


class Held(NamedTuple):
    """Points in memory, and the row among them of each id that was asked for."""

    points: Points
    copies: Integers  # how often the cloud has each point; empty if always once
    places: Integers
    ids: Integers | None = None  # of each point, unless that is its row

    def ids_of(self, places: Integers) -> Integers:
        return places if self.ids is None else self.ids[places]


class CellSource(Protocol):
    """The finite points of a cloud, in cells. Copies of a position may be merged into one."""

    @property
    def n_distinct(self) -> int:
        """The number of points after merging."""

    @property
    def sample(self) -> NDArray[Any]:
        """Some hundreds of points from all over the cloud."""

    @property
    def means(self) -> Floats:
        """The mean of each cell."""

    @property
    def most_held(self) -> int:
        """How many different points `hold` may be asked for."""

    def batch_rows(self, n_centres: int, centre_bytes: int) -> int:
        """How many centres should share one pass over the cells."""

    def read(self, cells: Integers | None) -> Iterator[Cell]:
        """Yield these cells in turn, or else all points."""

    def hold(self, ids: Integers) -> Held:
        """Fetch these points. An id may occur many times."""


class ArraySource:
    """Contiguous points, which are not copied."""

    _BATCH_BYTES, _FEWEST_ROWS, _USUAL_BATCHES = 24_000_000, 64, 32
    # Long lists take long even for a few centres, so those too are shared out.
    _LEAST_BYTES = 2_000_000

    def __init__(self, points: Points, finite: NDArray[np.bool_], threads: int) -> None:
        self._points, self._finite, self._threads = points, finite, threads
        self.most_held = len(points)
        rows = np.flatnonzero(finite)
        chosen = np.random.default_rng(0).choice(rows, min(_SAMPLE, len(rows)), replace=False)
        self.sample = points[chosen]

    @property
    def n_distinct(self) -> int:
        return len(self._distinct[0])

    @property
    def means(self) -> Floats:
        return self._cells[1]

    def batch_rows(self, n_centres: int, centre_bytes: int) -> int:
        # It does not follow the number of threads, so neither does any bit of the result.
        fewest = np.clip(self._LEAST_BYTES // centre_bytes, LANES, self._FEWEST_ROWS)
        wanted = max(n_centres // self._USUAL_BATCHES, int(fewest))
        return min(wanted, self._BATCH_BYTES // centre_bytes + 1)

    def read(self, cells: Integers | None) -> Iterator[Cell]:
        if cells is not None:
            return (Cell(self._points, self._cells[0][cell], 0) for cell in cells)
        rows = self._distinct[0]
        return (Cell(self._points, rows[start:stop], 0) for start, stop in spans(len(rows), _RUN))

    def hold(self, ids: Integers) -> Held:
        return Held(self._points, self._distinct[1], ids)

    @cached_property
    def _distinct(self) -> tuple[Integers, Integers]:
        """A row for each finite position, and the copies of each row's position."""
        copies = find_copies(self._points)
        rows = np.sort(copies.distinct[self._finite[copies.distinct]])
        return rows, copies.counts[copies.positions] if copies.counts.max() > 1 else NO_COPIES

    @cached_property
    def _cells(self) -> tuple[list[Integers], Floats]:
        size = cell_points(self.n_distinct)
        rows, counts, means = find_cells(self._points, self._distinct[0], size, self._threads)
        return np.split(rows, np.cumsum(counts)[:-1]), means
