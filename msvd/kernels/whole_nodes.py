"""Nodes that balls hold whole. A search notes them, and their summaries are added afterwards.

A node is added once, to the smallest ball that holds it. From there its sums are carried up the
scales: if w = 1 − u² at one radius, it is (1 − q) + q·w at a larger one, with q the ratio of their
squares. So the sums under w⁰, w¹ and w² give those of the next scale, with nothing subtracted.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import clear, inverse_square, magnitude, squared_reach, triangle
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.lanes import LANES, bits, from_bits, maximum, minimum, splat, sqrt, where
from msvd.kernels.strips import at, registers
from msvd.kernels.sums import add_moments

# Distances in any number of axes are rounded by less than this share.
_MARGIN = 1e-9
# The number of independent sums kept in flight, to hide the latency of each addition.
_BLOCK = 5


class Notes(NamedTuple):
    """The whole nodes of a run of leaves of centres."""

    # (capacity, 4): the leaf, the node, the first scale to take it, and the lanes that have it
    entries: NDArray[np.int64]
    size: NDArray[np.int64]  # (1,); above the capacity if entries were lost

    @classmethod
    def allocate(cls, capacity: int) -> Notes:
        return cls(np.empty((capacity * LANES, 4), np.int64), np.zeros(1, np.int64))

    def collect(self, n_leaves: int) -> NDArray[np.int64]:
        """Return the entries of the first leaves, and start afresh."""
        entries, self.size[0] = self.entries[: self.size[0]], 0
        return entries[: np.searchsorted(entries[:, 0], n_leaves)]


@inlined
def note(notes: Any, leaf: int, node: int, scale: int) -> None:
    if notes.size[0] < len(notes.entries):
        entry = notes.entries[notes.size[0]]
        entry[0], entry[1], entry[2], entry[3] = leaf, node, scale, 0
    notes.size[0] += 1


@inlined
def overflowed(notes: Any) -> bool:
    return bool(notes.size[0] > len(notes.entries))


@inlined
def _squared_distance(summaries: Any, record: int, centres: Any) -> Any:
    squared = splat(0)
    for axis in range(summaries.origins.shape[1]):
        offset = centres[axis] - summaries.origins[record, axis]
        squared += offset * offset
    return squared


@inlined
def has_summary(summaries: Any, node: int) -> bool:
    return bool(len(summaries.counts) and summaries.extents[node] < np.inf)


@inlined
def first_whole_scale(summaries: Any, node: int, centres: Any, radii: Any, n_scales: int) -> int:
    """The first scale at which a ball holds the node, or −1 if any ball's rim may cut it."""
    if not has_summary(summaries, node):
        return -1
    distance = sqrt(_squared_distance(summaries, summaries.records[node], centres))
    extent = summaries.extents[node] * (1 + _MARGIN) + distance * _MARGIN
    magnitudes, first = magnitude(centres, summaries.origins.shape[1]), n_scales
    for scale in range(n_scales - 1, -1, -1):
        inside = distance + extent < radii[scale]
        if bits(~inside & (distance - extent <= sqrt(squared_reach(radii[scale], magnitudes)))):
            return -1
        first = scale if bits(inside) else first
    return first


@inlined
def _weigh_terms(
    factors: Any, shift: Any, squared: Any, extent: float, radius: Any, power: int, n_axes: int
) -> None:
    """Store the kernel's factor for each term, if the origin is `shift` from the centres."""
    if not power:
        factors[0] = 1
        return
    size, inverse = n_axes + 2, inverse_square(radius)
    linear = factors + (triangle(size) if power == 2 else 0)
    linear[0], linear[size - 1] = 1 - squared * inverse, -extent * inverse * extent
    for axis in range(n_axes):
        linear[axis + 1] = -2 * extent * inverse * shift[axis]
    for a in range(size if power == 2 else 0):
        for b in range(a + 1):
            factors[triangle(a) + b] = linear[a] * linear[b] * (1 if a == b else 2)


@inlined
def _combine(moments: Any, sums: Any, factors: Any, n_terms: int, among_products: bool) -> None:
    """Store the combination of some rows of `sums`. A few more places are overwritten.

    They are the leading rows or, `among_products`, those of each term's product with 1.
    """
    n_sums, block = sums.shape[1], registers()
    for first in range(0, n_sums, _BLOCK):
        first = max(min(first, n_sums - _BLOCK), 0)
        clear(block, _BLOCK)
        for term in range(n_terms):
            row = at(sums, triangle(term) if among_products else term)
            for i in range(_BLOCK):
                block[i] += factors[term] * row[0, min(first + i, n_sums - 1)]
        for i in range(_BLOCK):
            moments[first + i] = block[i]


@inlined
def _carry(carried: Any, n_sums: int, power: int, q: Any) -> None:
    for i in range(n_sums if power else 0):
        plain, weighted = carried[i], carried[n_sums + i]
        carried[n_sums + i] = (1 - q) * plain + q * weighted
        if power == 2:
            mixed = (1 - q) * weighted + q * carried[2 * n_sums + i]
            carried[2 * n_sums + i] = (1 - q) * carried[n_sums + i] + q * mixed


def scratch_size(summaries: Any, power: int) -> int:
    """How many vectors `add_whole_nodes` needs."""
    _, n_terms, n_sums = summaries.sums.shape
    return int((power + 2) * n_sums + n_terms + 3 * summaries.origins.shape[1] + 2 + _BLOCK)


@inlined
def _add_node(
    summaries: Any, entry: Any, centres: Any, radius: Any, powers: Any, scratch: Any, carried: Any
) -> Any:
    """Add a node to the balls that newly hold it, and return the points that each gains.

    If other centres lie farther off, its entry is passed on to the next scale.
    """
    (lowest, power), record, extent = (
        powers,
        summaries.records[entry[1]],
        summaries.extents[entry[1]],
    )
    (_, n_terms, n_sums), n_axes = summaries.sums.shape, summaries.origins.shape[1]
    nowhere, shift, factors = scratch, scratch + n_axes, scratch + 2 * n_axes
    moments, squared = (
        factors + (n_terms + n_axes + 2),
        _squared_distance(summaries, record, centres),
    )
    entering = (squared <= radius * radius) & ~from_bits(entry[3])
    entry[2] += bits(squared > radius * radius) > 0
    entry[3] |= bits(entering)
    for axis in range(n_axes):
        shift[axis] = summaries.origins[record, axis] - centres[axis]
    for p in range(lowest, power + 1 if bits(entering) else 0):
        _weigh_terms(factors, shift, squared, extent, radius, p, n_axes)
        used = n_terms if p == power else 1 + p * (n_axes + 1)
        _combine(moments, summaries.sums[record], factors, used, p < power and power == 2)
        add_moments(carried + p * n_sums, moments, shift, nowhere, entering, n_axes)
    return where(entering, summaries.counts[record], 0)


@kernel
def add_whole_nodes(
    entries: Any, summaries: Any, centres: Any, radii: Any, power: int, scratch: Any, out: Any
) -> None:
    """Add the noted nodes to `out` (leaves, scales, moments, 8). `entries` are used up."""
    n_scales, n_sums = out.shape[1], summaries.sums.shape[2]
    carried, rest = at(scratch, 0), at(scratch, (power + 1) * n_sums)
    clear(rest, summaries.origins.shape[1])  # the `nowhere` of `_add_node`
    stop = 0
    while stop < len(entries):
        start, leaf, first = stop, entries[stop, 0], n_scales
        while stop < len(entries) and entries[stop, 0] == leaf:
            first, stop = min(first, entries[stop, 2]), stop + 1
        clear(carried, (power + 1) * n_sums)
        own, count, below = at(centres, leaf), splat(0), splat(0)
        for scale in range(first, n_scales):
            radius, ball = at(radii, min(leaf, len(radii) - 1))[scale], at(out[leaf], scale)
            _carry(carried, n_sums, power, minimum(below * below * inverse_square(radius), 1))
            # Sums under lower powers of the weight are needed only to carry on to larger scales.
            powers = (power if scale == n_scales - 1 else 0), power
            for i in range(start, stop):
                if entries[i, 2] == scale:
                    count += _add_node(summaries, entries[i], own, radius, powers, rest, carried)
            ball[0] += count
            for i in range(n_sums):
                ball[i + 1] += carried[power * n_sums + i]
            below = maximum(radius, below)
