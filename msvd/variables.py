"""The one table of output variables. It drives attributes, stores and the docs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Variable:
    """An output variable.

    A `dtype` of None follows the method's. In `units`, `{length}` stands for the unit of the
    coordinates, and `{scale}` for that of the scales.
    """

    dims: tuple[str, ...]
    dtype: str | None
    long_name: str
    units: str = "1"


BALL = ("point", "scale")

VARIABLES = {
    "eigenvalues": Variable(
        (*BALL, "component"), None, "eigenvalues of the local covariance, descending", "{length}^2"
    ),
    "n_neighbors": Variable(BALL, "int32", "points in the ball"),
    "radius": Variable(BALL, None, "distance to the k-th neighbour", "{length}"),
    "weight": Variable(BALL, None, "sum of the kernel's weights"),
    "total_variance": Variable(BALL, None, "sum of all eigenvalues", "{length}^2"),
    "eigenvectors": Variable((*BALL, "component", "axis"), None, "unit eigenvectors"),
    "normal": Variable((*BALL, "axis"), None, "unit normal"),
    "position": Variable(("point", "axis"), "float64", "coordinates of the centre", "{length}"),
    "row": Variable(("point",), "int64", "row of the input"),
    "scale": Variable(("scale",), None, "radius or neighbour count", "{scale}"),
}

_RESERVED = {"spatial_ref", "point", "component", "axis", "tangent"}


def input_name(column: str) -> str:
    """Return the name under which an input column travels to the result."""
    return f"input_{column}" if column in VARIABLES or column in _RESERVED else column
