"""One thread's memory and calls, to sum balls and to solve their eigenproblems.

A worker takes leaves of centres from `start` to `stop`, and returns how many it had room for.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from msvd.kernels.balls import moment_count, triangle
from msvd.kernels.machine import HAS_AVX512
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.rims import Rims
from msvd.kernels.shortlist import Shortlist, counted_moments
from msvd.kernels.spectra import Results, Solver, put_radii, solve_moments
from msvd.kernels.summaries import Summaries
from msvd.kernels.tree import Basis, Floats, Integers, Tree
from msvd.kernels.walk import Frontier, ball_moments
from msvd.kernels.whole_nodes import Notes, add_whole_nodes, scratch_size

# Bins and grades save time only where a vector takes more than one register.
NARROW_REGISTERS = not HAS_AVX512


class BallSettings(NamedTuple):
    """What to compute about each centre."""

    radii: Floats  # (leaves or 1, scales, 8); ignored if there are `counts`
    counts: Integers  # the k of each scale, or empty
    power: int = 0
    about_mean: bool = True

    def radii_of(self, start: int, stop: int) -> Floats:
        return self.radii[start:stop] if len(self.radii) > 1 else self.radii


class Request(NamedTuple):
    """A cloud, and the balls about some centres."""

    points: Floats
    frame: Basis
    tree: Tree
    copies: Integers
    centres: Tree
    balls: BallSettings
    span: int  # how many leaves of centres a worker is given at a time
    step: int  # how many of those it holds moments for at once
    summaries: Summaries


class Worker(ABC):
    """`capacity` limits how much of the tree a leaf of centres may reach."""

    def __init__(self, request: Request, capacity: int) -> None:
        self._request = request
        self._n_axes, self._n_scales = request.points.shape[1], request.balls.radii.shape[1]
        self._notes = Notes.allocate(capacity if len(request.summaries.counts) else 0)
        self._last_solver: Solver | None = None

    @abstractmethod
    def spectra(self, out: Results, start: int, stop: int) -> int:
        """Fill these centres' rows of `out`."""

    @abstractmethod
    def moments(self, kept: Floats, start: int, stop: int) -> int:
        """Fill `kept[start:stop]`, which is (leaves, scales, moments, 8)."""

    def _add_whole_nodes(
        self, entries: Integers, centres: Floats, radii: Floats, moments: Floats
    ) -> None:
        if len(entries):
            summaries, power = self._request.summaries, self._request.balls.power
            scratch = empty_vectors(scratch_size(summaries, power))
            add_whole_nodes(entries, summaries, centres, radii, power, scratch, moments)

    def _solve(self, out: Results, rows: Integers, skipped: Integers) -> None:
        moments, solver = self._moments[: len(skipped)], self._solver(self._n_axes, out)
        solve_moments(moments, rows, skipped, self._request.balls.about_mean, solver, out)

    def _solver(self, size: int, out: Results) -> Solver:
        """The one solver, grown if need be for matrices with this many rows."""
        if self._last_solver is None or len(self._last_solver.matrix) < triangle.py_func(size):
            size = min(1 << size.bit_length(), self._n_axes)
            self._last_solver = Solver.allocate(self._n_axes, size, out)
        return self._last_solver

    @cached_property
    def _moments(self) -> Floats:
        return empty_vectors(self._request.step, self._n_scales, moment_count(self._n_axes))


class _DirectWorker(Worker):
    """In few axes, one kernel goes from centres straight to moments."""

    def spectra(self, out: Results, start: int, stop: int) -> int:
        done = self._sum(start, stop, self._moments)
        self._solve(out, self._request.centres.rows[start:], np.zeros(done, np.int64))
        return done

    def moments(self, kept: Floats, start: int, stop: int) -> int:
        return self._sum(start, stop, kept[start:])

    @cached_property
    def _variant(self) -> tuple[int | None, tuple[int, ...]]:
        """The `power` and the `axes` that the kernel is compiled for."""
        power = self._request.balls.power
        return power if power or len(self._request.copies) else None, (0,) * self._n_axes

    @abstractmethod
    def _sum(self, start: int, stop: int, moments: Floats) -> int:
        """Fill the first leaves of `moments`."""


class WalkWorker(_DirectWorker):
    """Radii in few axes."""

    def __init__(self, request: Request, capacity: int, node_moments: Floats) -> None:
        super().__init__(request, capacity)
        self._node_moments, self._front = node_moments, Frontier.allocate(capacity)
        self._rims = None
        if NARROW_REGISTERS and not request.balls.power:
            self._rims = Rims.allocate(capacity, len(request.tree.leaves), self._n_axes)

    def _sum(self, start: int, stop: int, moments: Floats) -> int:
        request, (power, axes) = self._request, self._variant
        centres, radii = request.centres.leaves[start:stop], request.balls.radii_of(start, stop)
        if self._rims is not None:
            power = None  # bins weigh copies at no cost
        cloud = request.tree, self._node_moments, request.summaries
        memory = self._notes, self._front, self._rims
        done: int = ball_moments(*cloud, *memory, centres, radii, power, axes, moments)
        self._add_whole_nodes(self._notes.collect(done), centres, radii, moments)
        return done


class ShortlistWorker(_DirectWorker):
    """Neighbour counts in few axes."""

    def __init__(self, request: Request, capacity: int) -> None:
        super().__init__(request, capacity)
        self._shortlist = Shortlist.allocate(capacity, int(request.balls.counts[-1]))
        self._radii = empty_vectors(request.step, self._n_scales)

    def spectra(self, out: Results, start: int, stop: int) -> int:
        done = super().spectra(out, start, stop)
        put_radii(self._radii[:done], self._request.centres.rows[start:], out.radius)
        return done

    def radii(self, out: Floats, start: int, stop: int) -> int:
        """Fill these centres' rows of `out` (centres, scales), and sum nothing."""
        done = self._sum(start, stop, empty_vectors(0, 0, 0))
        put_radii(self._radii[:done], self._request.centres.rows[start:], out)
        return done

    def _sum(self, start: int, stop: int, moments: Floats) -> int:
        request = self._request
        balls = request.centres.leaves[start:stop], request.balls.counts, *self._variant
        graded = True if NARROW_REGISTERS and len(moments) else None
        cloud = request.tree, self._shortlist
        done: int = counted_moments(*cloud, *balls, graded, self._radii, moments)
        return done
