"""Blend the patches that cover each centre, eight centres at a time.

Within a level, a patch counts for less the farther the centre is from its middle, the farther it
is off its surface, and the more its misfit exceeds the noise. So patches beside a crease win over
those across it. Larger levels count for more, unless their misfit grows or their normal departs
from that of the level before by more than chance.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from msvd.cloud import Floats
from msvd.geometry import quadrics as column
from msvd.geometry.patches import MOST_LISTED, Level
from msvd.geometry.quadrics import dot
from msvd.kernels.balls import clear, triangle
from msvd.kernels.eigen3 import solve_3x3
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.lanes import LANES, bits, maximum, splat, sqrt, square, where
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.spectra import normalise
from msvd.kernels.strips import at, registers, transpose

# A weight falls off with each of these on the scale given here: the squared distance from the
# patch's middle and from its surface, in variances; the χ² of the misfit beyond the noise; the
# squared angle that the patch bends through; and the squared turn of the normal over its variance.
# They are round values near a flat optimum, found on meshes and checked on others.
_ASIDE, _OFF, _EXCESS, _BEND, _TURN = 4, 12, 90, 0.3, 0.7
# The chance that a centre belongs to no patch. Without it, an outlier would be blended from only
# the patches that it has bent its own way.
_STRAY = 0.02
# The powers of a level's count, of its growth in misfit, and of a patch's thickness in a weight.
_COUNT_POWER, _GROWTH_POWER, _THICKNESS_POWER = 1.5, -1.5, -0.75
# A ball that is thicker than this cuts off the tails of the noise.
_THIN = 0.25

# The weighted sums of a centre: n·nᵀ, packed; the move, the misfit and their weight; the mean
# curvature times n, the Gaussian curvature and their weight; and the last level's own n·nᵀ.
_TENSOR, _MOVE, _MISFIT, _MOVE_WEIGHT = 0, 6, 9, 10
_MEAN, _GAUSSIAN, _CURVATURE_WEIGHT, _LAST_TENSOR, _SUMS = 11, 14, 15, 16, 22
_FOUND = 11


class Blend(NamedTuple):
    """The surface at each centre. It is NaN where no patch spans a plane."""

    normal: Floats  # (n, 3), of either sign
    move: Floats  # (n, 3): from the centre to the surface
    bending: Floats  # (n, 3): the mean curvature times the normal that the surface bends away from
    gaussian_curvature: Floats
    scatter: Floats  # the standard deviation of the cloud about the surface
    variance: Floats  # of the noise
    # The geometric means (levels, n) over the patches that cover the centre.
    misfit: Floats
    thickness: Floats


def blend(levels: list[Level], centres: Floats) -> Blend:
    """Return the surface at the centres that `levels` cover."""
    n_centres = len(centres)
    misfit, thickness = pooled = np.empty((2, len(levels), n_centres))
    for i, level in enumerate(levels):
        _pool(level).take(level.anchors, axis=1, out=pooled[:, i])
    variance = _noise_variance(misfit, thickness)

    sums = empty_vectors(-(-n_centres // LANES), _SUMS)
    sums.fill(0)
    last_misfit, chance = misfit[0], np.full(n_centres, np.inf)
    for level, own_misfit, own_thickness in zip(levels, misfit, thickness, strict=True):
        growth = np.fmin(np.fmax(own_misfit / last_misfit, 1), math.e)
        terms = centres, variance, level.size**_COUNT_POWER * growth**_GROWTH_POWER, chance
        # The padding of the lists is −1, and so gets the last prior.
        priors, thick = np.zeros(len(level.patches) + 1), level.patches[:, column.THICKNESS]
        np.power(thick, _THICKNESS_POWER, out=priors[:-1], where=thick > 0)
        _add_level(level, priors, terms, sums)
        # The sampling variance of a principal direction.
        chance = own_thickness / (level.size * np.maximum(1 - own_thickness, 0.05) ** 2)
        last_misfit, chance = own_misfit, np.fmin(chance, np.inf)

    found = np.empty((n_centres, _FOUND))
    _finish(sums, found)
    normal, move, bending, rest = np.split(found, [3, 6, 9], axis=1)
    return Blend(normal, move, bending, rest[:, 0], rest[:, 1], variance, misfit, thickness)


def _pool(level: Level) -> Floats:
    """The geometric means (2, anchors) of the listed patches' misfit and thickness."""
    with np.errstate(divide="ignore"):
        logs = np.log(level.patches[:, column.MISFIT : column.THICKNESS + 1])
    means = np.empty((2, len(level.listed)))
    _average(logs, level.listed, means)
    return np.exp(means, out=means)


def _noise_variance(misfit: Floats, thickness: Floats) -> Floats:
    """The misfit of the level that fits best, passing over thick ones.

    The first level has too few spare points to tell.
    """
    best, variance = np.full((2, misfit.shape[1]), np.inf)
    for own, thick in zip(misfit[1:], thickness[1:], strict=True):
        rank = own * np.square(np.square(np.maximum(thick / _THIN, 1)))
        best, variance = np.fmin(rank, best), np.where(rank < best, own, variance)
    return variance


@kernel
def _average(logs: Any, listed: Any, means: Any) -> None:
    for i in range(len(listed)):
        misfit = thickness = used = 0.0
        for j in range(MOST_LISTED):
            row = listed[i, j]
            if row >= 0 and logs[row, 1] > -np.inf:
                misfit, thickness, used = misfit + logs[row, 0], thickness + logs[row, 1], used + 1
        means[0, i], means[1, i] = misfit / used, thickness / used


@kernel
def _add_level(level: Any, priors: Any, terms: Any, sums: Any) -> None:
    """Add a level to `sums`. `terms` are the centres, their noise variance, trust and chance."""
    count, patches, listed, anchors, _ = level
    patch, centre, own, rows, prior = (
        registers(),
        registers(),
        registers(),
        registers(),
        registers(),
    )
    for first in range(0, len(anchors) if len(patches) else 0, LANES):
        for lane in range(LANES):
            i = min(first + lane, len(anchors) - 1)
            for axis in range(3):
                centre[axis, lane] = terms[0][i, axis]
            centre[3, lane], centre[4, lane], centre[5, lane] = (
                terms[1][i],
                terms[2][i],
                terms[3][i],
            )
            for j in range(MOST_LISTED):
                row = listed[np.uint64(anchors[i]), j]
                rows[j, lane], prior[j, lane] = max(row, 0), priors[row]
        clear(own, _LAST_TENSOR)
        for j in range(MOST_LISTED):
            if not bits(prior[j] > 0):
                continue
            for lane in range(LANES):
                source = at(patches, np.int64(rows[j, lane]))
                for part in range(column.COLUMNS // LANES):
                    patch[part * LANES + lane] = source[part]
            for part in range(column.COLUMNS // LANES):
                transpose(patch + part * LANES)
            _add_patch(patch, prior[j], centre, centre[3], own)
        _merge(own, centre[4], centre[5], count, at(sums, first // LANES))


@inlined
def _add_patch(patch: Any, prior: Any, centre: Any, variance: Any, sums: Any) -> None:
    mean, c, normal = patch + column.MEAN, patch + column.COEFFICIENTS, registers()
    x, y, z = centre[0] - mean[0], centre[1] - mean[1], centre[2] - mean[2]
    u, v = dot(patch + column.U, x, y, z), dot(patch + column.V, x, y, z)
    slope_u, slope_v = c[1] + 2 * c[3] * u + c[4] * v, c[2] + c[4] * u + 2 * c[5] * v
    for a in range(3):
        along = slope_u * patch[column.U + a] + slope_v * patch[column.V + a]
        normal[a] = patch[column.NORMAL + a] - along
    inverse = 1 / sqrt(maximum(dot(normal, normal[0], normal[1], normal[2]), 1))
    for a in range(3):
        normal[a] *= inverse
    fitted = c[0] + 0.5 * (u * (c[1] + slope_u) + v * (c[2] + slope_v))
    height = (dot(patch + column.NORMAL, x, y, z) - fitted) * inverse

    misfit = patch[column.MISFIT]
    aside, off = 1 + (u * u + v * v) * (1 / _ASIDE), 1 + height * height / (_OFF * misfit)
    excess = 1 + maximum(misfit / variance - 1, 0) * patch[column.SIZE] * (1 / _EXCESS)
    bent = 1 + patch[column.BEND] * (1 / _BEND)
    prior = where(prior > 0, prior / (aside * square(aside) * excess * bent), 0)
    likelihood = where(prior > 0, 1 / (off * square(square(off))), 0)
    weight = prior * likelihood
    # A bend that is fitted badly moves a patch more than it tilts it.
    moving = prior * (likelihood + _STRAY) / square(bent)
    for a in range(3):
        for b in range(a + 1):
            sums[_TENSOR + triangle(a) + b] += weight * normal[a] * normal[b]
        sums[_MOVE + a] -= moving * height * normal[a]
        sums[_MEAN + a] += moving * patch[column.MEAN_CURVATURE] * normal[a]
    sums[_MISFIT] += moving * misfit
    sums[_GAUSSIAN] += moving * patch[column.GAUSSIAN_CURVATURE]
    sums[_MOVE_WEIGHT] += moving
    sums[_CURVATURE_WEIGHT] += moving


@inlined
def _merge(own: Any, trust: Any, chance: Any, count: int, sums: Any) -> None:
    """Add a level's `own` sums. `chance` is the sampling variance of the last level's normal."""
    weight, turn = own[0] + own[2] + own[5], splat(0)
    inverse = where(weight > 0, 1 / weight, 0)
    for a in range(3):
        for b in range(a + 1):
            entry = triangle(a) + b
            change = own[entry] * inverse - sums[_LAST_TENSOR + entry]
            turn += change * change * (0.5 if a == b else 1.0)
            sums[_LAST_TENSOR + entry] = own[entry] * inverse
    trust = trust / (1 + turn / (_TURN * chance))
    # Curvature is a second derivative, and needs the larger patches more.
    for i in range(_LAST_TENSOR):
        sums[i] += own[i] * trust * (count if i >= _MEAN else 1)


@kernel
def _finish(sums: Any, out: Any) -> None:
    """Fill each row with the first five fields of a `Blend`."""
    values, vectors, found = registers(), registers(), registers()
    for first in range(0, len(out), LANES):
        own = at(sums, first // LANES)
        known = where(normalise(own + _TENSOR, 3, splat(0)) > 0, 1.0, np.nan)
        solve_3x3(own + _TENSOR, values, vectors, True)
        per_move, per_curvature = known / own[_MOVE_WEIGHT], known / own[_CURVATURE_WEIGHT]
        for a in range(3):
            found[a] = known * vectors[3 * a]
            found[3 + a] = own[_MOVE + a] * per_move
            found[6 + a] = own[_MEAN + a] * per_curvature
        found[9] = own[_GAUSSIAN] * per_curvature
        found[10] = sqrt(own[_MISFIT] * per_move)
        for lane in range(min(LANES, len(out) - first)):
            for i in range(_FOUND):
                out[first + lane, i] = found[i, lane]
