"""Parquet and Feather, through Arrow. Lists of numbers, such as embeddings, are 2-D fields."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from msvd.errors import InputError
from msvd_pipeline.readers import geoarrow, names
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.table import (
    SAMPLE_ROWS,
    TEXT,
    Column,
    Fields,
    Reader,
    ReadOptions,
    Table,
    carried_fields,
    warn_left_out,
)
from msvd_pipeline.storage.locations import redact

_KIND = "Parquet or Feather"


class _Parquet:
    format = "Parquet"

    def __init__(self, file: BinaryIO) -> None:
        # Without a buffer size, Arrow loads a whole row group to read its first rows.
        self.file = pq.ParquetFile(file, buffer_size=1 << 18, pre_buffer=False)
        self.schema = self.file.schema_arrow

    def batches(self, groups: range, rows: int, threads: bool = True) -> Iterator[pa.RecordBatch]:
        return self.file.iter_batches(rows, row_groups=list(groups), use_threads=threads)

    def summary(self) -> tuple[list[int], set[str], dict[str, tuple[float, float]]]:
        """The rows of each group, the columns that may have gaps, and the bounds of floats."""
        groups = [self.file.metadata.row_group(i) for i in range(self.file.num_row_groups)]
        gapped = set()
        ends: dict[str, list[Any]] = {}
        for chunk in (g.column(i) for g in groups if g.num_rows for i in range(g.num_columns)):
            name, known = chunk.path_in_schema, chunk.statistics if chunk.is_stats_set else None
            if not (known and known.null_count == 0):
                gapped.add(name.partition(".list.")[0])
            if chunk.physical_type in ("FLOAT", "DOUBLE"):
                pair = [known.min, known.max] if known and known.has_min_max else [np.nan]
                ends.setdefault(name, []).extend(pair)
        bounds = {n: (min(each), max(each)) for n, each in ends.items() if not np.isnan(each).any()}
        return [group.num_rows for group in groups], gapped, bounds


class _Feather:
    format = "Feather"

    def __init__(self, file: BinaryIO) -> None:
        self.file = pa.ipc.open_file(file)
        self.schema = self.file.schema

    def batches(self, groups: range, rows: int, threads: bool = True) -> Iterator[pa.RecordBatch]:
        for batch in self._stored(groups):
            batch.validate(full=True)  # Arrow trusts the offsets in a file
            yield batch

    def _stored(self, groups: range) -> Iterator[pa.RecordBatch]:
        """The batches of these numbers, or without any, all."""
        return map(self.file.get_batch, groups or range(self.file.num_record_batches))

    def summary(self) -> tuple[list[int], set[str], dict[str, tuple[float, float]]]:
        """Feather records no statistics, so its batches are read for them."""
        counts, gapped = [], set()
        for batch in self.batches(range(0), 0):
            table = _flat(pa.Table.from_batches([batch]))
            counts.append(len(table))
            gapped |= {name for name in table.column_names if _has_gaps(table[name])}
        return counts, gapped, {}


class _ArrowStream(_Feather):
    """As Hugging Face saves datasets. It has no index of its batches, so it is one part."""

    format = "Arrow"

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.schema = pa.ipc.open_stream(file).schema

    def _stored(self, groups: range) -> Iterator[pa.RecordBatch]:
        self.file.seek(0)
        return iter(pa.ipc.open_stream(self.file))

    def summary(self) -> tuple[list[int], set[str], dict[str, tuple[float, float]]]:
        counts, gapped, bounds = super().summary()
        return [sum(counts)], gapped, bounds


def _open(file: BinaryIO) -> _Parquet | _Feather:
    start = file.read(6)
    file.seek(0)
    if start.startswith(b"\xff" * 4):
        return _ArrowStream(file)
    return _Feather(file) if start == b"ARROW1" else _Parquet(file)


@dataclass(kw_only=True)
class _ArrowTable(Table):
    location: str
    geometry: geoarrow.PointColumn | None

    def reader(self, start: int, stop: int) -> Reader:
        groups = self.pieces(start, stop)
        return functools.partial(_read, self.location, groups, self.fields, self.geometry)


def open_table(location: str, options: ReadOptions) -> Table:
    label = redact(location)
    with open_file(location, _KIND) as file:
        opened = _open(file)
        counts, gapped, bounds = opened.summary()
        batches = filter(len, opened.batches(range(len(counts)), SAMPLE_ROWS, threads=False))
        sample = pa.Table.from_batches(itertools.islice(batches, 1), opened.schema)[:SAMPLE_ROWS]
        geometry, crs = geoarrow.find_points(sample)
        sample = _flat(geoarrow.with_axes(sample, geometry, label))
        found = {n: _column(sample[n], n in gapped) for n in sample.column_names}
        crs = crs or (opened.schema.metadata or {}).get(b"crs", b"").decode() or None
    warn_left_out(label, [name for name, column in found.items() if column is None])
    fields = carried_fields(label, {name: column for name, column in found.items() if column})
    return _ArrowTable(
        label=label,
        format=opened.format,
        n_rows=sum(counts),
        fields=fields,
        crs=crs,
        fixed_axes=_geometry_axes(geometry, fields),
        bounds=bounds,
        starts=[0, *itertools.accumulate(counts[:-1])],
        location=location,
        geometry=geometry,
    )


def _geometry_axes(
    geometry: geoarrow.PointColumn | None, fields: dict[str, Column]
) -> tuple[str, ...]:
    """Flat points often have their height in a column beside them."""
    if geometry is None:
        return ()
    numeric = [name for name, each in fields.items() if each.dtype.kind in "iuf" and not each.shape]
    heights = [name for role in names.VERTICAL for name in numeric if names.role(name) == role]
    return (*geometry.axes, *heights)[:3]


def _has_gaps(values: pa.ChunkedArray) -> bool:
    is_list = hasattr(values.type, "value_field") and not pa.types.is_map(values.type)
    return bool(values.null_count or (is_list and pc.list_flatten(values).null_count))


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _list_lengths(values: pa.ChunkedArray) -> list[int]:
    return pc.unique(pc.list_value_length(values)).drop_null().to_pylist()


def _column(values: pa.ChunkedArray, has_gaps: bool) -> Column | None:
    kind = values.type
    shape: tuple[int, ...] = ()
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    elif hasattr(kind, "value_field") and not pa.types.is_map(kind):
        lengths = _list_lengths(values)
        if len(lengths) != 1 or pa.types.is_nested(kind.value_type) or not lengths[0]:
            return None
        kind, shape = kind.value_type, tuple(lengths)
    if kind in (pa.string(), pa.large_string(), pa.string_view()) or pa.types.is_time(kind):
        return Column(TEXT, shape)
    if pa.types.is_temporal(kind):
        return Column(np.dtype("m8[ns]" if pa.types.is_duration(kind) else "M8[ns]"), shape)
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return Column(np.dtype(np.float64), shape)
    if not pa.types.is_primitive(kind):
        return None
    dtype = np.dtype(kind.to_pandas_dtype())
    return Column(np.result_type(dtype, np.float32) if has_gaps else dtype, shape)


def _read(
    location: str,
    groups: range,
    types: dict[str, Column],
    geometry: geoarrow.PointColumn | None,
    rows: int,
) -> Iterator[Fields]:
    with open_file(location, _KIND) as file:
        for batch in _open(file).batches(groups, rows):
            table = pa.Table.from_batches([batch])
            table = _flat(geoarrow.with_axes(table, geometry, redact(location)))
            yield {name: _values(location, name, table[name], types[name]) for name in types}


def _values(location: str, name: str, values: pa.ChunkedArray, column: Column) -> np.ndarray:
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if column.shape:
        if _list_lengths(values) not in ([], [*column.shape]):
            raise InputError(
                f"{redact(location)}: the lists in {name!r} differ in length. "
                f"Give each {column.shape[0]} values, or drop the column."
            )
        flat = _values(location, name, pc.list_flatten(values), Column(column.dtype))
        if not values.null_count:
            return flat.reshape(-1, *column.shape)
        rows = np.full(
            (len(values), *column.shape), "" if column.dtype == TEXT else np.nan, column.dtype
        )
        rows[values.is_valid().to_numpy()] = flat.reshape(-1, *column.shape)
        return rows
    if column.dtype.kind == "f" and not pa.types.is_floating(values.type):
        try:
            values = values.cast(pa.float64())
        except pa.ArrowInvalid:
            raise InputError(
                f"{redact(location)}: the column {name!r} may have gaps, and holds integers too "
                "large for the floats that those need. Save it as text, or drop it."
            ) from None
    return values.to_numpy()
