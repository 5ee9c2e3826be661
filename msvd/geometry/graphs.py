"""Connected parts of a graph of points that is held in pieces, one a tile.

Nodes are named by a hash of their position, and edges are taken in order of their cost. So the
spanning forest is the same however the graph is cut. A piece is reduced by itself until each part
holds at most one node that other pieces know of, and only those parts are joined.

An edge may flip a sign, as between two normals that point opposite ways.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Floats
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.tree import Integers

Keys = NDArray[np.uint64]
Flags = NDArray[np.bool_]
_REDUNDANT, _JOINED, _DEFERRED = range(3)


class Graph(NamedTuple):
    """Nodes, each a point or a group of them, and edges in order of cost."""

    keys: Keys
    least: Keys  # the least key among a node's points
    sums: Floats  # (nodes, ·): what adds up over a part
    signed: Floats  # (nodes, ·): what adds up after the flips
    ends: Integers  # (edges, 2)
    flips: Flags
    costs: Keys

    def with_edges(self, edges: Integers) -> Graph:
        """The same nodes with only these edges."""
        return Graph._make([*self[:4], *(values.take(edges, axis=0) for values in self[4:])])

    def of_nodes(self, kept: Flags) -> Graph:
        """These nodes, among which every edge must lie."""
        nodes = (values[kept] for values in self[:4])
        return Graph._make([*nodes, (np.cumsum(kept) - 1)[self.ends], self.flips, self.costs])


class Membership(NamedTuple):
    """The part that each node went into, and whether its sign is opposite to the part's."""

    parts: Integers
    flipped: Flags

    def spread(self, values: Integers) -> Integers:
        """Each node's value, given each part's."""
        return np.where(self.flipped, -values[self.parts], values[self.parts])


#: Gives each node of a graph without edges, which is a whole part, its label or sign.
Decide = Callable[[Graph], Integers]


def spanning_forest(
    keys: Keys, sums: Floats, signed: Floats, ends: Integers, flips: Flags, costs: Any = None
) -> Graph:
    """Keep the cheapest edges that connect the same nodes. `costs` are not negative, if any."""
    graph = Graph(keys, keys, sums, signed, ends, flips, np.zeros(len(ends), np.uint64))
    if costs is not None:
        # The two keys settle ties.
        ranks = costs.astype(np.float32).view(np.uint32).astype(np.uint64) << np.uint64(32)
        ranks |= (keys[ends[:, 0]] ^ keys[ends[:, 1]]) >> np.uint64(32)
        graph = graph._replace(costs=ranks).with_edges(np.argsort(ranks))
    return graph.with_edges(np.flatnonzero(_unite(graph, np.zeros(len(keys), bool))[2] == _JOINED))


def reduce(graph: Graph, pinned: Flags) -> tuple[Membership, Graph]:
    """Merge along every edge but those that would bring two pinned nodes together.

    Returns the graph of the parts. A part takes its key and its sign from its pinned node.
    """
    roots, flipped, outcomes = _unite(graph, pinned)
    is_root = roots == np.arange(len(roots))
    parts, n_parts = (np.cumsum(is_root) - 1)[roots], int(is_root.sum())
    least = graph.least[is_root]
    np.minimum.at(least, parts, graph.least)
    signed = np.where(flipped[:, None], -graph.signed, graph.signed)
    totals = (add_up(values, parts, n_parts) for values in (graph.sums, signed))
    left = graph.with_edges(np.flatnonzero(outcomes == _DEFERRED))
    flips = left.flips ^ flipped[left.ends[:, 0]] ^ flipped[left.ends[:, 1]]
    merged = Graph._make([graph.keys[is_root], least, *totals, parts[left.ends], flips, left.costs])
    return Membership(parts, flipped), merged


def settle(pieces: Sequence[Graph], decide: Decide) -> list[Integers]:
    """Join pieces at their equal keys, and return the value of each piece's nodes."""
    starts = np.cumsum([0, *(len(piece.keys) for piece in pieces)])
    shifted = [p._replace(ends=p.ends + start) for p, start in zip(pieces, starts, strict=False)]
    whole = Graph._make(map(np.concatenate, zip(*shifted, strict=True)))
    whole = whole.with_edges(np.argsort(whole.costs, kind="stable"))
    # Each repeat of a node is tied to its first, before any real edge.
    first, numbers = first_rows(whole.keys)
    repeats = np.flatnonzero(first[numbers] != np.arange(len(numbers)))
    whole = whole._replace(
        ends=np.concatenate([np.column_stack([repeats, first[numbers[repeats]]]), whole.ends]),
        flips=np.pad(whole.flips, (len(repeats), 0)),
        costs=np.pad(whole.costs, (len(repeats), 0)),
    )
    membership, parts = reduce(whole, np.zeros(len(numbers), bool))
    return np.split(membership.spread(decide(parts)), starts[1:-1])


def first_rows(keys: Keys) -> tuple[Integers, Integers]:
    """Return the first row of each distinct key, ascending, and each row's place among those."""
    import pandas as pd

    numbers, distinct = pd.factorize(keys)
    first = np.empty(len(distinct), np.int64)
    first[numbers[::-1]] = np.arange(len(keys))[::-1]
    return first, numbers


def add_up(values: Floats, parts: Integers, n_parts: int) -> Floats:
    """Sum the rows of `values` for each part."""
    totals = np.empty((n_parts, values.shape[1]))
    for total, column in zip(totals.T, values.T, strict=True):
        total[:] = np.bincount(parts, column, n_parts)
    return totals


def _unite(graph: Graph, pinned: Flags) -> tuple[Integers, Flags, NDArray[np.int8]]:
    """Return each node's root, whether it is flipped against that, and each edge's outcome."""
    roots, flipped = np.arange(len(pinned)), np.zeros(len(pinned), bool)
    outcomes = np.empty(len(graph.ends), np.int8)
    _kruskal(graph.ends, graph.flips, pinned, roots, flipped, np.ones_like(roots), outcomes)
    return roots, flipped, outcomes


@inlined
def _find(parents: Any, flipped: Any, node: int) -> tuple[int, bool]:
    """The node's root and its sign against that. Halves the path on the way."""
    flip = False
    while parents[node] != node:
        flipped[node] ^= flipped[parents[node]]
        parents[node] = parents[parents[node]]
        flip, node = flip ^ flipped[node], parents[node]
    return node, flip


@kernel
def _kruskal(
    ends: Any, flips: Any, pinned: Any, parents: Any, flipped: Any, sizes: Any, outcomes: Any
) -> None:
    for edge in range(len(ends)):
        root, flip = _find(parents, flipped, ends[edge, 0])
        other, other_flip = _find(parents, flipped, ends[edge, 1])
        if root == other or (pinned[root] and pinned[other]):
            outcomes[edge] = _REDUNDANT if root == other else _DEFERRED
            continue
        if pinned[other] or (not pinned[root] and sizes[other] > sizes[root]):
            root, other = other, root
        parents[other], flipped[other] = root, flip ^ other_flip ^ flips[edge]
        sizes[root] += sizes[other]
        outcomes[edge] = _JOINED
    for node in range(len(parents)):
        parents[node], flipped[node] = _find(parents, flipped, node)
