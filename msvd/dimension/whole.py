"""One estimate for the whole cloud, from a sample of its points.

It climbs a ladder of neighbour counts of its own, so it does not depend on the scales asked for.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from msvd.cloud import Arrays, Cloud, Floats
from msvd.dimension.balls import Balls, Rows
from msvd.dimension.distances import NEAREST, growth_terms, overruling_dimension
from msvd.kernels.gaps import AMPLE_POINTS_PER_DIRECTION, FEWEST_POINTS
from msvd.method import Method

AVERAGED_PROBES = 256
STEPS_PER_DOUBLING = 7 / 6
USUAL_COUNT = 512
LARGEST_COUNT = 8192
# Probes this much noisier than the median, such as a bush on a field, stay out of the average.
ROUGHEST = 4


class Whole(NamedTuple):
    """The cloud's variables, and the ladder on which they were found."""

    variables: Arrays
    ladder: Method


def estimate_whole(cloud: Cloud, probes: Floats, method: Method) -> Arrays:
    """Return the whole-cloud variables of `estimate=True`."""
    return read_whole(cloud, probes, method.dtype).variables


def read_whole(cloud: Cloud, probes: Floats, dtype: str) -> Whole:
    """Read the average spectrum of `probes`, any leading slice of which is a fair sample."""
    sample = probes[:AVERAGED_PROBES]
    copies = cloud.spectra(sample, Method(neighbors=(1,)))["n_neighbors"][:, 0].astype(float)
    for ladder in _ladders(cloud.n_points, int(np.median(copies)), dtype):
        spectra = cloud.spectra(sample, ladder)
        balls = Balls.weigh(spectra, copies, ladder)
        rows, agreement = _majority(balls)
        reading, spectrum = balls.read_together(rows)
        # Noise may hide the gap, or barely let it show, until the balls are larger still.
        if reading["first"] < len(ladder.scales) - 3:
            break
    imposed = _second_opinion(cloud, probes, reading)
    if not imposed and _is_shell(cloud, probes, ladder, reading, spectrum):
        imposed = int(reading["dimension"]) - 1
    if imposed:
        reading = balls.read_together(rows, imposed)[0]
    radii = np.r_[np.median(spectra["radius"][rows], axis=0), np.nan]
    variables = {
        "cloud_dimension": reading["dimension"],
        "cloud_confidence": reading["confidence"] * agreement,
        "cloud_noise": reading["noise"],
        "cloud_radius_min": radii[int(np.fmax(reading["first"], -1))],
        "cloud_radius_max": radii[int(np.fmax(reading["last"], -1))],
    }
    return Whole({name: np.array(value, float) for name, value in variables.items()}, ladder)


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
    """Return the probes to average, and the share that agree.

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


def _second_opinion(cloud: Cloud, probes: Floats, reading: dict[str, float]) -> int:
    distances = cloud.nearest(probes, min(NEAREST, cloud.n_points)).distances
    terms = growth_terms(distances).sum(axis=0, keepdims=True)
    arrays = {name: np.array([value]) for name, value in reading.items()}
    return int(overruling_dimension(terms, arrays, cloud.n_points, cloud.n_axes)[0])


def _is_shell(
    cloud: Cloud, probes: Floats, ladder: Method, reading: dict[str, float], spectrum: Floats
) -> bool:
    """Whether the last direction, too thick for a gap, crosses a rough shell and not a solid.

    Either makes the ball's mean lie inwards of its centre. In a solid that offset is small, or
    skewed by the points deep inside. In a shell it is large, and scatters evenly.
    """
    if not 1 < reading["dimension"] <= ladder.scales[-1] / AMPLE_POINTS_PER_DIRECTION:
        return False
    thick, thin = spectrum[-1, int(reading["dimension"]) - 2 :][:2]
    if thin > thick / 2 or (reading["first"] < len(ladder.scales) - 5 and reading["dimension"] < 6):
        return False
    about_mean, about_centre = (
        cloud.spectra(
            probes, Method(neighbors=(int(ladder.scales[-1]),), center=center, n_components=1)
        )["total_variance"][:, 0].astype(float)
        for center in ("mean", "point")
    )
    offsets = np.sqrt(np.maximum(about_centre - about_mean, 0))
    scatter = offsets - offsets.mean()
    even = abs(np.mean(scatter**3)) < 0.25 * scatter.std() ** 3
    return bool(even and offsets.mean() > 2.5 * np.sqrt(thin))
