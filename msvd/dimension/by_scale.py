"""Dimension against scale, as values and in words."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from msvd.cloud import Floats
from msvd.dimension.credibility import LEAST_EXTENT
from msvd.dimension.distances import FAR_FEWER, MOST_NEIGHBOURS, solid_reading
from msvd.dimension.gaps import CLEAR_GAP, FEWEST_POINTS
from msvd.dimension.neighbourhoods import Average
from msvd.dimension.reading import FULL, GAP

_MOST_STEPS = 4

EXPLANATIONS = {
    "gap": "The dimension rests on a gap in the local spectra.",
    "distances": "No gap shows the dimension, so it rests on the distances between neighbours.",
    "full": "Neither a gap nor the distances show fewer dimensions than there are axes.",
    "none": "The distinct points are too few to show a dimension.",
}


def dimension_by_scale(average: Average, radii: Floats, n_points: float) -> Floats:
    """Return the dimension that each scale shows by itself, given the probes' `radii`.

    That is the m of a gap, or D where the balls are full. Elsewhere it is the exponent by which
    the number of neighbours grows.
    """
    (spectrum, sizes, _), gaps, reading = average
    n_axes, growth = spectrum.shape[1], _growth(sizes, radii)
    found = np.full(len(sizes), np.nan)
    for s in np.flatnonzero(sizes >= FEWEST_POINTS):
        extended = gaps.width[s] * np.arange(n_axes) > np.log(LEAST_EXTENT)
        widths = np.minimum(gaps.width[s], CLEAR_GAP) * (gaps.tangent[s] & extended)
        m = int(np.argmax(widths > widths.max() / 2)) or n_axes
        # Wide balls meet the edges as small ones would in a thinner sample.
        solid = solid_reading.py_func(m, n_points * MOST_NEIGHBOURS / sizes[s])
        if reading.evidence == FULL or reading.first <= s <= reading.last:
            found[s] = reading.dimension
        elif m == reading.dimension:
            found[s] = m
        elif reading.evidence != GAP or sizes[s] <= m or growth[s] < min(FAR_FEWER * solid, m - 1):
            found[s] = min(growth[s], n_axes)
        else:
            found[s] = m
    return found


def _growth(sizes: Floats, radii: Floats) -> Floats:
    """The slope of ln count against ln r at each scale, from the scales on either side."""
    from scipy.special import digamma

    usable = (radii > 0).all(axis=1)
    if len(sizes) < 2 or not usable.any():
        return np.full(len(sizes), np.nan)
    # The expected logarithm of the volume that holds k other points is ψ(k).
    volumes, lengths = digamma(np.maximum(sizes - 1, 1)), np.log(radii[usable]).mean(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.gradient(volumes) / np.gradient(lengths)


def describe_scales(
    dimensions: Sequence[float | None], radii: Sequence[float], length: Callable[[float], str]
) -> str:
    """Say how the dimension changes with scale, or nothing if it does not.

    `length` writes a radius with its unit.

    >>> describe_scales([3, 3, 3, 2, 2], [2, 5, 12, 20, 40], "{:g} m".format)
    'By scale, the dimension is 3 up to a radius of 12 m, and 2 from 20 m.'
    """
    pairs = [(m, r) for m, r in zip(dimensions, radii, strict=True) if m and m == m]
    # A fraction between two whole numbers is only the passage from one to the other.
    whole = [i for i, (m, _) in enumerate(pairs) if m % 1 == 0] or [0]
    known = [
        (round(m), r)
        for i, (m, r) in enumerate(pairs)
        if i in whole or not whole[0] < i < whole[-1]
    ]
    steps = [(m, [r for _, r in run]) for m, run in groupby(known, key=lambda pair: pair[0])]
    if len(steps) < 2:
        return ""
    (first, finest), *middle, (last, coarsest) = steps
    if len(steps) > _MOST_STEPS:
        return (
            f"By scale, the dimension goes from {first} at a radius of {length(finest[0])} "
            f"to {last} at {length(coarsest[-1])}."
        )
    parts = [f"{first} up to a radius of {length(finest[-1])}"]
    parts += [f"{m} from {length(run[0])}" for m, run in middle]
    return f"By scale, the dimension is {', '.join(parts)}, and {last} from {length(coarsest[0])}."
