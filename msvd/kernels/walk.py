"""Moments of balls of given radii in few dimensions, with no neighbour lists.

The tree is walked once for a leaf of eight nearby centres, radii ascending. A node that lies
inside all eight balls is added once and stays added; it costs as little as a point, because it
carries its moments. Only the leaves that a rim cuts are opened.

Smooth weights differ from centre to centre. Then only nodes with a summary are taken whole.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.balls import BOX_MARGIN, clear, magnitude, squared_reach, triangle
from msvd.kernels.jit import inlined, kernel, variable
from msvd.kernels.lanes import (
    LANES,
    bits,
    from_bits,
    largest,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    splat,
    total,
    where,
)
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.prepared import follow
from msvd.kernels.rims import sum_rims
from msvd.kernels.strips import PARTS, append_run, at, part, registers
from msvd.kernels.sums import add_leaf, add_moments, sum_points
from msvd.kernels.tree import Floats, Integers
from msvd.kernels.whole_nodes import has_summary, note, overflowed

NEAR, FAR = 0, 1


class Frontier(NamedTuple):
    """What a walk has reached."""

    # (4, capacity): open upper nodes, open twigs, the leaves that the current rim cuts, and the
    # nodes with children that have just come to lie inside
    reached: Integers
    ranges: Floats  # (2, capacity, 2, 8): how near and how far their children lie, squared
    rim: Integers  # the points near the current rim, as offsets into the tree's leaves

    @classmethod
    def allocate(cls, capacity: int) -> Frontier:
        rim = np.empty(capacity * LANES, np.int64)
        return cls(np.empty((4, capacity), np.int64), empty_vectors(2, capacity, 2), rim)


class _Shell(NamedTuple):
    """Squared distances from the centres' box, at one scale and at the one before."""

    inner: float  # whatever is no farther than this is in every ball
    outer: float  # whatever is no nearer than this is in none
    was_inner: float
    was_outer: float


@inlined
def _measure(ranges: Any, lower: Any, upper: Any, low: Any, high: Any, n_axes: int) -> None:
    """Store the least and greatest squared distances from eight boxes to the centres' box."""
    near, far = splat(0), splat(0)
    for axis in range(n_axes):
        gap = maximum(maximum(lower[axis] - high[axis], low[axis] - upper[axis]), 0)
        span = minimum(lower[axis] - high[axis], low[axis] - upper[axis])
        near += gap * gap
        far += span * span
    ranges[NEAR], ranges[FAR] = near, far


@inlined
def _list_inside(entered: Any, size: int, node: int, children: int) -> int:
    """Append a node if it has any such children. A branch here would often be mispredicted."""
    entered[np.uint64(size)] = node << LANES | children
    return size + (children != 0)


@inlined
def _add_inside(sums: Any, tree: Any, moments: Any, entered: Any, origin: Any, n_axes: int) -> None:
    """Add the children that `_list_inside` listed."""
    lanes = registers()
    for i in range(len(entered)):
        box, own = at(tree.boxes, entered[i] >> LANES), at(moments, entered[i] >> LANES)
        lanes[0] = where(from_bits(entered[i]), 1, 0)
        for which in range(PARTS):
            chosen = part(lanes, which)[0] > 0
            add_moments(sums, part(own, which), part(box, which), part(origin, 0), chosen, n_axes)


@inlined
def _note_inside(whole: Any, first: int, inside: int, scale: int) -> int:
    """Note those of some children that have a summary, and return their bits."""
    summaries, notes, own_leaf = whole
    if not len(summaries.counts):
        return 0
    children = noted = inside & bits(at(summaries.extents, first)[0] < np.inf)
    while children:
        note(notes, own_leaf, first + lowest_bit(children), scale)
        children &= children - 1
    return noted


@inlined
def _note_twig(whole: Any, twig: int, ranges: Any, shell: Any, scale: int) -> Any:
    """Note an open twig with a summary once it lies inside. Return whether it does."""
    summaries, notes, own_leaf = whole
    far = largest(ranges[FAR]) if has_summary(summaries, twig) else np.inf
    if shell.was_inner < far <= shell.inner:
        note(notes, own_leaf, twig, scale)
    return far <= shell.inner


@inlined
def _take_points(
    sums: Any, leaves: Any, cut: Any, rim: Any, box: Any, shell: Any, power: Any, n_axes: int
) -> int:
    """Add the cut leaves' points that are in every ball, and list those near the rim."""
    (low, high), ranges, n_rim = box, registers(), variable(0)
    smooth = power is not None and power > 0
    for i in range(len(cut)):
        start = cut[i] * (n_axes + 1)
        leaf = leaves + start
        _measure(ranges, leaf, leaf, low, high, n_axes)
        for which in range(0 if smooth else PARTS):
            inside = part(ranges, which)[FAR] <= shell.inner
            add_leaf(sums, part(leaf, which), part(high, 0), inside, power, n_axes)
        near_rim = (ranges[NEAR] <= shell.outer) & (ranges[FAR] > (-1 if smooth else shell.inner))
        n_rim = append_run(rim, n_rim, start * LANES, bits(near_rim))
    return n_rim


@inlined
def _walk(
    tree: Any,
    moments: Any,
    whole: Any,
    front: Any,
    rims: Any,
    centres: Any,
    radii: Any,
    power: Any,
    axes: Any,
    out: Any,
) -> bool:
    """Fill `out` (scales, moments, 8) for one leaf of centres. False if `front` is too small."""
    n_axes, smooth = len(axes), power is not None and power > 0
    n_sums, room = triangle(n_axes + 1), front.reached.shape[1] - LANES
    low, high, pooled = registers(), registers(), registers()
    for axis in range(n_axes):
        low[axis] = smallest(minimum(centres[axis], np.inf))
        high[axis] = largest(maximum(centres[axis], -np.inf))
    magnitudes = magnitude(centres, n_axes)
    # Sums about `high` over what is in every ball: whole nodes, and those with single points.
    of_nodes, shared = part(registers(), 0), part(registers(), 0)
    clear(of_nodes, n_sums)
    nodes, twigs, leaves = front.reached[0], front.reached[1], front.reached[2]
    entered, node_ranges, twig_ranges = front.reached[3], at(front.ranges, 0), at(front.ranges, 1)
    nodes[0] = twigs[0] = len(tree.boxes) - 1
    n_twigs = int(len(tree.boxes) == 1)
    n_nodes, old_nodes, old_twigs = 1 - n_twigs, 0, 0
    inner = outer = -np.inf

    for scale in range(len(out)):
        reach = squared_reach(radii[scale], magnitudes)
        # A point just past the radius must weigh 0, which a summary's polynomial does not give.
        sure = minimum(radii[scale] * radii[scale], reach) if smooth else reach
        widest = largest(reach)
        narrowest = smallest(where(reach >= 0, sure, widest))
        shell = _Shell(narrowest * (1 - BOX_MARGIN), widest * (1 + BOX_MARGIN), inner, outer)
        inner, outer = shell.inner, shell.outer

        i = n_entered = n_leaves = variable(0)
        while i < n_nodes:
            if n_nodes + n_twigs > room:
                return False
            node, ranges = nodes[i], node_ranges + 2 * i
            box, first = at(tree.boxes, node), tree.children[np.uint64(node)]
            if i >= old_nodes:
                _measure(ranges, box, box + n_axes, low, high, n_axes)
            reached = bits((ranges[NEAR] <= outer) & (ranges[NEAR] > shell.was_outer))
            inside = reached & bits(ranges[FAR] <= inner)
            if power is not None and smooth:
                inside = _note_inside(whole, first, inside, scale)
            else:
                n_entered = _list_inside(entered, n_entered, node, inside)
            if first < tree.twigs:
                n_twigs = append_run(twigs, n_twigs, first, reached & ~inside)
            else:
                n_nodes = append_run(nodes, n_nodes, first, reached & ~inside)
            i += 1

        for i in range(old_twigs, n_twigs):
            box = at(tree.boxes, twigs[i])
            _measure(twig_ranges + 2 * i, box, box + n_axes, low, high, n_axes)
        old_nodes, old_twigs = n_nodes, n_twigs
        for i in range(n_twigs):
            if n_leaves > room:
                return False
            twig, ranges = twigs[i], twig_ranges + 2 * i
            cut = bits(ranges[NEAR] <= outer)
            if power is not None and smooth:
                if _note_twig(whole, twig, ranges, shell, scale):
                    continue
            else:
                inside = bits(ranges[FAR] <= inner)
                new = inside & bits(ranges[FAR] > shell.was_inner)
                n_entered, cut = _list_inside(entered, n_entered, twig, new), cut & ~inside
            n_leaves = append_run(leaves, n_leaves, twig * LANES, cut)

        _add_inside(of_nodes, tree, moments, entered[:n_entered], high, n_axes)
        for j in range(n_sums):
            shared[j] = of_nodes[j]
        ball, points, rim = at(out, scale), at(tree.leaves, 0), front.rim
        if rims is None:
            size = _take_points(
                shared, points, leaves[:n_leaves], rim, (low, high), shell, power, n_axes
            )
            sum_points(ball, points, rim[:size], None, centres, reach, radii[scale], power, axes)
        else:
            sum_rims(ball, points, leaves[:n_leaves], centres, reach, rims, rim, axes)
        if total(shared[0]) > 0:
            for j in range(n_sums):
                pooled[j] = total(shared[j])
            add_moments(ball + 1, pooled, high, centres, reach >= 0, n_axes)
            ball[0] += where(reach >= 0, pooled[0], 0)
    return True


@kernel
def ball_moments(
    tree: Any,
    moments: Any,
    summaries: Any,
    notes: Any,
    front: Any,
    rims: Any,
    centres: Any,
    radii: Any,
    power: Any,
    axes: Any,
    out: Any,
) -> int:
    """Fill `out` (leaves, scales, moments, 8) for leaves of centres. Return how many are done.

    `radii` is (leaves or 1, scales, 8), ascending. Under a smooth kernel, whole nodes are left
    out of the sums, and noted. With `rims`, cut leaves are summed through bins.
    """
    for i in range(len(centres)):
        own, whole = at(centres, i), (summaries, notes, i)
        own_radii = at(radii, min(i, len(radii) - 1))
        if rims is not None:
            follow(rims.prepared, centres[i:], own_radii[0], i == 0, len(axes))
        fits = _walk(tree, moments, whole, front, rims, own, own_radii, power, axes, out[i])
        if not fits or overflowed(notes):
            return i
    return len(centres)
