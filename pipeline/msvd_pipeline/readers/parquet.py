"""Parquet, through Arrow. Lists of numbers, such as embeddings, are 2-D fields."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from msvd.errors import InputError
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

_FORMAT = "Parquet"
# Without a buffer size, Arrow loads a whole row group to read its first rows.
_open = functools.partial(pq.ParquetFile, buffer_size=1 << 18, pre_buffer=False)


@dataclass(kw_only=True)
class _ParquetTable(Table):
    location: str

    def reader(self, start: int, stop: int) -> Reader:
        return functools.partial(_read, self.location, self.pieces(start, stop), self.fields)


def open_table(location: str, options: ReadOptions) -> Table:
    label = redact(location)
    with open_file(location, _FORMAT) as file:
        parquet = _open(file)
        groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
        batches = itertools.islice(parquet.iter_batches(SAMPLE_ROWS, use_threads=False), 1)
        sample = _flat(pa.Table.from_batches(batches, parquet.schema_arrow))
        gapped = _columns_with_gaps(groups)
        found = {n: _column(sample[n], n in gapped) for n in sample.column_names}
        metadata = parquet.schema_arrow.metadata or {}
    warn_left_out(label, [name for name, column in found.items() if column is None])
    return _ParquetTable(
        label=label,
        format=_FORMAT,
        n_rows=sum(group.num_rows for group in groups),
        fields=carried_fields(label, {name: column for name, column in found.items() if column}),
        crs=metadata.get(b"crs", b"").decode() or None,
        starts=[0, *itertools.accumulate(group.num_rows for group in groups[:-1])],
        location=location,
    )


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _columns_with_gaps(groups: list[pq.RowGroupMetaData]) -> set[str]:
    chunks = (group.column(i) for group in groups for i in range(group.num_columns))
    return {
        chunk.path_in_schema.partition(".list.")[0]
        for chunk in chunks
        if not (chunk.is_stats_set and chunk.statistics.null_count == 0)
    }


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


def _read(location: str, groups: range, types: dict[str, Column], rows: int) -> Iterator[Fields]:
    with open_file(location, _FORMAT) as file:
        for batch in _open(file).iter_batches(rows, row_groups=list(groups)):
            table = _flat(pa.Table.from_batches([batch]))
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
