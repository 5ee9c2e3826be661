"""Nodes that balls hold whole. A search notes them, and their summaries are added afterwards."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import clear, inverse_square, magnitude, squared_reach, triangle
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.lanes import LANES, at, bits, registers, splat, sqrt, where
from msvd.kernels.sums import add_moments

# Distances in any number of axes are rounded by less than this share.
_MARGIN = 1e-9
# So many sums at a time hide each other's latency.
_BLOCK = 5


class Notes(NamedTuple):
    """The whole nodes of a run of leaves of centres."""

    entries: NDArray[np.int64]  # (capacity, 3): the leaf, the node, and the first scale to hold it
    size: NDArray[np.int64]  # (1,); above the capacity if entries were lost

    @classmethod
    def allocate(cls, capacity: int) -> Notes:
        return cls(np.empty((capacity * LANES, 3), np.int64), np.zeros(1, np.int64))

    def collect(self, n_leaves: int) -> NDArray[np.int64]:
        """Return the entries of the first leaves, and start afresh."""
        entries, self.size[0] = self.entries[: self.size[0]], 0
        return entries[: np.searchsorted(entries[:, 0], n_leaves)]


@inlined
def note(notes: Any, leaf: int, node: int, scale: int) -> None:
    if notes.size[0] < len(notes.entries):
        entry = notes.entries[notes.size[0]]
        entry[0], entry[1], entry[2] = leaf, node, scale
    notes.size[0] += 1


@inlined
def overflowed(notes: Any) -> bool:
    return bool(notes.size[0] > len(notes.entries))


@inlined
def _squared_distance(summaries: Any, slot: int, centres: Any) -> Any:
    squared = splat(0)
    for axis in range(summaries.origins.shape[1]):
        offset = centres[axis] - summaries.origins[slot, axis]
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
    distance = sqrt(_squared_distance(summaries, summaries.slots[node], centres))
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
def _combine(moments: Any, sums: Any, factors: Any) -> None:
    """Store the combination of the rows of `sums`. A few more places are overwritten."""
    n_terms, n_sums = sums.shape
    block = registers()
    for first in range(0, n_sums, _BLOCK):
        first = max(min(first, n_sums - _BLOCK), 0)
        clear(block, _BLOCK)
        for term in range(n_terms):
            for i in range(_BLOCK):
                block[i] += factors[term] * at(sums, term)[0, min(first + i, n_sums - 1)]
        for i in range(_BLOCK):
            moments[first + i] = block[i]


def scratch_size(summaries: Any) -> int:
    """How many vectors `add_whole_nodes` needs."""
    return int(sum(summaries.sums.shape[1:]) + 3 * summaries.origins.shape[1] + 2 + _BLOCK)


@kernel
def add_whole_nodes(
    entries: Any, summaries: Any, centres: Any, radii: Any, power: int, scratch: Any, out: Any
) -> None:
    """Add the noted nodes to `out` (leaves, scales, moments, 8), for balls that hold them."""
    n_axes, n_terms = summaries.origins.shape[1], summaries.sums.shape[1]
    shift, nowhere, factors = at(scratch, 0), at(scratch, n_axes), at(scratch, 2 * n_axes)
    moments = factors + (n_terms + n_axes + 2)
    clear(nowhere, n_axes)
    for i in range(len(entries)):
        leaf, node, first = entries[i, 0], entries[i, 1], entries[i, 2]
        slot, own, extent = summaries.slots[node], at(centres, leaf), summaries.extents[node]
        for axis in range(n_axes):
            shift[axis] = summaries.origins[slot, axis] - own[axis]
        squared = _squared_distance(summaries, slot, own)
        for scale in range(first, out.shape[1]):
            radius, ball = at(radii, min(leaf, len(radii) - 1))[scale], at(out[leaf], scale)
            if power or scale == first:
                _weigh_terms(factors, shift, squared, extent, radius, power, n_axes)
                _combine(moments, summaries.sums[slot], factors)
            inside = squared <= radius * radius
            add_moments(ball + 1, moments, shift, nowhere, inside, n_axes)
            ball[0] += where(inside, summaries.counts[slot], 0)
