"""The table of features: one formula each, on the quantities of `BallSpectra`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from msvd.features.balls import BallSpectra, Need, sum_components
from msvd.features.conventions import Convention


@dataclass(frozen=True)
class Feature:
    """A feature. `length_power` is the power of length in its unit, where that is fixed."""

    long_name: str
    need: Need
    formula: Callable[[BallSpectra], xr.Variable]
    length_power: Callable[[BallSpectra], int | None] = lambda _: 0
    by_name_only: bool = False  # it repeats what the result stores, so is no default


def _gap(balls: BallSpectra, upper: int, lower: int) -> xr.Variable:
    return (balls.values[upper] - balls.values[lower]) / balls.values[0]


def _omnivariance(balls: BallSpectra) -> xr.Variable:
    # The product of the values themselves would leave float32's range in small or large units.
    first, second, third = balls.values
    return first * (second / first * (third / first)) ** (1 / 3)


def _eigenentropy(balls: BallSpectra) -> xr.Variable:
    values = balls.spectrum if balls.convention.raw_entropy else balls.spectrum / balls.total
    return 0 - sum_components(values, _x_log_x)


def _x_log_x(x: np.ndarray) -> np.ndarray:
    """x·ln x, with its limit 0 at x = 0."""
    return x * np.log(np.maximum(x, np.finfo(x.dtype).tiny))


def _normal_verticality(balls: BallSpectra) -> xr.Variable:
    return (1 - abs(balls.normal(2))).clip(0)


def _axis_verticality(balls: BallSpectra) -> xr.Variable:
    """The upward part of the unit vector along Σ value·|eigenvector| (Guinard and Landrieu)."""
    weights = [value / balls.values[0] for value in balls.values]

    def along(axis: int) -> xr.Variable:
        first, second, third = (w * abs(balls.vector(i, axis)) for i, w in enumerate(weights))
        return first + second + third

    x, y, z = map(along, range(3))
    return z / (x * x + y * y + z * z) ** 0.5


def _density(balls: BallSpectra, n_axes: int) -> xr.Variable:
    unit_ball = math.pi ** (n_axes / 2) / math.gamma(n_axes / 2 + 1)
    return (balls.count / (unit_ball * balls.radius**n_axes)).astype(balls.count.dtype)


def _value_power(balls: BallSpectra) -> int:
    return 1 if balls.convention.square_roots else 2


def _eigenvalue(index: int, need: Need) -> Feature:
    return Feature(
        f"eigenvalue {index + 1}",
        need,
        lambda b: b.variances[index],
        lambda _: 2,
        by_name_only=True,
    )


_FEATURES = {
    "linearity": Feature("linearity", Need.TWO_VALUES, lambda b: _gap(b, 0, 1)),
    "planarity": Feature("planarity", Need.THREE_VALUES, lambda b: _gap(b, 1, 2)),
    "sphericity": Feature("sphericity", Need.SPACE, lambda b: b.values[2] / b.values[0]),
    "anisotropy": Feature("anisotropy", Need.SPACE, lambda b: _gap(b, 0, 2)),
    "omnivariance": Feature("omnivariance", Need.SPACE, _omnivariance, _value_power),
    "eigenentropy": Feature(
        "eigenentropy",
        Need.ALL_VALUES,
        _eigenentropy,
        lambda b: None if b.convention.raw_entropy else 0,
    ),
    "eigenvalue_sum": Feature("sum of the eigenvalues", Need.TOTAL, lambda b: b.total, lambda _: 2),
    "surface_variation": Feature(
        "surface variation",
        Need.SPACE,
        lambda b: b.values[2] / b.total,
        lambda b: _value_power(b) - 2,
    ),
    "pca1": Feature("share of variance on the first axis", Need.TOTAL, lambda b: b.shares[0]),
    "pca2": Feature("share of variance on the second axis", Need.TWO_SHARES, lambda b: b.shares[1]),
    "verticality": Feature("verticality", Need.NORMALS, _normal_verticality),
    "normal_x": Feature("x of the unit normal", Need.NORMALS, lambda b: b.normal(0)),
    "normal_y": Feature("y of the unit normal", Need.NORMALS, lambda b: b.normal(1)),
    "normal_z": Feature("z of the unit normal", Need.NORMALS, lambda b: b.normal(2)),
    "roughness": Feature(
        "distance from the ball's plane", Need.PLANES, lambda b: b.roughness, lambda _: 1
    ),
    "density": Feature(
        "points per volume of the ball",
        Need.LOW_DIMENSION,
        lambda b: _density(b, b.n_axes),
        lambda b: -b.n_axes,
    ),
    "surface_density": Feature(
        "points per area of the ball's disc", Need.SPACE, lambda b: _density(b, 2), lambda _: -2
    ),
    "dimensionality_1d": Feature(
        "share of the ball that is a line", Need.SPACE, lambda b: b.shares[0] - b.shares[1]
    ),
    "dimensionality_2d": Feature(
        "share of the ball that is a plane", Need.SPACE, lambda b: 2 * (b.shares[1] - b.shares[2])
    ),
    "dimensionality_3d": Feature(
        "share of the ball that is a volume", Need.SPACE, lambda b: 3 * b.shares[2]
    ),
    "eigenvalue1": _eigenvalue(0, Need.NOTHING),
    "eigenvalue2": _eigenvalue(1, Need.TWO_VALUES),
    "eigenvalue3": _eigenvalue(2, Need.THREE_VALUES),
    "number_of_neighbors": Feature(
        "points in the ball", Need.NOTHING, lambda b: b.count, by_name_only=True
    ),
}

_AXIS_VERTICALITY = {
    "verticality": Feature("verticality of the weighted axes", Need.VECTORS, _axis_verticality),
    "demantke_verticality": _FEATURES["verticality"],
}


def catalogue(convention: Convention) -> dict[str, Feature]:
    """Every feature that a convention defines, by name."""
    return _FEATURES | _AXIS_VERTICALITY if convention.axis_verticality else _FEATURES
