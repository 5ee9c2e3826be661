"""Merge heaps of identical points, which would make every search among them quadratic."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.hashing import hash_rows
from msvd.kernels.tree import Floats, Tree

Rows = NDArray[np.int64]


class Copies(NamedTuple):
    """The rows of a cloud, grouped by position."""

    rows: Rows  # all of them, with the copies of each position together
    starts: Rows  # where each position's copies begin in `rows`
    counts: Rows

    @property
    def distinct(self) -> Rows:
        """One row for each position."""
        return self.rows[self.starts]

    def positions(self) -> Rows:
        """For each row, the number of its position."""
        numbers = np.empty_like(self.rows)
        numbers[self.rows] = np.repeat(np.arange(len(self.counts)), self.counts)
        return numbers


def has_heaps(tree: Tree) -> bool:
    """Whether a whole twig of 64 points lies at one position. Fewer copies cost little."""
    if len(tree.boxes) == tree.twigs:
        return False
    lower, upper = np.split(tree.boxes[tree.twigs :], 2, axis=1)
    return bool((lower == upper).all(axis=1).any())


def find_copies(points: Floats) -> Copies:
    """Group equal rows. Two positions with one hash may stay split, which does no harm."""
    rows = np.argsort(hash_rows(points)[0], kind="stable")
    new = np.zeros(len(rows), bool)
    new[0] = True
    for column in points.T:
        ordered = column[rows]
        new[1:] |= ordered[1:] != ordered[:-1]
    starts = np.flatnonzero(new)
    return Copies(rows, starts, np.diff(starts, append=len(rows)))


def repeat_copies(
    copies: Copies, positions: Rows, distances: Floats, k: int
) -> tuple[Rows, Floats]:
    """Turn each centre's nearest positions into its k nearest rows."""
    reached = np.minimum(np.cumsum(copies.counts[positions], axis=1), k)
    reached[:, -1] = k
    taken = np.diff(reached, axis=1, prepend=0).ravel()
    starts = np.repeat((copies.starts[positions] - reached).ravel() + taken, taken).reshape(-1, k)
    rows = copies.rows.take(starts + np.arange(k), mode="clip")
    return rows, np.repeat(distances.ravel(), taken).reshape(-1, k)
