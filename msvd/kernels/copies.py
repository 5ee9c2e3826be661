"""Merge duplicated points, which would make every search among them quadratic."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.hashing import hash_rows
from msvd.kernels.lanes import LANES
from msvd.kernels.parallel import spans
from msvd.kernels.tree import Floats, Integers, Tree

_BATCH_VALUES = 2**17


class Copies(NamedTuple):
    """The rows of a cloud, grouped by position."""

    rows: Integers  # all of them, with the copies of each position together
    starts: Integers  # where each position's copies begin in `rows`
    counts: Integers
    positions: Integers  # for each row, the number of its position

    @property
    def distinct(self) -> Integers:
        """One row for each position."""
        return self.rows[self.starts]


def has_many_copies(tree: Tree) -> bool:
    """Whether a whole twig of 64 points lies at one position. Fewer copies cost little."""
    # The last twig may hold a single point, which is no duplicate.
    full = np.count_nonzero(tree.leaves[LANES - 1 :: LANES, -1, -1])
    lower, upper = np.split(tree.boxes[tree.twigs :], 2, axis=1)
    return bool((lower == upper).all(axis=1).ravel()[:full].any())


def find_copies(points: Any) -> Copies:
    """Group equal rows. Two positions with one hash may stay split, which does no harm."""
    hashes = hash_rows(points)[0]
    rows = np.argsort(hashes, kind="stable")
    new = np.diff(hashes[rows], prepend=~hashes[rows[0]]) != 0
    alike = np.flatnonzero(~new)
    for start, stop in spans(len(alike), 1 + _BATCH_VALUES // points.shape[1]):
        some = alike[start:stop]
        new[some] = (points[rows[some]] != points[rows[some - 1]]).any(axis=1)
    starts, positions = np.flatnonzero(new), np.empty_like(rows)
    positions[rows] = np.cumsum(new) - 1
    return Copies(rows, starts, np.diff(starts, append=len(rows)), positions)


def repeat_copies(
    copies: Copies, positions: Integers, distances: Floats, k: int
) -> tuple[Integers, Floats]:
    """Turn each centre's nearest positions into its k nearest rows."""
    reached = np.minimum(np.cumsum(copies.counts[positions], axis=1), k)
    reached[:, -1] = k
    taken = np.diff(reached, axis=1, prepend=0).ravel()
    starts = np.repeat((copies.starts[positions] - reached).ravel() + taken, taken).reshape(-1, k)
    rows = copies.rows.take(starts + np.arange(k), mode="clip")
    return rows, np.repeat(distances.ravel(), taken).reshape(-1, k)
