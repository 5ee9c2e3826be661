"""A k-d partition into parts of equal size, chosen from a sample."""

from typing import NamedTuple

import numpy as np

from msvd_pipeline.tiles import kernels

_SPREAD_SAMPLE = 64


class Cuts(NamedTuple):
    """A complete binary tree, and the part that each of its leaves belongs to.

    The children of node i are 2i and 2i + 1. A point whose coordinate equals a cut's value goes
    by its serial number, which no other point has, so that even copies of one point split evenly.
    """

    axes: np.ndarray
    values: np.ndarray
    ties: np.ndarray
    parts: np.ndarray

    def assign(self, points: np.ndarray, serials: np.ndarray) -> np.ndarray:
        """The part of each point."""
        nodes = np.ones(len(points), np.int64)
        kernels.descend(points, serials, self.axes, self.values, self.ties, nodes)
        return self.parts[nodes]


def choose_cuts(sample: np.ndarray, serials: np.ndarray, n_parts: int) -> Cuts:
    """Cuts that give each part the same share of the sample, which has `n_parts` points or more."""
    leaves = 1 << (n_parts - 1).bit_length()
    # A node that is not cut sends everything left, down to its leftmost leaf.
    cuts = Cuts(
        axes=np.zeros(leaves, np.int64),
        values=np.full(leaves, np.inf),
        ties=np.zeros(leaves, np.int64),
        parts=np.zeros(2 * leaves, np.int64),
    )

    def divide(node: int, members: np.ndarray, first: int, count: int) -> None:
        if count == 1:
            cuts.parts[node << (leaves.bit_length() - node.bit_length())] = first
            return
        axis = _widest_axis(sample[members[:: max(1, len(members) // _SPREAD_SAMPLE)]])
        left, along = count // 2, sample[members, axis]
        split = len(members) * left // count
        value = np.partition(along, split)[split]
        is_left, is_tied = along < value, along == value
        tied = serials[members[is_tied]]
        tie = np.sort(tied)[split - np.count_nonzero(is_left)]
        is_left[is_tied] = tied < tie
        cuts.axes[node], cuts.values[node], cuts.ties[node] = axis, value, tie
        divide(2 * node, members[is_left], first, left)
        divide(2 * node + 1, members[~is_left], first + left, count - left)

    divide(1, np.arange(len(sample)), 0, n_parts)
    return cuts


def _widest_axis(points: np.ndarray) -> int:
    """Judged without the extremes, so that outliers do not slice a cloud into thin slabs."""
    ordered = np.sort(points, axis=0) / 2
    trim = len(points) // 16
    return int(np.argmax(ordered[-1 - trim] - ordered[trim]))
