"""From each centre's dimension to its tangents, normal, curvatures, residual and denoised place."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Arrays, Cloud, Floats
from msvd.geometry.manifolds import fit_manifolds, manifold_bytes
from msvd.geometry.signs import make_upright
from msvd.geometry.surfaces import BLOCK_ROWS, Surface, fit_surfaces
from msvd.kernels.jit import kernel
from msvd.kernels.tree import Integers
from msvd.method import Method

# Of the patches, lists and sums that one centre needs in 3-D.
_PATCH_BYTES = 1500
# Enough that one outlier does not set the direction of their ball.
_CURVE_POINTS = 32


def fit_points(
    cloud: Cloud, centres: Floats, dimension: Floats, sizes: Integers, tangents: Floats
) -> Arrays:
    """Fit the manifold at each centre, and improve `tangents` (n, axis, room) in place.

    `dimension` is each centre's, or NaN, and `sizes` counts the points in its best ball.
    Tangents of NaN are found anew. Returns `denoised`, `residual`, `outlier_score` and `scatter`,
    and in 3-D also `best_normal`, the two curvatures and `is_sheet`.
    """
    n_axes, room = tangents.shape[1:]
    is_full = dimension == n_axes
    if n_axes == 3:
        found = _on_surfaces(fit_surfaces(cloud, centres), dimension, tangents)
        _try_curves(cloud, centres, found.pop("is_isolated") & (dimension == 2), found)
        wanted = np.where(dimension == 1, 1, -1)
    else:
        found = {"move": np.full(centres.shape, np.nan)}
        found |= {name: np.full(len(centres), np.nan) for name in ("scatter", "outlier_score")}
        # Without a manifold, a point is scored by its distance from its neighbours' mean.
        wanted = np.where(dimension < n_axes, dimension, 0).astype(np.int64)
    for m in np.flatnonzero(np.bincount(wanted[wanted >= 0])).tolist():
        rows = np.flatnonzero(wanted == m)
        guess = tangents[rows, :, :m] if m <= room else None
        fit = fit_manifolds(cloud, centres[rows], m, sizes[rows] * (m > 0), guess)
        tangents[rows, :, :m] = fit.tangents[..., :room]
        found["scatter"][rows], found["outlier_score"][rows] = fit.scatter, fit.outlier_score
        found["move"][rows] = fit.move if m else np.where(is_full[rows, None], 0, np.nan)
        if n_axes == 3:
            found["best_normal"][rows] = _across(fit.tangents[..., 0], found["best_normal"][rows])

    move = found.pop("move")
    residual = np.sqrt(np.einsum("pa,pa->p", move, move))
    # A point without a manifold stays where it is, if it is anywhere.
    unknown = np.flatnonzero(np.isnan(residual))
    move[unknown] = np.where(np.isfinite(centres[unknown]).all(axis=1, keepdims=True), 0, np.nan)
    return found | {"residual": residual, "denoised": np.add(centres, move, out=move)}


def refine_estimates(cloud: Cloud, centres: Floats, estimates: Arrays, method: Method) -> Arrays:
    """Return what `fit_points` adds to the variables of `estimate=True`, in the method's dtype."""
    best = np.searchsorted(method.scales, estimates["best_scale"]).clip(max=len(method.scales) - 1)
    sizes = estimates["n_neighbors"][np.arange(len(centres)), best]
    found = fit_points(cloud, centres, estimates["dimension"], sizes, estimates["tangents"])
    if "mean_curvature" in found:
        # Eigenvalues miss a bend that is below the noise. This sphere bends as much as the patch.
        squared = 3 * found["mean_curvature"] ** 2 - 2 * found["gaussian_curvature"]
        missed = np.isnan(estimates["curvature"]) & (estimates["dimension"] == 2)
        found["curvature"] = np.where(missed, np.sqrt(abs(squared)), estimates["curvature"])
    with np.errstate(over="ignore"):
        return {
            name: values if name in ("denoised", "is_sheet") else values.astype(method.dtype)
            for name, values in found.items()
        }


def fitting_bytes(n_centres: int, n_points: int, n_axes: int) -> int:
    """The most working memory of `fit_points` on one thread, beside what it returns."""
    patches = _PATCH_BYTES * min(n_centres, BLOCK_ROWS) * (n_axes == 3)
    return max(patches, manifold_bytes(n_centres, n_points, n_axes))


def _on_surfaces(surface: Surface, dimension: Floats, tangents: Floats) -> Arrays:
    """A sheet counts even where the given scales are too small for its noise, or cross a crease."""
    _span_planes(surface.best_normal, dimension == 2, tangents)
    is_sheet = (dimension == 2) | ((dimension != 1) & surface.is_sheet)
    elsewhere = np.flatnonzero(~is_sheet)
    surface.move[elsewhere] = np.where(dimension[elsewhere, None] == 3, 0, np.nan)
    surface.mean_curvature[elsewhere] = surface.gaussian_curvature[elsewhere] = np.nan
    return surface._asdict()


def _try_curves(cloud: Cloud, centres: Floats, isolated: NDArray[np.bool_], found: Arrays) -> None:
    """An outlier and a curve span a plane, in which it seems to lie. Measure it from the curve."""
    rows = np.flatnonzero(isolated)
    fit = fit_manifolds(cloud, centres[rows], 1, np.full(len(rows), _CURVE_POINTS))
    stranger = fit.outlier_score > found["outlier_score"][rows]
    for name in ("move", "scatter", "outlier_score"):
        found[name][rows[stranger]] = getattr(fit, name)[stranger]


@kernel
def _span_planes(normals: Any, wanted: Any, tangents: Any) -> None:
    """Store the x and y axes, turned as far as it takes to turn z into each upright normal."""
    for i in range(len(normals)):
        if wanted[i] and not np.isnan(normals[i, 0]):
            for j in range(min(tangents.shape[2], 2)):
                tangents[i, 2, j] = -normals[i, j]
                for axis in range(2):
                    lean = normals[i, axis] * normals[i, j] / (1 + normals[i, 2])
                    tangents[i, axis, j] = (axis == j) - lean


@np.errstate(invalid="ignore", divide="ignore")
def _across(tangents: Floats, normals: Floats) -> Floats:
    """Turn normals until they are at right angles to their curves."""
    normals = normals - np.einsum("pa,pa->p", normals, tangents)[:, None] * tangents
    return make_upright((normals / np.linalg.norm(normals, axis=1, keepdims=True))[..., None])[
        ..., 0
    ]
