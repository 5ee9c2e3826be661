"""Moments of balls of given radii in few dimensions, with no neighbour lists.

The tree is walked once for a leaf of eight nearby centres, radii ascending. A node or point that
lies inside all eight balls is added once and stays added; a node costs as little as a point,
because it carries its moments. Only points near the rim are tested against each centre, one
centre per vector lane.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import (
    BOX_MARGIN,
    clear,
    inverse_square,
    magnitude,
    smooth_weight,
    squared_reach,
    triangle,
)
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.lanes import (
    LANES,
    append,
    at,
    bits,
    largest,
    maximum,
    minimum,
    registers,
    run_from,
    shifted,
    smallest,
    splat,
    square,
    total,
    where,
)
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.tree import Floats
from msvd.kernels.tree_sums import add_leaf, add_moments, add_points, add_single_points

# Beyond this, so many points lie near the rim that neighbour lists are faster.
MAX_AXES = 6


class Frontier(NamedTuple):
    """What a walk has reached: upper nodes, twigs, leaves, and points near the current rim."""

    reached: NDArray[np.int64]  # (3, capacity)
    # (3, capacity, 2, 8): the least and greatest squared distances of their children or points
    ranges: Floats
    rim: NDArray[np.int64]  # offsets into the tree's leaves

    @classmethod
    def allocate(cls, capacity: int) -> Frontier:
        rim = np.empty(capacity * LANES, np.int64)
        return cls(np.empty((3, capacity), np.int64), empty_vectors(3, capacity, 2), rim)


@inlined
def _measure(ranges: Any, lower: Any, upper: Any, low: Any, high: Any, n_axes: int) -> None:
    """Store the least and greatest squared distances from eight boxes to the centres' box."""
    near, far = splat(0), splat(0)
    for axis in range(n_axes):
        gap = maximum(0, maximum(lower[axis] - high[axis], low[axis] - upper[axis]))
        span = maximum(upper[axis] - low[axis], high[axis] - lower[axis])
        near += gap * gap
        far += span * span
    ranges[0], ranges[1] = near, far


@inlined
def _measure_points(ranges: Any, leaf: Any, low: Any, high: Any, n_axes: int) -> None:
    """`_measure` for boxes of no size, which takes fewer operations."""
    near, far = splat(0), splat(0)
    for axis in range(n_axes):
        above, below = leaf[axis] - high[axis], low[axis] - leaf[axis]
        gap, span = maximum(0, maximum(above, below)), minimum(above, below)
        near += gap * gap
        far += span * span
    ranges[0], ranges[1] = near, far


@inlined
def _take_children(
    sums: Any, box: Any, moments: Any, ranges: Any, low: Any, limits: Any, n_axes: int
) -> Any:
    """Add a node's newly reached children that lie inside, and return the mask of the others."""
    inner, outer, _, was_outer = limits
    reached = (ranges[0] <= outer) & (ranges[0] > was_outer)
    inside = reached & (ranges[1] <= inner)
    if bits(inside):
        add_moments(sums, moments, box, low, inside, n_axes)
    return reached & ~inside


@inlined
def _take_points(
    sums: Any, tree: Any, front: Any, n_leaves: int, low: Any, limits: Any, power: Any, n_axes: int
) -> Any:
    """Add the reached leaves' points that have come to lie inside, and list those near the rim.

    Leaves that lie wholly inside are done with. Return the numbers of leaves and of rim points.
    """
    inner, outer, was_inner, _ = limits
    leaves, ranges, n_pending, n_rim = front.reached[2], at(front.ranges, 2), 0, 0
    for i in range(n_leaves):
        start = leaves[i] * (n_axes + 1)
        leaf, near, far = at(tree.leaves, 0) + start, ranges[2 * i], ranges[2 * i + 1]
        if power is None or not power:
            add_leaf(sums, leaf, low, (far <= inner) & (far > was_inner), power, n_axes)
        near_rim = (near <= outer) & (far > inner)
        n_rim = append(at(front.rim, 0), n_rim, run_from(start * LANES), near_rim)
        leaves[n_pending], ranges[2 * n_pending], ranges[2 * n_pending + 1] = leaves[i], near, far
        n_pending += bits(far > inner) != 0
    return n_pending, n_rim


@inlined
def _scan_rim(
    out: Any, points: Any, rim: Any, centres: Any, reach: Any, radius: Any, power: Any, n_axes: int
) -> None:
    """Store the moments of the points near the rim that each centre's ball holds."""
    sums, offsets = registers(), registers()
    clear(sums, triangle(n_axes + 1))
    held, inverse = splat(0), inverse_square(radius)
    for i in range(len(rim)):
        point = shifted(points, rim[i])
        squared = splat(0)
        for axis in range(n_axes):
            offsets[axis] = point[axis, 0] - centres[axis]
            squared = squared + square(offsets[axis]) if axis else square(offsets[0])
        inside = squared <= reach
        if power is None:
            add_single_points(sums, offsets, inside, n_axes)
        else:
            weight = where(inside, splat(point[n_axes, 0]), 0)
            held += weight
            if power:
                weight *= smooth_weight(squared, inverse, power)
            add_points(sums, offsets, weight, n_axes)
    out[0] = sums[0] if power is None else held
    for i in range(triangle(n_axes + 1)):
        out[i + 1] = sums[i]


@inlined
def _walk(
    tree: Any, moments: Any, front: Any, centres: Any, radii: Any, power: Any, axes: Any, out: Any
) -> bool:
    """Fill `out` (scales, moments, 8) for one leaf of centres. False if `front` is too small."""
    n_axes = len(axes)
    n_sums, room = triangle(n_axes + 1), front.reached.shape[1] - LANES
    low, high, shared, pooled = registers(), registers(), registers(), registers()
    for axis in range(n_axes):
        low[axis] = splat(smallest(minimum(centres[axis], np.inf)))
        high[axis] = splat(largest(maximum(centres[axis], -np.inf)))
    magnitudes = magnitude(centres, n_axes)
    clear(shared, n_sums)
    nodes, twigs, leaves = front.reached[0], front.reached[1], front.reached[2]
    node_ranges, twig_ranges = at(front.ranges, 0), at(front.ranges, 1)
    nodes[0] = twigs[0] = len(tree.boxes) - 1
    n_twigs = int(len(tree.boxes) == 1)
    n_nodes, n_leaves, old_nodes, old_twigs = 1 - n_twigs, 0, 0, 0
    was_inner = was_outer = -np.inf

    for scale in range(len(out)):
        reach = squared_reach(radii[scale], magnitudes)
        outer = largest(reach) * (1 + BOX_MARGIN)
        inner = smallest(where(reach >= 0, reach, outer)) * (1 - BOX_MARGIN)
        if power is not None and power:  # smooth weights differ from centre to centre
            inner = -np.inf
        limits, old_leaves = (inner, outer, was_inner, was_outer), n_leaves

        i = 0
        while i < n_nodes:
            box, ranges = at(tree.boxes, nodes[i]), node_ranges + 2 * i
            if i >= old_nodes:
                _measure(ranges, box, box + n_axes, low, high, n_axes)
            opened = _take_children(shared, box, at(moments, nodes[i]), ranges, low, limits, n_axes)
            if bits(opened):
                first = tree.children[nodes[i]]
                if max(n_nodes, n_twigs) > room:
                    return False
                if first < tree.twigs:
                    n_twigs = append(at(twigs, 0), n_twigs, run_from(first), opened)
                else:
                    n_nodes = append(at(nodes, 0), n_nodes, run_from(first), opened)
            i += 1

        for i in range(old_twigs, n_twigs):
            box = at(tree.boxes, twigs[i])
            _measure(twig_ranges + 2 * i, box, box + n_axes, low, high, n_axes)
        for i in range(n_twigs):
            box, ranges = at(tree.boxes, twigs[i]), twig_ranges + 2 * i
            opened = _take_children(shared, box, at(moments, twigs[i]), ranges, low, limits, n_axes)
            if n_leaves > room:
                return False
            n_leaves = append(at(leaves, 0), n_leaves, run_from(twigs[i] * LANES), opened)

        for i in range(old_leaves, n_leaves):
            leaf = at(tree.leaves, leaves[i])
            _measure_points(at(front.ranges, 2) + 2 * i, leaf, low, high, n_axes)
        n_leaves, n_rim = _take_points(shared, tree, front, n_leaves, low, limits, power, n_axes)
        old_nodes, old_twigs, was_inner, was_outer = n_nodes, n_twigs, inner, outer

        ball, rim = at(out, scale), front.rim[:n_rim]
        _scan_rim(ball, at(tree.leaves, 0), rim, centres, reach, radii[scale], power, n_axes)
        for j in range(n_sums):
            pooled[j] = splat(total(shared[j]))
        holding = (reach >= 0) & (pooled[0] > 0)
        add_moments(ball + 1, pooled, low, centres, holding, n_axes)
        ball[0] += where(holding, pooled[0], 0)
    return True


@kernel
def ball_moments(
    tree: Any, moments: Any, front: Any, centres: Any, radii: Any, power: Any, axes: Any, out: Any
) -> int:
    """Fill `out` (leaves, scales, moments, 8) for leaves of centres. Return how many are done.

    `radii` is (leaves or 1, scales, 8), ascending. `power` is the kernel's, or None if every
    point has the weight 1.
    """
    for i in range(len(centres)):
        own_radii = at(radii, min(i, len(radii) - 1))
        if not _walk(tree, moments, front, at(centres, i), own_radii, power, axes, out[i]):
            return i
    return len(centres)
