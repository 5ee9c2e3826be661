"""Sums of products in few dimensions, and those that the nodes of a tree carry.

`axes` is a tuple with one entry per axis. Its length is part of its type, so numba compiles for
each dimension, unrolls the loops over axes and keeps the sums in registers.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.kernels.balls import (
    clear,
    triangle,
)
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.lanes import (
    LANES,
    at,
    bits,
    registers,
    splat,
    total,
    where,
)
from msvd.kernels.parallel import each, empty_vectors, spans
from msvd.kernels.tree import TASK_NODES, Floats, Tree, upper_levels


def node_moments(tree: Tree, threads: int) -> Floats:
    """Return the moments of every node's children, each about its box's lowest corner."""
    axes = (0,) * (tree.leaves.shape[1] - 1)
    moments = empty_vectors(len(tree.boxes), triangle.py_func(len(axes) + 1))
    twigs = spans(tree.twigs, TASK_NODES)
    each(lambda span: _sum_nodes(tree, moments, axes, *span), twigs, threads)
    for _, start, stop in upper_levels(tree):
        _sum_nodes(tree, moments, axes, start, stop)
    return moments


@inlined
def add_points(sums: Any, offsets: Any, weight: Any, n_axes: int) -> None:
    sums[0] += weight
    for a in range(n_axes):
        row, weighted = sums + triangle(a + 1), weight * offsets[a]
        row[0] += weighted
        for b in range(a + 1):
            row[b + 1] += weighted * offsets[b]


@inlined
def add_single_points(sums: Any, offsets: Any, lanes: Any, n_axes: int) -> None:
    """`add_points` for weights of 1 in the mask and 0 outside it, which saves the products."""
    sums[0] = where(lanes, sums[0] + 1, sums[0])
    for a in range(n_axes):
        row = sums + triangle(a + 1)
        row[0] = where(lanes, row[0] + offsets[a], row[0])
        for b in range(a + 1):
            row[b + 1] = where(lanes, row[b + 1] + offsets[a] * offsets[b], row[b + 1])


@inlined
def add_leaf(sums: Any, leaf: Any, origin: Any, lanes: Any, power: Any, n_axes: int) -> None:
    offsets = registers()
    for axis in range(n_axes):
        offsets[axis] = where(lanes, leaf[axis] - origin[axis], 0)
    if power is None:
        add_single_points(sums, offsets, lanes, n_axes)
    else:
        add_points(sums, offsets, where(lanes, leaf[n_axes], 0), n_axes)


@inlined
def add_moments(sums: Any, moments: Any, about: Any, origin: Any, lanes: Any, n_axes: int) -> None:
    """Add moments that were taken `about` other places to sums about `origin`."""
    sums[0] += where(lanes, moments[0], 0)
    for a in range(n_axes):
        row, shift = triangle(a + 1), about[a] - origin[a]
        first = moments[row] + moments[0] * shift
        sums[row] += where(lanes, first, 0)
        for b in range(a + 1):
            second = moments[row + b + 1] + shift * moments[triangle(b + 1)]
            sums[row + b + 1] += where(lanes, second + first * (about[b] - origin[b]), 0)


@kernel
def _sum_nodes(tree: Any, moments: Any, axes: Any, start: int, stop: int) -> None:
    n_axes = len(axes)
    sums, corner = registers(), registers()
    for node in range(start, stop):
        for lane in range(LANES):
            clear(sums, triangle(n_axes + 1))
            for axis in range(n_axes):
                corner[axis] = splat(at(tree.boxes, node)[axis, lane])
            child = tree.children[node] + lane
            if not bits(corner[0] < np.inf):
                pass
            elif node < tree.twigs:
                leaf = at(tree.leaves, child)
                add_leaf(sums, leaf, corner, leaf[n_axes] > 0, 0, n_axes)
            else:
                box = at(tree.boxes, child)
                add_moments(sums, at(moments, child), box, corner, box[0] < np.inf, n_axes)
            for i in range(triangle(n_axes + 1)):
                at(moments, node)[i, lane] = total(sums[i])
