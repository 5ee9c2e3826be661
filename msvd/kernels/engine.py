"""Run the kernels over a whole tree of centres: choose the path, and share the work out."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels import gram, walk
from msvd.kernels.balls import moment_count
from msvd.kernels.lanes import LANES
from msvd.kernels.neighbors import Neighbors, list_neighbors, rank_neighbors
from msvd.kernels.parallel import each_span, empty_vectors, spans
from msvd.kernels.products import Members, listed_moments
from msvd.kernels.search import Lists
from msvd.kernels.spectra import Results, Solver, put_radii, solve_moments
from msvd.kernels.tree import Floats, Frame, Tree
from msvd.kernels.tree_sums import node_moments

Integers = NDArray[np.int64]

# A span of leaves has about this many vectors of moments. They stay near the cache, and a call
# lasts about a millisecond, against which Python's share is small. The size does not follow the
# number of threads, so neither does any bit of the result.
_SPAN_VECTORS = 2**14
_MAX_SPAN = 256


class Balls(NamedTuple):
    """What to compute about each centre."""

    radii: Floats  # (leaves or 1, scales, 8); ignored if there are `counts`
    counts: Integers  # the k of each scale, or empty
    power: int = 0
    about_mean: bool = True

    def radii_of(self, start: int, stop: int) -> Floats:
        return self.radii[start:stop] if len(self.radii) > 1 else self.radii


class _Batch(NamedTuple):
    """The moments of some leaves, whose first `small` scales are left to the Gram matrices."""

    leaves: slice
    moments: Floats
    small: Integers
    found: Neighbors | None


class Engine:
    """The kernels, bound to a tree of points. `copies` counts each point, or is empty."""

    def __init__(
        self, points: Floats, frame: Frame, tree: Tree, copies: Integers, threads: int
    ) -> None:
        self._points, self._frame, self._tree, self._copies = points, frame, tree, copies
        self._n_axes, self._threads = points.shape[1], threads

    def spectra(self, centres: Tree, balls: Balls, out: Results) -> None:
        """Fill `out` for every centre."""

        def start_thread(capacity: int) -> Callable[[_Batch], None]:
            solver = Solver.allocate(self._n_axes, min(self._n_axes, capacity), out)
            members = cache(lambda: Members.allocate(self._n_axes))

            def finish(batch: _Batch) -> None:
                rows, mean = centres.rows[batch.leaves], balls.about_mean
                solve_moments(batch.moments, rows, batch.small, mean, solver, out)
                if batch.small.any():
                    lists = (batch.found, batch.small, self._points, self._copies)
                    own = (centres.leaves[batch.leaves], rows)
                    gram.gram_spectra(*lists, *own, balls.power, mean, members(), solver, out)
                if batch.found and len(out.radius):
                    put_radii(batch.found.radii, rows, out.radius)

            return finish

        self._each_batch(centres, balls, start_thread, self._n_axes >= gram.MIN_AXES)

    def moments(self, centres: Tree, balls: Balls) -> Floats:
        """Return the moments (leaves, scales, moments, 8)."""
        kept = empty_vectors(len(centres.rows), balls.radii.shape[1], moment_count(self._n_axes))

        def keep(batch: _Batch) -> None:
            kept[batch.leaves] = batch.moments

        self._each_batch(centres, balls, lambda capacity: keep, use_gram=False)
        return kept

    def nearest(self, centres: Tree, n_centres: int, k: int) -> tuple[Integers, Floats]:
        """Return the rows of each centre's k nearest positions, and their distances."""
        indices, distances = np.empty((n_centres, k), np.int64), np.empty((n_centres, k))
        balls = Balls(np.zeros((1, 1, LANES)), np.array([k]))
        step = max(4 * _MAX_SPAN // (self._n_axes + k // 8), 1)

        def start_thread(capacity: int) -> Callable[[int, int], int]:
            search = self._searcher(centres, balls, self._copies[:0], capacity, step)

            def run(start: int, stop: int) -> int:
                found = search(start, stop)
                rows = centres.rows[start : start + len(found.stops)]
                rank_neighbors(found, self._points, rows, indices, distances)
                return len(rows)

            return run

        each_span(start_thread, spans(len(centres.rows), step), self._threads)
        return indices, distances

    def _each_batch(
        self,
        centres: Tree,
        balls: Balls,
        start_user: Callable[[int], Callable[[_Batch], None]],
        use_gram: bool,
    ) -> None:
        shape = (balls.radii.shape[1], moment_count(self._n_axes))
        step = min(max(_SPAN_VECTORS // (shape[0] * shape[1]), 1), _MAX_SPAN)
        walks = not len(balls.counts) and self._n_axes <= walk.MAX_AXES
        nodes = self._node_moments if walks else None

        def start_thread(capacity: int) -> Callable[[int, int], int]:
            use, moments = start_user(capacity), empty_vectors(step, *shape)
            if walks:
                make = self._walker(centres, balls, nodes, capacity, moments)
            else:
                make = self._lister(centres, balls, use_gram, capacity, moments)

            def run(start: int, stop: int) -> int:
                use(batch := make(start, stop))
                return len(batch.moments)

            return run

        each_span(start_thread, spans(len(centres.rows), step), self._threads)

    @cached_property
    def _node_moments(self) -> Floats:
        return node_moments(self._tree, self._threads)

    def _walker(
        self, centres: Tree, balls: Balls, nodes: Any, capacity: int, moments: Floats
    ) -> Callable[[int, int], _Batch]:
        front, none = walk.Frontier.allocate(capacity), np.zeros(len(moments), np.int64)
        power = balls.power if balls.power or len(self._copies) else None

        def walk_leaves(start: int, stop: int) -> _Batch:
            own = (centres.leaves[start:stop], balls.radii_of(start, stop))
            axes = (0,) * self._n_axes
            done = walk.ball_moments(self._tree, nodes, front, *own, power, axes, moments)
            return _Batch(slice(start, start + done), moments[:done], none[:done], None)

        return walk_leaves

    def _lister(
        self, centres: Tree, balls: Balls, use_gram: bool, capacity: int, moments: Floats
    ) -> Callable[[int, int], _Batch]:
        search = self._searcher(centres, balls, self._copies, capacity, len(moments))
        members = Members.allocate(self._n_axes)

        def sum_lists(start: int, stop: int) -> _Batch:
            found = search(start, stop)
            done = len(found.stops)
            small = np.zeros(done, np.int64)
            if use_gram:
                sizes = (found.stops[:, 1:] - found.stops[:, :1]).max(axis=2)
                small += (sizes < self._n_axes).sum(axis=1)
            own = centres.leaves[start : start + done]
            listed_moments(
                found, small, self._points, self._copies, own, balls.power, members, moments
            )
            return _Batch(slice(start, start + done), moments[:done], small, found)

        return sum_lists

    def _searcher(
        self, centres: Tree, balls: Balls, copies: Integers, capacity: int, step: int
    ) -> Callable[[int, int], Neighbors]:
        lists = Lists.allocate(capacity)
        found = Neighbors.allocate(capacity, step, balls.radii.shape[1])

        def search(start: int, stop: int) -> Neighbors:
            own = (centres.leaves[start:stop], balls.radii_of(start, stop), balls.counts)
            return found.leading(
                list_neighbors(self._tree, self._frame, copies, *own, lists, found)
            )

        return search
