"""The surface through each centre of a cloud in 3-D."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Cloud, Floats
from msvd.geometry.blending import Blend, blend
from msvd.geometry.patches import Level, cover
from msvd.geometry.quadrics import U
from msvd.geometry.signs import make_upright
from msvd.index import spatial_order
from msvd.kernels.parallel import each, spans

# Centres are taken in blocks, which bounds the memory. Each block fits some patches of the next.
BLOCK_ROWS = 2**16
# Noise below this share of the point spacing is taken for that much, so that the slight
# misfit of exact data makes no outlier.
_LEAST_NOISE = 0.1
# Gaps that are wider than the spacing by this share count as one standard deviation.
_GAP_SPREAD = 0.7
# The thickness below which a level shows a sheet, and above which it shows none. In between, the
# misfit of a noisy sheet stops growing, while at the edge of a solid it doubles with each level.
_SHEET, _SOLID, _GROWTH = 0.2, 0.75, 1.6


class Surface(NamedTuple):
    """One row a centre; NaN where the centre is not finite or no ball spans a plane."""

    best_normal: Floats  # (n, 3)
    move: Floats  # (n, 3): from the centre to the surface
    mean_curvature: Floats  # positive where the surface bends away from the normal
    gaussian_curvature: Floats
    scatter: Floats  # the standard deviation of the cloud about the surface
    outlier_score: Floats  # in standard deviations of the noise
    is_sheet: NDArray[np.bool_]  # False where the points fill a volume at every level
    is_isolated: NDArray[np.bool_]


def fit_surfaces(cloud: Cloud, centres: Floats) -> Surface:
    """Return the surface at each centre. It does not depend on which other centres are asked."""
    shapes = (3,), (3,), (), (), (), ()
    floats = (np.full((len(centres), *shape), np.nan) for shape in shapes)
    surface = Surface._make([*floats, *np.zeros((2, len(centres)), bool)])
    order = spatial_order(centres, cloud.threads)

    def fit_block(span: tuple[int, int]) -> None:
        rows = order[slice(*span)]
        block = centres[rows]
        levels, gaps = cover(cloud, block)
        with np.errstate(all="ignore"):
            found = _describe(levels, blend(levels, block), gaps)
        for whole, values in zip(surface, found, strict=True):
            whole[rows] = values

    n_blocks = cloud.threads * -(-len(order) // (cloud.threads * BLOCK_ROWS))
    each(fit_block, spans(len(order), 1 + len(order) // max(n_blocks, 1)), cloud.threads)
    return surface


def _describe(levels: list[Level], found: Blend, gaps: Floats) -> Surface:
    normal = make_upright(found.normal.copy())
    mean_curvature = np.einsum("pa,pa->p", found.bending, normal)
    # The first level is too small to show a shape by itself.
    thickness = found.thickness[len(levels) > 1 :]
    has_levelled = found.misfit[-1] < _GROWTH * found.misfit[max(len(levels) - 2, 0)]
    is_noisy_sheet = has_levelled & (thickness[-2:].max(axis=0) < _SOLID)
    is_sheet = is_noisy_sheet | (np.fmin.reduce(thickness) < _SHEET)

    # Outliers that are far from any surface fit one of their own. So the score has a second term:
    # how much wider their gaps are than the point spacing of the densest level.
    spacing = _spacing(levels)
    isolation = np.maximum(gaps / spacing - 1, 0) / _GAP_SPREAD
    # A sparse part of a surface has wide gaps too, but its small patches are thin.
    looseness = np.fmin(np.fmax.reduce(found.thickness[:2]) / _SHEET, 1)
    variance = np.where(found.variance < np.inf, found.variance, found.scatter**2)
    variance += np.square(_LEAST_NOISE * spacing)
    score = np.sqrt(
        np.einsum("pa,pa->p", found.move, found.move) / variance + looseness * isolation**2
    )
    curvatures = mean_curvature, found.gaussian_curvature
    return Surface(normal, found.move, *curvatures, found.scatter, score, is_sheet, isolation > 2)


def _spacing(levels: list[Level]) -> Floats:
    """The side of the square that a point has to itself, on the densest level about each centre."""
    spacings = [level.radii * (np.pi / level.size) ** 0.5 for level in levels]
    # A far outlier's own balls are mostly empty, but the largest patches about it lie on a surface.
    top = levels[-1]
    radii = np.append(6**0.5 / np.linalg.norm(top.patches[:, U : U + 3], axis=1), np.inf)
    typical = np.sort(radii[top.listed], axis=1)[
        np.arange(len(top.listed)), (top.listed >= 0).sum(axis=1) // 2
    ]
    return np.fmin.reduce([*spacings, typical[top.anchors] * (np.pi / top.size) ** 0.5])
