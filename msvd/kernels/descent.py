"""Go down a tree, nearest child first, to the leaves that eight centres' balls reach."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import BOX_MARGIN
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
    """The squared distance from each child of a node to the nearest centre.

    The centres' keys lie from `low` to `high`, or at `low` if that is None. A child beyond all
    their `bounds` gets infinity.
    """
    limits, least, reached = registers(), splat(np.inf), first_lanes(0)
    limits[0] = bounds * (1 + BOX_MARGIN)
    for lane in range(LANES):
        near = splat(0)
        for key in range(n_keys):
            if high is None:
                gap = minimum(maximum(box[key], low[key, lane]), box[n_keys + key]) - low[key, lane]
            else:
                gap = maximum(box[key] - high[key, lane], low[key, lane] - box[n_keys + key])
                gap = maximum(gap, 0)
            near += gap * gap
        least, reached = minimum(near, least), reached | (near <= limits[0, lane])
    return where(reached, least, np.inf)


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
