"""Average the spectra of several balls, so that each counts by its points and not by its width."""

import math
from typing import Any

from msvd.dimension.noise import RESOLUTION
from msvd.kernels.jit import inlined, kernel


@kernel
def weigh_balls(balls: Any, counts: Any, by_count: bool, start: int, stop: int) -> None:
    """Fill each ball's number of distinct points and its weight in averages; 0 if it is of no use.

    `radii` has a row for each point if the scales go `by_count`, and else a single row.
    """
    values, sizes, weights, copies, radii = balls
    for i in range(start, stop):
        for s in range(values.shape[1]):
            total = 0.0
            for j in range(values.shape[2]):
                total += values[i, s, j]
            size = counts[i, s] / copies[i]
            # An outlier's neighbours are a speck at the rim of its ball. Even a segment seen from
            # its end has a variance of r²/12, and the centre alone gives r²/k.
            filled = not by_count or total >= radii[i, s] ** 2 * max(1 / 20, 1.2 / size)
            usable = filled and size > 1 and 0 < total < math.inf
            sizes[i, s] = size if usable else 0.0
            weights[i, s] = (size - 1) / total if usable else 0.0


@inlined
def average(
    balls: Any, members: Any, spectrum: Any, sizes: Any, squares: Any, sums: Any, lane: int
) -> None:
    """Fill a lane with the members' mean spectrum, each relative to its total, size and r²."""
    values, ball_sizes, weights, _, radii = balls
    n_scales, n_axes, _ = spectrum.shape
    for s in range(n_scales):
        if len(members) == 1 and weights[members[0], s] > 0:  # the same, with less arithmetic
            member = members[0]
            sizes[s, lane] = ball_sizes[member, s]
            squares[s, lane] = radii[min(member, len(radii) - 1), s] ** 2
            floor = RESOLUTION * (ball_sizes[member, s] - 1.0) / weights[member, s]
            for j in range(n_axes):
                spectrum[s, j, lane] = max(values[member, s, j], floor)
            continue
        weight, size, square, used = 0.0, 0.0, 0.0, 0
        for j in range(n_axes):
            sums[0, j] = 0.0
        for i in range(len(members)):
            member = members[i]
            w = weights[member, s]
            if w > 0:
                weight, size, used = weight + w, size + ball_sizes[member, s], used + 1
                square += w * radii[min(member, len(radii) - 1), s] ** 2
                for j in range(n_axes):
                    sums[0, j] += w * values[member, s, j]
        sizes[s, lane], squares[s, lane] = size / max(used, 1), square / weight
        floor, scale = RESOLUTION * (size - used), 1 / weight
        for j in range(n_axes):
            spectrum[s, j, lane] = max(sums[0, j], floor) * scale if used else 1.0
