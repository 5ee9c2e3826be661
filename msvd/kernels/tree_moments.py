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
from msvd.kernels.jit import helper, inlined, kernel
from msvd.kernels.lanes import (
    LANES,
    append_run,
    at,
    bits,
    largest,
    maximum,
    minimum,
    registers,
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
MAX_AXES = 4


class Frontier(NamedTuple):
    """The nodes and leaves that a walk has reached, and the points near the current rim."""

    nodes: NDArray[np.int64]
    node_ranges: Floats  # least and greatest squared distance of each child from the centres
    leaves: NDArray[np.int64]
    leaf_ranges: Floats
    rim: NDArray[np.int64]  # offsets into the tree's leaves

    @classmethod
    def allocate(cls, capacity: int) -> Frontier:
        nodes, leaves = np.empty((2, capacity), np.int64)
        rim = np.empty(capacity * LANES, np.int64)
        return cls(nodes, empty_vectors(capacity, 2), leaves, empty_vectors(capacity, 2), rim)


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
def _add_leaf(sums: Any, leaf: Any, origin: Any, lanes: Any, n_axes: int) -> None:
    offsets = registers()
    for axis in range(n_axes):
        offsets[axis] = where(lanes, leaf[axis] - origin[axis], 0)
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
                _add_leaf(sums, leaf, corner, leaf[n_axes] > 0, n_axes)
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
def _scan_rim(
    out: Any, points: Any, rim: Any, centres: Any, reach: Any, radius: Any, power: Any, n_axes: int
) -> None:
    """Store the moments of the points near the rim that each centre's ball holds."""
    sums, offsets = registers(), registers()
    clear(sums, triangle(n_axes + 1))
    held, inverse = splat(0), inverse_square(radius)
    for place in rim:
        point = shifted(points, place)
        squared = splat(0)
        for axis in range(n_axes):
            offsets[axis] = point[axis, 0] - centres[axis]
            squared = squared + square(offsets[axis]) if axis else square(offsets[0])
        weight = where(squared <= reach, splat(point[n_axes, 0]), 0)
        if power is not None:
            held += weight
            weight *= smooth_weight(squared, inverse, power)
        _add_points(sums, offsets, weight, n_axes)
    out[0] = held
    for i in range(triangle(n_axes + 1)):
        out[i + 1] = sums[i]


@helper
def _walk(
    tree: Any, moments: Any, front: Any, centres: Any, radii: Any, power: Any, axes: Any, out: Any
) -> bool:
    """Fill `out` (scales, moments, 8) for one leaf of centres. False if `front` is too small."""
    n_axes = len(axes)
    n_sums = triangle(n_axes + 1)
    low, high, shared, pooled = registers(), registers(), registers(), registers()
    for axis in range(n_axes):
        low[axis] = splat(smallest(minimum(centres[axis], np.inf)))
        high[axis] = splat(largest(maximum(centres[axis], -np.inf)))
    clear(shared, n_sums)
    front.nodes[0] = len(tree.boxes) - 1
    n_nodes, n_leaves, measured_nodes, measured_leaves = 1, 0, 0, 0
    was_inner = was_outer = -1.0

    for scale in range(len(out)):
        reach = squared_reach(radii[scale], magnitude(centres, n_axes))
        outer = largest(reach) * (1 + BOX_MARGIN)
        # With smooth weights no sum can be shared.
        inner = (
            smallest(where(reach >= 0, reach, outer)) * (1 - BOX_MARGIN) if power is None else -1.0
        )

        i = 0
        while i < n_nodes:
            node, ranges = front.nodes[i], at(front.node_ranges, i)
            box = at(tree.boxes, node)
            if i >= measured_nodes:
                _measure(ranges, box, box + n_axes, low, high, n_axes)
            i += 1
            reached = (ranges[0] <= outer) & (ranges[0] > was_outer)
            if not bits(reached):
                continue
            inside = reached & (ranges[1] <= inner)
            if bits(inside):
                _add_moments(shared, at(moments, node), box, low, inside, n_axes)
            if max(n_nodes, n_leaves) + LANES > len(front.nodes):
                return False
            if node < tree.twigs:
                n_leaves = append_run(front.leaves, n_leaves, node * LANES, reached & ~inside)
            else:
                n_nodes = append_run(front.nodes, n_nodes, tree.children[node], reached & ~inside)
        measured_nodes = n_nodes

        for i in range(measured_leaves, n_leaves):
            leaf = at(tree.leaves, front.leaves[i])
            _measure(at(front.leaf_ranges, i), leaf, leaf, low, high, n_axes)
        n_rim = measured_leaves = 0
        for i in range(n_leaves):
            number, near, far = (
                front.leaves[i],
                at(front.leaf_ranges, i)[0],
                at(front.leaf_ranges, i)[1],
            )
            if power is None:
                inside = (far <= inner) & (far > was_inner)
                _add_leaf(shared, at(tree.leaves, number), low, inside, n_axes)
            start = number * (n_axes + 1) * LANES
            n_rim = append_run(front.rim, n_rim, start, (near <= outer) & (far > inner))
            # Leaves that lie wholly inside are done with.
            front.leaves[measured_leaves] = number
            kept = at(front.leaf_ranges, measured_leaves)
            kept[0], kept[1] = near, far
            measured_leaves += bits(far > inner) != 0
        n_leaves, was_inner, was_outer = measured_leaves, inner, outer

        ball, rim = at(out, scale), front.rim[:n_rim]
        _scan_rim(ball, at(tree.leaves, 0), rim, centres, reach, radii[scale], power, n_axes)
        if power is None:
            for j in range(n_sums):
                pooled[j] = splat(total(shared[j]))
            _add_moments(ball + 1, pooled, low, centres, (reach >= 0) & (pooled[0] > 0), n_axes)
            ball[0] = ball[1]
    return True


@kernel
def ball_moments(
    tree: Any, moments: Any, front: Any, centres: Any, radii: Any, power: Any, axes: Any, out: Any
) -> int:
    """Fill `out` (leaves, scales, moments, 8) for leaves of centres. Return how many are done.

    `radii` is (leaves or 1, scales, 8), ascending. `power` is the kernel's, or None if uniform.
    """
    for i in range(len(centres)):
        own_radii = at(radii, min(i, len(radii) - 1))
        if not _walk(tree, moments, front, at(centres, i), own_radii, power, axes, out[i]):
            return i
    return len(centres)
