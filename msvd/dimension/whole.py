"""One estimate for the whole cloud, from a sample of its points.

It climbs a ladder of neighbour counts of its own, so it does not depend on the scales asked for.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from msvd.cloud import Arrays, Cloud, Floats
from msvd.dimension.balls import Balls, Rows
from msvd.dimension.distances import NEAREST, growth_terms, overruling_dimension
from msvd.dimension.gaps import AMPLE_POINTS_PER_DIRECTION, FEWEST_POINTS
from msvd.dimension.points import count_copies
from msvd.method import Method

AVERAGED_PROBES = 256
# Eight steps lead from 8 to the usual 512 points.
STEPS_PER_DOUBLING = 7 / 6
USUAL_COUNT = 512
LARGEST_COUNT = 8192
# Probes this much noisier than the median, such as a bush on a field, stay out of the average.
ROUGHEST = 4


def estimate_whole(cloud: Cloud, probes: Floats, method: Method) -> Arrays:
    """Return the whole-cloud variables of `estimate=True`."""
    return read_whole(cloud, probes, method.dtype)[0]


def read_whole(cloud: Cloud, probes: Floats, dtype: str) -> tuple[Arrays, Method]:
    """Return the variables and their ladder. The first `probes` must be a fair sample too."""
    sample = probes[:AVERAGED_PROBES]
    copies = count_copies(cloud, sample, dtype)
    for ladder in _ladders(cloud.n_points, int(np.median(copies)), dtype):
        spectra = cloud.spectra(sample, ladder)
        balls = Balls(spectra, ladder.scales, copies)
        rows, agreement = _majority(balls)
        reading, spectrum = balls.read_together(rows)
        # Noise may hide the gap, or barely let it show, until the balls are larger still.
        if 0 <= reading["first"] < len(ladder.scales) - 3:
            break
    distances = cloud.distances(probes, min(NEAREST, cloud.n_points))
    terms = growth_terms(distances).sum(axis=1)
    imposed = int(overruling_dimension(terms, reading, cloud.n_points, cloud.n_axes))
    full = not imposed and reading["dimension"] == cloud.n_axes
    if full and _is_shell(cloud, probes, ladder, spectrum[-1]):
        imposed = cloud.n_axes - 1
    if imposed:
        reading = balls.read_together(rows, imposed)[0]
    radii = np.r_[np.median(spectra["radius"][rows], axis=0), np.nan]
    variables = {
        "cloud_dimension": reading["dimension"],
        "cloud_confidence": reading["confidence"] * agreement,
        "cloud_noise": reading["noise"],
        "cloud_radius_min": radii[reading["first"]],
        "cloud_radius_max": radii[reading["last"]],
    }
    return {name: np.array(value, float) for name, value in variables.items()}, ladder


def _ladders(n_points: int, copies: int, dtype: str) -> list[Method]:
    """The usual ladder and, if the cloud is large enough, a longer one."""
    distinct = n_points // copies
    usual = min(USUAL_COUNT, max(distinct // 2, min(distinct, 32)))
    longer = min(LARGEST_COUNT, distinct // 4)
    ladders = []
    for top in [usual, longer] if longer > 1.5 * usual else [usual]:
        bottom = min(FEWEST_POINTS, top)
        steps = round(STEPS_PER_DOUBLING * np.log2(top / bottom)) + 1
        counts = np.geomspace(top, bottom, steps).round().astype(int) * copies
        ladders.append(Method(neighbors=tuple(counts), dtype=dtype))
    return ladders


def _majority(balls: Balls) -> tuple[Rows, float]:
    """Return the probes to average, and the share of all that agree with them.

    An average would blur a mixed cloud, so where most probes agree, the others are left out.
    """
    rows = np.arange(len(balls.sizes))
    single = balls.read_singly()
    found = np.where(single["confidence"] > 0, single["dimension"], 0).astype(int)
    winner = 1 + int(np.bincount(found, minlength=2)[1:].argmax())
    agree = found == winner
    # One ball can miss a slight gap that the average shows.
    if agree.mean() <= 0.5 or winner > balls.read_together(rows)[0]["dimension"]:
        return rows, 1.0
    typical = np.median(single["noise"][agree]) or np.inf
    return rows[agree & (single["noise"] <= ROUGHEST * typical)], float(agree.mean())


def _is_shell(cloud: Cloud, probes: Floats, ladder: Method, values: Floats) -> bool:
    """Whether the last direction, too thick for a gap, crosses a rough shell and not a solid.

    Both put a ball's mean inwards of its centre. In a solid that offset is under two standard
    deviations, or is skewed by the points deep inside. In a shell it is large and scatters evenly.
    """
    count = int(ladder.scales[-1])
    ample = count >= AMPLE_POINTS_PER_DIRECTION * cloud.n_axes
    if not (ample and cloud.n_axes > 1 and values[-1] < values[-2] / 2):
        return False
    widest = replace(ladder, neighbors=(count,), n_components=1)
    about_mean, about_centre = (
        cloud.spectra(probes, replace(widest, center=center))["total_variance"][:, 0]
        for center in ("mean", "point")
    )
    offsets = np.sqrt(np.maximum(about_centre - about_mean, 0) / values[-1])
    scatter = offsets - offsets.mean()
    return bool(offsets.mean() > 2.5 and abs(np.mean(scatter**3)) < 0.25 * scatter.std() ** 3)
