"""Turn what users pass as a cloud into a checked array."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from msvd.cloud import Floats
from msvd.errors import InputError


def as_points(points: Any, name: str = "points") -> Floats:
    """Return `points` as a new float64 array of shape (n, D). Masked values become NaN."""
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
        array = np.ma.filled(array.astype(np.float64, order="C"), np.nan)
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
