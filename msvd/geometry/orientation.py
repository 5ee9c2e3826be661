"""Normals that agree along each surface: outward where it is closed, and else up.

Signs spread along the minimum spanning forest of near neighbours (Hoppe et al. 1992), in which
points that lie in one plane are cheapest to link.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.cloud import Arrays, Floats
from msvd.geometry.graphs import Graph, Keys, spanning_forest
from msvd.geometry.signs import make_upright
from msvd.index import Index
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.tree import Integers

NEIGHBORS = 12
# A point with a higher outlier score, like one in a volume, takes a sign but passes none on.
_MOST_STRANGE = 5
# Normals that agree less than this are not linked.
_LEAST_AGREEMENT = 0.5
# Over a closed surface the normals cancel. One with small holes leaves less than this share.
_MOST_OPEN = 0.15


def link_normals(
    cloud: Index, points: Floats, keys: Keys, traits: Arrays, copies: Integers
) -> tuple[Graph, Arrays]:
    """Link the first `len(copies)` of the cloud's distinct points to their neighbours."""
    n_own, normals = len(copies), traits["best_normal"].astype(np.float64)
    count = min(NEIGHBORS, len(points))
    near = cloud.nearest(points if n_own == len(points) else points[:n_own], count)
    trusted = traits["is_sheet"] & (traits["outlier_score"] < _MOST_STRANGE)
    ends, votes = np.empty((near.indices.size, 2), np.int64), np.empty((2, near.indices.size))
    surface = traits["denoised"], normals, traits["scatter"].astype(np.float64), trusted
    size = _link(near.indices, surface, ends, votes)

    # Copies count, since the tiles that share them out cannot know how many the others hold.
    areas = np.zeros((len(points), 1))
    areas[:n_own, 0] = near.distances[:, -1] ** 2 * copies * trusted[:n_own]
    flux = areas * np.nan_to_num(normals)
    signed = np.column_stack([flux, np.einsum("pa,pa->p", flux, points)])
    sums = np.column_stack([areas, areas * points])
    graph = spanning_forest(keys, sums, signed, ends[:size], votes[0, :size] < 0, votes[1, :size])
    return graph, {"best_normal": traits["best_normal"][:n_own]}


@np.errstate(all="ignore")
def choose_signs(parts: Graph) -> Integers:
    """Return 1 for each part whose normals are to stay, and −1 for each whose normals flip."""
    area, flux, moment = parts.sums[:, :1], parts.signed[:, :3], parts.signed[:, 3]
    # By the divergence theorem, outward normals enclose a positive volume.
    volume = moment - np.einsum("pa,pa->p", flux, parts.sums[:, 1:] / area)
    mean = flux / area
    upward = np.einsum("pa,pa->p", mean, make_upright(mean.copy()))
    return np.where(np.where(np.linalg.norm(mean, axis=1) < _MOST_OPEN, volume, upward) < 0, -1, 1)


@inlined
def _vote(surface: Any, i: int, j: int) -> tuple[float, float]:
    """How far two normals agree, from −1 to 1, and the cost of linking them.

    One is first mirrored in the plane halfway between the points (Xie et al. 2003), which is
    right across a crease or a thin plate. Offsets within the noise mirror nothing.
    """
    points, normals, scatter, _ = surface
    cosine = first = second = 0.0
    squared = scatter[i] * scatter[j] + 1e-300
    for axis in range(3):
        offset = points[j, axis] - points[i, axis]
        squared += offset * offset
        cosine += normals[i, axis] * normals[j, axis]
        first += offset * normals[i, axis]
        second += offset * normals[j, axis]
    agreement = cosine - 2 * first * second / squared
    return agreement, max(1 - abs(agreement), 0) + (first * first + second * second) / squared


@kernel
def _link(neighbors: Any, surface: Any, ends: Any, votes: Any) -> int:
    """Fill the edges' ends, and their agreement and cost in `votes`. Return their number."""
    trusted, size = surface[3], 0
    for i in range(len(neighbors)):
        first = size
        for j in neighbors[i, 1:]:
            agreement, cost = _vote(surface, i, j)
            if not (trusted[j] and abs(agreement) > _LEAST_AGREEMENT):
                continue
            if size > first and not trusted[i]:
                if cost >= votes[1, first]:
                    continue
                size = first
            ends[size, 0], ends[size, 1], votes[0, size], votes[1, size] = i, j, agreement, cost
            size += 1
    return size
