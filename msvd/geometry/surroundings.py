"""Gather the points that a tile's links depend on, so that it can be linked in memory."""

from __future__ import annotations

import numpy as np

from msvd.cloud import Cloud, Floats
from msvd.errors import InputError
from msvd.geometry.graphs import Flags, first_rows
from msvd.index import Index, spatial_order
from msvd.kernels.hashing import hash_rows
from msvd.kernels.parallel import spans

_LISTED = 2**20
# A list half as long again as needed also serves the points this close to its centre, counted as
# a share of its length.
_SERVED = 1 / 192
# Duplicates lengthen a list, but only up to this.
_LONGEST = 2**16


def surroundings(cloud: Cloud, points: Floats, rings: tuple[int, ...], most: int) -> Floats:
    """Return the distinct `points`, followed by at most `most` other positions of the cloud.

    Those include each point's `rings[0]` nearest positions and their ties, the `rings[1]` nearest
    of those, and so on. The counts must not grow.
    """
    members, start = points, 0
    for k in rings:
        waiting, start = members[start:], len(members)
        if not len(waiting):
            break
        waiting = waiting[spatial_order(waiting, 1)]
        count, stride = 3 * k // 2, int(3 * k // 2 * _SERVED)
        while len(waiting):
            count, hubs = min(count, cloud.n_points), waiting[:: max(stride, 1)]
            slack, found = np.empty(len(hubs)), []
            for span in spans(len(hubs), 1 + _LISTED // count):
                more, slack[slice(*span)] = _list(cloud, hubs[slice(*span)], k, count)
                found.append(more)
                if span[1] == len(hubs) or sum(map(len, found)) > len(members):
                    members, found = _distinct([members, *found], len(points) + most), []
            if count == cloud.n_points:
                return members
            if count >= _LONGEST:
                slack = np.maximum(slack, 0)
            waiting = waiting[~_is_served(waiting, hubs, slack)]
            count, stride = (
                (count * 4, stride) if (slack < 0).mean() > 0.5 else (count, stride // 3)
            )
    return members


def _list(cloud: Cloud, hubs: Floats, k: int, count: int) -> tuple[Floats, Floats]:
    """The hubs' `count` nearest, and how far each list reaches past its k-th position."""
    near = cloud.nearest(hubs, count)
    used = np.zeros(len(near.points), bool)
    used[near.indices] = True
    keys = hash_rows(near.points)[0][near.indices]
    ranks = np.cumsum(keys[:, 1:] != keys[:, :-1], axis=1)
    needed = near.distances[
        np.arange(len(hubs)), (ranks < k - 1).sum(axis=1).clip(-1, count - 2) + 1
    ]
    rounding = 1e-9 * needed + 1e-14 * np.abs(hubs).max(axis=1)
    with np.errstate(invalid="ignore"):
        return near.points[used], np.nan_to_num(near.distances[:, -1] - needed - rounding)


def _is_served(points: Floats, hubs: Floats, slack: Floats) -> Flags:
    """A ball at a distance δ from a hub reaches at most 2δ farther from it than the hub's own."""
    near = Index(hubs, 1).nearest(points, 1)
    return np.asarray(2 * near.distances[:, 0] <= slack[near.indices[:, 0]])


def _distinct(pieces: list[Floats], most: int) -> Floats:
    both = np.concatenate(pieces)
    first = first_rows(hash_rows(both)[0])[0]
    if len(first) > most:
        raise InputError(
            "The neighbourhoods that segments and orient=surface follow reach too much of this "
            "cloud to hold. Raise --memory or lower --workers."
        )
    return both[first]
