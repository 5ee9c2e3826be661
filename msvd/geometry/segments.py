"""The connected smooth parts of a cloud.

Smooth points are linked to near ones that continue their tangent space. Those at the rim of a
crossing also look across it, so that parts which cross stay whole. Every other point follows the
one smooth point whose tangent space it lies closest to, and so joins nothing.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from msvd.cloud import Arrays, Floats
from msvd.dimension.neighbourhoods import on_rows
from msvd.geometry.graphs import Flags, Graph, Keys, spanning_forest
from msvd.geometry.singularities import judge
from msvd.index import Index, spatial_order
from msvd.kernels.jit import helper, kernel
from msvd.kernels.parallel import spans
from msvd.kernels.strips import registers
from msvd.kernels.tree import Integers

# A link across a crossing, and one to a followed point, reach over at most so many points.
REACH, _FOLLOWING_REACH = 2560, 640
_ONE_IN = 4
FEWEST_POINTS = 30
_LISTED = 2**20
_MOST_STRANGE = 4
# The least cosine between directions that are in line.
_STRAIGHT = 0.85
_FARTHER = 1.6
# Linked tangent spaces differ by at most this squared sine, beyond sampling error and curvature.
_KINK = 0.015
# The squared slope out of a tangent space that a link may have, and that a follower may have.
_SLOPE, _FOLLOWING_SLOPE = 0.003, 0.1
# To a follower, distance along a tangent space and distance within a solid count this much
# against distance off it, all squared.
_ALONG, _WITHIN = 0.005, 0.1


class _Points(NamedTuple):
    """What the kernels know of each point."""

    position: Floats
    denoised: Floats
    tangents: Floats
    dimension: Integers  # 0 where the point is not smooth
    variance: Floats  # of the distance from the manifold
    wobble: Floats
    least_radius: Floats
    radius: Floats
    bend: Floats  # the squared curvature that is usual around it
    sag: Floats  # (n, axis): the mean offset from the tangent space, per squared distance


def link_parts(
    cloud: Index, points: Floats, keys: Keys, traits: Arrays, copies: Integers
) -> tuple[Graph, Arrays]:
    """Link the first `len(copies)` of the cloud's distinct points."""
    n_own, dimension = len(copies), traits["dimension"]
    judged = judge(cloud, points, dimension)
    has_tangents = (dimension <= traits["tangents"].shape[2]) | (dimension == cloud.n_axes)
    is_smooth = judged.is_smooth & has_tangents & (traits["outlier_score"] < _MOST_STRANGE)
    known = _Points(
        points,
        traits["denoised"],
        traits["tangents"],
        np.where(is_smooth, dimension, 0).astype(np.int64),
        traits["scatter"].astype(np.float64) ** 2,
        judged.wobble,
        judged.least_radius,
        judged.radius,
        np.zeros(len(points)),
        np.zeros(points.shape),
    )
    linked = np.zeros((n_own, judged.nearest.shape[1]), bool)
    on_rows(partial(_measure_bends, known, judged.sample), len(points), cloud.threads)
    on_rows(partial(_link_near, known, judged.nearest, linked), n_own, cloud.threads)
    rows, places = np.nonzero(linked)
    ends = [np.column_stack([rows, judged.nearest[rows, places]])]

    followers = np.flatnonzero(~is_smooth[:n_own])
    ends += _look_around(cloud, known, followers, _FOLLOWING_REACH, _choose_followed)
    own = known.dimension[:n_own]
    at_rim = ~is_smooth[judged.nearest[:n_own]].all(axis=1) & (own > 0) & (own < cloud.n_axes)
    # One link is enough, and the rim of anything but a curve has many points.
    looking = np.flatnonzero(at_rim & ((own == 1) | (keys[:n_own] % _ONE_IN == 0)))
    across = _look_around(cloud, known, looking, REACH, _choose_across)
    ends += [pairs[_is_filled(cloud, known, pairs)] for pairs in across if len(pairs)]

    edges, sizes = np.concatenate(ends), np.zeros((len(points), 1))
    sizes[:n_own, 0] = copies
    graph = spanning_forest(keys, sizes, sizes[:, :0], edges, np.zeros(len(edges), bool))
    return graph, {"singularity": judged.singularity[:n_own].astype(dimension.dtype)}


def is_large(parts: Graph) -> Flags:
    """Which parts are worth a label."""
    return np.asarray(parts.sums[:, 0] >= FEWEST_POINTS)


def choose_labels(parts: Graph) -> Integers:
    """Number the parts from the largest down; those that are too small get −1."""
    labels, large = np.full(len(parts.keys), -1), np.flatnonzero(is_large(parts))
    labels[large[np.lexsort((parts.least[large], -parts.sums[large, 0]))]] = np.arange(len(large))
    return labels


def _look_around(
    cloud: Index, known: _Points, rows: Integers, reach: int, choose: Any
) -> list[Integers]:
    """Return edges (·, 2) from these rows to the neighbour that the kernel chooses, if any."""
    rows, ends = rows[spatial_order(known.position[rows], cloud.threads)], []
    for start, stop in spans(len(rows), _LISTED // reach):
        some, targets = rows[start:stop], np.empty(stop - start, np.int64)
        near = cloud.nearest(known.position[some], min(reach, cloud.n_points))
        choose(known, some, near.indices, near.distances, targets)
        ends.append(np.column_stack([some, targets])[targets >= 0])
    return ends


def _is_filled(cloud: Index, known: _Points, ends: Integers) -> Flags:
    """Whether there are points halfway along each edge. Parts that merely line up have none."""
    middles = known.denoised[ends].mean(axis=1)
    gaps = cloud.distances(middles, 1)[:, 0]
    # The surface bulges away from the chord.
    first, second = ends.T
    bulge = np.sqrt(known.bend[first]) * np.square(known.position[first] - middles).sum(axis=1) / 2
    spacing = np.minimum(known.least_radius[first], known.least_radius[second])
    return np.asarray(gaps < np.hypot(spacing / 2, bulge))


@helper
def _squared_sine(known: Any, i: int, j: int) -> float:
    """The sum over the principal angles between two tangent spaces of one dimension."""
    tangents, total = known.tangents, 0.0
    for a in range(known.dimension[i]):
        for b in range(known.dimension[i]):
            cosine = 0.0
            for axis in range(tangents.shape[1]):
                cosine += tangents[i, axis, a] * tangents[j, axis, b]
            total += cosine * cosine
    return max(known.dimension[i] - total, 0.0)


@helper
def _offset(known: Any, places: Any, i: int, j: int) -> tuple[float, float]:
    """The squared distance of `places[i]` from point j, and from its tangent space."""
    tangents, squared, along = known.tangents, 0.0, 0.0
    for axis in range(places.shape[1]):
        squared += (places[i, axis] - known.denoised[j, axis]) ** 2
    if known.dimension[j] == places.shape[1]:
        return squared, 0.0
    for a in range(known.dimension[j]):
        step = 0.0
        for axis in range(places.shape[1]):
            step += (places[i, axis] - known.denoised[j, axis]) * tangents[j, axis, a]
        along += step * step
    return squared, max(squared - along, 0.0)


@helper
def _chance(known: Any, i: int, j: int) -> float:
    """The `_squared_sine` that sampling gives."""
    angles = known.dimension[i] * (known.position.shape[1] - known.dimension[i])
    return float(angles * (known.wobble[i] + known.wobble[j]))


@helper
def _continues(known: Any, i: int, j: int) -> bool:
    """Whether a smooth manifold, bent no more than is usual at i, runs through both points."""
    if known.dimension[j] != known.dimension[i]:
        return False
    squared, off = _offset(known, known.denoised, j, i)
    if known.dimension[i] == known.position.shape[1]:
        return bool(squared <= min(known.radius[i], known.radius[j]) ** 2)
    turn = 3 * known.bend[i] * squared + 2 * _chance(known, i, j)
    # A chord leaves the tangent at half the angle that the tangent turns through.
    allowed = max(known.variance[i], known.variance[j]) + (_SLOPE + turn / 4) * squared
    return bool(off <= allowed and _squared_sine(known, i, j) <= _KINK + turn)


@helper
def _usual_bend(known: Any, i: int, sample: Any) -> float:
    """The lower quartile of the tangents' squared turn per squared distance."""
    ranked, size = registers(), 0
    for j in sample:
        if j != i and known.dimension[j] == known.dimension[i]:
            value = _squared_sine(known, i, j) / (_offset(known, known.denoised, j, i)[0] + 1e-300)
            place, size = size, size + 1
            while place and ranked[0, place - 1] > value:
                ranked[0, place], place = ranked[0, place - 1], place - 1
            ranked[0, place] = value
    return ranked[0, size // 4] if size >= 4 else 0.0


@kernel
def _measure_bends(known: Any, sample: Any, start: int, stop: int) -> None:
    """Fill `bend` and `sag`, from the sampled neighbours that continue each point."""
    places, n_axes = known.denoised, known.position.shape[1]
    for i in range(start, stop):
        if not 0 < known.dimension[i] < n_axes:
            continue
        known.bend[i], sag, weight = _usual_bend(known, i, sample[i]), known.sag[i], 1e-300
        for j in sample[i]:
            if _continues(known, i, np.int64(j)):
                squared = _offset(known, places, np.int64(j), i)[0]
                weight += squared * squared
                for axis in range(n_axes):
                    sag[axis] += squared * (places[j, axis] - places[i, axis])
        for a in range(known.dimension[i]):
            along = 0.0
            for axis in range(n_axes):
                along += sag[axis] * known.tangents[i, axis, a]
            for axis in range(n_axes):
                sag[axis] -= along * known.tangents[i, axis, a]
        for axis in range(n_axes):
            sag[axis] /= weight


@kernel
def _link_near(known: Any, nearest: Any, linked: Any, start: int, stop: int) -> None:
    for i in range(start, stop):
        for place in range(1, nearest.shape[1] if known.dimension[i] else 0):
            linked[i, place] = _continues(known, i, np.int64(nearest[i, place]))


@helper
def _dots(known: Any, i: int, j: int, k: int) -> tuple[float, float]:
    """The product of the offsets of j and k from i, and of their parts off its tangent space."""
    places, whole, along = known.denoised, 0.0, 0.0
    for axis in range(places.shape[1]):
        whole += (places[j, axis] - places[i, axis]) * (places[k, axis] - places[i, axis])
    for a in range(known.dimension[i]):
        first = second = 0.0
        for axis in range(places.shape[1]):
            first += (places[j, axis] - places[i, axis]) * known.tangents[i, axis, a]
            second += (places[k, axis] - places[i, axis]) * known.tangents[i, axis, a]
        along += first * second
    return whole, whole - along


@helper
def _in_line(known: Any, i: int, j: int, k: int, sign: int) -> bool:
    """Whether k lies the same way from i as j does or, with a sign of −1, the opposite way."""
    places, product, first, second = known.denoised, 0.0, 0.0, 0.0
    for axis in range(places.shape[1]):
        to_j, to_k = places[j, axis] - places[i, axis], places[k, axis] - places[i, axis]
        product, first, second = product + to_j * to_k, first + to_j**2, second + to_k**2
    return bool(sign * product > _STRAIGHT * np.sqrt(first * second))


@helper
def _on_one_arc(known: Any, i: int, j: int) -> bool:
    """Whether the chord leaves both tangent spaces at half of the angle between them."""
    squared, off = _offset(known, known.denoised, j, i)
    first, second = (
        np.sqrt(off / squared),
        np.sqrt(_offset(known, known.denoised, i, j)[1] / squared),
    )
    turn = np.sqrt(_squared_sine(known, i, j))
    return bool(
        (first - second) ** 2 + (turn - first - second) ** 2 <= _KINK / 2 + _chance(known, i, j)
    )


@helper
def _across(known: Any, i: int, neighbors: Any, distances: Any) -> int:
    """The nearest point that continues i, straight beyond the nearest that is not smooth.

    It must lie on the parabola through i and a point behind it, or on the tangent if there is none.
    """
    first = 1
    while known.dimension[neighbors[first]]:
        first += 1
    ahead, behind = neighbors[first], i
    for k in neighbors[len(neighbors) // 2 : 0 : -1]:
        if _in_line(known, i, ahead, k, -1) and _continues(known, i, k):
            behind = k
            break
    squared_behind, off_behind = _dots(known, i, behind, behind)
    farthest = np.inf
    for place in range(first + 1, len(neighbors)):
        j = neighbors[place]
        if distances[place] > farthest:
            break
        if not (known.dimension[j] and distances[place] > known.radius[i]):
            continue
        if not _in_line(known, i, ahead, j, 1):
            continue
        # What continues i begins about where the other smooth points beyond the crossing do.
        farthest = min(farthest, _FARTHER * distances[place])
        if _continues(known, i, j):
            squared, off = _dots(known, i, j, j)
            scale = squared / squared_behind if squared_behind else 0.0
            missed = off - 2 * scale * _dots(known, i, j, behind)[1] + scale * scale * off_behind
            if missed <= known.variance[i] + _SLOPE * squared and _on_one_arc(known, i, j):
                return int(j)
    return -1


@helper
def _followed(known: Any, i: int, neighbors: Any, distances: Any) -> int:
    """The smooth point whose tangent space passes closest, if any passes close enough."""
    best, least = -1, np.inf
    for place in range(1, len(neighbors)):
        j = neighbors[place]
        if _ALONG * distances[place] ** 2 > least:
            break
        if not known.dimension[j]:
            continue
        squared, off = _offset(known, known.position, i, j)
        if known.dimension[j] == known.position.shape[1]:
            cost, near_enough = _WITHIN * squared, squared < 9 * known.radius[j] ** 2
        else:
            for axis in range(known.position.shape[1]):
                sag = squared * known.sag[j, axis]
                off += sag * (sag - 2 * (known.position[i, axis] - known.denoised[j, axis]))
            allowed = 16 * known.variance[j] + _FOLLOWING_SLOPE * min(squared, known.radius[j] ** 2)
            cost, near_enough = off + _ALONG * squared, off < allowed
        if near_enough and cost < least:
            best, least = j, cost
    return best


@kernel
def _choose_across(known: Any, rows: Any, indices: Any, distances: Any, targets: Any) -> None:
    for place in range(len(rows)):
        targets[place] = _across(known, rows[place], indices[place], distances[place])


@kernel
def _choose_followed(known: Any, rows: Any, indices: Any, distances: Any, targets: Any) -> None:
    for place in range(len(rows)):
        targets[place] = _followed(known, rows[place], indices[place], distances[place])
