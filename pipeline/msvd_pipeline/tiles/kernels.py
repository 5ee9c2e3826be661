"""Compiled loops over points and axis-aligned boxes. Each writes to its last argument."""

import numpy as np

from msvd.interface import inlined, kernel

Array = np.ndarray
_BLOCK = 128


@kernel
def descend(
    points: Array, serials: Array, axes: Array, values: Array, ties: Array, nodes: Array
) -> None:
    """Move each point from its node to the bottom of the tree of `Cuts`."""
    # One level for a whole block at a time, so that the processor overlaps the points' steps.
    for start in range(0, len(points), _BLOCK):
        while nodes[start] < len(axes):
            for i in range(start, min(start + _BLOCK, len(points))):
                # Unsigned indices spare the tests for negative ones.
                row = np.uint64(i)
                node = np.uint64(nodes[row])
                x = points[row, np.uint64(axes[node])]
                right = x > values[node]
                if x == values[node]:
                    right = serials[row] >= ties[node]
                nodes[row] = 2 * nodes[row] + right


@kernel
def run_bounds(points: Array, lengths: Array, boxes: Array) -> None:
    """The box about each run of points, passing over NaN."""
    start = 0
    for run in range(len(lengths)):
        for axis in range(points.shape[1]):
            low, high = np.inf, -np.inf
            for i in range(start, start + lengths[run]):
                x = points[i, axis]
                low = x if x < low else low
                high = x if x > high else high
            boxes[0, run, axis] = low
            boxes[1, run, axis] = high
        start += lengths[run]


@kernel
def magnitudes(points: Array, largest: Array) -> None:
    """The largest absolute coordinate of each point, or infinity where one is not finite."""
    for i in range(len(points)):
        best = 0.0
        for axis in range(points.shape[1]):
            x = abs(points[i, axis])
            best = max(best, x) if x == x else np.inf
        largest[i] = best


@inlined
def _gap_squared(lower: Array, upper: Array, i: int, boxes: Array, j: int) -> float:
    total = 0.0
    for axis in range(boxes.shape[2]):
        gap = max(boxes[0, j, axis] - upper[i, axis], lower[i, axis] - boxes[1, j, axis], 0.0)
        total += gap * gap
    return total


@kernel
def touching(
    centres: Array,
    reach: Array,
    lengths: Array,
    runs: Array,
    boxes: Array,
    per_ball: bool,
    touched: Array,
) -> None:
    """Mark the boxes that some ball touches or, with `per_ball`, the balls that touch some box.

    The centres come in runs of the given `lengths`, about which lie the boxes `runs`.
    """
    lower, upper = runs[0], runs[1]
    stop = 0
    for run in range(len(lengths)):
        start, stop = stop, stop + lengths[run]
        widest = 0.0
        for i in range(start, stop):
            widest = max(widest, reach[i])
        for j in range(boxes.shape[1]):
            known = not per_ball and touched[j]
            if known or _gap_squared(lower, upper, run, boxes, j) > widest * widest:
                continue
            for i in range(start, stop):
                if _gap_squared(centres, centres, i, boxes, j) <= reach[i] * reach[i]:
                    touched[i if per_ball else j] = True
                    if not per_ball:
                        break


@kernel
def closest(centres: Array, boxes: Array, found: Array) -> None:
    """The box nearest to each centre."""
    for i in range(len(centres)):
        best, found[i] = np.inf, 0
        for j in range(boxes.shape[1]):
            gap = _gap_squared(centres, centres, i, boxes, j)
            if gap < best:
                best, found[i] = gap, j


@kernel
def inside(points: Array, box: Array, found: Array) -> None:
    """Which points lie in one closed box (2, D)."""
    for i in range(len(points)):
        within = True
        for axis in range(points.shape[1]):
            within &= (box[0, axis] <= points[i, axis]) & (points[i, axis] <= box[1, axis])
        found[i] = within
