"""A second opinion on dimension, from how fast the distances to the nearest points grow.

A curved shape that is thinly sampled bends out of its tangent space before a ball holds enough
points to show a gap. Distances need only a few points, but are coarse, and read low in high
dimensions. So they overrule the spectra only where those see no manifold and are far off.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.cloud import Arrays, Floats

# The centre and its four nearest points.
NEAREST = 5
FEWEST_POINTS = 100
# A gap of this confidence, with curvature behind it, is beyond doubt: a fourfold drop.
CLEAR = 0.87
# Beyond this share of a dimension for each noisy axis, distances say little about the shape.
MOST_NOISE = 0.25


def growth_terms(distances: Floats) -> Floats:
    """Return rows of 1, Σ ln(r₄/rⱼ) and r₂², which add over a pool. Duplicates give 0."""
    terms = np.zeros((3, len(distances)))
    if distances.shape[1] >= NEAREST:
        distinct = (distances[:, 1] > 0) & np.isfinite(distances[:, NEAREST - 1])
        near = distances[distinct, 1:NEAREST]
        logs = np.log(near[:, -1:] / near).sum(axis=1)
        terms[:, distinct] = np.ones(len(near)), logs, near[:, 1] ** 2
    return terms


def overruling_dimension(terms: Any, reading: Arrays, n_points: int, n_axes: int) -> Floats:
    """Return the dimension that pooled `terms` put in place of each reading's, or 0."""
    count, logs, squares = terms
    spectral = np.nan_to_num(reading["dimension"], nan=n_axes)
    variance = np.nan_to_num(reading["noise"]) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        seen = count * (NEAREST - 2) / logs  # Levina and Bickel's maximum-likelihood estimate
        # Each axis that holds only noise adds this much of a dimension.
        blur = variance * seen * count / squares
        share = blur / (1 + blur) + blur / (1 + blur) ** 2
        dimension = (seen - share * n_axes) / (1 - share)
        # One standard error, and the effect of a variance that is 6% off.
        error = (seen / np.sqrt(count * (NEAREST - 2)) + 0.06 * share * n_axes) / (1 - share)
    # What a flat solid of the spectral dimension would read, since most of it is near an edge.
    flat = spectral / (1 + spectral / (8 * np.log(max(n_points, 2))))
    manifold = (reading["confidence"] > CLEAR) & (reading["noise_limited"] == 0)
    trusted = (n_points >= FEWEST_POINTS) & (share < MOST_NOISE) & (dimension >= 1.7)
    overrules = trusted & ~manifold & (dimension + error < 0.8 * flat)
    # Chords are shorter than arcs, so curved shapes read a little high.
    return np.where(overrules, np.floor(dimension + 0.35), 0)
