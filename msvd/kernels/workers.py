"""One thread's memory and calls, for each of the three ways to sum balls.

Their methods take leaves of centres from `start` to `stop`, and return how many they had room for.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import moment_count, triangle
from msvd.kernels.gram import gram_spectra, small_balls
from msvd.kernels.neighbors import Neighbors, list_neighbors, rank_neighbors
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.products import Members, listed_moments
from msvd.kernels.search import Lists
from msvd.kernels.shortlist import Shortlist, counted_moments
from msvd.kernels.spectra import Results, Solver, put_radii, solve_moments
from msvd.kernels.summaries import Summaries
from msvd.kernels.tree import Floats, Frame, Tree
from msvd.kernels.walk import Frontier, ball_moments
from msvd.kernels.whole_nodes import Notes, add_whole_nodes, scratch_size

Integers = NDArray[np.int64]


class Balls(NamedTuple):
    """What to compute about each centre."""

    radii: Floats  # (leaves or 1, scales, 8); ignored if there are `counts`
    counts: Integers  # the k of each scale, or empty
    power: int = 0
    about_mean: bool = True

    def radii_of(self, start: int, stop: int) -> Floats:
        return self.radii[start:stop] if len(self.radii) > 1 else self.radii


class Job(NamedTuple):
    """A cloud and the balls about some centres, to be taken `step` leaves of centres at a time."""

    points: Floats
    frame: Frame
    tree: Tree
    copies: Integers
    centres: Tree
    balls: Balls
    step: int
    summaries: Summaries


class Worker(ABC):
    """Sums balls, and solves their eigenproblems. `capacity` limits the points near one leaf."""

    def __init__(self, job: Job, capacity: int) -> None:
        self._job, self._capacity = job, capacity
        self._n_axes, self._n_scales = job.points.shape[1], job.balls.radii.shape[1]
        self._notes = Notes.allocate(capacity if len(job.summaries.counts) else 0)
        self._last_solver: Solver | None = None

    def spectra(self, out: Results, start: int, stop: int) -> int:
        done = self._sum(start, stop)
        self._solve(out, start, np.zeros(done, np.int64))
        return done

    def moments(self, kept: Floats, start: int, stop: int) -> int:
        done = self._sum(start, stop)
        kept[start : start + done] = self._moments[:done]
        return done

    @abstractmethod
    def _sum(self, start: int, stop: int) -> int:
        """Fill `_moments`."""

    def _add_whole_nodes(self, entries: Integers, start: int, stop: int) -> None:
        if len(entries):
            job, scratch = self._job, empty_vectors(scratch_size(self._job.summaries))
            balls = job.centres.leaves[start:stop], job.balls.radii_of(start, stop), job.balls.power
            add_whole_nodes(entries, job.summaries, *balls, scratch, self._moments)

    def _solve(self, out: Results, start: int, skipped: Integers) -> None:
        moments, rows = self._moments[: len(skipped)], self._job.centres.rows[start:]
        solver = self._solver(self._n_axes, out)
        solve_moments(moments, rows, skipped, self._job.balls.about_mean, solver, out)

    def _solver(self, size: int, out: Results) -> Solver:
        """The one solver, grown if need be for matrices with this many rows."""
        if self._last_solver is None or len(self._last_solver.matrix) < triangle.py_func(size):
            size = min(1 << size.bit_length(), self._n_axes)
            self._last_solver = Solver.allocate(self._n_axes, size, out)
        return self._last_solver

    @cached_property
    def _moments(self) -> Floats:
        return empty_vectors(self._job.step, self._n_scales, moment_count(self._n_axes))


class WalkWorker(Worker):
    """Radii in few axes."""

    def __init__(self, job: Job, capacity: int, node_moments: Floats) -> None:
        super().__init__(job, capacity)
        self._node_moments, self._front = node_moments, Frontier.allocate(capacity)

    def _sum(self, start: int, stop: int) -> int:
        job = self._job
        done: int = ball_moments(
            job.tree,
            self._node_moments,
            job.summaries,
            self._notes,
            self._front,
            job.centres.leaves[start:stop],
            job.balls.radii_of(start, stop),
            job.balls.power if job.balls.power or len(job.copies) else None,
            (0,) * self._n_axes,
            self._moments,
        )
        self._add_whole_nodes(self._notes.collect(done), start, stop)
        return done


class ShortlistWorker(Worker):
    """Neighbour counts in few axes."""

    def __init__(self, job: Job, capacity: int) -> None:
        super().__init__(job, capacity)
        self._shortlist = Shortlist.allocate(capacity, int(job.balls.counts[-1]))
        self._radii = empty_vectors(job.step, self._n_scales)

    def spectra(self, out: Results, start: int, stop: int) -> int:
        done = super().spectra(out, start, stop)
        put_radii(self._radii[:done], self._job.centres.rows[start:], out.radius)
        return done

    def _sum(self, start: int, stop: int) -> int:
        job, axes = self._job, (0,) * self._n_axes
        balls = job.centres.leaves[start:stop], job.balls.counts, job.balls.power or None, axes
        done: int = counted_moments(job.tree, self._shortlist, *balls, self._radii, self._moments)
        return done


class ListWorker(Worker):
    """Any scales in any number of axes, from a list of neighbours for each centre."""

    def __init__(self, job: Job, capacity: int) -> None:
        super().__init__(job, capacity)
        self._lists = Lists.allocate(capacity)
        self._found = Neighbors.allocate(capacity, job.step, self._n_scales)
        self._members = Members.allocate(self._n_axes)

    def spectra(self, out: Results, start: int, stop: int) -> int:
        job, (found, whole_nodes) = self._job, self._search(start, stop)
        leaves = slice(start, start + len(found.stops))
        small, size = small_balls(found.stops, self._n_axes)
        np.minimum.at(small, whole_nodes[:, 0], whole_nodes[:, 2])
        if (small < self._n_scales).any():
            self._sum_lists(found, whole_nodes, start, small)
            self._solve(out, start, small)
        if small.any():
            gram_spectra(
                found,
                small,
                job.points,
                job.copies,
                job.centres.leaves[leaves],
                job.centres.rows[leaves],
                job.balls.power,
                job.balls.about_mean,
                self._members,
                self._solver(size, out),
                out,
            )
        if len(out.radius):
            put_radii(found.radii, job.centres.rows[leaves], out.radius)
        return len(found.stops)

    def nearest(self, out: tuple[Integers, Floats], start: int, stop: int) -> int:
        found = self._search(start, stop)[0]
        rows = self._job.centres.rows[start : start + len(found.stops)]
        rank_neighbors(found, self._job.points, rows, *out)
        return len(rows)

    def _sum(self, start: int, stop: int) -> int:
        found, whole_nodes = self._search(start, stop)
        self._sum_lists(found, whole_nodes, start, np.zeros(len(found.stops), np.int64))
        return len(found.stops)

    def _search(self, start: int, stop: int) -> tuple[Neighbors, Integers]:
        job = self._job
        balls = job.centres.leaves[start:stop], job.balls.radii_of(start, stop), job.balls.counts
        memory = self._notes, self._lists, self._found
        done = list_neighbors(job.tree, job.frame, job.copies, *balls, job.summaries, *memory)
        return self._found.leading(done), self._notes.collect(done)

    def _sum_lists(
        self, found: Neighbors, whole_nodes: Integers, start: int, skipped: Integers
    ) -> None:
        job, stop = self._job, start + len(skipped)
        balls = job.centres.leaves[start:stop], job.balls.power
        listed_moments(found, skipped, job.points, job.copies, *balls, self._members, self._moments)
        self._add_whole_nodes(whole_nodes, start, stop)
