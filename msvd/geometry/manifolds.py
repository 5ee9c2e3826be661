"""The manifold of a given dimension through each centre, in any number of axes.

The centre's neighbours are regressed on their coordinates along a first guess of the tangents, with
quadratic terms as far as they stand out from the noise. The centre itself has no weight. A second
pass does the same along the new tangents, with less weight on points that lie far off.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from msvd.cloud import Cloud, Floats, Nearest
from msvd.geometry.signs import make_upright
from msvd.kernels.parallel import each, one_blas_thread, spans
from msvd.kernels.tree import Integers
from msvd.method import Method

# Weights that fall to 0 at the rim need this many times the points of a plain ball.
_WIDER = 1.5
_POINTS_PER_DIRECTION, _FEWEST_POINTS, _MOST_POINTS = 6, 16, 512
# Quadratic terms are fitted only with so many points for each term.
_POINTS_PER_TERM = 2.5
# A neighbour this many typical distances from the first fit has half its weight in the second.
_FAR_OFF = 3.0
# Noise below this share of the ball's radius is taken for that much.
_LEAST_NOISE = 0.005
_RIDGE = 1e-10
# So many neighbours are listed at once, so many of their coordinates held, and so many regressed.
_LISTED, _HELD, _REGRESSED = 2**19, 2**22, 2**17


class Projection(NamedTuple):
    """One row a centre; NaN where the centre is not finite."""

    tangents: Floats  # (n, axis, dimension), orthonormal
    move: Floats  # (n, axis): from the centre to the manifold
    scatter: Floats  # the typical distance of the neighbours from it
    outlier_score: Floats  # the length of the move, over that


def fit_manifolds(
    cloud: Cloud, centres: Floats, dimension: int, sizes: Integers, guess: Floats | None = None
) -> Projection:
    """Fit about each centre, at the scale of a plain ball that holds its `sizes` points.

    `guess` (n, axis, dimension) may give first tangents; rows of NaN are found anew. With a
    dimension of 0, the manifold is the mean of the neighbours.
    """
    n_centres, n_axes = centres.shape
    shapes = (n_axes, dimension), (n_axes,), (), ()
    out = Projection._make(np.full((n_centres, *shape), np.nan) for shape in shapes)
    if cloud.n_points < dimension + 3:
        return out
    counts = np.where(np.isfinite(centres).all(axis=1), _counts(sizes, dimension), 0)
    counts = counts.clip(max=cloud.n_points)
    if guess is not None:
        out.tangents[:] = guess
    for count in np.unique(counts[counts > 0]).tolist():
        group = np.flatnonzero(counts == count)
        if len(rows := group[np.isnan(out.tangents[group, 0]).any(axis=1)]):
            method = Method(
                neighbors=(count,), n_components=dimension, vectors=True, dtype="float64"
            )
            out.tangents[rows] = cloud.spectra(centres[rows], method)["eigenvectors"][
                :, 0
            ].swapaxes(1, 2)
        for span in spans(len(group), 1 + _listed(cloud.n_points, n_axes) // count):
            rows = group[slice(*span)]
            _fit_rows(cloud.nearest(centres[rows], count), centres, rows, out, cloud.threads)
    return out


def manifold_bytes(n_centres: int, n_points: int, n_axes: int) -> int:
    """The most working memory of `fit_manifolds`, if the neighbours must be copied."""
    listed = min(n_centres * _MOST_POINTS, _listed(n_points, n_axes))
    return 32 * listed + 16 * n_axes * min(listed, n_points)


def _listed(n_points: int, n_axes: int) -> int:
    return _LISTED if n_points * n_axes <= _HELD else min(_LISTED, _HELD // n_axes)


def _counts(sizes: Integers, dimension: int) -> Integers:
    """Round to powers of √2, so that centres fall into few groups."""
    wanted = np.maximum(_WIDER * sizes, _FEWEST_POINTS).clip(max=_MOST_POINTS)
    wanted = np.maximum(wanted, _POINTS_PER_DIRECTION * (dimension + 1))
    return np.asarray(2 ** (np.log2(wanted**2).round() / 2)).round().astype(np.int64)


def _fit_rows(
    near: Nearest, centres: Floats, rows: Integers, out: Projection, threads: int
) -> None:
    count = near.indices.shape[1]

    @np.errstate(all="ignore")
    def fit_span(span: tuple[int, int]) -> None:
        part = slice(*span)
        some, distances = rows[part], near.distances[part]
        radius = distances[:, -1:] * (1 + 1 / count)
        offsets = near.points[near.indices[part]]
        offsets -= centres[some, None]
        offsets /= radius[..., None]
        weights = np.where(distances > 0, 1 - (distances / radius) ** 2, 0)
        tangents = out.tangents[some]
        usable = np.isfinite(weights + radius).all(axis=1) & (radius[:, 0] > 0)
        tangents, move, scatter = _fit(offsets[usable], weights[usable], tangents[usable])
        some, radius = some[usable], radius[usable]
        out.tangents[some], out.move[some] = make_upright(tangents), move * radius
        out.scatter[some] = scatter * radius[:, 0]
        out.outlier_score[some] = np.linalg.norm(move, axis=1) / np.hypot(scatter, _LEAST_NOISE)

    # The matrices are so small that BLAS threads would only wait for each other.
    with one_blas_thread():
        each(fit_span, spans(len(rows), 1 + _REGRESSED // (count * centres.shape[1])), threads)


def _fit(offsets: Floats, weights: Floats, tangents: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the tangents, the move and the scatter, from offsets (n, k, axis)."""
    squared_lengths = np.einsum("pka,pka->pk", offsets, offsets)
    tangents, _, squared = _regress(offsets, squared_lengths, weights, tangents)
    typical = np.median(squared, axis=1, keepdims=True) + _LEAST_NOISE**2
    weights = weights / (1 + np.square(squared / (_FAR_OFF**2 * typical)))
    tangents, foot, squared = _regress(offsets, squared_lengths, weights, tangents)
    along = np.einsum("pam,pa->pm", tangents, foot)
    scatter = np.sqrt((weights * squared).sum(axis=1) / weights.sum(axis=1))
    return tangents, foot - np.einsum("pam,pm->pa", tangents, along), scatter


def _regress(
    offsets: Floats, squared_lengths: Floats, weights: Floats, tangents: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the fit's tangents and its point above the centre, and each squared residual."""
    count, linear = offsets.shape[1], tangents.shape[2] + 1
    weights = weights / weights.sum(axis=1, keepdims=True)
    terms = _terms(offsets @ tangents)
    n_terms = terms.shape[2]
    # In a basis that is orthonormal under the weights, each term explains its own share.
    weighted = (terms * weights[..., None]).swapaxes(1, 2)
    to_basis = np.linalg.inv(np.linalg.cholesky(weighted @ terms + _RIDGE * np.eye(n_terms)))
    parts = to_basis @ weighted @ offsets
    if n_terms > linear:
        explained = np.einsum("pta,pta->pt", parts, parts)
        left = np.maximum((weights * squared_lengths).sum(axis=1) - explained.sum(axis=1), 0)
        share = np.square(weights).sum(axis=1)
        by_chance = left * (n_terms - linear) * share / np.maximum(1 - n_terms * share, 0.1)
        kept = np.fmax(1 - by_chance / explained[:, linear:].sum(axis=1), 0)
        parts[:, linear:] *= kept[:, None, None]
    coefficients = to_basis.swapaxes(1, 2) @ parts
    residuals = terms @ coefficients
    residuals -= offsets
    squared = np.einsum("pka,pka->pk", residuals, residuals) * count / max(count - n_terms, 1)
    if linear > 1:
        tangents = np.linalg.qr(coefficients[:, 1:linear].swapaxes(1, 2)).Q
    return np.ascontiguousarray(tangents), coefficients[:, 0], squared


def _terms(along: Floats) -> Floats:
    """Return 1, the coordinates (n, k, m) and, if there are points enough, their products."""
    _, count, dimension = along.shape
    terms = [np.ones((*along.shape[:2], 1)), along]
    if count >= _POINTS_PER_TERM * (dimension + 1) * (dimension + 2) / 2:
        first, second = np.triu_indices(dimension)
        terms.append(along[..., first] * along[..., second])
    return np.concatenate(terms, axis=2)
