"""Real-valued dimensions, and how they bear on whole numbers."""

import math
from typing import Any, NamedTuple

from msvd.kernels.jit import inlined


class Estimate(NamedTuple):
    """A real-valued dimension and its standard error. Both are NaN if it is unknown."""

    value: float
    error: float


@inlined
def chance_of(m: int, estimate: Any) -> float:
    """The probability that a normal variable with this value and error rounds to m."""
    unit = math.sqrt(2) * estimate.error
    above, below = (m + 0.5 - estimate.value) / unit, (m - 0.5 - estimate.value) / unit
    return (math.erf(above) - math.erf(below)) / 2 if unit > 0 else 0.0


@inlined
def nearer(m: int, one: Any, other: Any) -> Estimate:
    """The estimate that is nearer to m. Grids mislead one kind of estimate, and edges another."""
    return one if abs(one.value - m) < abs(other.value - m) or math.isnan(other.value) else other


@inlined
def blend(m: int, confidence: float, measured: Any) -> Estimate:
    """The posterior mean and spread of a dimension that is exactly m, or else within ½ of it."""
    prior, offset = min(confidence, 0.999), measured.value - m
    if not abs(offset) < 0.5:  # noise, or a thin sample, hides any fraction
        return Estimate(float(m), math.sqrt(1 - prior) / 2)
    error = min(measured.error, 0.4)
    exact = prior * math.exp(-0.5 * (offset / error) ** 2)
    fractional = (1 - prior) * math.sqrt(2 * math.pi) * error
    share = fractional / (exact + fractional)
    return Estimate(m + share * offset, math.sqrt(share * (error**2 + (1 - share) * offset**2)))
