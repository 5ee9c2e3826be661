"""Sums over the points of a tree's tight nodes, from which their moments in any ball follow.

With y a point less the node's origin, 1 − u² is linear in (1, y, |y|²) wherever the centre lies.
So a kernel's weight is a combination of a few *terms* in y: 1 alone, those, or their products.
A summary holds the moments weighted by each term. A ball that holds the node whole then takes it
at a cost that does not depend on its points, and a dense cluster is not paid for by every centre.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from msvd.kernels.balls import moment_count, triangle
from msvd.kernels.lanes import LANES
from msvd.kernels.parallel import each, spans
from msvd.kernels.tree import Floats, Integers, Tree, upper_levels

# Summarise only nodes narrower than this share of the largest radius: others are seldom whole.
_WIDEST = 1 / 3
# For fewer centres, summaries cost more than they save.
_FEWEST_CENTRES = 256
# Summaries may take as much memory as the tree's leaves, and this many numbers more.
_SPARE_NUMBERS = 2**21
_NUMBERS_AT_A_TIME = 2**18


class Summaries(NamedTuple):
    """The summaries of some nodes, each in a record."""

    extents: Floats  # (nodes + 8,): no point is farther from the origin; infinite without a record
    records: Integers  # (nodes,)
    origins: Floats  # (records, D)
    counts: Floats  # (records,)
    sums: Floats  # (records, terms, moments but the count); terms take y in units of the extent


NO_SUMMARIES = Summaries(
    np.empty(0), np.empty(0, np.int64), np.empty((0, 0)), np.empty(0), np.empty((0, 0, 0))
)


class _Level(NamedTuple):
    """Some nodes of one level."""

    leaves: Floats  # (all full nodes of the level, their leaves, D + 1, 8)
    first: int  # the level's first node in the tree
    nodes: Integers  # into `leaves`
    origins: Floats
    extents: Floats


def summarise(tree: Tree, radius: float, power: int, n_centres: int, threads: int) -> Summaries:
    """Summarise the nodes that are worth it, for balls up to this radius."""
    n_axes = tree.leaves.shape[1] - 1
    shape = (1, n_axes + 2, triangle.py_func(n_axes + 2))[power], moment_count(n_axes) - 1
    if n_centres < _FEWEST_CENTRES + shape[0]:
        return NO_SUMMARIES
    levels, room = [], (tree.leaves.size + _SPARE_NUMBERS) // (shape[0] * shape[1])
    for level in _tight_nodes(tree, _WIDEST * radius, fewest_points=2 * shape[0]):
        if (room := room - len(level.nodes)) < 0:
            break
        levels.append(level)
    if not levels:
        return NO_SUMMARIES

    nodes = np.concatenate([level.first + level.nodes for level in levels])
    out = Summaries(
        extents=np.full(len(tree.boxes) + LANES, np.inf),
        records=np.zeros(len(tree.boxes), np.int64),
        origins=np.concatenate([level.origins for level in levels]),
        counts=np.zeros(len(nodes)),
        sums=np.zeros((len(nodes), *shape)),
    )
    out.extents[nodes] = np.concatenate([level.extents for level in levels])
    out.records[nodes] = np.arange(len(nodes))
    for level in levels:
        each(partial(_sum_nodes, level, power, out), _batches(level, sum(shape)), threads)
    return out


def _tight_nodes(tree: Tree, widest: float, fewest_points: int) -> Iterator[_Level]:
    """The full nodes whose extent is below `widest`, level by level from the top."""
    for height, (below, start, stop) in reversed(list(enumerate(upper_levels(tree), 1))):
        size = LANES**height
        if size * LANES < fewest_points:
            return
        full = len(tree.leaves) // size
        leaves = tree.leaves[: full * size].reshape(full, size, -1, LANES)
        lower, upper = np.split(tree.boxes[start:stop], 2, axis=1)
        nodes = np.flatnonzero((upper < lower + 2 * widest).all(axis=1).ravel()[:full])
        sample = leaves[nodes, :: size // LANES, :-1]
        level = _Level(leaves, below, nodes, sample[:, 0, :, 0], np.zeros(len(nodes)))
        # Skip nodes whose extent is infinite (huge no-data values) or NaN (padding).
        with np.errstate(over="ignore", invalid="ignore"):
            level.origins[...] += (sample - sample[:, :1, :, :1]).mean(axis=(1, 3))
            for batch in _batches(level, leaves.shape[2]):
                for points in _pieces(level, batch, leaves.shape[2]):
                    distances = np.sqrt(np.square(points[:-1]).sum(axis=0).max(axis=1))
                    level.extents[batch] = np.maximum(level.extents[batch], distances)
        if (tight := level.extents < widest).any():
            yield _Level(leaves, below, nodes[tight], level.origins[tight], level.extents[tight])


def _batches(level: _Level, numbers_a_point: int) -> list[slice]:
    step = max(_NUMBERS_AT_A_TIME // (numbers_a_point * level.leaves.shape[1] * LANES), 1)
    return [slice(*span) for span in spans(len(level.nodes), step)]


def _pieces(level: _Level, batch: slice, numbers_a_point: int) -> Iterator[Floats]:
    """A few points of each node at a time: (offsets from the origin, then copies; node; point)."""
    step = max(_NUMBERS_AT_A_TIME // (numbers_a_point * LANES), 1)
    for start, stop in spans(level.leaves.shape[1], step):
        leaves = level.leaves[level.nodes[batch], start:stop]
        points = np.moveaxis(leaves, 2, 0).reshape(leaves.shape[2], len(leaves), -1)
        points[:-1] -= level.origins[batch].T[..., None]
        yield points


def _sum_nodes(level: _Level, power: int, out: Summaries, batch: slice) -> None:
    first = out.records[level.first + level.nodes[batch.start]]
    records = slice(first, first + batch.stop - batch.start)
    units = np.where(level.extents[batch] > 0, level.extents[batch], 1)[:, None]
    for points in _pieces(level, batch, sum(out.sums.shape[1:])):
        offsets, copies = points[:-1], points[-1:]
        ones, terms = np.ones_like(copies), copies
        if power:
            y = offsets / units
            linear = np.concatenate([ones, y, np.square(y).sum(axis=0, keepdims=True)])
            terms = copies * (_products(linear) if power == 2 else linear)
        moments = _products(np.concatenate([ones, offsets]))
        out.counts[records] += copies[0].sum(axis=1)
        out.sums[records] += terms.transpose(1, 0, 2) @ moments.transpose(1, 2, 0)


def _products(factors: Floats) -> Floats:
    """The products of all pairs, as a packed lower triangle."""
    return np.concatenate([factor * factors[: i + 1] for i, factor in enumerate(factors)])
