"""Decide in float64 which candidates are in each ball, and measure the balls."""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.kernels.balls import magnitude, moment_count
from msvd.kernels.jit import inlined, kernel, variable
from msvd.kernels.lanes import LANES, first_lanes, splat
from msvd.kernels.list_worker import Listed, ListWorker
from msvd.kernels.lists import BOUNDS, MAGNITUDES
from msvd.kernels.neighbors import store_balls
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.rows import load_square
from msvd.kernels.strips import at, load_where, registers
from msvd.kernels.summaries import NO_SUMMARIES
from msvd.kernels.tree import Integers
from msvd.kernels.workers import BallSettings, Request
from msvd.points import Points, for_kernels
from msvd.screening.sources import Held

# The candidates of a span of leaves have about so many coordinates, which stay in the cache.
_SPAN_VALUES = 2**21
# Those that are summed together have about so many vectors of moments.
_SPAN_VECTORS = 2**14
_MOST_LEAVES = 32
# Balls of a fixed radius are sorted by size within a span, which needs a few leaves.
_FEWEST_LEAVES_BY_RADIUS = 8


class CandidateWorker(ListWorker):
    """Measures the balls about some `rows` of `centres`, whose lists have these `sizes`."""

    def __init__(
        self, held: Held, sizes: Integers, centres: Points, rows: Integers, balls: BallSettings
    ) -> None:
        n_axes, longest, padding = centres.shape[1], int(sizes.max()), (0, -len(rows) % LANES)
        span = _SPAN_VALUES // (LANES * max(longest, 1) * n_axes)
        span = min(max(span, 1 if len(balls.counts) else _FEWEST_LEAVES_BY_RADIUS), _MOST_LEAVES)
        no_tree: Any = None
        cloud = for_kernels(held.points), no_tree, no_tree, held.copies
        step = min(max(_SPAN_VECTORS // (balls.radii.shape[1] * moment_count(n_axes)), 1), span)
        request = Request(*cloud, no_tree, balls, span, step, NO_SUMMARIES)
        super().__init__(request, longest + 4 * LANES)
        self._centres, self._places = centres, held.places
        self._rows = np.pad(rows, padding, constant_values=-1).reshape(-1, LANES)
        self._starts = np.r_[0, np.cumsum(np.pad(sizes, padding))]

    def each_span(self, measure: Any, out: Any) -> None:
        """Call `spectra` or `nearest` until all centres are done."""
        start, stop = 0, len(self._rows)
        while start < stop:
            start += measure(self, out, start, min(start + self._request.span, stop))

    def _search(self, start: int, stop: int) -> Listed:
        rows, balls = self._rows[start:stop], self._request.balls
        positions, centres = self._centres[rows], empty_vectors(len(rows), self._n_axes)
        positions[(rows < 0) | ~np.isfinite(positions).all(axis=2)] = np.nan
        centres[...] = positions.swapaxes(1, 2)
        cloud = self._request.points, self._request.copies
        candidates = self._places, self._starts[start * LANES :]
        memory = self._lists, self._found
        done = _settle(*cloud, *candidates, centres, balls.radii, balls.counts, *memory)
        found = self._found.of_leaves(slice(done))
        return Listed(centres[:done], rows[:done], found, self._notes.collect(0))


@inlined
def _squared_distances(points: Any, rows: Any, centres: Any, lane: int) -> Any:
    """Of eight rows. They are summed as the tree's search sums them, so as to get the same bits."""
    block, squared = registers(), splat(0)
    for axis in range(0, points.shape[1], LANES):
        load_square(block, points, rows, axis)
        for i in range(LANES):
            if axis + i < points.shape[1]:
                offset = block[i] - centres[axis + i, lane]
                squared += offset * offset
    return squared


@kernel
def _settle(
    points: Any,
    copies: Any,
    rows: Any,
    starts: Any,
    centres: Any,
    radii: Any,
    counts: Any,
    lists: Any,
    found: Any,
) -> int:
    """List the balls of some leaves of `centres`, and return how many leaves had room."""
    state, used = at(lists.state, 0), variable(0)
    for leaf in range(len(centres)):
        own = at(centres, leaf)
        state[MAGNITUDES], state[BOUNDS] = magnitude(own, points.shape[1]), np.inf
        for scale in range(radii.shape[1]):
            at(found.radii, leaf)[scale] = at(radii, 0)[scale]
        for lane in range(LANES):
            listed = rows[starts[leaf * LANES + lane] : starts[leaf * LANES + lane + 1]]
            lists.sizes[lane] = len(listed)
            for first in range(0, len(listed), LANES):
                eight = listed[first:]
                at(lists.rows, lane)[first >> 3] = load_where(at(eight, 0), first_lanes(len(eight)))
                at(lists.squared, lane)[first >> 3] = _squared_distances(points, eight, own, lane)
        used = store_balls(lists, counts, copies, found, leaf, used)
        if used < 0:
            return leaf
    return len(centres)
