"""Order statistics and partitions of unsorted numbers, eight at a time.

Lists are strips with room for one vector past their end.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.kernels.jit import helper, inlined, variable
from msvd.kernels.lanes import LANES, add_where, count, first_lanes, largest, splat, where
from msvd.kernels.strips import append, registers, shifted

# Up to this many numbers are ranked all against all, which needs no branch.
_FEW = 4 * LANES
# An interpolated rank is usually this close to the true one.
_BRACKET = 6


@inlined
def vectors_in(size: int) -> int:
    """How many vectors hold this many numbers."""
    return (size + LANES - 1) >> 3


@inlined
def _kth_of_few(values: Any, size: int, k: int, n_vectors: int) -> Any:
    """The largest of a few numbers that has fewer than `k` numbers below it."""
    held, below = registers(), registers()
    for i in range(n_vectors):
        held[i] = where(first_lanes(size - i * LANES), values[i], np.inf)
        below[i] = splat(0)
    for j in range(size):
        for i in range(n_vectors):
            below[i] = add_where(held[i] > values[0, j], below[i], 1)
    best = splat(-np.inf)
    for i in range(n_vectors):
        best = where((below[i] < k) & (held[i] > best), held[i], best)
    return largest(best)


@helper
def kth_smallest(values: Any, size: int, k: int, spare: Any) -> Any:
    """Return the k-th smallest of finite numbers, counting from 1.

    `spare` is overwritten, and may be `values`. Both need room for four vectors at least.
    """
    while size > _FEW:
        # Eight evenly spread samples give a pivot of about the right rank.
        sample = registers()
        for lane in range(LANES):
            sample[0, lane] = values[0, ((2 * lane + 1) * size) >> 4]
        pivot = _kth_of_few(sample, variable(LANES), 1 + (k * LANES - 1) // size, variable(1))
        less = most = 0
        for i in range(vectors_in(size)):
            real = first_lanes(size - i * LANES)
            less += count(real & (values[i] < pivot))
            most += count(real & (values[i] <= pivot))
        if less < k <= most:
            return pivot
        sign = 1.0 if k <= less else -1.0
        kept = 0
        for i in range(vectors_in(size)):
            chosen = values[i] * sign < pivot * sign
            kept = append(spare, kept, values[i], chosen)
        size, k = (less, k) if k <= less else (size - most, k - most)
        values = spare
    if size <= _FEW // 2:
        return _kth_of_few(values, size, k, variable(_FEW // 2 // LANES))
    return _kth_of_few(values, size, k, variable(_FEW // LANES))


@inlined
def kth_below(values: Any, size: int, k: int, limit: float, spare: Any) -> Any:
    """`kth_smallest`, and faster, for numbers that spread smoothly from 0 to `limit`.

    Two steps of interpolation usually bracket the answer among a few numbers.
    """
    if size > _FEW:
        guess, below = limit * k / size, 0
        for i in range(vectors_in(size)):
            below += count(first_lanes(size - i * LANES) & (values[i] < guess))
        step = (limit - guess) / max(size - below, 1) if below < k else guess / below
        middle, width = guess + (k - below) * step, (_BRACKET + abs(k - below) / 3) * step
        below = kept = 0
        for i in range(vectors_in(size)):
            real, low = first_lanes(size - i * LANES), values[i] < middle - width
            below += count(real & low)
            kept = append(spare, kept, values[i], real & ~low & (values[i] <= middle + width))
        if below < k <= below + kept:
            values, size, k = spare, kept, k - below
    return kth_smallest(values, size, k, spare)


@helper
def partition(
    keys: Any, values: Any, size: int, limit: float, spare_keys: Any, spare_values: Any
) -> int:
    """Move the keys up to `limit` to the front, with their values, and return how many they are."""
    low = high = 0
    # The last vector runs past `size`, and what lies there must survive.
    keys_after, values_after = shifted(keys, size)[0], shifted(values, size)[0]
    for i in range(vectors_in(size)):
        key, value, real = keys[i], values[i], first_lanes(size - i * LANES)
        below = key <= limit
        append(values, low, value, real & below)
        low = append(keys, low, key, real & below)
        append(spare_values, high, value, real & ~below)
        high = append(spare_keys, high, key, real & ~below)
    for i in range(vectors_in(high)):
        shifted(keys, low)[i], shifted(values, low)[i] = spare_keys[i], spare_values[i]
    shifted(keys, size)[0], shifted(values, size)[0] = keys_after, values_after
    return low
