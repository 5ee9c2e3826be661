"""Going through a whole cloud in this process: to load it, or to describe it."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from msvd.errors import InputError
from msvd.variables import input_name
from msvd_pipeline.readers.crs import crs_name, grid_mapping
from msvd_pipeline.readers.inputs import Inputs
from msvd_pipeline.readers.opening import open_tables
from msvd_pipeline.readers.parts import Batch
from msvd_pipeline.readers.table import Column, ReadOptions, Table

_BATCH_BYTES = 32 << 20
# Plain records are unpacked fastest in batches that stay in the processor's cache.
_RECORD_BATCH_BYTES = 256 << 10
_MAX_DESCRIBED_VALUES = 60_000_000


def read(path: Any, **options: Any) -> xr.Dataset:
    """Read a cloud into memory: `position(point, axis)` and the input's other columns.

    `path` is a file, a URL, a glob, a folder, or a list of them. The options are `columns`,
    `variable`, `where`, `crs`, `to_crs` and `accept_missing_chunks`. Rows that `where` leaves out
    are dropped; the coordinate `row` then tells which ones remain.
    """
    known = [option.name for option in dataclasses.fields(ReadOptions)]
    known = [name for name in known if name not in ("in_memory", "keep_withheld")]
    if unknown := sorted(set(options) - set(known)):
        raise InputError(f"read() has no option {unknown[0]!r}. It takes: {', '.join(known)}.")
    chosen = ReadOptions(**options, in_memory=True)
    tables = open_tables(path, chosen)
    inputs = Inputs(tables, chosen)
    # A lone array is read straight into place. Records are unpacked faster in batches.
    is_array = len(tables) == 1 and tables[0].format in ("NumPy", "HDF5", "Zarr")
    rows = inputs.n_rows if is_array else min(map(_batch_rows, tables))
    position, columns, keep = _load(inputs, rows)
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
    cloud = xr.Dataset(variables, coords, {**units, "origin": inputs.origin})
    if keep is None:
        return cloud
    kept = np.flatnonzero(keep)
    return cloud.isel(point=kept).assign_coords(point=pd.RangeIndex(len(kept)), row=("point", kept))


def _batch_rows(table: Table) -> int:
    values = sum(int(np.prod(column.shape)) for column in table.fields.values())
    size = _RECORD_BATCH_BYTES if table.format in ("PLY", "PCD") else _BATCH_BYTES
    return max(size // (4 * max(values, 1)), 1)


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
    return (
        facts | _bounds(inputs, min(map(_batch_rows, tables))) | {"columns": _types(inputs.columns)}
    )


def _types(columns: dict[str, Column]) -> dict[str, str]:
    return {
        name: ("text" if dtype.kind == "T" else str(dtype)) + (f" {list(shape)}" if shape else "")
        for name, (dtype, shape) in columns.items()
    }


def _bounds(inputs: Inputs, rows: int) -> dict[str, Any]:
    """Bounds from the points themselves, since headers lie; so only of clouds quick to read."""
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
