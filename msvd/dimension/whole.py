"""One estimate for the whole cloud, from a sample of its points.

It climbs a ladder of neighbour counts of its own, so it does not depend on the scales asked for.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.cloud import Arrays, Cloud, Floats
from msvd.dimension import outline
from msvd.dimension.by_scale import dimension_by_scale
from msvd.dimension.distances import MOST_NEIGHBOURS, distance_terms
from msvd.dimension.gaps import FEWEST_POINTS
from msvd.dimension.neighbourhoods import Average, Neighbourhoods, Rows
from msvd.dimension.points import count_copies
from msvd.dimension.reading import DISTANCES, EVIDENCE, FULL, GAP, NONE, Reading
from msvd.index import Index
from msvd.method import Method
from msvd.outputs import smallest_radius

# The spectra of this many probes are averaged: fewer in many axes, where each one is steadier.
MOST_PROBES, FEWEST_PROBES, PROBED_VALUES = 256, 32, 2**14
# Eight steps lead from 8 to the usual 512 points.
STEPS_PER_DOUBLING = 7 / 6
USUAL_COUNT = 512
LARGEST_COUNT = 8192
# Probes this much noisier than the median, such as a bush on a field, stay out of the average.
ROUGHEST = 4
# In balls of a thousand points, the quartiles of true noise differ by less than this factor.
MOST_UNEVEN = 1.15

_BY_SCALE = "cloud_dimension_by_scale", "cloud_neighbors", "cloud_radius"


class _Climb(NamedTuple):
    """What one ladder shows."""

    ladder: Method
    average: Average
    radii: Floats  # (averaged probe, scale)
    agreement: float
    even: bool  # whether all probes see the same noise


def estimate_whole(cloud: Cloud, probes: Floats, method: Method) -> Arrays:
    """Return the whole-cloud variables of `estimate=True`."""
    return read_whole(cloud, probes, method.dtype)[0]


def read_whole(
    cloud: Cloud, probes: Floats, dtype: str, widest_count: int = LARGEST_COUNT
) -> tuple[Arrays, Method]:
    """Return the variables and their ladder. The first `probes` must be a fair sample too.

    The climb beyond the usual ladder ends at balls of `widest_count` points.
    """
    distances = cloud.distances(probes, min(MOST_NEIGHBOURS + 1, cloud.n_points))
    copies = _copies_of(_sample(probes), distances, cloud, dtype)
    repeats = int(np.median(copies))
    distinct = cloud.n_points // repeats
    if repeats > 1:
        distances = cloud.distances(probes, min(repeats * (MOST_NEIGHBOURS + 1), cloud.n_points))
    terms = distance_terms(distances[:, ::repeats], distinct)

    usual, *longer = _ladders(distinct, repeats, dtype, widest_count)
    chosen = widest = _climb(cloud, probes, copies, terms, usual)
    # Noise may hide the gap, or barely let it show, until the balls are larger still.
    if longer and not 0 <= chosen.average.reading.first < len(usual.scales) - 3:
        widest = _climb(cloud, probes, copies, terms, longer[0])
        # But a thickness that changes from place to place, like a forest's, is no noise.
        if widest.even or chosen.average.reading.evidence == GAP:
            chosen = widest

    reading = chosen.average.reading
    good_radii = np.r_[np.median(chosen.radii, axis=0), np.nan]
    numbers: dict[str, Any] = {
        "cloud_dimension": reading.dimension,
        "cloud_fractional_dimension": reading.fractional_dimension,
        "cloud_dimension_error": reading.dimension_error,
        "cloud_confidence": reading.confidence * chosen.agreement,
        "cloud_noise": reading.noise,
        "cloud_radius_min": good_radii[int(reading.first)],
        "cloud_radius_max": good_radii[int(reading.last)],
    }
    by_scale = _by_scale(widest, distinct, 1.0)
    if widest.average.reading.evidence == FULL and distinct > 8 * widest.ladder.scales[-1]:
        coarse = _coarse_scales(probes, cloud.n_points, dtype)
        by_scale = np.hstack([by_scale, coarse[:, coarse[1] > 1.5 * by_scale[1, -1]]])
    numbers |= zip(_BY_SCALE, by_scale, strict=True)
    variables: Arrays = {name: np.array(value, float) for name, value in numbers.items()}
    return variables | {"cloud_evidence": np.array(EVIDENCE[int(reading.evidence)])}, chosen.ladder


def _copies_of(probes: Floats, distances: Floats, cloud: Cloud, dtype: str) -> Floats:
    """`count_copies`, which need not search where the second nearest point is clearly farther."""
    nearest = distances[: len(probes)]
    rounding = smallest_radius(dtype) + 1e-12 * np.abs(probes).max(axis=1, keepdims=True)
    alone = nearest[:, 1:2] > 2 * (nearest[:, :1] + rounding)
    return np.ones(len(probes)) if alone.all() else count_copies(cloud, probes, dtype)


def _by_scale(climb: _Climb, n_points: int, thinning: float) -> Floats:
    """The rows of `_BY_SCALE`, where each of `n_points` stands for `thinning` of the cloud's."""
    dimensions = dimension_by_scale(climb.average, climb.radii, n_points)
    counts = np.round(np.multiply(climb.ladder.scales, thinning))
    return np.stack([dimensions, counts, np.median(climb.radii, axis=0)])


def _coarse_scales(probes: Floats, n_points: int, dtype: str) -> Floats:
    """The rows of `_BY_SCALE` for the probes alone, whose balls reach across the cloud.

    In a dense cloud, the widest ladder may end within the noise. Whether a shape at such scales is
    the one of interest, or merely the outline of a forest, is left to the reader.
    """
    sparse, size = Index(probes, 1), len(probes)
    terms = distance_terms(sparse.distances(probes, min(MOST_NEIGHBOURS + 1, size)), size)
    ladder = _ladders(size // 2, 1, dtype, 0)[0]
    climb = _climb(sparse, probes, np.ones(len(_sample(probes))), terms, ladder)
    return _by_scale(climb, size, n_points / size)


def _sample(probes: Floats) -> Floats:
    return probes[: np.clip(PROBED_VALUES // probes.shape[1], FEWEST_PROBES, MOST_PROBES)]


def _ladders(distinct: int, repeats: int, dtype: str, widest_count: int) -> list[Method]:
    """The usual ladder and, if the cloud is large enough, a longer one."""
    usual = min(USUAL_COUNT, max(distinct // 2, min(distinct, 64)))
    longer = min(LARGEST_COUNT, widest_count, distinct // 4)
    ladders = []
    for top in [usual, longer] if longer > 1.5 * usual else [usual]:
        bottom = min(FEWEST_POINTS, top)
        steps = round(STEPS_PER_DOUBLING * np.log2(top / bottom)) + 1
        counts = np.geomspace(top, bottom, steps).round().astype(int) * repeats
        ladders.append(Method(neighbors=tuple(counts), dtype=dtype))
    return ladders


def _climb(cloud: Cloud, probes: Floats, copies: Floats, terms: Floats, ladder: Method) -> _Climb:
    """Apply the rule to the first probes, and check its answer against the cloud's outline."""
    spectra = cloud.spectra(probes[: len(copies)], ladder)
    balls = Neighbourhoods(spectra, ladder.scales, copies, cloud.n_points / np.median(copies))
    single = balls.read_singly()
    rows, agreement = _majority(balls, single)
    terms = terms[rows] if _differ(terms[rows], terms) else terms
    average = balls.read_together(rows, terms)

    if average.reading.evidence == GAP:
        m = int(average.reading.dimension)
        # The outline costs a decomposition of the probes, so it is asked only where it matters.
        strictest = balls.read_together(rows, terms, least_extent=outline.BELL_EXTENT)
        if strictest.reading.dimension != m and (
            extent := outline.least_extent(probes, m, average.reading.noise)
        ):
            average = balls.read_together(rows, terms, least_extent=extent)
    if average.reading.evidence == NONE and cloud.n_points > 2 * cloud.n_axes:
        average = balls.read_together(rows, terms, imposed=cloud.n_axes)
    if average.reading.evidence in (GAP, FULL):
        m = int(average.reading.dimension)
        if outline.is_shell(cloud, probes, ladder, average.profile, m):
            average = average._replace(reading=_as_shell(average.reading))

    even = True
    if average.reading.evidence == GAP:
        m, first = int(average.reading.dimension), int(average.reading.first)
        across = spectra["eigenvalues"][rows, first, m:]
        low, high = np.sqrt(np.quantile(np.median(across, axis=1), [0.25, 0.75]))
        even = high <= MOST_UNEVEN * low
    return _Climb(ladder, average, spectra["radius"][rows], agreement, even)


def _differ(some: Floats, every: Floats) -> bool:
    """Whether the distance terms of some probes stray from those of all by more than chance."""
    (count, logs, _), (all_count, all_logs, _) = some.sum(axis=0), every.sum(axis=0)
    return bool(abs(logs * all_count - all_logs * count) > 4 * all_logs * np.sqrt(count))


def _as_shell(solid: Reading) -> Reading:
    """One dimension less than the space that holds it. No scale shows that by a gap."""
    m = solid.dimension - 1
    return solid._replace(
        evidence=DISTANCES, dimension=m, fractional_dimension=m, dimension_error=0.5,
        confidence=0.4, first=-1, last=-1,
    )  # fmt: skip


def _majority(balls: Neighbourhoods, single: Arrays) -> tuple[Rows, float]:
    """Return the probes to average, and the share of all that agree with them.

    An average would blur a mixed cloud, so where most probes agree, the others are left out.
    """
    rows = np.arange(len(balls.sizes))
    found = np.where(single["evidence"] == GAP, single["dimension"], 0).astype(int)
    winner = 1 + int(np.bincount(found, minlength=2)[1:].argmax())
    agree = found == winner
    # One ball can miss a slight gap that the average shows.
    if agree.mean() <= 0.5 or winner > balls.read_together(rows).reading.dimension:
        return rows, 1.0
    typical = np.median(single["noise"][agree]) or np.inf
    return rows[agree & (single["noise"] <= ROUGHEST * typical)], float(agree.mean())
