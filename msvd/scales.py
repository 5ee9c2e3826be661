"""Choose radii from the data, and notice radii that do not suit it."""

from __future__ import annotations

from collections.abc import Callable
from decimal import ROUND_CEILING, Decimal

import numpy as np

from msvd.cloud import Cloud, Floats
from msvd.index import Index
from msvd.kernels.hashing import hash_rows
from msvd.method import Method
from msvd.points import Points

N_PROBES = 1024
LADDER_PROBES = 256
LADDER_STEPS = 8
LADDER_COUNTS = (8, 512)
_MOST_LONELY = 0.4


def probe_points(points: Points) -> Floats:
    """Return a sample of distinct finite points that does not depend on row order.

    They are the points of least hash, so the probes of several parts' probes are those of the
    whole cloud, and any leading slice is a fair sample too.
    """
    hashes, finite = hash_rows(points)
    # Unless copies crowd them out, the probes are among the few rows of low hash.
    share = min(2 * N_PROBES / max(int(np.count_nonzero(finite)), 1), 0.5)
    for candidates in (finite & (hashes < np.uint64(share * 2.0**64)), finite):
        rows = np.flatnonzero(candidates)
        first = np.unique(hashes[rows], return_index=True)[1][:N_PROBES]
        if len(first) == N_PROBES:
            break
    return np.asarray(points[rows[first]], dtype=np.float64) + 0.0


def choose_radii(cloud: Cloud, probes: Floats) -> tuple[float, ...]:
    """Return eight short radii whose balls hold a median of about 8 to about 512 points."""
    radii = _median_distances(cloud, probes)
    if not len(radii):
        # Duplicates fill every ball, so go by the distinct positions.
        radii = _median_distances(Index(probes), probes)
    if not len(radii):
        radii = np.ones(1)
    if len(radii) < LADDER_STEPS:
        widest = radii[-1] if len(radii) > 1 else 2 * radii[0]
        radii = np.geomspace(radii[0], widest, LADDER_STEPS)
    gaps = np.diff(radii)
    slack = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]) / 3
    return tuple(_round_up(radius, room) for radius, room in zip(radii, slack, strict=True))


def spacing(cloud: Cloud, probes: Floats) -> float:
    """Return the median distance from a point to its nearest neighbour."""
    distances = cloud.distances(probes[:LADDER_PROBES], min(2, cloud.n_points))
    return float(np.median(distances[:, -1]))


def sparse_advice(
    cloud: Cloud, probes: Callable[[], Floats], method: Method, lonely: float
) -> str | None:
    """Return a warning about radii far below the point spacing: often a wrong unit.

    The spacing costs a search, so it is found only if the `lonely` share of small balls is high.
    """
    if not method.radii or lonely <= _MOST_LONELY:
        return None
    distance = spacing(cloud, probes())
    if small := [f"{radius:g}" for radius in method.radii if radius < distance / 2]:
        return (
            f"The point spacing is about {distance:.3g}, so at radius {', '.join(small)} most "
            "points have no neighbour. Radii are in the unit of the coordinates: use larger "
            "ones, or leave them out to have them chosen."
        )
    return None


def _median_distances(cloud: Cloud, probes: Floats) -> Floats:
    """The clearly distinct, positive, median distances to each step's k-th neighbour."""
    most = min(LADDER_COUNTS[1], max(cloud.n_points // 2, min(cloud.n_points, 4)))
    fewest = min(LADDER_COUNTS[0], max(most // 2, 1))
    counts = np.geomspace(fewest, most, LADDER_STEPS).round().astype(int)
    medians = np.median(cloud.distances(probes[:LADDER_PROBES], most)[:, counts - 1], axis=0)
    medians = medians[np.isfinite(medians)]
    return medians[np.diff(medians, prepend=0) > 1e-6 * medians]


def _round_up(radius: float, slack: float) -> float:
    """The shortest decimal within `slack` above. Rounding down would cut a grid's ties off."""
    lowest = Decimal(radius - slack / 1000)
    step = Decimal(1).scaleb(lowest.adjusted())
    while (rounded := float(lowest.quantize(step, ROUND_CEILING))) > radius + slack:
        step = step.scaleb(-1)
    return rounded
