"""A cloud held in memory, with the tree that answers questions about it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from msvd.cloud import Arrays, Floats, Nearest
from msvd.errors import InputError
from msvd.kernels.copies import Copies, find_copies, has_many_copies, repeat_copies
from msvd.kernels.engine import Engine
from msvd.kernels.lanes import LANES
from msvd.kernels.parallel import available_cores, empty_vectors, spans
from msvd.kernels.spectra import Solver, solve_moments
from msvd.kernels.sums import MAX_AXES
from msvd.kernels.tree import Tree, build_tree, principal_frame
from msvd.kernels.workers import BallSettings
from msvd.method import KERNEL_POWERS, Method, positive_integer
from msvd.outputs import allocate_results, finish_results


class _Sorted(NamedTuple):
    """Points in a tree. If many are duplicates, it holds each position once."""

    points: Floats
    tree: Tree
    copies: Copies | None

    def per_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """Spread what was found for the tree's points over the rows that they stand for."""
        return values if self.copies is None else values.take(self.copies.positions, axis=0)


class Index:
    """The `Cloud` of an array (n, D). The array is not copied, and must not change.

    `first` may be an array of its first rows. As centres, they then need no tree of their own.
    """

    def __init__(
        self, points: Floats, threads: int | None = None, first: Floats | None = None
    ) -> None:
        self.threads = (
            available_cores() if threads is None else positive_integer("threads", threads)
        )
        self._given, self._first = points, first
        self._points = read_only(points)
        self._frame = principal_frame(self._points)
        self._own = self._sort(self._points)
        copies = self._own.copies.counts if self._own.copies else np.empty(0, np.int64)
        self._engine = Engine(self._own.points, self._frame, self._own.tree, copies, self.threads)
        self.n_axes: int = points.shape[1]
        self.n_points = int(self._own.tree.leaves[:, -1].sum())

    def spectra(self, centres: Floats, method: Method) -> Arrays:
        """Return the variables that are indexed by point and scale, one row per centre."""
        found = self._sort_centres(centres)
        out = allocate_results(len(found.points), self.n_axes, method)
        self._engine.spectra(found.tree, self._balls(found.tree, method.scales, method), out)
        arrays = finish_results(out, found.points, method)
        return {name: found.per_row(values) for name, values in arrays.items()}

    def nearest(self, centres: Floats, k: int) -> Nearest:
        """Return the `k` nearest points of each centre, as rows of the whole array."""
        found, copies = self._sort_centres(centres), self._own.copies
        wanted = min(k, len(self._own.points))
        indices, distances = self._engine.nearest(found.tree, len(found.points), wanted)
        if copies is not None:
            indices, distances = repeat_copies(copies, indices, distances, k)
        return Nearest(self._points, found.per_row(indices), found.per_row(distances))

    def distances(self, centres: Floats, k: int) -> Floats:
        """Return the distances from each centre to its `k` nearest points."""
        if self.n_axes > MAX_AXES:
            return self.nearest(centres, k).distances
        found, wanted = self._sort_centres(centres), min(k, len(self._points))
        return found.per_row(self._engine.distances(found.tree, len(found.points), wanted))

    def moments(self, centres: Floats, radii: ArrayLike, method: Method) -> Floats:
        """Return sums (n, S, ·) over balls of ascending radii, (S,) or (n, S).

        They add across the parts of a cloud. `spectra_from_moments` reads the total.
        """
        tree = build_tree(read_only(centres), self._frame, None, self.threads)
        balls = self._balls(tree, radii, method)._replace(counts=np.empty(0, np.int64))
        by_lane = self._engine.moments(tree, balls)
        # The padding's row is −1, which is the spare one.
        moments = np.empty((len(centres) + 1, *by_lane.shape[1:-1]))
        moments[tree.rows] = np.moveaxis(by_lane, -1, 1)
        return moments[:-1]

    def _sort(self, points: Floats) -> _Sorted:
        tree = build_tree(points, self._frame, None, self.threads)
        if not has_many_copies(tree):
            return _Sorted(points, tree, None)
        del tree
        copies = find_copies(points)
        distinct = read_only(points[copies.distinct])
        tree = build_tree(distinct, self._frame, copies.counts, self.threads)
        return _Sorted(distinct, tree, copies)

    def _sort_centres(self, centres: Floats) -> _Sorted:
        if centres is self._first and self._own.copies is None:
            return _Sorted(read_only(centres), _of_first_rows(self._own.tree, len(centres)), None)
        return self._own if centres is self._given else self._sort(read_only(centres))

    def _balls(self, centres: Tree, radii: ArrayLike, method: Method) -> BallSettings:
        radii = np.asarray(radii, np.float64)
        by_lane = radii[centres.rows].swapaxes(1, 2) if radii.ndim == 2 else radii[None, :, None]
        aligned = empty_vectors(*by_lane.shape[:2])
        aligned[...] = by_lane
        counts = np.array(method.neighbors or (), np.int64)
        return BallSettings(aligned, counts, KERNEL_POWERS[method.kernel], method.center == "mean")


def _of_first_rows(tree: Tree, count: int) -> Tree:
    """The leaves that hold some of those rows, as centres. Other lanes repeat one of them."""
    wanted = tree.rows.view(np.uint64) < count
    held = wanted.view(np.uint64)[:, 0]  # a leaf's eight flags as one number
    kept = np.flatnonzero(held)
    leaves, rows = empty_vectors(len(kept), tree.leaves.shape[1]), tree.rows.take(kept, axis=0)
    tree.leaves.take(kept, axis=0, out=leaves, mode="clip")
    mixed = np.flatnonzero(np.bitwise_count(held[kept]) < LANES)
    wanted = wanted[kept[mixed]]
    lanes = np.where(wanted, np.arange(LANES), wanted.argmax(axis=1, keepdims=True))
    rows[mixed] = np.take_along_axis(rows[mixed], lanes, axis=1)
    leaves[mixed] = np.take_along_axis(leaves[mixed], lanes[:, None], axis=2)
    return tree._replace(leaves=leaves, rows=rows)


def spectra_from_moments(moments: Floats, method: Method, centres: Floats | None = None) -> Arrays:
    """Solve the summed `Index.moments`. `centres` are needed for a viewpoint only."""
    n_centres, n_scales, size = moments.shape
    if moments[..., 0].max(initial=0) > np.iinfo(np.int32).max:
        raise InputError("A ball holds more than 2,147,483,647 points. Use smaller radii.")
    n_axes = int((2 * size - 2) ** 0.5) - 1
    out = allocate_results(n_centres, n_axes, method)
    out = out._replace(radius=out.radius[:0])
    solver = Solver.allocate(n_axes, n_axes, out)
    for start, stop in spans(n_centres, LANES * (1 + 2**14 // (n_scales * size))):
        rows = np.arange(start, stop + -stop % LANES).reshape(-1, LANES)
        rows[rows >= stop] = -1
        by_lane = np.ascontiguousarray(np.moveaxis(moments[rows], 1, -1))
        solve_moments(
            by_lane, rows, np.zeros(len(rows), np.int64), method.center == "mean", solver, out
        )
    return finish_results(out, centres, method)


def spatial_order(points: Floats, threads: int) -> NDArray[np.int64]:
    """Return the finite rows in an order in which each run of them keeps to a small region."""
    points = read_only(points)
    rows = build_tree(points, principal_frame(points), None, threads).rows.ravel()
    return rows[rows >= 0]


def read_only(points: Floats) -> Floats:
    """A read-only view, so that kernels are compiled for one kind of array."""
    view = np.ascontiguousarray(points, np.float64).view()
    view.flags.writeable = False
    return view
