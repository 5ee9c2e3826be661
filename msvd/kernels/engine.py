"""Run the kernels over a whole tree of centres: choose the path, and share the work out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels import gram, walk
from msvd.kernels.balls import moment_count, triangle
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


class Engine:
    """The kernels, bound to a tree of points. `copies` counts each point, or is empty."""

    def __init__(
        self, points: Floats, frame: Frame, tree: Tree, copies: Integers, threads: int
    ) -> None:
        self.points, self.frame, self.tree, self.copies = points, frame, tree, copies
        self.n_axes, self._threads = points.shape[1], threads
        self.node_moments: Floats | None = None

    def spectra(self, centres: Tree, balls: Balls, out: Results) -> None:
        """Fill `out` for every centre."""
        self._share_out(centres, balls, self._prepare(balls), _Worker.spectra, out)

    def moments(self, centres: Tree, balls: Balls) -> Floats:
        """Return the moments (leaves, scales, moments, 8)."""
        kept = empty_vectors(len(centres.rows), balls.radii.shape[1], moment_count(self.n_axes))
        self._share_out(centres, balls, self._prepare(balls), _Worker.moments, kept)
        return kept

    def nearest(self, centres: Tree, n_centres: int, k: int) -> tuple[Integers, Floats]:
        """Return the rows of each centre's k nearest positions, and their distances."""
        found = np.empty((n_centres, k), np.int64), np.empty((n_centres, k))
        balls = Balls(np.zeros((1, 1, LANES)), np.array([k]))
        step = max(4 * _MAX_SPAN // (self.n_axes + k // 8), 1)
        self._share_out(centres, balls, step, _Worker.nearest, found)
        return found

    def walks(self, balls: Balls) -> bool:
        """Whether these balls are summed by walking the tree, and not from lists."""
        return not len(balls.counts) and self.n_axes <= walk.MAX_AXES

    def _prepare(self, balls: Balls) -> int:
        """Get ready to sum these balls, and return how many leaves make a span."""
        if self.walks(balls) and self.node_moments is None:
            self.node_moments = node_moments(self.tree, self._threads)
        vectors = balls.radii.shape[1] * moment_count(self.n_axes)
        return min(max(_SPAN_VECTORS // vectors, 1), _MAX_SPAN)

    def _share_out(
        self, centres: Tree, balls: Balls, step: int, job: Callable[..., int], out: Any
    ) -> None:
        each_span(
            lambda capacity: partial(job, _Worker(self, centres, balls, step, capacity), out),
            spans(len(centres.rows), step),
            self._threads,
        )


@dataclass
class _Worker:
    """One thread's memory, made as it is needed, for up to `step` leaves of centres at a time.

    Each job takes leaves from `start` to `stop`, and returns how many it had room for.
    """

    engine: Engine
    centres: Tree
    balls: Balls
    step: int
    capacity: int
    solver: Solver | None = None

    def spectra(self, out: Results, start: int, stop: int) -> int:
        if self.engine.walks(self.balls):
            done = self._walk(start, stop)
            self._solve(out, start, np.zeros(done, np.int64))
            return done
        engine, found = self.engine, self._search(start, stop, self.engine.copies)
        leaves = slice(start, start + len(found.stops))
        small, size = gram.small_balls(found.stops, engine.n_axes)
        if small.min(initial=found.radii.shape[1]) < found.radii.shape[1]:
            self._sum(found, start, small)
            self._solve(out, start, small)
        if small.any():
            gram.gram_spectra(
                found,
                small,
                engine.points,
                engine.copies,
                self.centres.leaves[leaves],
                self.centres.rows[leaves],
                self.balls.power,
                self.balls.about_mean,
                self._members,
                self._solver(size, out),
                out,
            )
        if len(out.radius):
            put_radii(found.radii, self.centres.rows[leaves], out.radius)
        return len(found.stops)

    def moments(self, kept: Floats, start: int, stop: int) -> int:
        if self.engine.walks(self.balls):
            done = self._walk(start, stop)
        else:
            found = self._search(start, stop, self.engine.copies)
            done = len(found.stops)
            self._sum(found, start, np.zeros(done, np.int64))
        kept[start : start + done] = self._moments[:done]
        return done

    def nearest(self, out: tuple[Integers, Floats], start: int, stop: int) -> int:
        found = self._search(start, stop, self.engine.copies[:0])
        rows = self.centres.rows[start : start + len(found.stops)]
        rank_neighbors(found, self.engine.points, rows, *out)
        return len(rows)

    def _walk(self, start: int, stop: int) -> int:
        engine, balls = self.engine, self.balls
        power = balls.power if balls.power or len(engine.copies) else None
        done: int = walk.ball_moments(
            engine.tree,
            engine.node_moments,
            self._front,
            self.centres.leaves[start:stop],
            balls.radii_of(start, stop),
            power,
            (0,) * engine.n_axes,
            self._moments,
        )
        return done

    def _search(self, start: int, stop: int, copies: Integers) -> Neighbors:
        lists, found = self._lists
        own = self.centres.leaves[start:stop], self.balls.radii_of(start, stop), self.balls.counts
        tree, frame = self.engine.tree, self.engine.frame
        return found.leading(list_neighbors(tree, frame, copies, *own, lists, found))

    def _sum(self, found: Neighbors, start: int, skipped: Integers) -> None:
        engine, own = self.engine, self.centres.leaves[start : start + len(skipped)]
        power, members = self.balls.power, self._members
        listed_moments(
            found, skipped, engine.points, engine.copies, own, power, members, self._moments
        )

    def _solve(self, out: Results, start: int, skipped: Integers) -> None:
        moments, rows = self._moments[: len(skipped)], self.centres.rows[start:]
        solver = self._solver(self.engine.n_axes, out)
        solve_moments(moments, rows, skipped, self.balls.about_mean, solver, out)

    def _solver(self, size: int, out: Results) -> Solver:
        """The one solver, grown if need be for matrices with this many rows."""
        if self.solver is None or len(self.solver.matrix) < triangle.py_func(size):
            size = min(1 << size.bit_length(), self.engine.n_axes)
            self.solver = Solver.allocate(self.engine.n_axes, size, out)
        return self.solver

    @cached_property
    def _moments(self) -> Floats:
        return empty_vectors(self.step, self.balls.radii.shape[1], moment_count(self.engine.n_axes))

    @cached_property
    def _front(self) -> walk.Frontier:
        return walk.Frontier.allocate(self.capacity)

    @cached_property
    def _lists(self) -> tuple[Lists, Neighbors]:
        found = Neighbors.allocate(self.capacity, self.step, self.balls.radii.shape[1])
        return Lists.allocate(self.capacity), found

    @cached_property
    def _members(self) -> Members:
        return Members.allocate(self.engine.n_axes)
