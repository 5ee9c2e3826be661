"""Rows of text below the header of a PLY or PCD file, whose types the header declares."""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers.access import damaged
from msvd_pipeline.readers.names import role
from msvd_pipeline.readers.records import miscount, record_fields
from msvd_pipeline.readers.table import Column, ReadOptions, carried_fields
from msvd_pipeline.readers.text.cells import WHITESPACE, Dialect, Kind
from msvd_pipeline.readers.text.scanning import Scan, TextTable
from msvd_pipeline.readers.text.stream import Stream


def embedded_table(
    location: str,
    offset: int,
    line: int,
    record: np.dtype,
    options: ReadOptions,
    ends_file: bool = True,
    **facts: Any,
) -> TextTable:
    """`facts` are arguments of the Table: its label, format and number of rows at least."""
    label, n_rows = facts["label"], facts["n_rows"]
    fields = carried_fields(label, record_fields(record))
    places: dict[str, int | list[int]] = {}
    kinds: list[Kind] = []
    for name, column in fields.items():
        count = column.shape[0] if column.shape else 1
        places[name] = list(range(len(kinds), len(kinds) + count)) if column.shape else len(kinds)
        kinds += ["float64" if column.dtype.kind == "f" else "int64"] * count
    dialect = Dialect(WHITESPACE, ".", (True,) * len(kinds))
    scan = Scan(Stream(location), dialect, kinds, [offset], [line], options.in_memory)
    scan.run(None if ends_file else n_rows)
    if scan.faults:
        fault = next(iter(scan.faults.values()))
        raise InputError(f"{label}, {fault} is not a number. Correct it, or export the file again.")
    if scan.n_rows != n_rows:
        raise damaged(location, facts["format"], miscount(n_rows, scan.n_rows))
    as_written = {
        name: Column(scan.column(np.ravel(places[name])[0]).dtype, column.shape)
        for name, column in fields.items()
    }
    table = TextTable(fields=as_written, scan=scan, places=places, **facts)
    sample = table.sample() if n_rows else {}
    wide_axes = any(_needs_doubles(values) for name, values in sample.items() if role(name))
    for name, column in fields.items():
        if column.dtype.kind == "f":
            keep_wide = wide_axes and role(name) is not None
        else:
            limits, values = np.iinfo(column.dtype), sample.get(name, np.zeros(1, int))
            keep_wide = (
                values.dtype.kind == "f"
                or not limits.min <= values.min() <= values.max() <= limits.max
            )
        if not keep_wide:
            table.fields[name] = column
    return table


def _needs_doubles(values: np.ndarray) -> bool:
    """Writers declare survey coordinates as float and then print all their digits."""
    values = values[np.isfinite(values)]
    return (
        bool(values.size)
        and np.abs(values - values.astype(np.float32)).max() > 1e-5 * np.ptp(values) > 0
    )
