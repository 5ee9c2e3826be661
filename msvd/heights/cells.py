"""Square cells in plan, and the few points of each that heights depend on.

Coordinates here are in cells: positions divided by the side of one. Cell edges are then the whole
numbers, so every part of a cloud has the same grid. Columns after x, y and z travel with a point.
"""

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

from msvd.cloud import Floats

#: Several low points are kept, as the lowest may be noise.
LOWEST_KEPT = 3
_LARGEST = 2.0**30
_MERGED_AT_ONCE = 1 << 17


def on_grid(points: Floats) -> np.ndarray:
    """Which points have a cell. Those that are not finite, or absurdly far off, have none."""
    within = np.abs(points[:, :3]) < _LARGEST
    return within[:, 0] & within[:, 1] & within[:, 2]


def cells_of(points: Floats) -> np.ndarray:
    """The column and row (n, 2) of each point's cell."""
    return np.floor(points[:, :2]).astype(np.int64)


def keys_of(cells: np.ndarray) -> np.ndarray:
    """One number for each cell, which sorts by column and then by row."""
    return (cells[:, 0] << 32) + cells[:, 1]


def ranks(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For sorted keys: how many equal ones come before each, and how many there are."""
    starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
    counts = np.diff(starts, append=len(keys))
    return np.arange(len(keys)) - np.repeat(starts, counts), np.repeat(counts, counts)


def extremes(points: Floats) -> Floats:
    """The lowest few points and the highest point of each cell, sorted by cell and height.

    The extremes of several parts' extremes are those of the whole, in any order of rows.
    """
    points = points[on_grid(points)]
    keys = keys_of(cells_of(points))
    order = np.argsort(points[:, 2])
    order = order[np.argsort(keys[order], kind="stable")]
    keys, z = keys[order], points[order, 2]
    rank, count = ranks(keys)
    kept = (rank < LOWEST_KEPT) | (rank == count - 1)
    # Points of one cell and height are put in the order of their other values, where that matters.
    level = np.cumsum((rank == 0) | (np.diff(z, prepend=z[:1]) != 0))
    tied = np.flatnonzero((np.bincount(level)[level] > 1) & (np.bincount(level, kept)[level] > 0))
    order[tied] = order[tied][np.lexsort((*points[order[tied]].T, level[tied]))]
    return points[order[kept]]


def merge_extremes(parts: Iterable[Floats]) -> Floats:
    """The extremes of a cloud from those of one or more parts, few of which are held at a time."""
    held: list[Floats] = []
    for part in parts:
        held.append(part)
        if sum(map(len, held)) > 2 * len(held[0]) + _MERGED_AT_ONCE:
            held = [extremes(np.concatenate(held))]
    return held[0] if len(held) == 1 else extremes(np.concatenate(held))


def in_box(found: Floats, lower: np.ndarray, upper: np.ndarray) -> Floats:
    """Those of some extremes that have lower ≤ (x, y) < upper, for corners in whole cells."""
    start, stop = (bisect_left(found[:, 0], corner[0]) for corner in (lower, upper))
    strip = found[start:stop]
    return strip[(strip[:, 1] >= lower[1]) & (strip[:, 1] < upper[1])]
