"""Find the points within a radius, or the k nearest, for a leaf of eight centres in any dimension.

Where the data fill many dimensions, the tree rules little out, and a search is bound by reading
the cloud. So one that runs long only marks the twigs that it has yet to scan. A sweep then reads
each of those once, for up to eight leaves of centres.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import clear, magnitude
from msvd.kernels.descent import allocate_stack, push_children, reach_children
from msvd.kernels.jit import helper, inlined
from msvd.kernels.lanes import LANES, bits, lowest_bit, maximum, minimum, splat
from msvd.kernels.lists import BOUNDS, CROWDED, HIGH, LOW, MAGNITUDES, Lists, add_leaf, of_leaf
from msvd.kernels.strips import at
from msvd.kernels.tree import KEY_LIMIT, MAX_KEYS, Integers, Tree
from msvd.kernels.whole_nodes import first_whole_scale, note, overflowed

FULL, DONE, DEFERRED = range(3)
# Finite keys leave an empty box infinitely far away.
_LARGEST = np.finfo(np.float64).max
# A cloud of fewer numbers stays in the cache.
_CACHED = 2**19
# A search runs long once it has taken this share of the twigs, and at least so many.
_LONG_SHARE, _LONG_TWIGS = 1 / 32, 64
# Leaves that share a sweep have room for this many entries a centre, all together.
_SWEPT_ENTRIES = 2**17


def sweep_bytes(n_points: int, n_axes: int) -> int:
    """The memory of the lists that share a sweep of such a cloud, or 0 if it needs no sweep."""
    return _SWEPT_ENTRIES * LANES * 16 if n_axes > MAX_KEYS and n_points * n_axes >= _CACHED else 0


class Searches(NamedTuple):
    """The memory for the searches that share a sweep."""

    lists: Lists
    stack: Integers
    marks: NDArray[np.uint8]  # for each twig, a bit for each leaf that has yet to scan it
    patience: int  # how many twigs a search scans itself

    @classmethod
    def allocate(cls, tree: Tree, capacity: int) -> Searches:
        if not sweep_bytes(tree.rows.size, tree.leaves.shape[1] - 1):
            lists, marked, patience = Lists.allocate(1, capacity), 0, tree.twigs
        else:
            # A full list wastes a whole sweep, so make more room.
            n_leaves = min(max(_SWEPT_ENTRIES // (4 * capacity), 1), LANES)
            lists, marked = Lists.allocate(n_leaves, 4 * capacity), tree.twigs
            patience = max(int(_LONG_SHARE * tree.twigs), _LONG_TWIGS)
        return cls(lists, allocate_stack(), np.zeros(marked, np.uint8), patience)


@inlined
def _centre_keys(frame: Any, centres: Any, low: Any, high: Any) -> None:
    """Store an interval that holds each key of each centre, whatever the rounding."""
    n_axes, n_keys = frame.basis.shape
    clear(low, n_keys)
    error = splat(0)
    for axis in range(n_axes):
        offset = centres[axis] - frame.origin[axis]
        error += frame.rounding * abs(offset)
        for key in range(n_keys):
            low[key] += offset * frame.basis[axis, key]
    for key in range(n_keys):
        high[key] = minimum(maximum(low[key] + error, -KEY_LIMIT), _LARGEST)
        low[key] = maximum(minimum(low[key] - error, KEY_LIMIT), -_LARGEST)


@inlined
def _reach_children(tree: Any, node: int, state: Any) -> Any:
    n_keys = tree.boxes.shape[1] // 2
    return reach_children(at(tree.boxes, node), state + LOW, state + HIGH, state[BOUNDS], n_keys)


@helper
def _scan_twig(tree: Any, twig: int, centres: Any, k: int, lists: Any) -> bool:
    leaves = bits(_reach_children(tree, twig, at(lists.state, 0)) < np.inf)
    while leaves:
        leaf, leaves = twig * LANES + lowest_bit(leaves), leaves & leaves - 1
        points, rows = at(tree.leaves, leaf), at(tree.rows, leaf)
        if not add_leaf(lists, points, rows, centres, tree.leaves.shape[1] - 1, k):
            return False
    return True


@helper
def search(
    tree: Any,
    frame: Any,
    centres: Any,
    bound: Any,
    k: int,
    whole: Any,
    searches: Any,
    slot: int,
    patience: int,
) -> int:
    """List the points within each squared `bound`, or at least the k nearest of them and ties.

    With k = 0, all are listed, but for nodes that the balls hold whole. Those are noted instead.
    The lists in this `slot` end up FULL, DONE, or DEFERRED to a sweep.
    """
    summaries, notes, own_leaf, radii, n_scales = whole
    lists, stack = of_leaf(searches.lists, slot), searches.stack
    state = at(lists.state, 0)
    state[BOUNDS], state[MAGNITUDES] = bound, magnitude(centres, len(frame.basis))
    _centre_keys(frame, centres, state + LOW, state + HIGH)
    for lane in range(LANES):
        lists.sizes[lane] = 0
    lists.sizes[CROWDED] = 3 * k + 3 * LANES
    stack[0], top, outcome = len(tree.boxes) - 1, 1, DONE
    while top:
        top, node = top - 1, stack[top - 1]
        scale = first_whole_scale(summaries, node, centres, radii, n_scales)
        if scale >= 0:
            note(notes, own_leaf, node, scale)
        elif node >= tree.twigs:
            top = push_children(stack, top, tree.children[node], _reach_children(tree, node, state))
        elif not patience:
            searches.marks[node] |= 1 << slot
            outcome = DEFERRED
        elif _scan_twig(tree, node, centres, k, lists):
            patience -= 1
        else:
            return FULL
    return FULL if overflowed(notes) else outcome


@inlined
def sweep(tree: Any, centres: Any, k: int, searches: Any) -> bool:
    """Finish the deferred searches, whose slots follow the leaves of `centres`. False if full."""
    for twig in range(len(searches.marks)):
        slots, searches.marks[twig] = np.int64(searches.marks[twig]), 0
        while slots:
            slot, slots = lowest_bit(slots), slots & slots - 1
            if not _scan_twig(tree, twig, at(centres, slot), k, of_leaf(searches.lists, slot)):
                return False
    return True
