"""Points in a geometry column of GeoParquet or GeoArrow: in WKB, or as structs or lists."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msvd.errors import InputError

_DEFAULT_CRS = "OGC:CRS84"  # of GeoParquet
_EXTENSIONS = ("geoarrow.point", "geoarrow.wkb", "ogc.wkb")
# PostGIS marks heights, measures and the code of a system by flags in a geometry's type.
_HAS_Z, _HAS_SRID, _FLAGS = 0x8000_0000, 0x2000_0000, 0xE000_0000


class PointColumn(NamedTuple):
    name: str
    n_axes: int

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(f"{self.name}.{axis}" for axis in "xyz"[: self.n_axes])


def find_points(sample: pa.Table) -> tuple[PointColumn | None, str | None]:
    """The primary geometry column if it holds points, and the system that the file declares."""
    name, facts = _declared(sample.schema)
    crs = facts.get("crs")
    crs = json.dumps(crs) if isinstance(crs, dict) else crs or None
    if name is None or name not in sample.column_names:
        return None, crs
    kinds = facts.get("geometry_types") or []
    position = _position(sample[name]) if all(k.startswith("Point") for k in kinds) else None
    if position is None:
        return None, crs
    has_z = "Point Z" in kinds or not np.isnan(position[:, 2]).all()
    return PointColumn(name, 3 if has_z else 2), crs


def _declared(schema: pa.Schema) -> tuple[str | None, dict[str, Any]]:
    if geo := json.loads((schema.metadata or {}).get(b"geo", b"{}")):
        columns = geo.get("columns") or {}
        name = geo.get("primary_column") or next(iter(columns), None)
        return name, {"crs": geo.get("crs", _DEFAULT_CRS)} | columns.get(name, {})
    for field in schema:
        tags = field.metadata or {}
        if getattr(field.type, "extension_name", None) in _EXTENSIONS:
            return field.name, json.loads(field.type.__arrow_ext_serialize__() or "{}")
        if tags.get(b"ARROW:extension:name", b"").decode() in _EXTENSIONS:
            return field.name, json.loads(tags.get(b"ARROW:extension:metadata") or "{}")
    return None, {}


def with_axes(table: pa.Table, geometry: PointColumn | None, label: str) -> pa.Table:
    """The table with a column for each axis in place of the geometry."""
    if geometry is None:
        return table
    position = _position(table[geometry.name])
    if position is None or not np.isnan(position[:, geometry.n_axes :]).all():
        raise InputError(
            f"{label}: the column {geometry.name!r} starts with points of {geometry.n_axes} axes, "
            "but holds other geometries too. Save the points of one kind alone."
        )
    table = table.drop_columns(geometry.name)
    for axis, name in enumerate(geometry.axes):
        table = table.add_column(axis, name, [position[:, axis]])
    return table


def _position(column: pa.ChunkedArray) -> np.ndarray | None:
    """Shape (n, 3), with NaN for what is missing. None unless every geometry is a point."""
    values = column.combine_chunks()
    values = getattr(values, "storage", values)
    position = np.full((len(values), 3), np.nan)
    present = values.is_valid().to_numpy(zero_copy_only=False)
    values, kind = values.drop_null(), values.type
    found: np.ndarray | None = None
    if pa.types.is_struct(kind) and {"x", "y"} <= set(kind.names):
        axes = [values.field(axis) for axis in "xyz" if axis in kind.names]
        found = np.column_stack([axis.to_numpy(zero_copy_only=False) for axis in axes])
    elif pa.types.is_fixed_size_list(kind) and pa.types.is_floating(kind.value_type):
        found = values.flatten().to_numpy(zero_copy_only=False).reshape(-1, kind.list_size)
        found = found[:, : 2 if kind.value_field.name == "xym" else 3]
    elif kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        found = _from_wkb(values.cast(pa.large_binary()))
    if found is None:
        return None
    position[present, : found.shape[1]] = found
    return position


def _from_wkb(values: pa.Array) -> np.ndarray | None:
    """Geometries of one length and one head are decoded together."""
    position = np.full((len(values), 3), np.nan)
    lengths = pc.binary_length(values).to_numpy()
    for length in np.unique(lengths).tolist():
        if length < 21:
            return None
        rows = np.flatnonzero(lengths == length)
        alike = (values if len(rows) == len(values) else values.take(rows)).cast(pa.binary(length))
        data = np.frombuffer(
            alike.buffers()[1], np.uint8, len(rows) * length, alike.offset * length
        ).reshape(-1, length)
        while len(rows):
            same = (data[:, :5] == data[0, :5]).all(axis=1)
            order = "<" if data[0, 0] else ">"
            code = int(np.frombuffer(data[0, 1:5].tobytes(), f"{order}u4")[0])
            dimensions, shape = divmod(code & ~_FLAGS, 1000)
            n_axes = 3 if code & _HAS_Z or dimensions in (1, 3) else 2
            start = 9 if code & _HAS_SRID else 5
            if shape != 1 or length < start + 8 * n_axes:
                return None
            numbers = np.ascontiguousarray(data[same, start : start + 8 * n_axes])
            position[rows[same], :n_axes] = numbers.view(f"{order}f8")
            rows, data = rows[~same], data[~same]
    return position
