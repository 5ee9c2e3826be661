"""Run the kernels over a whole tree of centres: choose the path, share the work out."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.kernels import tree_moments
from msvd.kernels.balls import moment_count
from msvd.kernels.listed import Balls, Workspace, listed_spectra
from msvd.kernels.nearest import find_nearest
from msvd.kernels.parallel import each_span, empty_vectors, spans
from msvd.kernels.search import Lists
from msvd.kernels.spectra import Results, Solver, solve_moments
from msvd.kernels.tree import Floats, Frame, Tree

# Spans are of fixed size, so that results do not depend on the number of threads. These make a
# call last about a millisecond, against which Python's share is small.
_BALLS_PER_SPAN = 1024
_LISTED_AXES_PER_SPAN = 512


class Engine:
    """The kernels, bound to one tree of points."""

    def __init__(self, points: Floats, frame: Frame, tree: Tree, threads: int) -> None:
        self.points, self.frame, self.tree, self.threads = points, frame, tree, threads
        self._n_axes = points.shape[1]

    def spectra(self, centres: Tree, balls: Balls, out: Results) -> None:
        """Fill `out` for every centre."""
        if not self._walks_tree(balls):
            self._run_lists(centres, balls, out, empty_vectors(1, 0, 0))
            return

        def solve(solver: Solver, moments: Floats, start: int) -> None:
            rows = centres.rows[start : start + len(moments)]
            solve_moments(moments, rows, balls.about_mean, solver, out)

        self._run_tree(centres, balls, out, solve)

    def moments(self, centres: Tree, balls: Balls, no_results: Results) -> Floats:
        """Return the moments (leaves, scales, moments, 8)."""
        kept = empty_vectors(len(centres.rows), balls.radii.shape[1], moment_count(self._n_axes))

        def keep(solver: Solver, moments: Floats, start: int) -> None:
            kept[start : start + len(moments)] = moments

        if self._walks_tree(balls):
            self._run_tree(centres, balls, no_results, keep)
        else:
            self._run_lists(centres, balls, no_results, kept)
        return kept

    def nearest(self, centres: Tree, n_centres: int, k: int) -> tuple[NDArray[np.int64], Floats]:
        """Return the rows of each centre's k nearest points, and their distances."""
        indices, distances = np.empty((n_centres, k), np.int64), np.empty((n_centres, k))

        def run(lists: Lists, widest: Floats, start: int, stop: int) -> int:
            arguments = (self.tree, self.frame, centres, lists, widest, indices, distances)
            return int(find_nearest(*arguments, start, stop))

        self._run_searches(centres, run, Lists.allocate)
        return indices, distances

    def _walks_tree(self, balls: Balls) -> bool:
        return not len(balls.counts) and self._n_axes <= tree_moments.MAX_AXES

    @cached_property
    def _node_moments(self) -> Floats:
        return tree_moments.node_moments(self.tree, self.threads)

    def _run_tree(
        self, centres: Tree, balls: Balls, out: Results, use: Callable[[Solver, Floats, int], None]
    ) -> None:
        n_axes, n_scales, nodes = self._n_axes, balls.radii.shape[1], self._node_moments
        step = max(_BALLS_PER_SPAN // n_scales, 1)

        def allocate(capacity: int) -> Any:
            moments = empty_vectors(step, n_scales, moment_count(n_axes))
            solver = Solver.allocate(n_axes, n_axes, out)
            return tree_moments.Frontier.allocate(capacity), moments, solver

        def run(space: Any, start: int, stop: int) -> int:
            front, moments, solver = space
            leaves = centres.leaves[start:stop]
            radii = balls.radii[start:stop] if len(balls.radii) > 1 else balls.radii
            done: int = tree_moments.ball_moments(
                self.tree, nodes, front, leaves, radii, balls.power or None, (0,) * n_axes, moments
            )
            use(solver, moments[:done], start)
            return start + done

        each_span(run, allocate, spans(len(centres.rows), step), self.threads)

    def _run_lists(self, centres: Tree, balls: Balls, out: Results, kept: Floats) -> None:
        def run(space: Workspace, widest: Floats, start: int, stop: int) -> int:
            arguments = (self.tree, self.frame, self.points, centres, balls, space, widest)
            return int(listed_spectra(*arguments, out, kept, start, stop))

        def allocate(capacity: int) -> Workspace:
            return Workspace.allocate(capacity, self._n_axes, balls.radii.shape[1], out)

        self._run_searches(centres, run, allocate)

    def _run_searches(
        self, centres: Tree, run: Callable[..., int], allocate: Callable[[int], Any]
    ) -> None:
        step = max(_LISTED_AXES_PER_SPAN // self._n_axes, 1)
        all_spans = spans(len(centres.rows), step)
        widest = np.full((len(all_spans), 1, centres.rows.shape[1]), np.inf)
        each_span(
            lambda space, start, stop: run(space, widest[start // step], start, stop),
            allocate,
            all_spans,
            self.threads,
        )
