"""The unweighted moments that the nodes of a tree carry in few dimensions."""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.kernels.balls import clear, triangle
from msvd.kernels.jit import kernel
from msvd.kernels.lanes import LANES, total
from msvd.kernels.parallel import each, empty_vectors, spans
from msvd.kernels.strips import PARTS, at, part, registers
from msvd.kernels.sums import add_leaf, add_moments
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


@kernel
def _sum_nodes(tree: Any, moments: Any, axes: Any, start: int, stop: int) -> None:
    n_axes = len(axes)
    sums, corner = part(registers(), 0), part(registers(), 0)
    for node in range(start, stop):
        for lane in range(LANES):
            clear(sums, triangle(n_axes + 1))
            for axis in range(n_axes):
                corner[axis] = at(tree.boxes, node)[axis, lane]
            child = tree.children[node] + lane
            for which in range(PARTS if at(tree.boxes, node)[0, lane] < np.inf else 0):
                if node < tree.twigs:
                    leaf = part(at(tree.leaves, child), which)
                    add_leaf(sums, leaf, corner, leaf[n_axes] > 0, 0, n_axes)
                else:
                    box, own = part(at(tree.boxes, child), which), part(at(moments, child), which)
                    add_moments(sums, own, box, corner, box[0] < np.inf, n_axes)
            for i in range(triangle(n_axes + 1)):
                at(moments, node)[i, lane] = total(sums[i])
