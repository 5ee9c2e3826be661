"""Moments of balls of given counts in few dimensions, from one list for eight nearby centres.

The list holds the points that are near any of them, with a vector of distances each. A sorting
network finds all eight centres' radii together, and the sums go over the same list.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.balls import magnitude, squared_reach
from msvd.kernels.descent import allocate_stack, enclosing_radius, push_children, reach_children
from msvd.kernels.grades import grade, grades, just_above
from msvd.kernels.jit import inlined, kernel, variable
from msvd.kernels.lanes import (
    LANES,
    add_where,
    bits,
    lowest_bit,
    maximum,
    minimum,
    splat,
    sqrt,
    where,
)
from msvd.kernels.networks import BLOCK, keep_smallest
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.strips import PARTS, at, part, shifted
from msvd.kernels.sums import squared_distance, sum_points
from msvd.kernels.tree import Floats, Integers


class Shortlist(NamedTuple):
    """The points near a leaf of centres."""

    places: Integers  # offsets into the tree's leaves
    squared: Floats  # (capacity, 8)
    nearest: Floats  # (k or a few more, 8): each centre's least squared distances, ascending
    spare: Floats  # as large as `nearest`
    stack: Integers

    @classmethod
    def allocate(cls, capacity: int, k: int) -> Shortlist:
        nearest, spare = empty_vectors(2, max(1 << (k - 1).bit_length(), BLOCK))
        places = np.empty(capacity, np.int64)
        return cls(places, empty_vectors(capacity), nearest, spare, allocate_stack())


@inlined
def _append_leaf(
    shortlist: Any, size: int, tree: Any, leaf: int, centres: Any, bounds: Any, n_axes: int
) -> int:
    first = leaf * (n_axes + 1) * LANES
    for place in range(first, first + LANES):
        squared = squared_distance(shifted(at(tree.leaves, 0), place), centres, n_axes)
        at(shortlist.squared, size)[0], shortlist.places[np.uint64(size)] = squared, place
        size += bits(squared <= bounds) != 0
    return size


@inlined
def _keep_within(shortlist: Any, size: int, bounds: Any) -> int:
    """Drop the points that are beyond every centre's bound, and return how many are left."""
    squared, places, kept = at(shortlist.squared, 0), shortlist.places, 0
    for i in range(size):
        distances, place = squared[i], places[i]
        squared[kept], places[np.uint64(kept)] = distances, place
        kept += bits(distances <= bounds) != 0
    return kept


@inlined
def _store(target: Any, squared: Any, graded: Any) -> None:
    if graded is None:
        target[0] = squared
    else:
        grades(target)[0] = grade(squared)


@inlined
def _rank(
    shortlist: Any,
    start: int,
    stop: int,
    leaves: Any,
    power: Any,
    graded: Any,
    n_axes: int,
    is_first: bool,
) -> int:
    """Merge a batch of distances into the smallest so far, `nearest`. Return where it ends."""
    spare, batch, filled = at(shortlist.spare, 0), len(shortlist.nearest), 0
    while start < stop:
        copies = 1
        if power is not None:
            copies = min(int(shifted(leaves, shortlist.places[start])[n_axes, 0]), batch)
        if filled + copies > batch:
            break
        for i in range(filled, filled + copies):
            _store(spare + i, at(shortlist.squared, 0)[start], graded)
        start, filled = start + 1, filled + copies
    padded = batch
    while not is_first and padded >= 2 * max(filled, BLOCK):
        padded //= 2
    for i in range(filled, padded):
        _store(spare + i, splat(np.inf), graded)
    nearest = at(shortlist.nearest, 0)
    if graded is None:
        for which in range(PARTS):
            keep_smallest(part(nearest, which), batch, part(spare, which), padded, is_first)
    else:
        keep_smallest(grades(nearest), batch, grades(spare), padded, is_first)
    return start


@inlined
def _ranked(shortlist: Any, k: int, graded: Any) -> Any:
    """The k-th least squared distance so far or, if grades are ranked, a little more."""
    if graded is None:
        return at(shortlist.nearest, k - 1)[0]
    return minimum(just_above(grades(at(shortlist.nearest, k - 1))[0]), np.inf)


@inlined
def _settle(
    shortlist: Any, size: int, k: int, above: Any, leaves: Any, power: Any, n_axes: int
) -> Any:
    """The k-th least squared distance, found by going down from one a little `above` it."""
    kth, unsettled = above, above >= 0
    while bits(unsettled):
        below, held = splat(0), splat(0)
        for i in range(size):
            squared = at(shortlist.squared, 0)[i]
            copies = 1.0 if power is None else shifted(leaves, shortlist.places[i])[n_axes, 0]
            held = add_where(squared < kth, held, copies)
            below = maximum(where(squared < kth, squared, 0), below)
        kth, unsettled = where(unsettled & (held >= k), below, kth), unsettled & (held > k)
    return kth


@inlined
def _gather(
    shortlist: Any,
    tree: Any,
    centres: Any,
    radius: Any,
    k: int,
    power: Any,
    graded: Any,
    n_axes: int,
) -> int:
    """List and rank the points within `radius`, or at least the k nearest of them and ties.

    Return how many they are, or −1 if the list is too small.
    """
    magnitudes, stack, batch = magnitude(centres, n_axes), shortlist.stack, len(shortlist.nearest)
    bounds, room = squared_reach(radius, magnitudes), len(shortlist.places) - LANES * LANES
    stack[0], top, is_first = len(tree.boxes) - 1, 1, True
    size = ranked = variable(0)
    while top:
        top, node = top - 1, stack[top - 1]
        distances = reach_children(at(tree.boxes, node), centres, None, bounds, n_axes)
        leaves = bits(distances < np.inf) if node < tree.twigs else 0
        if node >= tree.twigs:
            top = push_children(stack, top, tree.children[node], distances)
        while leaves:
            leaf, leaves = node * LANES + lowest_bit(leaves), leaves & leaves - 1
            size = _append_leaf(shortlist, size, tree, leaf, centres, bounds, n_axes)
        done = not top or size > room
        while size - ranked >= batch or (done and (size > ranked or is_first)):
            ranked = _rank(
                shortlist, ranked, size, at(tree.leaves, 0), power, graded, n_axes, is_first
            )
            is_first = False
            kth = sqrt(_ranked(shortlist, k, graded))
            bounds = minimum(where(kth < np.inf, squared_reach(kth, magnitudes), bounds), bounds)
        if size > room:
            size = ranked = _keep_within(shortlist, size, bounds)
            if 2 * size > room:
                return -1
    return size


@kernel
def counted_moments(
    tree: Any,
    shortlist: Any,
    centres: Any,
    counts: Any,
    power: Any,
    axes: Any,
    graded: Any,
    radii: Any,
    out: Any,
) -> int:
    """Fill `radii` (leaves, scales, 8) for leaves of centres, and return how many are done.

    `out` (leaves, scales, moments, 8) is filled too, unless it is empty. `graded` is None to
    rank the distances themselves, which suits many scales, or True to rank their grades.
    """
    n_axes, last = len(axes), len(counts) - 1
    for leaf in range(len(centres)):
        own, radius = at(centres, leaf), splat(np.inf)
        if leaf:
            radius = enclosing_radius(
                own, at(centres, leaf - 1), at(radii, leaf - 1) + last, n_axes
            )
        size = _gather(shortlist, tree, own, radius, counts[last], power, graded, n_axes)
        if size < 0:
            return leaf
        magnitudes = magnitude(own, n_axes)
        leaves, squared = at(tree.leaves, 0), at(shortlist.squared, 0)
        for scale in range(last, -1, -1):
            kth = _ranked(shortlist, counts[scale], graded)
            if len(out):
                size = _keep_within(shortlist, size, squared_reach(sqrt(kth), magnitudes))
            if graded is not None:
                kth = _settle(shortlist, size, counts[scale], kth, leaves, power, n_axes)
            radius = at(radii, leaf)[scale] = where(magnitudes >= 0, sqrt(kth), np.nan)
            if len(out):
                reach, places = squared_reach(radius, magnitudes), shortlist.places[:size]
                ball = at(out[leaf], scale)
                sum_points(ball, leaves, places, squared, own, reach, radius, power, axes)
    return len(centres)
