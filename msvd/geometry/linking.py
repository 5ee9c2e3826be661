"""Values that depend on a whole connected part of the cloud: segments, and the side of a surface.

In memory, `link_whole` does it all. Through tiles, `link_tile` gives each tile's graph. Each is
reduced by itself, the parts on borders are settled together, and each tile finishes its points.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from msvd.cloud import Arrays, Cloud, Floats
from msvd.geometry import orientation, segments, singularities
from msvd.geometry.graphs import Decide, Flags, Graph, Keys, first_rows, reduce
from msvd.geometry.surroundings import surroundings
from msvd.index import Index
from msvd.kernels.hashing import hash_rows
from msvd.kernels.tree import Integers
from msvd.method import Method

#: The variables of `fit_points` and of the estimate that linking reads.
TRAITS = (
    "dimension",
    "tangents",
    "denoised",
    "scatter",
    "outlier_score",
    "best_normal",
    "is_sheet",
)


class Linking(NamedTuple):
    """One way of linking points into parts."""

    #: A point's links depend on its so many nearest, then on so many nearest of those, and so on.
    rings: tuple[int, ...]
    #: Gives the graph of some distinct points, and values of its own points for `finish`.
    link: Callable[[Index, Floats, Keys, Arrays, Integers], tuple[Graph, Arrays]]
    #: Which parts must be compared with those of other tiles, though they touch none.
    is_compared: Callable[[Graph], Flags]
    decide: Decide
    finish: Callable[[Arrays, Integers], Arrays]


LINKINGS = {
    "segments": Linking(
        (segments.REACH, *6 * singularities.COUNTS[-1:]),
        segments.link_parts,
        segments.is_large,
        segments.choose_labels,
        lambda kept, labels: kept | {"segment": labels},
    ),
    "sides": Linking(
        (orientation.NEIGHBORS,),
        orientation.link_normals,
        lambda parts: np.zeros(len(parts.keys), bool),
        orientation.choose_signs,
        lambda kept, signs: {"side": kept["best_normal"] * signs[:, None].astype(np.int8)},
    ),
}


def linkings(method: Method) -> list[str]:
    """The names of those that a method needs."""
    wanted = {"segments": method.segment, "sides": method.orient == "surface"}
    return [name for name in LINKINGS if wanted[name]]


def link_whole(points: Floats, traits: Arrays, method: Method, threads: int) -> Arrays:
    """Return `segment`, `singularity` and `side` as wanted, for all the `points` of a cloud.

    Rows that are not finite get those of some other row.
    """
    keys, finite = hash_rows(points)
    rows = np.flatnonzero(finite)
    first, numbers = first_rows(keys[rows])
    traits = {name: traits[name] for name in TRAITS if name in traits}
    if len(first) < len(points):
        points, keys = points[rows[first]], keys[rows[first]]
        traits = {name: values[rows[first]] for name, values in traits.items()}
    cloud = Index(points, threads)
    found: Arrays = {}
    for linking in map(LINKINGS.__getitem__, linkings(method)):
        graph, kept = linking.link(cloud, points, keys, traits, np.bincount(numbers))
        membership, parts = reduce(graph, np.zeros(len(keys), bool))
        found |= linking.finish(kept, membership.spread(linking.decide(parts)))
    places = np.zeros(len(finite), np.int64)
    places[rows] = numbers
    return {name: values[places] for name, values in found.items()}


def link_tile(
    cloud: Cloud, points: Floats, method: Method, most: int, traits_at: Callable[[Floats], Arrays]
) -> tuple[Floats, Integers, dict[str, tuple[Graph, Arrays]]]:
    """Link some `points` of a cloud, holding at most `most` others.

    Returns the position of each node, the node of each point, and what each linking gives.
    """
    first, nodes = first_rows(hash_rows(points)[0])
    wanted = {name: LINKINGS[name] for name in linkings(method)}
    rings = max(linking.rings for linking in wanted.values())
    members = surroundings(cloud, points[first], rings, most)
    given = (
        Index(members, 1),
        members,
        hash_rows(members)[0],
        traits_at(members),
        np.bincount(nodes),
    )
    return members, nodes, {name: linking.link(*given) for name, linking in wanted.items()}
