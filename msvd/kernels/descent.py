"""Go down a tree, nearest child first, to the leaves that eight centres' balls reach."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import BOX_MARGIN, clear
from msvd.kernels.jit import inlined
from msvd.kernels.lanes import (
    LANES,
    at,
    bits,
    count,
    first_lanes,
    maximum,
    minimum,
    registers,
    splat,
    sqrt,
    where,
)

# Eight children wait on each level, and no tree has more levels than this.
_LEVELS = 24


def allocate_stack() -> NDArray[np.int64]:
    """Make room for the nodes that wait their turn."""
    return np.empty(_LEVELS * LANES, np.int64)


@inlined
def visit(
    tree: Any, stack: Any, top: int, low: Any, high: Any, bounds: Any, n_keys: int
) -> tuple[int, int]:
    """Take the node `stack[top]`, for centres with keys from `low` to `high`, and squared `bounds`.

    The children that they reach go on the stack, unless they are leaves. Return the stack's new
    size, and a bit for each such leaf.
    """
    node, near = stack[top], registers()
    box = at(tree.boxes, node)
    clear(near, LANES)
    for key in range(n_keys):
        for lane in range(LANES):
            gap = maximum(box[key] - high[key, lane], low[key, lane] - box[n_keys + key])
            gap = maximum(gap, 0)
            near[lane] += gap * gap
    limits, least = registers(), splat(np.inf)
    limits[0] = bounds * (1 + BOX_MARGIN)
    for lane in range(LANES):
        least = where(near[lane] <= limits[0, lane], minimum(near[lane], least), least)
    reached = least < np.inf
    if node < tree.twigs:
        return top, bits(reached)
    near[0] = where(reached, least, -1)
    for lane in range(LANES):
        farther = (near[0] > near[0, lane]) | (near[0] == near[0, lane]) & first_lanes(lane)
        stack[top + count(farther)] = tree.children[node] + lane
    return top + count(reached), 0


@inlined
def enclosing_radius(centres: Any, previous: Any, previous_radii: Any, n_axes: int) -> Any:
    """A radius about each centre that takes in a whole ball about one of the previous centres."""
    least = splat(np.inf)
    for lane in range(LANES):
        squared = splat(0)
        for axis in range(n_axes):
            offset = centres[axis] - previous[axis, lane]
            squared += offset * offset
        least = minimum(sqrt(squared) + previous_radii[0, lane], least)
    return least * (1 + 1e-9)
