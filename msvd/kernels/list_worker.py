"""The worker for any scales in any number of axes, which lists each centre's neighbours."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.descent import allocate_stack
from msvd.kernels.gram import MIN_AXES, GramScratch, gram_spectra, small_balls
from msvd.kernels.lanes import LANES
from msvd.kernels.large_balls import MOST_LANE_ROWS, LargeBalls
from msvd.kernels.lists import Lists
from msvd.kernels.neighbors import Neighbors, list_neighbors
from msvd.kernels.parallel import spans
from msvd.kernels.products import Members, listed_moments
from msvd.kernels.ranking import rank_neighbors
from msvd.kernels.spectra import Results, put_radii
from msvd.kernels.tree import Floats, Integers
from msvd.kernels.workers import Request, Worker


class Listed(NamedTuple):
    """Some leaves of centres, and what their balls hold."""

    centres: Floats
    rows: Integers
    found: Neighbors
    whole_nodes: Integers  # entries of `Notes`

    def of_leaves(self, start: int, stop: int) -> Listed:
        leaves, nodes = slice(start, stop), self.whole_nodes
        if len(nodes):
            nodes = nodes[(nodes[:, 0] >= start) & (nodes[:, 0] < stop)]
            nodes[:, 0] -= start
        return Listed(self.centres[leaves], self.rows[leaves], self.found.of_leaves(leaves), nodes)

    def by_size(self) -> Listed:
        """Put balls of like size side by side, since eight lanes take as long as their largest."""
        stops = self.found.stops
        order = np.argsort((stops[:, -1] - stops[:, 0]).ravel(), kind="stable")
        leaves, lanes = np.divmod(order.reshape(-1, LANES), LANES)

        def arrange(values: Any) -> Any:
            return np.ascontiguousarray(np.moveaxis(values[leaves, ..., lanes], 1, -1))

        found = self.found._replace(stops=arrange(stops), radii=arrange(self.found.radii))
        return Listed(arrange(self.centres), arrange(self.rows), found, self.whole_nodes)


class ListWorker(Worker):
    """Searches for a span of leaves at once, and sums and solves them `step` at a time."""

    def __init__(self, request: Request, capacity: int) -> None:
        super().__init__(request, capacity)
        self._lists, self._stack = Lists.allocate(capacity), allocate_stack()
        self._found = Neighbors.allocate(self._lists.rows.size, request.span, self._n_scales)
        self._gram = GramScratch.allocate(0)
        self._members = Members.allocate(self._n_axes)

    def spectra(self, out: Results, start: int, stop: int) -> int:
        listed = self._search(start, stop)
        if len(out.radius):
            put_radii(listed.found.radii, listed.rows, out.radius)
        elif self._n_axes >= MIN_AXES and not len(listed.whole_nodes):
            listed = listed.by_size()
        for step in spans(len(listed.rows), self._request.step):
            self._measure(listed.of_leaves(*step), out)
        return len(listed.rows)

    def nearest(self, out: tuple[Integers, Floats], start: int, stop: int) -> int:
        listed = self._search(start, stop)
        rank_neighbors(listed.found, self._request.points, listed.rows, *out)
        return len(listed.rows)

    def moments(self, kept: Floats, start: int, stop: int) -> int:
        listed = self._search(start, stop)
        self._sum(listed, np.zeros(len(listed.rows), np.int64), kept[start:])
        return len(listed.rows)

    def _search(self, start: int, stop: int) -> Listed:
        request, centres = self._request, self._request.centres.leaves[start:stop]
        balls = centres, request.balls.radii_of(start, stop), request.balls.counts
        memory = self._notes, self._lists, self._stack, self._found
        done = list_neighbors(
            request.tree, request.frame, request.copies, *balls, request.summaries, *memory
        )
        rows, found = request.centres.rows[start : start + done], self._found.of_leaves(slice(done))
        return Listed(centres[:done], rows, found, self._notes.collect(done))

    def _measure(self, listed: Listed, out: Results) -> None:
        """Take each leaf's first, small balls through Gram matrices, and the rest through sums."""
        request, nodes = self._request, listed.whole_nodes
        small, size = small_balls(listed.found.stops, self._n_axes, MOST_LANE_ROWS)
        if len(nodes):
            np.minimum.at(small, nodes[:, 0], nodes[:, 2])
        if self._n_axes > MOST_LANE_ROWS and not len(nodes):
            for leaf, lane in np.argwhere((listed.rows >= 0) & (small < self._n_scales)[:, None]):
                balls = LargeBalls(request, listed.found, listed.centres, leaf, lane)
                balls.measure(small[leaf], out, listed.rows[leaf, lane])
        elif small.min() < self._n_scales:
            self._sum(listed, small, self._moments)
            self._solve(out, listed.rows, small)
        if small.any():
            if size > len(self._gram.means):
                self._gram = GramScratch.allocate(size)
            gram_spectra(
                listed.found,
                small,
                request.points,
                request.copies,
                listed.centres,
                listed.rows,
                request.balls.power,
                request.balls.about_mean,
                self._members,
                self._gram,
                self._solver(size, out),
                out,
            )

    def _sum(self, listed: Listed, skipped: Integers, moments: Floats) -> None:
        request, found, centres = self._request, listed.found, listed.centres
        cloud = request.points, request.copies
        listed_moments(found, skipped, *cloud, centres, request.balls.power, self._members, moments)
        self._add_whole_nodes(listed.whole_nodes, centres, found.radii, moments)
