"""The one table of output variables. It drives attributes, stores and the docs."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Variable:
    """An output variable.

    A `dtype` of None follows the method's. In `units`, `{length}` stands for the unit of the
    coordinates, and `{scale}` for that of the scales. A row with no ball gets `unknown`.
    """

    dims: tuple[str, ...]
    dtype: str | None
    long_name: str
    units: str = "1"
    unknown: float = float("nan")


POINT = ("point",)
BALL = ("point", "scale")
CLOUD_SCALE = ("cloud_scale",)

VARIABLES = {
    "eigenvalues": Variable(
        (*BALL, "component"), None, "eigenvalues of the local covariance, descending", "{length}^2"
    ),
    "n_neighbors": Variable(BALL, "int32", "points in the ball", unknown=0),
    "radius": Variable(BALL, "float64", "distance to the k-th neighbour", "{length}"),
    "weight": Variable(BALL, None, "sum of the kernel's weights", unknown=0),
    "total_variance": Variable(BALL, None, "sum of all eigenvalues", "{length}^2"),
    "eigenvectors": Variable((*BALL, "component", "axis"), None, "unit eigenvectors"),
    "normal": Variable((*BALL, "axis"), None, "unit normal"),
    "plane_distance": Variable(
        BALL, None, "distance from the ball's plane, along normal", "{length}"
    ),
    "leave_one_out_distance": Variable(
        BALL, None, "distance from the plane of the ball's other points", "{length}"
    ),
    "position": Variable(("point", "axis"), "float64", "coordinates of the centre", "{length}"),
    "row": Variable(("point",), "int64", "row of the input", unknown=0),
    "source": Variable(POINT, "int32", "number of the row's file in `inputs`", unknown=0),
    "scale": Variable(("scale",), None, "radius or neighbour count", "{scale}"),
    "dimension": Variable(POINT, None, "intrinsic dimension"),
    "fractional_dimension": Variable(POINT, None, "intrinsic dimension, as a real number"),
    "confidence": Variable(POINT, None, "confidence in the dimension, 0 to 1", unknown=0),
    "noise": Variable(POINT, None, "standard deviation of the noise on each axis", "{length}"),
    "curvature": Variable(POINT, None, "1 / radius of a sphere that bends as much", "{length}^-1"),
    "gamma": Variable(POINT, None, "noise / (curvature · radius²) at the best scale"),
    "noise_limited": Variable(POINT, None, "1 if noise limits the estimate, 0 if curvature does"),
    "scale_min": Variable(POINT, "float64", "finest scale of the good range", "{scale}"),
    "scale_max": Variable(POINT, "float64", "coarsest scale of the good range", "{scale}"),
    "best_scale": Variable(POINT, "float64", "scale with the best tangents", "{scale}"),
    "tangents": Variable((*POINT, "axis", "tangent"), None, "tangent basis, padded with NaN"),
    "best_normal": Variable((*POINT, "axis"), None, "recommended unit normal"),
    "mean_curvature": Variable(POINT, None, "mean curvature, signed by best_normal", "{length}^-1"),
    "gaussian_curvature": Variable(POINT, None, "Gaussian curvature", "{length}^-2"),
    "residual": Variable(POINT, None, "distance from the local manifold", "{length}"),
    "outlier_score": Variable(POINT, None, "how unlikely that distance is; larger is stranger"),
    "denoised": Variable((*POINT, "axis"), "float64", "the point on the manifold", "{length}"),
    "segment": Variable(POINT, "int64", "label of the connected smooth part, or -1", unknown=-1),
    "singularity": Variable(POINT, None, "high at crossings and creases"),
    "predicted_class": Variable(POINT, "float64", "the class that a model predicts"),
    "predicted_probability": Variable(POINT, None, "the model's probability of that class"),
    "cloud_dimension": Variable((), "float64", "intrinsic dimension of the whole cloud"),
    "cloud_fractional_dimension": Variable((), "float64", "that dimension as a real number"),
    "cloud_dimension_error": Variable((), "float64", "standard error of the real number"),
    "cloud_evidence": Variable((), "str", "what the dimension rests on: gap, distances or full"),
    "cloud_confidence": Variable((), "float64", "confidence in that dimension, 0 to 1"),
    "cloud_noise": Variable((), "float64", "noise of the whole cloud", "{length}"),
    "cloud_radius_min": Variable((), "float64", "least good radius of the cloud", "{length}"),
    "cloud_radius_max": Variable((), "float64", "greatest good radius of the cloud", "{length}"),
    "cloud_dimension_by_scale": Variable(CLOUD_SCALE, "float64", "dimension that a scale shows"),
    "cloud_neighbors": Variable(CLOUD_SCALE, "float64", "points in a ball of that scale"),
    "cloud_radius": Variable(CLOUD_SCALE, "float64", "median radius of such a ball", "{length}"),
}

# No input column keeps one of these names. The list must not grow: programs look for a column
# with any other name under that name.
_RESERVED = {
    "spatial_ref", "point", "component", "axis", "tangent", "position", "row", "scale",
    "eigenvalues", "n_neighbors", "radius", "weight", "total_variance", "eigenvectors", "normal",
    "dimension", "confidence", "noise", "curvature", "gamma", "noise_limited", "scale_min",
    "scale_max", "best_scale", "tangents", "cloud_dimension", "cloud_confidence", "cloud_noise",
    "cloud_radius_min", "cloud_radius_max",
}  # fmt: skip


def input_name(column: str, taken: Container[str] = ()) -> str:
    """Return the name of an input column in a result whose own variables are `taken`."""
    return f"input_{column}" if column in _RESERVED or column in taken else column


def computed(result: xr.Dataset) -> list[str]:
    """Return the names of a result's own variables. An input column may be called `segment` too."""
    return [
        name
        for name in VARIABLES
        if name in result.variables and "input_column" not in result.variables[name].attrs
    ]
