"""Run the kernels over a whole tree of centres: choose the path, and share the work out."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np

from msvd.kernels.balls import moment_count
from msvd.kernels.lanes import LANES
from msvd.kernels.large_balls import MOST_LANE_ROWS
from msvd.kernels.list_worker import ListWorker
from msvd.kernels.parallel import each_span, empty_vectors, one_blas_thread, spans
from msvd.kernels.ranking import shell_counts
from msvd.kernels.spectra import Results
from msvd.kernels.summaries import NO_SUMMARIES, summarise
from msvd.kernels.sums import MAX_AXES
from msvd.kernels.tree import Basis, Floats, Integers, Tree
from msvd.kernels.tree_sums import node_moments
from msvd.kernels.workers import BallSettings, Request, ShortlistWorker, WalkWorker, Worker

# A span of leaves has about this many vectors of moments. They stay near the cache, and a call
# lasts about a millisecond, against which Python's share is small. The size does not follow the
# number of threads, so neither does any bit of the result.
_SPAN_VECTORS = 2**14
_MAX_SPAN = 256
# Long lists take long even for a few centres, so those too are shared out.
_FEWEST_SPANS = 4
# A leaf's search starts from the radii of the one before, so spans are never shorter than this.
_MIN_SPAN = 8


class Engine:
    """The kernels, bound to a tree of points. `copies` counts each point, or is empty."""

    def __init__(
        self, points: Floats, frame: Basis, tree: Tree, copies: Integers, threads: int
    ) -> None:
        self._cloud = points, frame, tree, copies
        self._tree, self._n_axes, self._threads = tree, points.shape[1], threads

    def spectra(self, centres: Tree, balls: BallSettings, out: Results) -> None:
        """Fill `out` for every centre."""
        start_worker, request = self._plan(centres, balls)
        with one_blas_thread() if self._n_axes > MOST_LANE_ROWS else nullcontext():
            self._share_out(
                request, lambda capacity: partial(start_worker(request, capacity).spectra, out)
            )

    def moments(self, centres: Tree, balls: BallSettings) -> Floats:
        """Return the moments (leaves, scales, moments, 8)."""
        kept = empty_vectors(len(centres.rows), balls.radii.shape[1], moment_count(self._n_axes))
        start_worker, request = self._plan(centres, balls)
        self._share_out(
            request, lambda capacity: partial(start_worker(request, capacity).moments, kept)
        )
        return kept

    def nearest(self, centres: Tree, n_centres: int, k: int) -> tuple[Integers, Floats]:
        """Return the rows of each centre's k nearest positions, and their distances."""
        found = np.empty((n_centres, k), np.int64), np.empty((n_centres, k))
        request = self._ranking(centres, shell_counts(k))._replace(copies=np.empty(0, np.int64))
        self._share_out(
            request, lambda capacity: partial(ListWorker(request, capacity).nearest, found)
        )
        return found

    def distances(self, centres: Tree, n_centres: int, k: int) -> Floats:
        """Return the distances to each centre's k nearest points, in few axes only."""
        found, request = np.empty((n_centres, k)), self._ranking(centres, np.arange(1, k + 1))
        self._share_out(
            request, lambda capacity: partial(ShortlistWorker(request, capacity).radii, found)
        )
        return found

    def _ranking(self, centres: Tree, counts: Integers) -> Request:
        """A request for only the radii of the balls with these neighbour counts."""
        span = max(4 * _MAX_SPAN // (self._n_axes + int(counts[-1]) // 8), _MIN_SPAN)
        balls = BallSettings(np.zeros((1, len(counts), LANES)), counts)
        return Request(*self._cloud, centres, balls, span, span, NO_SUMMARIES)

    def _plan(
        self, centres: Tree, balls: BallSettings
    ) -> tuple[Callable[[Request, int], Worker], Request]:
        """Choose the kind of worker that sums these balls, and prepare what it needs."""
        few_axes, by_count = self._n_axes <= MAX_AXES, len(balls.counts) > 0
        summaries = NO_SUMMARIES
        if not by_count and (balls.power or not few_axes):
            radius = np.fmax.reduce(balls.radii[:, -1], axis=None, initial=0)
            summaries = summarise(self._tree, radius, balls.power, centres.rows.size, self._threads)
        step = max(_SPAN_VECTORS // (balls.radii.shape[1] * moment_count(self._n_axes)), 1)
        if few_axes and not by_count:
            step = min(step, _MAX_SPAN)
            request = Request(*self._cloud, centres, balls, step, step, summaries)
            return partial(WalkWorker, node_moments=self._node_moments), request
        span = max(min(step, _MAX_SPAN, len(centres.rows) // _FEWEST_SPANS), _MIN_SPAN)
        request = Request(*self._cloud, centres, balls, span, min(step, span), summaries)
        return (
            (ShortlistWorker, request._replace(span=request.step))
            if few_axes
            else (ListWorker, request)
        )

    @cached_property
    def _node_moments(self) -> Floats:
        return node_moments(self._tree, self._threads)

    def _share_out(self, request: Request, start_worker: Callable[[int], Any]) -> None:
        each_span(start_worker, spans(len(request.centres.rows), request.span), self._threads)
