"""The ground under a grid of cells, as one plane for each cell. Lengths are in cells.

1. A low point with too few others at its level nearby is noise.
2. Morphological openings of growing size remove what stands on the ground, as in the filter SMRF
   (Pingel, Clarke and McBride, 2013). An opening leaves a slope as it is. Smaller ones follow, on
   the heights above the trend of what remains.
3. Planes are fitted to the remaining points, weighted by nearness.
4. Low points that lie on those planes are taken back, and the planes are fitted again.

Each step looks a fixed distance, so a part of a cloud with a margin gives the values of the whole.
"""

from itertools import product

import numpy as np

from msvd.cloud import Floats

_SAME_LEVEL = 0.5
_LEAST_SHARE_AT_LEVEL = 1 / 8
_WIDEST_OPENING, _SECOND_OPENING = 24, 6
_TREND_TENT = 17
# An object is what one step of the opening lowers by more than this: at first, for each further
# step, and at most.
_FIRST_DROP, _DROP_PER_STEP, _LARGEST_DROP = 0.153, 0.1, 2.003
_ON_PLANE = 0.2003
# The weight of a point is a sum of tents with these half-widths, each far lower than the last.
_NEAR_TENTS, _FAR_TENTS = (2, 5), (13, 37)
_TENT_DECAY = 5
# Keeps a plane level in a direction in which its points do not spread.
_LEAST_SPREAD = 1e-3

#: The ground of a cell depends on no cell that is farther off along x or y.
GROUND_REACH = (
    1 + 2 * (_WIDEST_OPENING + _SECOND_OPENING) + _TREND_TENT + _FAR_TENTS[-1] + _NEAR_TENTS[-1]
)


def find_ground(low: Floats, part: tuple[slice, ...]) -> Floats:
    """Planes (3, X, Y) from the lowest points (rank, 3, X, Y) of each cell, padded with NaN.

    A plane is z = p[0] + p[1]·x + p[2]·y, or NaN where no ground is within reach. Only those in
    `part` of the grid are valid.
    """
    seeds = _first(low, _has_company(low[:, 2]))
    seeds[:, _stands_out(seeds[2], _WIDEST_OPENING)] = np.nan
    # On a slope, an opening misses what is lower than the ground just uphill of it.
    trend = _fit(_moments(seeds, (_TREND_TENT,)))
    seeds[:, _stands_out(above_planes(trend, seeds), _SECOND_OPENING)] = np.nan
    margin = _FAR_TENTS[-1] + _NEAR_TENTS[-1]
    around = tuple(slice(max(each.start - margin, 0), each.stop + margin) for each in part)
    planes = np.full(seeds.shape, np.nan)
    planes[:, *around] = _fit_twice(seeds[:, *around], low[:, :, *around])
    return planes


def _fit_twice(seeds: Floats, low: Floats) -> Floats:
    far = _moments(seeds, _FAR_TENTS)
    planes = _fit(far + _moments(seeds, _NEAR_TENTS))
    above = above_planes(planes, low.swapaxes(0, 1))
    ground = np.where(np.isnan(seeds), _first(low, np.abs(above) < _ON_PLANE), seeds)
    return _fit(far + _moments(ground, _NEAR_TENTS))


def fit_ground(points: Floats) -> Floats:
    """Planes (3, X, Y) through one point (3, X, Y) of each cell that is known to be ground."""
    return _fit(_moments(points, (*_NEAR_TENTS, *_FAR_TENTS, GROUND_REACH)))


def above_planes(planes: Floats, points: Floats) -> Floats:
    """The heights of points (3, ...) above planes (3, ...)."""
    return points[2] - (planes[0] + planes[1] * points[0] + planes[2] * points[1])


def _first(low: Floats, allowed: np.ndarray) -> Floats:
    """The lowest allowed point of each cell."""
    chosen = np.full(low.shape[1:], np.nan)
    for points, mask in zip(low[::-1], allowed[::-1], strict=True):
        np.copyto(chosen, points, where=mask)
    return chosen


def _has_company(z: Floats) -> np.ndarray:
    """Whether enough of the low points in the 3 × 3 cells about each are at its level."""
    padded = np.pad(z, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    below, above = z - _SAME_LEVEL, z + _SAME_LEVEL
    around, level = np.full(z.shape[1:], -1, np.int8), np.full(z.shape, -1, np.int8)
    for layer, i, j in product(padded, range(3), range(3)):
        other = layer[i : i + z.shape[1], j : j + z.shape[2]]
        around += ~np.isnan(other)
        level += (other > below) & (other < above)
    return ~np.isnan(z) & ((around < 3) | (level >= _LEAST_SHARE_AT_LEVEL * around))


def _stands_out(z: Floats, widest: int) -> np.ndarray:
    """The cells of buildings, plants and vehicles.

    Windows are centred on cells with points only. Others would fit on any roof at the cloud's edge.
    """
    empty = np.isnan(z)
    eroded = opened = np.where(empty, np.inf, z).astype(np.float32)
    found = np.zeros(z.shape, bool)
    for step in range(1, widest + 1):
        eroded = -highest_within(-eroded, 1)
        before, opened = opened, highest_within(np.where(empty, -np.inf, eroded), step)
        found |= before > opened + min(_FIRST_DROP + _DROP_PER_STEP * step, _LARGEST_DROP)
    return found


def highest_within(z: np.ndarray, radius: int) -> np.ndarray:
    """The maximum over the cells up to `radius` away along x and y.

    Doubling the window with whole-array maxima is several times faster than SciPy's filter.
    """
    z, width = np.pad(z, radius, constant_values=-np.inf), 1
    while width <= 2 * radius:
        shift = min(width, 2 * radius + 1 - width)
        z = np.maximum(z[shift:], z[:-shift])
        z = np.maximum(z[:, shift:], z[:, :-shift])
        width += shift
    return z


def tent_sums(values: Floats, half_width: int) -> Floats:
    """Sums over the last two axes, with weights that fall from 1 to 0 at `half_width` cells."""
    from scipy import ndimage  # Late: every command imports this module, and few need SciPy.

    tent = 1 - np.abs(np.arange(1 - half_width, half_width)) / half_width
    along_y = ndimage.correlate1d(values, tent, axis=-1, mode="constant")
    return ndimage.correlate1d(along_y, tent, axis=-2, mode="constant")


def _moments(points: Floats, tents: tuple[int, ...]) -> Floats:
    """About each cell, the weighted sums of 1, x, y, z, x², xy, y², xz and yz."""
    x, y, z = np.nan_to_num(points)
    one = 1.0 - np.isnan(points[2])
    factors = [(one, one), (x, one), (y, one), (z, one), (x, x), (x, y), (y, y), (x, z), (y, z)]
    sums = np.zeros((len(factors), *z.shape))
    for (total, (a, b)), half_width in product(zip(sums, factors, strict=True), tents):
        total += tent_sums(a * b, half_width) / half_width**_TENT_DECAY
    return sums


def _fit(moments: Floats) -> Floats:
    """Least-squares planes."""
    x, y, z, xx, xy, yy, xz, yz = moments[1:] / np.where(moments[0] > 0, moments[0], np.nan)
    xx, xy, yy = xx - x * x + _LEAST_SPREAD, xy - x * y, yy - y * y + _LEAST_SPREAD
    xz, yz, determinant = xz - x * z, yz - y * z, xx * yy - xy * xy
    along_x, along_y = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    return np.stack([z - along_x * x - along_y * y, along_x, along_y])
