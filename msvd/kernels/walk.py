"""Moments of balls of given radii in few dimensions, with no neighbour lists.

The tree is walked once for a leaf of eight nearby centres, radii ascending. A node that lies
inside all eight balls is added once and stays added; it costs as little as a point, because it
carries its moments. Only points near the rim are tested against each centre, one centre per lane.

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
    first_lanes,
    largest,
    lowest_bit,
    maximum,
    minimum,
    run_from,
    smallest,
    splat,
    total,
    where,
)
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.strips import PARTS, append, at, part, registers
from msvd.kernels.sums import add_leaf, add_moments, sum_points
from msvd.kernels.tree import Floats, Integers
from msvd.kernels.whole_nodes import has_summary, note, overflowed

NEAR, FAR = 0, 1


class Frontier(NamedTuple):
    """What a walk has reached."""

    # (3, capacity): open upper nodes, open twigs, and the leaves that the current rim cuts
    reached: Integers
    ranges: Floats  # (2, capacity, 2, 8): how near and how far their children lie, squared
    rim: Integers  # the points near the current rim, as offsets into the tree's leaves

    @classmethod
    def allocate(cls, capacity: int) -> Frontier:
        rim = np.empty(capacity * LANES, np.int64)
        return cls(np.empty((3, capacity), np.int64), empty_vectors(2, capacity, 2), rim)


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
        gap = maximum(0, maximum(lower[axis] - high[axis], low[axis] - upper[axis]))
        span = minimum(lower[axis] - high[axis], low[axis] - upper[axis])
        near += gap * gap
        far += span * span
    ranges[NEAR], ranges[FAR] = near, far


@inlined
def _add_inside(
    sums: Any, children: Any, origin: Any, inner: float, end: int, floor: float, n_axes: int
) -> None:
    """Add the children within `inner`, unless that `end` of their range is within `floor`."""
    box, moments, ranges = children
    for which in range(PARTS if bits((ranges[FAR] <= inner) & (ranges[end] > floor)) else 0):
        own = part(ranges, which)
        lanes = (own[FAR] <= inner) & (own[end] > floor)
        add_moments(sums, part(moments, which), part(box, which), part(origin, 0), lanes, n_axes)


@inlined
def _note_inside(whole: Any, first: int, inside: Any, scale: int) -> Any:
    """Note those of some children that have a summary, and return their mask."""
    summaries, notes, own_leaf = whole
    if not len(summaries.counts):
        return first_lanes(0)
    noted = inside & (at(summaries.extents, first)[0] < np.inf)
    children = bits(noted)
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
    sums: Any, tree: Any, front: Any, n_leaves: int, box: Any, shell: Any, power: Any, n_axes: int
) -> int:
    """Add the cut leaves' points that are in every ball, and list those near the rim."""
    (low, high), ranges, n_rim = box, registers(), 0
    smooth = power is not None and power > 0
    for i in range(n_leaves):
        start = front.reached[2, i] * (n_axes + 1)
        leaf = at(tree.leaves, 0) + start
        _measure(ranges, leaf, leaf, low, high, n_axes)
        for which in range(0 if smooth else PARTS):
            inside = part(ranges, which)[FAR] <= shell.inner
            add_leaf(sums, part(leaf, which), part(high, 0), inside, power, n_axes)
        near_rim = (ranges[NEAR] <= shell.outer) & (ranges[FAR] > (-1 if smooth else shell.inner))
        n_rim = append(at(front.rim, 0), n_rim, run_from(start * LANES), near_rim)
    return n_rim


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
    low, high, pooled = registers(), registers(), registers()
    for axis in range(n_axes):
        low[axis] = smallest(minimum(centres[axis], np.inf))
        high[axis] = largest(maximum(centres[axis], -np.inf))
    magnitudes = magnitude(centres, n_axes)
    # Sums about `high` over what is in every ball: whole nodes, and those with single points.
    of_nodes, shared = part(registers(), 0), part(registers(), 0)
    clear(of_nodes, n_sums)
    nodes, twigs, leaves = front.reached[0], front.reached[1], front.reached[2]
    node_ranges, twig_ranges = at(front.ranges, 0), at(front.ranges, 1)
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

        i = 0
        while i < n_nodes:
            node, ranges = nodes[i], node_ranges + 2 * i
            box, first = at(tree.boxes, node), tree.children[node]
            if i >= old_nodes:
                _measure(ranges, box, box + n_axes, low, high, n_axes)
            reached = (ranges[NEAR] <= outer) & (ranges[NEAR] > shell.was_outer)
            inside = reached & (ranges[FAR] <= inner)
            if power is not None and smooth:
                opened = reached & ~_note_inside(whole, first, inside, scale)
            else:
                children = box, at(moments, node), ranges
                _add_inside(of_nodes, children, high, inner, NEAR, shell.was_outer, n_axes)
                opened = reached & ~inside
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
        old_nodes, old_twigs, n_leaves = n_nodes, n_twigs, variable(0)
        for i in range(n_twigs):
            twig, ranges = twigs[i], twig_ranges + 2 * i
            if power is not None and smooth:
                if _note_twig(whole, twig, ranges, shell, scale):
                    continue
                cut = ranges[NEAR] <= outer
            else:
                children = at(tree.boxes, twig), at(moments, twig), ranges
                _add_inside(of_nodes, children, high, inner, FAR, shell.was_inner, n_axes)
                cut = (ranges[NEAR] <= outer) & (ranges[FAR] > inner)
            if n_leaves > room:
                return False
            n_leaves = append(at(leaves, 0), n_leaves, run_from(twig * LANES), cut)

        for j in range(n_sums):
            shared[j] = of_nodes[j]
        n_rim = _take_points(shared, tree, front, n_leaves, (low, high), shell, power, n_axes)
        ball, rim = at(out, scale), front.rim[:n_rim]
        sum_points(ball, at(tree.leaves, 0), rim, centres, reach, radii[scale], power, axes)
        for j in range(n_sums):
            pooled[j] = total(shared[j])
        holding = (reach >= 0) & (pooled[0] > 0)
        add_moments(ball + 1, pooled, high, centres, holding, n_axes)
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
