"""List a few more points than each ball holds, from products in float32.

Let x be a centre and y a point, both less a common origin, and let ε bound the relative error of
their float32 product: about D·2⁻²⁴. Then the *key* (1 − ε)·(|x|² + |y|²) − 2·x·y, as computed, is
below their squared distance d², by at most 2ε·(|x|² + |y|²). Since |y|² ≤ 2·|x|² + 2·d², a key
also gives an upper bound: d² ≤ (key + 6ε·|x|²) / (1 − 4ε). So the k-th least key bounds the radius
that holds k points, and no point with a key above that bound is in the ball.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import squared_reach
from msvd.kernels.jit import helper, inlined, kernel
from msvd.kernels.lanes import LANES, first_lanes, largest, lowest_bit, splat, where
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.rows import load_row, load_square
from msvd.kernels.selection import kth_smallest, vectors_in
from msvd.kernels.strips import append, at, load_where, registers
from msvd.kernels.tree import Floats, Integers
from msvd.points import Points, for_kernels
from msvd.screening.scores import CENTRES, PANEL, score_panel, store_rounded

# Coordinates are scaled to about 1. Squared lengths beyond these could overflow float32, so such
# centres get no list, and such points are in none. They are beyond any ball that is accepted.
_FARTHEST_CENTRE, _WIDEST_BALL, _FARTHEST_POINT = 1e20, 1e28, 1e30
# More than products can lose by underflow.
_UNDERFLOW = 1e-30
_LARGEST_EXPONENT = 300
_PANEL_BYTES, _MOST_PANELS = 450_000, 8
_SAMPLE = 64
#: The size of a list that is known to lack a neighbour.
FAILED = -1


class IdLists(NamedTuple):
    """The first `sizes[i]` of `ids[i]` are the list of centre i."""

    ids: Integers
    sizes: Integers

    def listed(self, centres: Integers) -> Integers:
        """The ids in some lists, one list after the other."""
        sizes = self.sizes[centres]
        longest = sizes.max(initial=0)
        return self.ids[centres, :longest][np.arange(longest) < sizes[:, None]]


class Candidates(NamedTuple):
    """A list for each of some centres. Lengths are multiplied by `scale`."""

    keys: Floats  # (centres, room and some spare)
    ids: Integers  # the same shape: the points, as their source numbers them
    sizes: Integers
    k: int  # the neighbours wanted, or 0 for all within a radius
    room: int  # a longer list is cut back
    origin: Floats  # (D + 8,)
    scale: float
    error: float  # ε
    offsets: NDArray[np.float32]  # (centres, D): each x
    norms: Floats  # each |x|²
    magnitudes: Floats  # each centre's largest absolute coordinate
    thresholds: NDArray[np.float32]  # a point is listed if x·y − (1 − ε)·|y|²/2 is greater
    dropped: Floats  # the least key that was left out for lack of room
    panels: NDArray[np.float32]  # (panels, D + 1, PANEL)
    scores: NDArray[np.float32]  # (CENTRES, PANEL)
    chosen: Integers  # (CENTRES,)
    spare: Floats

    def add(self, points: Points, rows: Integers, first_id: int, centres: Integers) -> None:
        """Offer some rows of `points` to the lists of some centres. Row 0 has `first_id`."""
        centres = centres if self.k else centres[self.thresholds[centres] < np.inf]
        _add_points(self, for_kernels(points), rows, first_id, centres)

    def finish(self) -> None:
        """Cut the lists back, and mark as FAILED those that may lack a neighbour."""
        _finish(self)

    @property
    def found(self) -> IdLists:
        return IdLists(self.ids, self.sizes)


def least_room(k: int) -> int:
    """Room for k neighbours, and for enough others that a list is seldom cut back."""
    return 2 * k + 64


def candidate_bytes(room: int, n_axes: int) -> int:
    """The memory that one centre takes."""
    return 16 * (room + PANEL) + 4 * n_axes


def start_lists(
    centres: Floats, sample: NDArray[Any], k: int, radius: float, room: int
) -> Candidates:
    """Return an empty list for each centre, given a `sample` of the points to come."""
    n, n_axes = centres.shape
    vectors, rounding = (room + PANEL) // LANES + 2, (n_axes + 16) * 2.0**-24
    origin, scale = _frame(centres[:: 1 + n // _SAMPLE], sample[:: 1 + len(sample) // _SAMPLE])
    n_panels = min(max(_PANEL_BYTES // (4 * PANEL * n_axes), 1), _MOST_PANELS)
    panels = empty_vectors(n_panels, n_axes + 1, PANEL // LANES).view(np.float32).ravel()
    lists = Candidates(
        keys=np.empty((n, vectors * LANES)),
        ids=np.empty((n, vectors * LANES), np.int64),
        sizes=np.zeros(n, np.int64),
        k=k,
        room=room,
        origin=np.r_[origin, np.zeros(LANES)],
        scale=scale,
        error=rounding / (1 - rounding),
        offsets=np.empty((n, n_axes), np.float32),
        norms=np.empty(n),
        magnitudes=np.empty(n),
        thresholds=np.empty(n, np.float32),
        dropped=np.full(n, np.inf),
        panels=panels[: len(panels) // 2].reshape(n_panels, n_axes + 1, PANEL),
        scores=np.empty((CENTRES, PANEL), np.float32),
        chosen=np.empty(CENTRES, np.int64),
        spare=empty_vectors(vectors),
    )
    _start(lists, for_kernels(centres), float(radius))
    return lists


@np.errstate(over="ignore")
def _frame(centres: NDArray[Any], points: NDArray[Any]) -> tuple[Floats, float]:
    """An origin among the centres, and a power of two that brings most points to about 1."""
    centres = centres[np.isfinite(centres).all(axis=1)]
    centres = centres if len(centres) else points
    origin = np.sort(centres, axis=0)[len(centres) // 2].astype(np.float64)
    sizes = np.sort(np.abs(points - origin).max(axis=1))
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    exponent = np.frexp(sizes[len(sizes) // 2])[1] if len(sizes) else 0
    return origin, 2.0 ** -int(np.clip(exponent, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))


@inlined
def _base(lists: Any, centre: int) -> float:
    """A key is this, less twice the score."""
    return (1 - lists.error) * lists.norms[centre] - _UNDERFLOW


@inlined
def _reach(lists: Any, centre: int, radius: float) -> float:
    """The largest scaled, squared distance in a ball of an unscaled radius."""
    squared = largest(squared_reach(splat(radius), splat(lists.magnitudes[centre])))
    return squared * lists.scale * lists.scale


@kernel
def _start(lists: Any, centres: Any, radius: float) -> None:
    for centre in range(len(centres)):
        norm, magnitude, finite = 0.0, 0.0, True
        for axis in range(centres.shape[1]):
            value = centres[centre, axis]
            offset = (value - lists.origin[axis]) * lists.scale
            lists.offsets[centre, axis] = offset
            norm += offset * offset
            magnitude = max(magnitude, abs(value))
            finite &= np.isfinite(value)
        lists.norms[centre] = norm if finite else np.nan
        lists.magnitudes[centre], lists.thresholds[centre] = magnitude, np.inf
        if not finite:
            continue
        bound = np.inf if lists.k else _reach(lists, centre, radius)
        if norm <= _FARTHEST_CENTRE and (lists.k or bound <= _WIDEST_BALL):
            lists.thresholds[centre] = 0.5 * (_base(lists, centre) - bound)
        else:
            lists.sizes[centre] = FAILED


@inlined
def _keep_below(lists: Any, centre: int, bound: float) -> None:
    """Remove the keys from `bound` up, and let no more of them in."""
    keys, ids, size, kept = at(lists.keys, centre), at(lists.ids, centre), lists.sizes[centre], 0
    for i in range(vectors_in(size)):
        key = keys[i]
        below = first_lanes(size - i * LANES) & (key < bound)
        append(ids, kept, ids[i], below)
        kept = append(keys, kept, key, below)
    lists.sizes[centre] = kept
    lists.thresholds[centre] = max(lists.thresholds[centre], 0.5 * (_base(lists, centre) - bound))


@helper
def _cut_back(lists: Any, centre: int) -> float:
    """Keep the points that may be among the k nearest or tie with them, and return their bound."""
    key = kth_smallest(at(lists.keys, centre), lists.sizes[centre], lists.k, at(lists.spare, 0))
    most = (key + 6 * lists.error * lists.norms[centre] + 2 * _UNDERFLOW) / (1 - 4 * lists.error)
    bound = _reach(lists, centre, np.sqrt(most) / lists.scale)
    _keep_below(lists, centre, bound)
    # Too many are alike for float32. That does no harm if k nearer points are still to come.
    if 4 * lists.sizes[centre] > 3 * lists.room + lists.k:
        lists.dropped[centre] = min(lists.dropped[centre], key)
        _keep_below(lists, centre, key)
    return bound


@inlined
def _list_hits(lists: Any, place: int, rows: Any, first_id: int) -> None:
    """Append the points of a panel that pass the threshold of the centre `chosen[place]`."""
    centre, every = lists.chosen[place], first_lanes(LANES)
    keys, ids, size = at(lists.keys, centre), at(lists.ids, centre), lists.sizes[centre]
    base, threshold, before = _base(lists, centre), np.float64(lists.thresholds[centre]), size
    for first in range(0, PANEL, LANES):
        scores = load_row(lists.scores, place, first, every)
        passed = scores > threshold
        append(ids, size, load_where(at(rows, first), passed), passed)
        size = append(keys, size, base - 2 * scores, passed)
    for i in range(before, size if first_id else 0):
        lists.ids[centre, i] += first_id
    lists.sizes[centre] = size
    if size > lists.room and lists.k:
        _cut_back(lists, centre)
    elif size > lists.room:
        lists.sizes[centre], lists.thresholds[centre] = FAILED, np.inf


@helper
def _fill_panel(
    panel: Any, points: Any, rows: Any, origin: Any, scale: float, error: float
) -> None:
    """Store the first rows side by side, each y above its (1 − ε)·|y|²/2."""
    n_axes, block = points.shape[1], registers()
    for first in range(0, PANEL, LANES):
        eight, norms = rows[min(first, len(rows) - 1) :], splat(0)
        for axis in range(0, n_axes, LANES):
            load_square(block, points, eight, axis)
            some = splat(0)
            for i in range(LANES):
                offsets = (block[i] - origin[axis + i]) * scale
                some += offsets * offsets
                if axis + i < n_axes:
                    store_rounded(panel, (axis + i) * PANEL + first, offsets)
            norms += some
        usable = first_lanes(len(rows) - first) & (norms <= _FARTHEST_POINT)
        halves = where(usable, 0.5 * (1 - error) * norms, np.inf)
        store_rounded(panel, n_axes * PANEL + first, halves)


@kernel
def _add_points(lists: Any, points: Any, rows: Any, first_id: int, centres: Any) -> None:
    n_axes, step = points.shape[1], len(lists.panels) * PANEL
    for start in range(0, len(rows) if len(centres) else 0, step):
        n_panels = (min(step, len(rows) - start) + PANEL - 1) // PANEL
        for p in range(n_panels):
            frame = lists.origin, lists.scale, lists.error
            _fill_panel(lists.panels[p], points, rows[start + p * PANEL :], *frame)
        for first in range(0, len(centres), CENTRES):
            count = min(CENTRES, len(centres) - first)
            for i in range(CENTRES):
                lists.chosen[i] = centres[first + min(i, count - 1)]
            for p in range(n_panels):
                wanted = lists.offsets, n_axes, lists.chosen, lists.thresholds
                hits = score_panel(lists.panels[p], *wanted, lists.scores) & (1 << count) - 1
                while hits:
                    _list_hits(lists, lowest_bit(hits), rows[start + p * PANEL :], first_id)
                    hits &= hits - 1


@kernel
def _finish(lists: Any) -> None:
    for centre in range(len(lists.sizes) if lists.k else 0):
        if np.isnan(lists.norms[centre]):  # a centre that is not finite has an empty ball
            continue
        short = lists.sizes[centre] < lists.k
        if short or _cut_back(lists, centre) >= min(lists.dropped[centre], _WIDEST_BALL):
            lists.sizes[centre] = FAILED
