"""Average the spectra of several balls, so that each counts by its points and not by its width."""

import math
from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.jit import inlined, kernel

# Eigenvalues below this share of the total are rounding error.
RESOLUTION = 1e-8


class WeighedSpectra(NamedTuple):
    """The balls around some points. Those that are of no use have a size and weight of 0."""

    eigenvalues: Any  # (point, scale, D)
    sizes: Any  # (point, scale): the distinct points in each ball
    weights: Any  # (point, scale)
    radii: Any  # (point, scale), or a single row if all points share them


class Profile(NamedTuple):
    """What the rule reads: one spectrum for each scale. A scale with no usable ball has size 0."""

    spectrum: Any  # (scale, D), descending and positive
    sizes: Any  # (scale,): the points behind each spectrum
    squares: Any  # (scale,): r²

    @classmethod
    def allocate(cls, n_scales: int, n_axes: int) -> Profile:
        return cls(np.empty((n_scales, n_axes)), np.empty(n_scales), np.empty(n_scales))


@kernel
def weigh(balls: Any, counts: Any, copies: Any, by_count: bool, start: int, stop: int) -> None:
    """Fill in the sizes and weights of `balls`, for points that occur `copies` times each."""
    eigenvalues, sizes, weights, radii = balls
    for i in range(start, stop):
        for s in range(eigenvalues.shape[1]):
            total = 0.0
            for j in range(eigenvalues.shape[2]):
                total += eigenvalues[i, s, j]
            size = counts[i, s] / copies[i]
            # An outlier's neighbours are a speck at the rim of its ball. Even a segment seen from
            # its end has a variance of r²/12, and the centre alone gives r²/k.
            filled = not by_count or total >= radii[i, s] ** 2 * max(1 / 20, 1.2 / size)
            usable = filled and size > 1 and 0 < total < math.inf
            sizes[i, s] = size if usable else 0.0
            weights[i, s] = (size - 1) / total if usable else 0.0


@inlined
def average(balls: Any, members: Any, profile: Any) -> None:
    """Fill `profile` with the weighted mean over the rows `members` of `balls`."""
    spectrum, sizes, squares = profile
    n_scales, n_axes = spectrum.shape
    for s in range(n_scales):
        weight, size, square, used = 0.0, 0.0, 0.0, 0
        for j in range(n_axes):
            spectrum[s, j] = 0.0
        for member in members:
            w = balls.weights[member, s]
            if w > 0:
                weight, size, used = weight + w, size + balls.sizes[member, s], used + 1
                square += w * balls.radii[min(member, len(balls.radii) - 1), s] ** 2
                for j in range(n_axes):
                    spectrum[s, j] += w * balls.eigenvalues[member, s, j]
        per_weight = 1 / weight
        sizes[s], squares[s] = size / max(used, 1), square * per_weight
        rounding = RESOLUTION * (size - used)
        for j in range(n_axes):
            spectrum[s, j] = max(spectrum[s, j], rounding) * per_weight if used else 1.0
