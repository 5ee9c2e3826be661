"""Go down a tree, nearest child first, to the leaves that eight centres' balls reach."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import BOX_MARGIN, clear
from msvd.kernels.jit import inlined
from msvd.kernels.lanes import LANES, count, first_lanes, maximum, minimum, splat, sqrt, where
from msvd.kernels.strips import registers

# Bounds the stack: at most eight children are pending on each level of the deepest tree.
_LEVELS = 24


def allocate_stack() -> NDArray[np.int64]:
    """Allocate the stack of nodes that are still to be visited."""
    return np.empty(_LEVELS * LANES, np.int64)


@inlined
def reach_children(box: Any, low: Any, high: Any, bounds: Any, n_keys: int) -> Any:
    """The squared distance from each child of a node to the nearest centre that reaches it.

    The centres' keys lie from `low` to `high`. A child beyond all their `bounds` gets infinity.
    """
    near, limits, least = registers(), registers(), splat(np.inf)
    clear(near, LANES)
    for key in range(n_keys):
        for lane in range(LANES):
            gap = maximum(box[key] - high[key, lane], low[key, lane] - box[n_keys + key])
            gap = maximum(gap, 0)
            near[lane] += gap * gap
    limits[0] = bounds * (1 + BOX_MARGIN)
    for lane in range(LANES):
        least = where(near[lane] <= limits[0, lane], minimum(near[lane], least), least)
    return least


@inlined
def push_children(stack: Any, top: int, first: int, distances: Any) -> int:
    """Put the reached children on the stack, the nearest last, and return its new size."""
    reached, own = distances < np.inf, registers()
    own[0] = where(reached, distances, -1)
    for lane in range(LANES):
        earlier = (own[0] > own[0, lane]) | (own[0] == own[0, lane]) & first_lanes(lane)
        stack[top + count(earlier)] = first + lane
    return top + count(reached)


@inlined
def enclosing_radius(centres: Any, previous: Any, previous_radii: Any, n_axes: int) -> Any:
    """An upper bound on each centre's radius: one that covers a ball of the previous leaf."""
    least = splat(np.inf)
    for lane in range(LANES):
        squared = splat(0)
        for axis in range(n_axes):
            offset = centres[axis] - previous[axis, lane]
            squared += offset * offset
        least = minimum(sqrt(squared) + previous_radii[0, lane], least)
    return least * (1 + 1e-9)
