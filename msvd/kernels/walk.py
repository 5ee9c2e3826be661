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

from msvd.kernels.balls import BOX_MARGIN, clear, magnitude, squared_reach, triangle
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.lanes import (
    LANES,
    PARTS,
    append,
    at,
    bits,
    largest,
    lowest_bit,
    maximum,
    minimum,
    part,
    registers,
    run_from,
    smallest,
    splat,
    total,
    where,
)
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.sums import add_leaf, add_moments, sum_points
from msvd.kernels.tree import Floats
from msvd.kernels.whole_nodes import has_summary, note, overflowed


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
def _measure_points(leaf: Any, low: Any, high: Any, n_axes: int) -> Any:
    """`_measure` for boxes of no size, which takes fewer operations."""
    near, far = splat(0), splat(0)
    for axis in range(n_axes):
        above, below = leaf[axis] - high[axis], low[axis] - leaf[axis]
        gap, span = maximum(0, maximum(above, below)), minimum(above, below)
        near += gap * gap
        far += span * span
    return near, far


@inlined
def _newly_reached(ranges: Any, limits: Any) -> Any:
    _, outer, _, was_outer = limits
    return (ranges[0] <= outer) & (ranges[0] > was_outer)


@inlined
def _add_children(
    sums: Any, box: Any, moments: Any, ranges: Any, low: Any, limits: Any, n_axes: int
) -> Any:
    """Add a node's newly reached children that lie inside, and return the mask of the others."""
    reached = _newly_reached(ranges, limits)
    inside = reached & (ranges[1] <= limits[0])
    for which in range(PARTS if bits(inside) else 0):
        own = part(ranges, which)
        lanes = _newly_reached(own, limits) & (own[1] <= limits[0])
        add_moments(sums, part(moments, which), part(box, which), part(low, 0), lanes, n_axes)
    return reached & ~inside


@inlined
def _note_children(whole: Any, first: int, ranges: Any, limits: Any, scale: int) -> Any:
    """`_add_children` for smooth weights, under which only a node with a summary stays whole."""
    summaries, notes, own_leaf = whole
    reached = _newly_reached(ranges, limits)
    if not len(summaries.counts):
        return reached
    inside = reached & (ranges[1] <= limits[0]) & (at(summaries.extents, first)[0] < np.inf)
    children = bits(inside)
    while children:
        note(notes, own_leaf, first + lowest_bit(children), scale)
        children &= children - 1
    return reached & ~inside


@inlined
def _note_twig(
    whole: Any, twig: int, ranges: Any, limits: Any, scale: int, leaf_ranges: Any
) -> Any:
    """Note an open twig once it lies inside, and return the mask of its newly reached leaves.

    Under smooth weights a point stays near the rim until then, so it is as far as its twig.
    """
    summaries, notes, own_leaf = whole
    inner, _, was_inner, _ = limits
    far = largest(ranges[1]) if has_summary(summaries, twig) else np.inf
    if was_inner < far <= inner:
        note(notes, own_leaf, twig, scale)
    opened = _newly_reached(ranges, limits) & (splat(far) > inner)
    for i in range(LANES if bits(opened) else 0):
        leaf_ranges[2 * i + 1] = far
    return opened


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
        leaf, near, far = leaves[i], ranges[2 * i], ranges[2 * i + 1]
        start = leaf * (n_axes + 1)
        for which in range(PARTS if power is None or not power else 0):
            own, points = part(ranges, which)[2 * i + 1], part(at(tree.leaves, 0) + start, which)
            add_leaf(sums, points, part(low, 0), (own <= inner) & (own > was_inner), power, n_axes)
        near_rim = (near <= outer) & (far > inner)
        n_rim = append(at(front.rim, 0), n_rim, run_from(start * LANES), near_rim)
        leaves[np.uint64(n_pending)], ranges[2 * n_pending] = leaf, near
        ranges[2 * n_pending + 1] = far
        n_pending += bits(far > inner) != 0
    return n_pending, n_rim


@inlined
def _walk(
    tree: Any,
    moments: Any,
    whole: Any,
    front: Any,
    centres: Any,
    radii: Any,
    power: Any,
    axes: Any,
    out: Any,
) -> bool:
    """Fill `out` (scales, moments, 8) for one leaf of centres. False if `front` is too small."""
    n_axes, smooth = len(axes), power is not None and power > 0
    n_sums, room = triangle(n_axes + 1), front.reached.shape[1] - LANES
    low, high, shared, pooled = registers(), registers(), part(registers(), 0), registers()
    for axis in range(n_axes):
        low[axis] = smallest(minimum(centres[axis], np.inf))
        high[axis] = largest(maximum(centres[axis], -np.inf))
    magnitudes = magnitude(centres, n_axes)
    clear(shared, n_sums)
    nodes, twigs, leaves = front.reached[0], front.reached[1], front.reached[2]
    node_ranges, twig_ranges = at(front.ranges, 0), at(front.ranges, 1)
    leaf_ranges = at(front.ranges, 2)
    nodes[0] = twigs[0] = len(tree.boxes) - 1
    n_twigs = int(len(tree.boxes) == 1)
    n_nodes, n_leaves, old_nodes, old_twigs = 1 - n_twigs, 0, 0, 0
    was_inner = was_outer = -np.inf

    for scale in range(len(out)):
        reach = squared_reach(radii[scale], magnitudes)
        outer = largest(reach) * (1 + BOX_MARGIN)
        # Ties beyond the radius have no weight, where a summary would give them some.
        sure = radii[scale] * radii[scale] if smooth else reach
        inner = smallest(where(reach >= 0, minimum(sure, outer), outer)) * (1 - BOX_MARGIN)
        limits, old_leaves = (inner, outer, was_inner, was_outer), n_leaves

        i = 0
        while i < n_nodes:
            node, ranges = nodes[i], node_ranges + 2 * i
            box, first = at(tree.boxes, node), tree.children[node]
            if i >= old_nodes:
                _measure(ranges, box, box + n_axes, low, high, n_axes)
            if power is not None and smooth:
                opened = _note_children(whole, first, ranges, limits, scale)
            else:
                opened = _add_children(shared, box, at(moments, node), ranges, low, limits, n_axes)
            if bits(opened):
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
            twig, ranges = twigs[i], twig_ranges + 2 * i
            if n_leaves > room:
                return False
            if power is not None and smooth:
                opened = _note_twig(whole, twig, ranges, limits, scale, leaf_ranges + 2 * n_leaves)
            else:
                box = at(tree.boxes, twig)
                opened = _add_children(shared, box, at(moments, twig), ranges, low, limits, n_axes)
            n_leaves = append(at(leaves, 0), n_leaves, run_from(twig * LANES), opened)

        for i in range(old_leaves, n_leaves):
            near, far = _measure_points(at(tree.leaves, leaves[i]), low, high, n_axes)
            leaf_ranges[2 * i] = near
            if not smooth:
                leaf_ranges[2 * i + 1] = far
        n_leaves, n_rim = _take_points(shared, tree, front, n_leaves, low, limits, power, n_axes)
        old_nodes, old_twigs, was_inner, was_outer = n_nodes, n_twigs, inner, outer

        ball, rim = at(out, scale), front.rim[:n_rim]
        sum_points(ball, at(tree.leaves, 0), rim, centres, reach, radii[scale], power, axes)
        for j in range(n_sums):
            pooled[j] = total(shared[j])
        holding = (reach >= 0) & (pooled[0] > 0)
        add_moments(ball + 1, pooled, low, centres, holding, n_axes)
        ball[0] += where(holding, pooled[0], 0)
    return True


@kernel
def ball_moments(
    tree: Any,
    moments: Any,
    summaries: Any,
    notes: Any,
    front: Any,
    centres: Any,
    radii: Any,
    power: Any,
    axes: Any,
    out: Any,
) -> int:
    """Fill `out` (leaves, scales, moments, 8) for leaves of centres. Return how many are done.

    `radii` is (leaves or 1, scales, 8), ascending. Under a smooth kernel, whole nodes are left
    out of the sums, and noted.
    """
    for i in range(len(centres)):
        own, whole = at(centres, i), (summaries, notes, i)
        own_radii = at(radii, min(i, len(radii) - 1))
        fits = _walk(tree, moments, whole, front, own, own_radii, power, axes, out[i])
        if not fits or overflowed(notes):
            return i
    return len(centres)
