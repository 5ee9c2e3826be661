"""A k-d tree with eight points in a leaf and eight children in a node, one per vector lane."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.jit import kernel
from msvd.kernels.lanes import LANES, largest, maximum, minimum, smallest, splat
from msvd.kernels.ordering import kd_sort
from msvd.kernels.parallel import each, empty_vectors, spans
from msvd.kernels.strips import at

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# Above this many axes, the tree is cut on as many principal axes instead.
MAX_KEYS = 8
# Projected keys are clipped to this, to avoid overflow.
KEY_LIMIT = 1e300
_SAMPLE = 1024
TASK_NODES = 512


class Basis(NamedTuple):
    """The map from coordinates to the keys that the tree is cut on. It lengthens no distance."""

    origin: Floats  # (D,)
    basis: Floats  # (D, P)
    rounding: float  # a key's error, over the point's distance from the origin


class Tree(NamedTuple):
    """Points in tree order. Empty places hold NaN coordinates and no weight."""

    leaves: Floats  # (leaves, D + 1, 8): coordinates, then the number of copies
    rows: Integers  # (leaves, 8): the row of each point, or −1
    boxes: Floats  # (nodes, 2P, 8): the children's least keys, then their greatest
    # The first child of each node. Nodes lie level by level, and the root is last.
    children: Integers
    twigs: int  # how many nodes have leaves as children; they come first


def principal_frame(points: Floats) -> Basis:
    """Choose keys for a cloud. Any frame gives the same results; a good one gives them sooner."""
    n_axes = points.shape[1]
    if n_axes <= MAX_KEYS:
        return Basis(np.zeros(n_axes), np.eye(n_axes), 0.0)
    sample = points[:: 1 + len(points) // _SAMPLE]
    sample = sample[(np.abs(sample) < 1e150).all(axis=1)]
    origin = np.median(sample, axis=0) if len(sample) else np.zeros(n_axes)
    offsets = sample - origin
    # Scale to unit length, so that outliers do not dominate the principal axes.
    offsets /= np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1e-300)
    basis = np.random.default_rng(0).standard_normal((n_axes, MAX_KEYS))
    for _ in range(6):
        basis = np.linalg.qr(offsets.T @ (offsets @ basis)).Q
    return Basis(origin, np.ascontiguousarray(basis) * (1 - 1e-9), 1e-15 * n_axes)


def build_tree(points: Floats, frame: Basis, copies: Integers | None, threads: int) -> Tree:
    """Sort contiguous float64 points into a tree. `copies` counts each point, by default once."""
    if len(points) == 1 and np.isnan(points).all():
        return _bare_tree(points.shape[1])
    projected = points.shape[1] > MAX_KEYS
    keys = points
    if projected:
        keys = np.empty((len(points), MAX_KEYS))
        parts = spans(len(points), 4096)
        each(lambda span: _project(points, frame.origin, frame.basis, keys, *span), parts, threads)
    planes = kd_sort(keys, threads)
    n_leaves = planes.shape[1]

    levels = [-(-n_leaves // LANES)]
    while levels[-1] > 1:
        levels.append(-(-levels[-1] // LANES))
    firsts = [0, 0, *np.cumsum(levels)]
    tree = Tree(
        leaves=empty_vectors(n_leaves, points.shape[1] + 1),
        rows=np.empty((n_leaves, LANES), np.int64),
        boxes=empty_vectors(sum(levels), 2 * keys.shape[1]),
        children=np.concatenate([firsts[i] + LANES * np.arange(n) for i, n in enumerate(levels)]),
        twigs=levels[0],
    )
    each(
        lambda span: _fill_twigs(tree, planes, points, *span),
        spans(tree.twigs, TASK_NODES),
        threads,
    )
    for below, start, stop in upper_levels(tree):
        _bound_nodes(tree, start, stop, start - below)
    if copies is not None:
        tree.leaves[:, -1] *= copies[tree.rows]
    return tree


def _bare_tree(n_axes: int) -> Tree:
    """The tree of one missing point. It takes no kernel, so a rehearsal gets on to later ones."""
    leaves, boxes = empty_vectors(1, n_axes + 1), empty_vectors(1, 2 * min(n_axes, MAX_KEYS))
    leaves[:, :-1], leaves[:, -1] = np.nan, 0
    boxes[:] = np.repeat([np.inf, -np.inf], boxes.shape[1] // 2)[:, None]
    return Tree(leaves, np.array([[0] + [-1] * (LANES - 1)]), boxes, np.zeros(1, np.int64), 1)


def upper_levels(tree: Tree) -> list[tuple[int, int, int]]:
    """For each level above the twigs: its children's first node, and its own start and stop."""
    levels, below, start = [], 0, tree.twigs
    while start < len(tree.boxes):
        stop = start + -(-(start - below) // LANES)
        levels.append((below, start, stop))
        below, start = start, stop
    return levels


@kernel
def _project(points: Any, origin: Any, basis: Any, keys: Any, start: int, stop: int) -> None:
    for row in range(start, stop):
        key, finite = splat(0), True
        for axis in range(points.shape[1]):
            key += at(basis, axis)[0] * (points[row, axis] - origin[axis])
            finite &= np.isfinite(points[row, axis])
        at(keys, row)[0] = maximum(minimum(key, KEY_LIMIT), -KEY_LIMIT) if finite else splat(np.nan)


@kernel
def _fill_twigs(tree: Any, planes: Any, points: Any, start: int, stop: int) -> None:
    n_keys, n_axes = len(planes) - 1, points.shape[1]
    for leaf in range(start * LANES, stop * LANES):
        box = at(tree.boxes, leaf >> 3)
        for axis in range(n_keys):
            keys = at(planes, axis)[leaf] if leaf < len(tree.leaves) else splat(np.nan)
            box[axis, leaf & 7] = smallest(minimum(keys, np.inf))
            box[n_keys + axis, leaf & 7] = largest(maximum(keys, -np.inf))
        if leaf >= len(tree.leaves):
            continue
        block = at(tree.leaves, leaf)
        for axis in range(n_keys):
            block[axis] = at(planes, axis)[leaf]
        for lane in range(LANES):
            row = tree.rows[leaf, lane] = int(at(planes, n_keys)[leaf, lane])
            real = not np.isnan(at(planes, 0)[leaf, lane])
            block[n_axes, lane] = 1 if real else 0
            for axis in range(n_axes if n_axes > n_keys else 0):
                block[axis, lane] = points[row, axis] if real else np.nan


@kernel
def _bound_nodes(tree: Any, start: int, stop: int, n_children: int) -> None:
    n_keys = tree.boxes.shape[1] // 2
    for child in range((stop - start) * LANES):
        box = at(tree.boxes, start + (child >> 3))
        inner = at(tree.boxes, tree.children[start] + min(child, n_children - 1))
        for axis in range(n_keys):
            real = child < n_children
            box[axis, child & 7] = smallest(inner[axis]) if real else np.inf
            box[n_keys + axis, child & 7] = largest(inner[n_keys + axis]) if real else -np.inf
