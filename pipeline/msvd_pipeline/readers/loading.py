"""Going through a whole cloud in this process: to load it, or to describe it."""

from __future__ import annotations

import contextlib
import inspect
import json
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Never

import numpy as np

from msvd.errors import InputError
from msvd.variables import input_name
from msvd_pipeline.readers.crs import crs_name, grid_mapping
from msvd_pipeline.readers.inputs import Inputs, original_names
from msvd_pipeline.readers.opening import open_tables
from msvd_pipeline.readers.parts import WITHHELD, Batch
from msvd_pipeline.readers.table import Column, Fields, ReadOptions
from msvd_pipeline.storage.retries import retrying

if TYPE_CHECKING:
    import xarray as xr

_MAX_DESCRIBED_VALUES = 60_000_000

logger = logging.getLogger(__name__)


def read(
    path: Any,
    *,
    columns: str | Sequence[str | int] | None = None,
    variable: str | None = None,
    where: str | None = None,
    crs: Any = None,
    to_crs: Any = None,
    local_crs: Any = None,
    accept_missing_chunks: bool = False,
    **unknown: Never,
) -> xr.Dataset:
    """Read a cloud into memory, in coordinates in which a radius is a true length and z is up.

    Parameters
    ----------
    path
        A file, URL, glob or folder, or a list of them, which then form one cloud. Also an array,
        a DataFrame or a Dataset.
    columns
        The coordinates, by name, number, range or pattern, such as "east,north,h" or "0-63". The
        default is to find them by their names.
    variable
        The array or group that holds the coordinates in HDF5, NetCDF or Zarr.
    where
        Keep only the rows that meet a condition, such as "classification == 2".
    crs
        The input's coordinate system, if it names none or a wrong one: a code, WKT, a PROJ string
        or a `pyproj.CRS`. "none" takes the coordinates as they are.
    to_crs
        Reproject to this system, whether or not its lengths are true.
    local_crs
        The projection to compute in. By default one is chosen only for an input that is in
        degrees, is geocentric, or has a scale that is more than 1% off: its UTM zone, if it fits.
    accept_missing_chunks
        Read the chunks that a Zarr input lacks as its fill value.
    **unknown
        Any other keyword is refused, with a list of these.

    Returns
    -------
    xarray.Dataset
        `position`, of shape (point, axis) and type float64, and a variable of shape (point, ...)
        for each other column. A point that is missing or withheld has NaN for its position.
        Where the input gives them, `spatial_ref` holds the coordinate system, and
        `scanner_position` each point's station. Converted coordinates are kept as `original_x`,
        `original_y` and `original_z`. With `where`, the coordinate `row` tells which rows remain.

    Raises
    ------
    InputError
        If the input is damaged, or unclear about its coordinates.

    Examples
    --------
    >>> import msvd, pandas
    >>> track = pandas.DataFrame({"lon": 9.0, "lat": [45, 45.001], "alt": [120, 121], "fix": 4})
    >>> cloud = msvd.read(track)
    >>> cloud.position.values.round().tolist()
    [[500000.0, 4982950.0, 120.0], [500000.0, 4983061.0, 121.0]]
    >>> cloud.attrs["units"], list(cloud.data_vars)
    ('metre', ['fix', 'original_x', 'original_y'])
    """
    import pandas as pd

    if unknown:
        known = list(inspect.signature(read).parameters)[1:-1]
        raise InputError(f"read() has no option {min(unknown)!r}. It takes: {', '.join(known)}.")
    options = ReadOptions(
        columns=columns,
        variable=variable,
        where=where,
        crs=crs,
        to_crs=to_crs,
        local_crs=local_crs,
        accept_missing_chunks=accept_missing_chunks,
        keep_withheld=True,
        in_memory=True,
    )
    tables = open_tables(path, options)
    inputs = retrying(lambda: Inputs(tables, options), tables[0].label)
    # A lone array is read straight into place. Records are unpacked faster in batches.
    is_array = len(tables) == 1 and tables[0].is_array
    rows = inputs.n_rows if is_array else min(table.batch_rows for table in tables)
    batch = retrying(lambda: _load(inputs, rows), tables[0].label)
    cloud = _label(inputs, batch)
    if batch.keep is None:
        return cloud
    kept = np.flatnonzero(batch.keep)
    return cloud.isel(point=kept).assign_coords(point=pd.RangeIndex(len(kept)), row=("point", kept))


def _label(inputs: Inputs, batch: Batch) -> xr.Dataset:
    import pandas as pd
    import xarray as xr

    position, columns, origin = _without_withheld(inputs, batch)
    variables = {
        input_name(name): (("point", *(f"{name}_{i}" for i in range(1, values.ndim))), values)
        for name, values in columns.items()
    }
    units = {"units": inputs.units} if inputs.units else {}
    coords: dict[str, Any] = {
        "position": (("point", "axis"), position, units),
        "point": pd.RangeIndex(inputs.n_rows),
        "axis": list(inputs.axes),
    }
    if inputs.crs:
        coords["spatial_ref"] = ((), 0, grid_mapping(inputs.crs))
    attrs = {**units, "origin": origin}
    if inputs.reprojection:
        logger.info(inputs.reprojection)
        attrs["reprojection"] = inputs.reprojection
    return xr.Dataset(variables, coords, attrs)


def _without_withheld(inputs: Inputs, batch: Batch) -> tuple[np.ndarray, Fields, str]:
    """NaN for the position of withheld points. Their coordinates are kept for exports."""
    position, columns, _ = batch
    flags = columns.get(WITHHELD)
    if flags is None or not (flags == 1).any() or not (rows := inputs.withheld_rows(flags)).any():
        return position, columns, inputs.origin
    origin = json.loads(inputs.origin)
    for axis, name in enumerate(original_names(columns, len(inputs.axes))):
        if axis not in origin["originals"].values():
            columns = columns | {name: position[:, axis].copy()}
            origin["originals"][name] = axis
    return np.where(rows[:, None], np.nan, position), columns, json.dumps(origin)


def _load(inputs: Inputs, rows: int) -> Batch:
    n = inputs.n_rows
    position = np.empty((n, len(inputs.axes)))
    columns = {name: np.empty((n, *c.shape), c.dtype) for name, c in inputs.columns.items()}
    masks, start = [], 0
    for part in inputs.parts(n):
        for batch in part.batches(rows):
            span = slice(start, start := start + len(batch.position))
            masks += [] if batch.keep is None else [batch.keep]
            position = _place(position, span, batch.position)
            columns = {name: _place(columns[name], span, batch.columns[name]) for name in columns}
    return Batch(position, columns, np.concatenate(masks) if masks else None)


def _place(whole: np.ndarray, span: slice, values: np.ndarray) -> np.ndarray:
    if len(values) == len(whole) and values.flags.writeable:
        return values
    whole[span] = values
    return whole


def describe(path: Any, options: ReadOptions | None = None) -> dict[str, Any]:
    """Facts about an input, as JSON. One that `run` would refuse gets a `problem` that says why."""
    options = options or ReadOptions()
    tables = open_tables(path, options)
    first = tables[0]
    facts: dict[str, Any] = {
        "format": ", ".join(dict.fromkeys(table.format for table in tables)),
        "files": len(tables),
        "points": sum(table.n_rows for table in tables),
    }
    try:
        inputs = Inputs(tables, options)
    except InputError as error:
        with contextlib.suppress(InputError):
            if first.crs:
                facts["crs"] = crs_name(first.crs)
        return facts | {"columns": _types(first.fields), "problem": str(error)}
    facts |= {"axes": list(inputs.axes), "units": inputs.units}
    facts["crs"] = inputs.crs and crs_name(inputs.crs)
    if inputs.reprojection:
        facts["reprojection"] = inputs.reprojection
    rows = min(table.batch_rows for table in tables)
    facts |= retrying(lambda: _bounds(inputs, rows), first.label)
    return facts | {"columns": _types(inputs.columns)}


def _types(columns: dict[str, Column]) -> dict[str, str]:
    return {
        name: ("text" if dtype.kind == "T" else str(dtype)) + (f" {list(shape)}" if shape else "")
        for name, (dtype, shape) in columns.items()
    }


def _bounds(inputs: Inputs, rows: int) -> dict[str, Any]:
    """Bounds from the points, since headers can be wrong. Left out for a large cloud."""
    if inputs.n_rows * len(inputs.axes) > _MAX_DESCRIBED_VALUES:
        return {}
    extremes, n_finite = [], 0
    for part in inputs.parts(inputs.n_rows):
        for batch in part.batches(rows):
            finite = batch.position[np.isfinite(batch.position).all(axis=1)]
            n_finite += len(finite)
            extremes += [finite.min(axis=0), finite.max(axis=0)] if len(finite) else []
    facts: dict[str, Any] = {"non_finite_points": inputs.n_rows - n_finite}
    if extremes:
        facts |= {
            "lower": np.min(extremes, axis=0).tolist(),
            "upper": np.max(extremes, axis=0).tolist(),
        }
    return facts
