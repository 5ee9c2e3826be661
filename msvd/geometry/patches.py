"""The patches that cover some centres in 3-D, at every level from small to large.

A level's patches hold `count` points each, and sit on a share OVERLAP/count of the cloud's points,
so every level costs the same; the first has one on every point. They are the points of least hash,
whatever the row order or tile. Each centre has a chain of anchors, one a level, and each anchor
lists the patches in its ball.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Cloud, Floats, Nearest
from msvd.geometry.quadrics import COLUMNS, fit_quadrics
from msvd.index import read_only
from msvd.kernels.hashing import hash_row
from msvd.kernels.jit import kernel
from msvd.kernels.lanes import LANES
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.tree import Integers

COUNTS = (9, 26, 80, 240, 720)
OVERLAP = 9
MOST_LISTED = 2 * LANES
# Patches are listed from so many times their count, since those that lie wholly on one side of a
# crease have their centres a radius away from it.
_REACH = 1.6
_FEW = 4


class Level(NamedTuple):
    """The patches of one count."""

    size: int  # the points of each patch
    patches: Floats  # (P, COLUMNS)
    listed: NDArray[np.int32]  # (anchors, MOST_LISTED): rows of `patches`, padded with −1
    anchors: Integers  # each centre's row of `listed`
    radii: Floats  # for each centre, the radius that holds `size` points about its anchor


def cover(cloud: Cloud, centres: Floats) -> tuple[list[Level], Floats]:
    """Return the levels, and each centre's mean distance from its few nearest other points.

    The first level's anchors are the centres, which must be finite.
    """
    counts = [count for count in COUNTS if count <= cloud.n_points] or [cloud.n_points]
    levels: list[Level] = []
    anchors, rows, hashed = centres, np.arange(len(centres)), None
    for count, following in zip(counts, [*counts[1:], counts[-1]], strict=True):
        reach = max(round(_REACH * count), MOST_LISTED)
        near = cloud.nearest(anchors, min(reach, cloud.n_points))
        if near.points is not hashed:
            hashed, hashes = near.points, np.zeros(len(near.points), np.uint64)
        near = near._replace(points=read_only(near.points))
        if not levels:
            gaps = near.distances[:, 1 : 1 + _FEW].sum(axis=1) / _FEW
        listed = np.empty((len(anchors), MOST_LISTED), np.int32)
        parents = np.empty(len(anchors), np.int64)
        limits = _hash_limit(count if levels else 1), _hash_limit(following)
        _choose(near, hashes, limits, listed, parents)
        patches = _fit_listed(cloud, near, anchors, count, listed)
        levels.append(Level(count, patches, listed, rows, near.distances[:, count - 1][rows]))
        anchors = near.points[_renumber(parents, np.full(len(near.points), -1, np.int32), 0)]
        rows = parents[rows]
    return levels, gaps


def _hash_limit(count: int) -> np.uint64:
    return np.uint64(min(2**64 * OVERLAP // count, 2**64 - 1))


def _fit_listed(cloud: Cloud, near: Nearest, anchors: Floats, count: int, listed: Any) -> Floats:
    """Fit a patch at each listed point, and make `listed` refer to the patches."""
    numbers = np.full(len(near.points), -1, np.int32)
    # Most of those points are anchors, whose neighbours are known already.
    own = np.flatnonzero(near.distances[:, 0] == 0)
    numbers[near.indices[own, 0]] = np.arange(len(own))
    patches = fit_quadrics(near, anchors, own, count)
    others = near.points[_renumber(listed.reshape(-1), numbers, len(own))]
    if not len(others):
        return patches
    more = cloud.nearest(others, count)
    more = more._replace(points=read_only(more.points))
    both = empty_vectors(len(own) + len(others), COLUMNS // LANES).reshape(-1, COLUMNS)
    return np.concatenate(
        [patches, fit_quadrics(more, others, np.arange(len(others)), count)], out=both
    )


def _renumber(rows: Any, numbers: Any, first: int) -> Integers:
    """Replace rows by their `numbers`. Return those that had none, and got one from `first` on."""
    new = np.empty(min(len(rows), len(numbers)), np.int64)
    return new[: _number_rows(rows, numbers, first, new)]


@kernel
def _number_rows(rows: Any, numbers: Any, first: int, new: Any) -> int:
    size = 0
    for i in range(len(rows)):
        if rows[i] >= 0:
            if numbers[rows[i]] < 0:
                numbers[rows[i]], new[size], size = first + size, rows[i], size + 1
            rows[i] = numbers[rows[i]]
    return size


@kernel
def _choose(near: Any, hashes: Any, limits: Any, listed: Any, parents: Any) -> None:
    """List the nearest points whose hash is within the first limit, and pick the next anchor.

    That is the nearest point within the second limit or, failing that, the one of least hash.
    `hashes` keeps those that were computed, and is 0 elsewhere.
    """
    (points, indices, _), (limit, next_limit) = near, limits
    for i in range(len(indices)):
        size, parent = np.uint64(0), indices[i, 0]
        least = previous = ~np.uint64(0)
        for j in range(indices.shape[1]):
            row = np.uint64(indices[i, j])
            if not hashes[row]:
                hashes[row] = hash_row(points, row)
            own, listed[i, size] = hashes[row], row
            size += np.uint64((own <= limit) & (own != previous))
            previous = own
            if (least > next_limit) & (own < least):
                parent, least = indices[i, j], own
            if size == MOST_LISTED:
                break
        listed[i, size:], parents[i] = -1, parent
