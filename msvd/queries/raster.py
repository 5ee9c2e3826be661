"""Any per-point value, gathered onto a north-up grid of square cells."""

import math
from functools import partial
from numbers import Real

import numpy as np
import xarray as xr

from msvd.errors import InputError
from msvd.features import features
from msvd.features.conventions import find_convention
from msvd.features.datasets import AXES, georeference
from msvd.features.formulas import catalogue
from msvd.queries.chunks import Chunks

MAX_CELLS = 250_000_000

# How the values of a cell combine, and what the cell holds before the first.
_STATISTICS = {
    "mean": (np.add, 0.0),
    "sum": (np.add, 0.0),
    "count": (np.add, 0.0),
    "min": (np.minimum, np.inf),
    "max": (np.maximum, -np.inf),
}


def raster(
    ds: xr.Dataset,
    name: str,
    cell: float,
    *,
    scale: float | None = None,
    statistic: str = "mean",
    convention: str = "default",
) -> xr.DataArray:
    """A grid (y, x) of a feature, variable or axis; (scale, y, x) where several scales remain.

    Cell edges are multiples of `cell`, so the rasters of neighbouring tiles line up. NaN values
    are skipped, and a cell without values is NaN, or 0 for the statistic "count".
    """
    if statistic not in _STATISTICS:
        raise InputError(f"There is no statistic {statistic!r}. Use {', '.join(_STATISTICS)}.")
    if not (isinstance(cell, Real) and 0 < cell < math.inf):
        raise InputError(f"cell must be a positive size in the unit of the cloud, not {cell!r}.")
    chunks = Chunks(ds)
    if chunks.n_axes < 2:
        raise InputError("A raster needs a cloud with at least two axes.")
    ds = _at_scale(ds, scale)
    if scale is not None and name in ds.data_vars and "input_column" in ds[name].attrs:
        # An input column has no scale, so a feature of the same name is meant.
        ds = ds.drop_vars(name) if name in catalogue(find_convention(convention)) else ds
    values = _values(ds, chunks.position, name, convention)
    x, y = _cell_numbers(chunks, cell, math.prod(values.shape[1:]))
    grid = _gather(chunks, values, statistic, cell, x, y)

    attrs = {"long_name": values.attrs.get("long_name", name), "statistic": statistic}
    if "units" in values.attrs and statistic != "count":
        attrs["units"] = values.attrs["units"]
    dims = (*values.dims[1:], "y", "x")
    result = xr.DataArray(
        grid, _coordinates(ds, chunks.units, cell, x, y), dims, name, attrs | georeference(ds)
    )
    if statistic != "count":
        result.encoding["_FillValue"] = np.nan
    if "scale" in ds.coords and ("scale" in dims or ds["scale"].ndim == 0):
        result = result.assign_coords(scale=ds.variables["scale"])
    return result


def _at_scale(ds: xr.Dataset, scale: float | None) -> xr.Dataset:
    if scale is None:
        return ds
    scales = np.atleast_1d(ds["scale"].values).tolist() if "scale" in ds.coords else []
    if scale not in scales:
        raise InputError(f"The data has no scale {scale!r}. Its scales are {scales}.")
    return ds.sel(scale=scale) if "scale" in ds.dims else ds


def _values(ds: xr.Dataset, position: xr.Variable, name: str, convention: str) -> xr.Variable:
    axes = AXES[: position.sizes["axis"]]
    if name in ds.variables:
        values = ds.variables[name]
    elif str(name).lower() in axes:
        values = position.isel(axis=axes.index(str(name).lower()))
        values.attrs = values.attrs | {"long_name": name}
    else:
        values, *others = (v.variable for v in features(ds, name, convention).data_vars.values())
        if others:
            raise InputError(f"A raster shows one feature, and {name} stands for several.")
    if set(values.dims) - {"scale"} != {"point"} or values.dtype.kind not in "biuf":
        raise InputError(f"A raster needs one number per point and scale, which {name} is not.")
    return values.transpose("point", ...)


def _cell_of(coordinates: np.ndarray, cell: float) -> np.ndarray:
    """floor(x / cell), where a point on an edge up to rounding belongs to the cell above it."""
    quotient = coordinates / cell
    return np.floor(quotient + 4 * np.finfo(float).eps * np.abs(quotient))


def _finite(positions: np.ndarray) -> np.ndarray | slice:
    finite = np.isfinite(positions)
    return slice(None) if finite.all() else finite.all(axis=1)


def _plan_box(positions: np.ndarray) -> list[list[float]]:
    x, y = positions[_finite(positions), :2].T
    return [[v.min(initial=np.inf) for v in (x, y)], [v.max(initial=-np.inf) for v in (x, y)]]


def _cell_numbers(chunks: Chunks, cell: float, n_layers: int) -> tuple[range, range]:
    """The columns, from the west, and the rows, from the north, that cover the points."""
    boxes = np.stack([chunks.lower[:, :2], chunks.upper[:, :2]], axis=1)
    unknown = np.flatnonzero(np.isinf(boxes).any(axis=(1, 2)))
    for chunk, (_, box) in zip(unknown, chunks.map(_plan_box, unknown), strict=True):
        boxes[chunk] = box
    corners = boxes[np.isfinite(boxes).all(axis=(1, 2))].reshape(-1, 2)
    if not len(corners):
        raise InputError("There is nothing to put on a raster: no point has a position.")
    low, high = _cell_of(corners.min(axis=0), cell), _cell_of(corners.max(axis=0), cell)
    width, height = high - low + 1
    if not width * height * n_layers <= MAX_CELLS:
        raise InputError(
            f"A raster of {width:,.0f} × {height:,.0f} cells in {n_layers} layer(s) is past the "
            f"limit of {MAX_CELLS:,} values. Use larger cells, one scale, or within() first."
        )
    return range(int(low[0]), int(high[0]) + 1), range(int(high[1]), int(low[1]) - 1, -1)


def _bin(
    cell: float, x: range, y: range, positions: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The flat cell number of each finite point, and its values (layer, point)."""
    finite = _finite(positions)
    east, north = positions[finite, :2].T
    cells = (y.start - _cell_of(north, cell)) * len(x) + (_cell_of(east, cell) - x.start)
    return cells.astype(np.int32), np.atleast_2d(values[finite].T)


def _gather(
    chunks: Chunks, values: xr.Variable, statistic: str, cell: float, x: range, y: range
) -> np.ndarray:
    combine, start = _STATISTICS[statistic]
    shape = (math.prod(values.shape[1:]), len(y) * len(x))
    grid, counts = np.full(shape, start), np.zeros(shape, np.int64)
    everything = range(len(chunks.lower))
    for _, (cells, layers) in chunks.map(partial(_bin, cell, x, y), everything, values):
        for total, count, layer in zip(grid, counts, layers, strict=True):
            known = ~np.isnan(layer)
            combine.at(total, cells[known], layer[known].astype(float))
            np.add.at(count, cells[known], 1)
    grid[counts == 0] = np.nan
    if statistic == "mean":
        grid /= counts
    return (counts if statistic == "count" else grid).reshape(*values.shape[1:], len(y), len(x))


def _coordinates(
    ds: xr.Dataset, units: dict[str, str], cell: float, x: range, y: range
) -> dict[str, xr.Variable]:
    """Cell centres, and the coordinate system in the form that GDAL and rioxarray read."""
    coords: dict[str, xr.Variable] = {
        name: xr.Variable(
            name,
            (np.array(numbers) + 0.5) * cell,
            {
                "axis": name.upper(),
                "standard_name": f"projection_{name}_coordinate",
                "long_name": name,
            }
            | units,
        )
        for name, numbers in (("y", y), ("x", x))
    }
    if "spatial_ref" in ds.variables:
        transform = (x.start * cell, cell, 0, (y.start + 1) * cell, 0, -cell)
        attrs = ds["spatial_ref"].attrs | {"GeoTransform": " ".join(map(str, transform))}
        coords["spatial_ref"] = xr.Variable((), 0, attrs)
    return coords
