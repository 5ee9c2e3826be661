"""Spectra of large balls in very many axes, one ball at a time through LAPACK.

That is about as fast as eight at a time in lanes, whose matrices would take hundreds of megabytes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.kernels.balls import inverse_square, smooth_weight
from msvd.kernels.jit import kernel
from msvd.kernels.lanes import LANES, first_lanes, largest, splat
from msvd.kernels.neighbors import Neighbors
from msvd.kernels.rows import load_row
from msvd.kernels.spectra import CLEARLY_NON_ZERO, ROUNDING, Results
from msvd.kernels.strips import at, shifted
from msvd.kernels.tree import Floats
from msvd.kernels.workers import Request

#: The rows of the largest matrix that is solved in lanes.
MOST_LANE_ROWS = 512


class LargeBalls:
    """The nested balls about the centre in one lane of a leaf."""

    def __init__(
        self, request: Request, found: Neighbors, centres: Floats, leaf: int, lane: int
    ) -> None:
        self._request, self._n_axes = request, centres.shape[1]
        start, *stops = found.stops[leaf, :, lane]
        self._sizes, self._radii = np.subtract(stops, start), found.radii[leaf, :, lane]
        self._rows, self._squared = found.rows[start : stops[-1]], found.squared[start : stops[-1]]
        merged = len(request.copies) > 0
        self._copies = request.copies[self._rows] if merged else np.ones_like(self._rows)
        self._origin = np.r_[centres[leaf, :, lane], np.zeros(LANES)]
        self._summed, self._sums = 0, np.zeros(())

    @np.errstate(all="ignore")
    def measure(self, first_scale: int, out: Results, row: int) -> None:
        """Fill one row of `out`, from a scale on."""
        n_vectors = out.eigenvectors.shape[2] if len(out.eigenvectors) else 0
        for scale in range(first_scale, len(self._sizes)):
            size, radius = int(self._sizes[scale]), float(self._radii[scale])
            of_ball = self._gram if size < self._n_axes else self._covariance
            matrix, table, weight, second_moment = of_ball(size, radius)
            trace = matrix.trace() if weight > 0 else np.nan
            if trace <= ROUNDING * second_moment < np.inf:
                matrix[...] = trace = 0
            values, vectors = np.full(self._n_axes, np.nan), np.nan
            if trace < np.inf:
                values, vectors = self._solve(matrix, table, n_vectors)
            out.eigenvalues[row, scale] = values[: out.eigenvalues.shape[2]].clip(0, trace)
            results = (out.n_neighbors, out.weight, out.total_variance, out.eigenvectors)
            found = self._copies[:size].sum(), weight, trace, vectors
            for array, value in zip(results, found, strict=True):
                if len(array):
                    array[row, scale] = value

    def _gram(self, size: int, radius: float) -> tuple[Floats, Floats | None, float, float]:
        """The matrix; the offsets whose products it holds; the weight; and the second moment."""
        table = self._table(0, size, radius)
        offsets, roots = table[:, :-1], table[:, -1]
        weight, second_moment = np.square(roots).sum(), np.einsum("pa,pa->", offsets, offsets)
        if self._request.balls.about_mean:
            offsets -= np.outer(roots, roots @ offsets / weight)
        return offsets @ offsets.T / weight, offsets, weight, second_moment / weight

    def _covariance(self, size: int, radius: float) -> tuple[Floats, Floats | None, float, float]:
        if self._request.balls.power:  # the weights differ from ball to ball
            self._summed, self._sums = 0, np.zeros(())
        for start in range(self._summed, size, MOST_LANE_ROWS):
            table = self._table(start, min(start + MOST_LANE_ROWS, size), radius)
            self._summed, self._sums = size, self._sums + table.T @ table
        weight = self._sums[-1, -1]
        matrix, mean = self._sums[:-1, :-1] / weight, self._sums[-1, :-1] / weight
        second_moment = matrix.trace()
        if self._request.balls.about_mean:
            matrix -= np.outer(mean, mean)
        return matrix, None, weight, second_moment

    def _solve(self, matrix: Floats, offsets: Floats | None, n_vectors: int) -> tuple[Floats, Any]:
        """Descending values, and the leading vectors as (component, axis)."""
        padding = 0, self._n_axes - len(matrix)
        if not n_vectors:
            return np.pad(np.linalg.eigvalsh(matrix)[::-1], padding), None
        values, vectors = np.linalg.eigh(matrix)
        vectors = vectors[:, ::-1][:, :n_vectors]
        if offsets is not None:  # QR also completes the vectors to as many as are wanted
            vectors = np.pad(offsets.T @ vectors, [(0, 0), (0, n_vectors - vectors.shape[1])])
            vectors = np.linalg.qr(vectors).Q
        last = (abs(vectors[::-1]) > CLEARLY_NON_ZERO).argmax(axis=0)
        signs = np.sign(vectors[::-1][last, np.arange(n_vectors)])
        return np.pad(values[::-1], padding), (vectors * signs).T

    def _table(self, start: int, stop: int, radius: float) -> Floats:
        """For some listed points, √w·(offset, 1)."""
        some, power = slice(start, stop), self._request.balls.power
        table = np.empty((stop - start, self._n_axes + LANES))
        table[:, 0] = self._copies[some]
        listed = self._rows[some], self._squared[some]
        _tabulate(self._request.points, *listed, self._origin, float(radius), power, table)
        return table[:, : self._n_axes + 1]


@kernel
def _tabulate(
    points: Any, rows: Any, squared: Any, origin: Any, radius: float, power: int, table: Any
) -> None:
    """Each row of `table` comes with the point's copies in its first place."""
    n_axes, inverse = points.shape[1], inverse_square(splat(radius))
    for j in range(len(rows)):
        weight = largest(smooth_weight(splat(squared[j]), inverse, power)) if power else 1.0
        root = np.sqrt(weight * table[j, 0])
        for first in range(0, n_axes, LANES):
            values = load_row(points, rows[j], first, first_lanes(n_axes - first))
            shifted(at(table, j), first)[0] = root * (values - at(origin, first)[0])
        table[j, n_axes] = root
