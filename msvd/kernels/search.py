"""Find the points within a radius, or the k nearest, for eight centres in any dimension."""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.kernels.balls import clear, magnitude
from msvd.kernels.descent import push_children, reach_children
from msvd.kernels.jit import helper, inlined
from msvd.kernels.lanes import LANES, bits, lowest_bit, maximum, minimum, splat
from msvd.kernels.lists import BOUNDS, CROWDED, HIGH, LOW, MAGNITUDES, add_leaf
from msvd.kernels.strips import at
from msvd.kernels.tree import KEY_LIMIT
from msvd.kernels.whole_nodes import first_whole_scale, note, overflowed

# Finite keys leave an empty box infinitely far away.
_LARGEST = np.finfo(np.float64).max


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
    tree: Any, frame: Any, centres: Any, bound: Any, k: int, whole: Any, lists: Any, stack: Any
) -> bool:
    """List the points within each squared `bound`, or at least the k nearest of them and ties.

    With k = 0, all are listed, but for nodes that the balls hold whole. Those are noted instead.
    Return whether there was room.
    """
    summaries, notes, own_leaf, radii, n_scales = whole
    state = at(lists.state, 0)
    state[BOUNDS], state[MAGNITUDES] = bound, magnitude(centres, len(frame.basis))
    _centre_keys(frame, centres, state + LOW, state + HIGH)
    for lane in range(LANES):
        lists.sizes[lane] = 0
    lists.sizes[CROWDED] = 3 * k + 3 * LANES
    stack[0], top = len(tree.boxes) - 1, 1
    while top:
        top, node = top - 1, stack[top - 1]
        scale = first_whole_scale(summaries, node, centres, radii, n_scales)
        if scale >= 0:
            note(notes, own_leaf, node, scale)
        elif node >= tree.twigs:
            top = push_children(stack, top, tree.children[node], _reach_children(tree, node, state))
        elif not _scan_twig(tree, node, centres, k, lists):
            return False
    return not overflowed(notes)
