"""What Zarr, HDF5, NetCDF and xarray share: named arrays, some of which describe the points."""

from __future__ import annotations

import json
import posixpath
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers import names
from msvd_pipeline.readers.columns import split_items
from msvd_pipeline.readers.table import Column, Fields, ReadOptions, Table, as_text, carried_fields

_CF_KEYS = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "dtype")
_LIMIT_KEYS = ("valid_range", "valid_min", "valid_max")


@dataclass(frozen=True)
class Array:
    """An array's metadata. `dims` is empty where the format names no dimensions."""

    shape: tuple[int, ...]
    dtype: np.dtype
    dims: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def packing(self) -> dict[str, Any]:
        """The CF attributes that say how stored values differ from true ones."""
        if self.dtype.kind not in "iuf":
            return {}
        found = {key: self.attrs[key] for key in _CF_KEYS + _LIMIT_KEYS if key in self.attrs}
        if " since " in str(self.attrs.get("units")):
            found |= {key: self.attrs[key] for key in ("units", "calendar") if key in self.attrs}
        if self.dtype.kind == "f" and np.isnan(found.get("_FillValue", 0)).all():
            del found["_FillValue"]
        return found


@dataclass(kw_only=True)
class ArrayTable(Table):
    #: Each array's `Array.packing`.
    packing: dict[str, dict[str, Any]]


def as_fields(name: str, stored: np.ndarray, packing: Mapping[str, Any]) -> Fields:
    """An array's true values: as one field, or as the members of its compound type."""
    values = _unpack(stored, packing)
    return {member: values[member] for member in values.dtype.names or ()} or {name: values}


def _unpack(values: np.ndarray, packing: Mapping[str, Any]) -> np.ndarray:
    """Apply CF scaling, masking and time units."""
    if not packing:
        return values
    import xarray as xr

    # xarray would scale in float32 if the factors are, which rounds map coordinates.
    wide = {key: np.float64(packing[key]) for key in _CF_KEYS[:2] if key in packing}
    attrs = {key: value for key, value in packing.items() if key not in _LIMIT_KEYS} | wide
    variable = ([f"d{i}" for i in range(values.ndim)], values, attrs)
    standard = packing.get("calendar", "standard") in (
        "standard",
        "gregorian",
        "proleptic_gregorian",
    )
    true = xr.decode_cf(xr.Dataset({"v": variable}), decode_times=standard)["v"].to_numpy()
    if true.dtype.kind not in "iufM" or not packing.keys() & _LIMIT_KEYS:
        return true
    invalid = _beyond_limits(values, true, packing)
    if true.dtype.kind == "M":
        return np.where(invalid, np.array("NaT", true.dtype), true)
    return np.where(invalid, np.nan, true.astype(np.result_type(true.dtype, np.float32)))


def _beyond_limits(stored: np.ndarray, true: np.ndarray, packing: Mapping[str, Any]) -> np.ndarray:
    """CF's limits are in stored values. Floats for scaled integers can only mean true ones."""
    ends = np.ravel(packing.get("valid_range", []))
    low, high = ends if len(ends) == 2 else (None, None)
    invalid = np.zeros(stored.shape, bool)
    for given, is_beyond in (
        (packing.get("valid_min", low), np.less),
        (packing.get("valid_max", high), np.greater),
    ):
        values, limit = stored, np.asarray(given)
        if limit.dtype.kind not in "iuf" or limit.size != 1:
            continue
        if stored.dtype.kind == "f":
            limit = limit.astype(stored.dtype)
        elif limit.dtype.kind == "f" and true.dtype.kind == "f":
            values = true
        elif str(packing.get("_Unsigned")).lower() == "true":
            unsigned = f"u{stored.itemsize}"
            values, limit = stored.astype(unsigned), limit.astype(unsigned)
        invalid |= is_beyond(values, limit)
    return invalid


def point_arrays(label: str, arrays: Mapping[str, Array], options: ReadOptions) -> dict[str, str]:
    """The paths of the arrays with a row for each point, by the names that they go by."""
    anchor = _anchor(label, arrays, options)
    group, lead = posixpath.dirname(anchor), arrays[anchor]
    return {
        posixpath.basename(path): path
        for path, array in arrays.items()
        if posixpath.dirname(path) == group
        and array.shape[:1] == lead.shape[:1]
        and (not array.dims or not lead.dims or array.dims[0] == lead.dims[0])
    }


def _anchor(label: str, arrays: Mapping[str, Array], options: ReadOptions) -> str:
    """An array that surely has a row for each point."""
    usable = {path: array for path, array in arrays.items() if len(array.shape) in (1, 2)}
    listing = ", ".join(f"{path} {array.shape}" for path, array in list(arrays.items())[:30])
    if options.variable is not None:
        wanted = options.variable.strip("/")
        usable = {p: a for p, a in usable.items() if wanted in (p, posixpath.dirname(p))}
    columns = split_items(options.columns or [])
    leaf = {path: posixpath.basename(path) for path in usable}
    # If the points have a third dimension, as in (batch, point, axis), guess no other array.
    stacked = options.variable is None and any(
        len(a.shape) > 2 and posixpath.basename(p).lower() in names.MATRIX_NAMES
        for p, a in arrays.items()
    )
    guesses = {} if stacked else usable
    for candidates in (
        [path for path in usable if columns and leaf[path] == columns[0]],
        [path for path in usable if leaf[path].lower() in names.MATRIX_NAMES],
        [p for p in usable if names.role(leaf[p]) in ("x", "east", "lon") and _has_y(p, arrays)],
        [p for p, a in guesses.items() if len(a.shape) == 2 and not names.is_attribute(leaf[p])],
        list(guesses),
    ):
        kinds = Counter((posixpath.dirname(p), usable[p].shape[0]) for p in candidates)
        if len(kinds) == 1:
            return candidates[0]
        if kinds:
            break
    raise InputError(
        f"{label}: it is unclear which arrays hold the points. With --variable, name one of the "
        f"shape (points, axes), or a group with x, y and z. It holds: {listing or 'no arrays'}."
    )


def _has_y(path: str, arrays: Mapping[str, Array]) -> bool:
    x = arrays[path]
    return any(
        names.role(posixpath.basename(other)) in ("y", "north", "lat")
        and (y.shape, y.dims) == (x.shape, x.dims)
        for other, y in arrays.items()
    )


def table_metadata(
    label: str,
    arrays: Mapping[str, Array],
    paths: Mapping[str, str],
    attrs: Mapping[str, Any],
    options: ReadOptions,
    load: Callable[[str], Any],
) -> dict[str, Any]:
    """The arguments of an ArrayTable for the chosen `paths`. `load` reads a small array whole."""
    chosen = {name: arrays[path] for name, path in paths.items()}
    _check_dims(label, chosen)
    fields = {}
    for name, array in chosen.items():
        for member in array.dtype.names or ():
            fields[member] = Column(array.dtype[member].base, array.dtype[member].shape)
        if not array.dtype.names:
            dtype = _unpack(np.zeros(1, array.dtype), array.packing).dtype
            fields[name] = Column(dtype, array.shape[1:])
    matrix = posixpath.basename((options.variable or "").strip("/"))
    units = {name: _units(array, attrs) for name, array in chosen.items()}
    return {
        "label": label,
        "n_rows": next(iter(chosen.values())).shape[0],
        "fields": carried_fields(label, fields),
        "matrix": matrix if matrix in fields and len(fields[matrix].shape) == 1 else None,
        "element_names": _element_names(arrays, paths, load),
        "packing": {name: array.packing for name, array in chosen.items()},
        "crs": _crs(arrays, attrs),
        "units": {name: unit for name, unit in units.items() if isinstance(unit, str)},
        "downward": tuple(
            name
            for name, array in chosen.items()
            if str(array.attrs.get("positive")).lower() == "down"
        ),
        "origin": _origin(attrs),
    }


def _units(array: Array, attrs: Mapping[str, Any]) -> Any:
    implied = {"longitude": "degrees_east", "latitude": "degrees_north"}
    by_name = implied.get(str(array.attrs.get("standard_name")))
    return by_name or array.attrs.get("units", attrs.get("units"))


def _check_dims(label: str, chosen: Mapping[str, Array]) -> None:
    for name, array in chosen.items():
        if len(array.dims) == 2 and names.names_axes(list(array.dims)):
            raise InputError(
                f"{label}: {name} is a grid over {' and '.join(array.dims)}, not a list of points. "
                "Stack it first, as with xarray's stack(point=...).reset_index('point')."
            )
        if array.dims[1:] in (("point",), ("points",)) and array.dims[0] != "point":
            raise InputError(f"{label}: {name} has a column for each point. Transpose it first.")


def _element_names(
    arrays: Mapping[str, Array], paths: Mapping[str, str], load: Callable[[str], Any]
) -> dict[str, tuple[str, ...]]:
    """The names of the columns of each 2-D array whose second dimension has labels."""
    found = {}
    for name, path in paths.items():
        if len(arrays[path].dims) == 2:
            labels = posixpath.join(posixpath.dirname(path), arrays[path].dims[1])
            if labels in arrays and arrays[labels].dtype.kind in "OSUT":
                found[name] = tuple(map(as_text, np.asarray(load(labels))))
    return found


def _crs(arrays: Mapping[str, Array], attrs: Mapping[str, Any]) -> str | None:
    for holder in [*(array.attrs for array in arrays.values() if not array.shape), attrs]:
        for key in ("crs_wkt", "spatial_ref", "crs"):
            if isinstance(holder.get(key), str | int | np.integer) and holder[key]:
                return str(holder[key])
        if "grid_mapping_name" in holder:
            from pyproj import CRS

            return CRS.from_cf(dict(holder)).to_wkt()
    return None


def _origin(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """What `ingest` recorded. Other programs may use an attribute of this name for anything."""
    text = attrs.get("origin")
    return json.loads(text) if isinstance(text, str) and text.startswith('{"frame":') else {}
