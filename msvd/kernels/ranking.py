"""Put listed neighbours in an order that does not depend on the cloud's rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.kernels.jit import inlined, kernel, variable
from msvd.kernels.lanes import LANES, bits, count, lowest_bit, splat
from msvd.kernels.rows import coordinate
from msvd.kernels.selection import vectors_in
from msvd.kernels.strips import at, shifted
from msvd.kernels.tree import Integers

_SMALLEST_SHELL = 32


def shell_counts(k: int) -> Integers:
    """Counts that cut a list of k into shells. Ranking is quadratic, so it goes shell by shell."""
    counts = [k]
    while counts[-1] > 2 * _SMALLEST_SHELL:
        counts.append(counts[-1] - max(counts[-1] // 4, _SMALLEST_SHELL))
    return np.array(counts[::-1])


@inlined
def _precedes(points: Any, first: int, second: int) -> bool:
    for axis in range(points.shape[1]):
        one, other = coordinate(points, first, axis), coordinate(points, second, axis)
        if one != other:
            return bool(one < other)
    return first < second


@inlined
def _rank_shell(
    squared: Any, rows: Any, size: int, points: Any, indices: Any, distances: Any
) -> None:
    """Write `size` entries in order, as far as `indices` has room."""
    following = shifted(squared, size)[0]
    shifted(squared, size)[0] = splat(np.inf)
    # Ties are rare, and leave the ranks short of their sum. Only then are they looked for.
    for settles_ties in (False, True):
        total = 0
        for j in range(size):
            own, rank = squared[0, j], 0
            for i in range(vectors_in(size)):
                rank += count(squared[i] < own)
            for i in range(vectors_in(size) if settles_ties else 0):
                tied = bits(squared[i] == own)
                while tied:
                    rank += _precedes(points, rows[i * LANES + lowest_bit(tied)], rows[j])
                    tied &= tied - 1
            total += rank
            if rank < len(indices):
                indices[np.uint64(rank)], distances[np.uint64(rank)] = rows[j], np.sqrt(own)
        if 2 * total == size * (size - 1):
            break
    shifted(squared, size)[0] = following


@kernel
def rank_neighbors(found: Any, points: Any, centre_rows: Any, indices: Any, distances: Any) -> None:
    """Write each list's leading entries in order of distance, then of coordinates."""
    for place in range(centre_rows.size):
        leaf, lane = place >> 3, place & 7
        centre, done = centre_rows[leaf, lane], variable(0)
        if centre < 0:
            continue
        for shell in range(found.radii.shape[1]):
            start = found.stops[leaf, shell, lane]
            size = found.stops[leaf, shell + 1, lane] - start
            out = indices[centre, done:], distances[centre, done:]
            _rank_shell(at(found.squared, start), found.rows[start:], size, points, *out)
            done += size
        for j in range(done, indices.shape[1]):  # too far off for float64
            indices[centre, j], distances[centre, j] = 0, np.inf
