"""A sample of a result, as the data that the page's script reads."""

from typing import Any

import numpy as np
import xarray as xr

from msvd.errors import InputError
from msvd.explorer.layers import layers, packed
from msvd.features import features
from msvd.heights.datasets import holds_core_points
from msvd.queries.selection import with_scale_dimension
from msvd.units import metres_in

_MOST_COMPONENTS = 16
_MOST_BYTES = 400_000_000
_ROWS_FOR_AXES = 2000
# Singular values are stored as whole steps of their logarithm: each is about 0.5%.
_STEPS_PER_E = 200
_UNKNOWN = -(2**15)


def describe(result: xr.Dataset, most_points: int) -> dict[str, Any]:
    sample = _draw(_shown(result), most_points)
    units = result["position"].attrs.get("units")
    return {
        "count": sample.sizes["point"],
        "total": result.sizes["point"],
        "units": units,
        "rows": packed(sample["row"].values, "Float64"),
        **_view(sample, f" ({units})" if units else ""),
        "scales": sample["scale"].values.tolist(),
        "scaleName": "neighbours" if "radius" in sample else "radius",
        "spectra": _spectra(sample["eigenvalues"].values[:, :, :_MOST_COMPONENTS]),
        "layers": layers(sample),
    }


def _shown(result: xr.Dataset) -> xr.Dataset:
    """The result without what is never drawn, and with the heights of a survey."""
    needed = {"eigenvalues", "n_neighbors", "position", "row"}
    if not needed <= result.variables.keys() or not result.sizes.get("point"):
        raise InputError(
            "The page needs points of a result, with their eigenvalues, n_neighbors, position and "
            "row. Compute one with `msvd run`, and keep those when selecting."
        )
    result = with_scale_dimension(result).transpose("point", "scale", ...)
    is_spatial = result.sizes["axis"] == 3
    drawn = {"point", "scale", "component"} | ({"axis"} if is_spatial else set())
    result = result.drop_vars([n for n, v in result.data_vars.items() if set(v.dims) - drawn])
    is_survey = is_spatial and metres_in(result["position"].attrs.get("units"))
    if is_survey and "height_above_ground" not in result and not holds_core_points(result):
        height = features(result, "height_above_ground").variables["height_above_ground"]
        return result.assign(height_above_ground=height)
    return result


def _draw(result: xr.Dataset, most_points: int) -> xr.Dataset:
    """Random rows that have a ball. Lazy data are read chunk by chunk."""
    n_rows = result.sizes["point"]
    size = min(most_points, 1 + _MOST_BYTES * n_rows // result.nbytes)
    if size < n_rows:
        rows = np.random.default_rng(0).choice(n_rows, size, replace=False)
        result = result.isel(point=np.sort(rows))
    sample = result.compute()
    known = sample["n_neighbors"].values.any(axis=1)
    if not known.any():
        raise InputError("No point of the sample has a result. Select some that do.")
    return sample.isel(point=known)


def _view(sample: xr.Dataset, unit: str) -> dict[str, Any]:
    """Three coordinates of each point: its own, or beyond 3-D those on the principal axes."""
    position = sample["position"].values
    n_axes = position.shape[1]
    if n_axes > 3:
        centred = position - np.median(position, axis=0)
        some = centred[:: 1 + len(centred) // _ROWS_FOR_AXES]
        some = some[_in_frame(np.linalg.norm(some, axis=1, keepdims=True))]
        position = centred @ np.linalg.svd(some - some.mean(axis=0), full_matrices=False)[2][:3].T
        names = [f"principal axis {number}" for number in (1, 2, 3)]
    else:
        names = [f"{name}{unit}" for name in sample.attrs.get("axes", "xyz"[:n_axes])]
    position = np.pad(position, ((0, 0), (0, 3 - position.shape[1])))
    framed = position[_in_frame(position)]
    lower, upper = framed.min(axis=0), framed.max(axis=0)
    # Graphics cards work in float32, in which map coordinates would be half a metre apart.
    step = 10 ** np.ceil(np.log10(100 * (upper - lower).max() or 1) - 1)
    origin = np.trunc(lower / step) * step + 0.0
    return {
        "axes": [*names, "", ""][:3],
        "nAxes": n_axes,
        "origin": origin.tolist(),
        "lower": (lower - origin).tolist(),
        "upper": (upper - origin).tolist(),
        "position": packed((position - origin).T.clip(-1e38, 1e38), "Float32"),
    }


def _in_frame(coordinates: np.ndarray) -> np.ndarray:
    """All but strays so far off that the cloud would shrink to a speck."""
    low, high = np.quantile(coordinates, [0.01, 0.99], axis=0, method="nearest")
    room = np.max(high - low) or np.inf
    return (np.abs(coordinates - np.clip(coordinates, low, high)) <= room).all(axis=1)


def _spectra(eigenvalues: np.ndarray) -> dict[str, Any]:
    """√λ as (scale, component, point). A logarithmic plot has no place for 0 or NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(eigenvalues.transpose(1, 2, 0)) / 2
    top = float(logs.max(where=np.isfinite(logs), initial=-400))
    steps = ((logs - top) * _STEPS_PER_E).round()
    steps = np.where(steps > _UNKNOWN, steps, _UNKNOWN)
    shape = {"components": steps.shape[1], "top": top, "step": 1 / _STEPS_PER_E}
    return shape | {"unknown": _UNKNOWN, "values": packed(steps, "Int16")}
