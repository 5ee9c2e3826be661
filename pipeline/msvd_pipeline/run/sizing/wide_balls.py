"""What balls of very many points cost, which most often come of radii in the wrong unit."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from msvd.interface import Method

# A ball of this many points costs several times as much as a usual one.
_WIDE = 50_000
_LONG_SECONDS = 60
_MOST_PROBES = 512


def rim_seconds(
    counts: ArrayLike, n_points: int, dimension: float, n_axes: int, kernel: str
) -> float:
    """One core's time on one centre's balls, which hold `counts` points of a cloud.

    The inside of a ball is summed by whole nodes of the tree, so the points near its rim set the
    cost. A ball that holds nearly the whole cloud has few of those.
    """
    held = np.minimum(counts, n_points)
    on_rims = np.sum(held ** (1 - 1 / max(dimension, 1)) * (1 - 0.75 * (held / n_points) ** 2))
    each = 2e-9 * n_axes if n_axes <= 6 else 3e-8 * n_axes
    return float(on_rims) * each * (1 if kernel == "uniform" else 4)


def wide_balls_advice(
    probes: Callable[[], np.ndarray], method: Method, n_points: int, n_centres: int
) -> str | None:
    """A warning if the radii make a run long. `probes` gives an even sample of the cloud."""
    if not method.radii or n_points < 2 * _WIDE:
        return None
    sample = probes()[:_MOST_PROBES]
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = sample - np.median(sample, axis=0)
        squares = np.square(offsets).sum(axis=1)
        pairs = np.triu_indices(len(sample), 1)
        squared = np.sort((squares[:, None] + squares - 2 * offsets @ offsets.T)[pairs])
    if not len(squared):
        return None
    counts = n_points * np.searchsorted(squared, np.square(method.radii)) / len(squared)
    near, far = np.quantile(squared, [0.01, 0.1], method="lower")
    dimension = 2 * np.log(10) / np.log(far / near) if 0 < near < far < np.inf else 1
    seconds = n_centres * rim_seconds(counts, n_points, dimension, sample.shape[1], method.kernel)
    return describe_wide_balls(method.radii[-1], counts[-1], seconds)


def describe_wide_balls(radius: float, count: float, seconds: float) -> str | None:
    """The warning for a run whose largest balls hold `count` points, if it needs one."""
    if count < _WIDE or seconds < _LONG_SECONDS:
        return None
    return (
        f"A ball of radius {radius:g} holds about {float(f'{count:.2g}'):,.0f} points, so this run "
        f"is slow: {seconds / 60:,.0f} minutes or more of one core. Radii are in the unit of the "
        "coordinates. If these are meant, --sample or --at computes fewer balls."
    )
