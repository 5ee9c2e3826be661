"""Moments of balls of given radii in few dimensions, with no neighbour lists.

The tree is walked once for a leaf of eight nearby centres, radii ascending. A node or point that
lies inside all eight balls is added once and stays added; a node costs as little as a point,
because it carries its moments. Only points near the rim are tested against each centre, one
centre per vector lane.

`axes` is a tuple with one entry per axis. Its length is part of its type, so numba compiles for
each dimension, unrolls the loops over axes and keeps the sums in registers.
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
from msvd.kernels.parallel import each, empty_vectors, spans
from msvd.kernels.tree import TASK_NODES, Floats, Tree, upper_levels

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


def node_moments(tree: Tree, threads: int) -> Floats:
    """Return the moments of every node's children, each about its box's lowest corner."""
    axes = (0,) * (tree.leaves.shape[1] - 1)
    moments = empty_vectors(len(tree.boxes), triangle.py_func(len(axes) + 1))
    twigs = spans(tree.twigs, TASK_NODES)
    each(lambda span: _sum_nodes(tree, moments, axes, *span), twigs, threads)
    for _, start, stop in upper_levels(tree):
        _sum_nodes(tree, moments, axes, start, stop)
    return moments


@inlined
def _add_points(sums: Any, offsets: Any, weight: Any, n_axes: int) -> None:
    sums[0] += weight
    for a in range(n_axes):
        row, weighted = sums + triangle(a + 1), weight * offsets[a]
        row[0] += weighted
        for b in range(a + 1):
            row[b + 1] += weighted * offsets[b]


@inlined
def _add_single_points(sums: Any, offsets: Any, lanes: Any, n_axes: int) -> None:
    """`_add_points` for weights of 1 in the mask and 0 outside it, which saves the products."""
    sums[0] = where(lanes, sums[0] + 1, sums[0])
    for a in range(n_axes):
        offsets[a] = where(lanes, offsets[a], 0)
        row = sums + triangle(a + 1)
        row[0] += offsets[a]
        for b in range(a + 1):
            row[b + 1] += offsets[a] * offsets[b]


@inlined
def _add_leaf(sums: Any, leaf: Any, origin: Any, lanes: Any, power: Any, n_axes: int) -> None:
    offsets = registers()
    for axis in range(n_axes):
        offsets[axis] = where(lanes, leaf[axis] - origin[axis], 0)
    if power is None:
        _add_single_points(sums, offsets, lanes, n_axes)
    else:
        _add_points(sums, offsets, where(lanes, leaf[n_axes], 0), n_axes)


@inlined
def _add_moments(sums: Any, moments: Any, about: Any, origin: Any, lanes: Any, n_axes: int) -> None:
    """Add moments that were taken `about` other places to sums about `origin`."""
    sums[0] += where(lanes, moments[0], 0)
    for a in range(n_axes):
        row, shift = triangle(a + 1), about[a] - origin[a]
        first = moments[row] + moments[0] * shift
        sums[row] += where(lanes, first, 0)
        for b in range(a + 1):
            second = moments[row + b + 1] + shift * moments[triangle(b + 1)]
            sums[row + b + 1] += where(lanes, second + first * (about[b] - origin[b]), 0)


@kernel
def _sum_nodes(tree: Any, moments: Any, axes: Any, start: int, stop: int) -> None:
    n_axes = len(axes)
    sums, corner = registers(), registers()
    for node in range(start, stop):
        for lane in range(LANES):
            clear(sums, triangle(n_axes + 1))
            for axis in range(n_axes):
                corner[axis] = splat(at(tree.boxes, node)[axis, lane])
            child = tree.children[node] + lane
            if not bits(corner[0] < np.inf):
                pass
            elif node < tree.twigs:
                leaf = at(tree.leaves, child)
                _add_leaf(sums, leaf, corner, leaf[n_axes] > 0, 0, n_axes)
            else:
                box = at(tree.boxes, child)
                _add_moments(sums, at(moments, child), box, corner, box[0] < np.inf, n_axes)
            for i in range(triangle(n_axes + 1)):
                at(moments, node)[i, lane] = total(sums[i])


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
def _take_children(
    sums: Any, box: Any, moments: Any, ranges: Any, low: Any, limits: Any, n_axes: int
) -> Any:
    """Add a node's newly reached children that lie inside, and return the mask of the others."""
    was_outer, outer, inner = limits
    reached = (ranges[0] <= outer) & (ranges[0] > was_outer)
    inside = reached & (ranges[1] <= inner)
    if bits(inside):
        _add_moments(sums, moments, box, low, inside, n_axes)
    return reached & ~inside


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
            _add_single_points(sums, offsets, inside, n_axes)
        else:
            weight = where(inside, splat(point[n_axes, 0]), 0)
            held += weight
            if power:
                weight *= smooth_weight(squared, inverse, power)
            _add_points(sums, offsets, weight, n_axes)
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
    node_ranges, twig_ranges, leaf_ranges = (
        at(front.ranges, 0),
        at(front.ranges, 1),
        at(front.ranges, 2),
    )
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
        limits, old_leaves = (was_outer, outer, inner), n_leaves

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
            _measure(leaf_ranges + 2 * i, leaf, leaf, low, high, n_axes)
        n_rim = n_pending = 0
        for i in range(n_leaves):
            start, near, far = leaves[i] * (n_axes + 1), leaf_ranges[2 * i], leaf_ranges[2 * i + 1]
            leaf, inside = at(tree.leaves, 0) + start, (far <= inner) & (far > was_inner)
            if power is None or not power:
                _add_leaf(shared, leaf, low, inside, power, n_axes)
            near_rim = (near <= outer) & (far > inner)
            n_rim = append(at(front.rim, 0), n_rim, run_from(start * LANES), near_rim)
            # Leaves that lie wholly inside are done with.
            leaves[n_pending] = leaves[i]
            leaf_ranges[2 * n_pending], leaf_ranges[2 * n_pending + 1] = near, far
            n_pending += bits(far > inner) != 0
        n_leaves, old_nodes, old_twigs, was_inner, was_outer = (
            n_pending,
            n_nodes,
            n_twigs,
            inner,
            outer,
        )

        ball, rim = at(out, scale), front.rim[:n_rim]
        _scan_rim(ball, at(tree.leaves, 0), rim, centres, reach, radii[scale], power, n_axes)
        for j in range(n_sums):
            pooled[j] = splat(total(shared[j]))
        holding = (reach >= 0) & (pooled[0] > 0)
        _add_moments(ball + 1, pooled, low, centres, holding, n_axes)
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
