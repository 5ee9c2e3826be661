"""Turn what users pass as a cloud into a checked array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Floats
from msvd.errors import InputError
from msvd.kernels.parallel import spans

_BATCH_VALUES = 2**16


def as_points(points: Any, name: str = "points") -> Floats:
    """Return `points` as a new float64 array of shape (n, D). Masked values become NaN."""
    return np.array(checked_points(points, name), np.float64, order="C")


def in_metric(points: NDArray[Any], metric: str) -> NDArray[Any]:
    """Return the points between which `metric` measures Euclidean distances.

    For "cosine" they are the rows at length 1, in float64. A row of zeros becomes NaN.
    """
    if metric != "cosine":
        return points
    units = np.empty(points.shape)
    for start, stop in spans(len(points), 1 + _BATCH_VALUES // points.shape[1]):
        rows = units[start:stop]
        rows[...] = points[start:stop]
        with np.errstate(invalid="ignore"):
            # Dividing by the largest value first keeps the squares in range.
            rows /= np.abs(rows).max(axis=1, keepdims=True)
            rows /= np.sqrt(np.square(rows).sum(axis=1, keepdims=True))
    return units


def checked_points(points: Any, name: str = "points") -> NDArray[Any]:
    """`as_points`, but copied only if need be, and as float32 if given as that or as float16."""
    import xarray as xr

    if isinstance(points, xr.Dataset):
        if "position" not in points.variables:
            raise InputError(f"{name} is a dataset with no `position`. Pass its coordinates.")
        points = points["position"]
    if isinstance(points, xr.DataArray) and points.ndim == 2 and "point" in points.dims:
        points = points.transpose("point", ...)
    if isinstance(points, str) or hasattr(points, "__fspath__"):
        raise InputError(f"{name} is a path. Load it with msvd.read, or use msvd.run.")
    try:
        array = np.asanyarray(points)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        kind = np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64
        array = np.ma.filled(array.astype(kind, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
    if array.shape[:1] == (0,):
        raise InputError(f"{name} is empty. Give at least one point.")
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(
            f"{name} must have the shape (points, axes), not {array.shape}. "
            "Give one row per point, for instance with reshape."
        )
    return np.asarray(array)
