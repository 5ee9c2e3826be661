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
from msvd_pipeline.readers.text.stream import Bookmark, TextFile

# From here on, float32 steps by a thousandth or more.
_SURVEY_COORDINATE = 2**13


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
    indices = {name: np.ravel(place).tolist() for name, place in places.items()}
    axes = [i for name in fields if role(name) for i in indices[name]]
    dialect = Dialect(WHITESPACE, ".", (True,) * len(kinds))
    scan = Scan(
        TextFile(location), dialect, kinds, [Bookmark(offset, line)], options.in_memory, axes
    )
    scan.run(None if ends_file else line + n_rows)
    if scan.faults:
        fault = next(iter(scan.faults.values()))
        raise InputError(f"{label}, {fault} is not a number. Correct it, or export the file again.")
    if scan.n_rows != n_rows:
        raise damaged(location, facts["format"], miscount(n_rows, scan.n_rows))
    wide_axes = any(_needs_doubles(*scan.ranges.get(i, (0, 0))) for i in axes)
    # Writers print more than the types that they declare can hold. What is printed counts.
    for name, (dtype, shape) in fields.items():
        if dtype.kind == "f":
            fits = not (wide_axes and role(name))
        else:
            fits = all(_fits_integer(scan, i, dtype) for i in indices[name])
        if not fits:
            written = np.result_type(*(scan.column(i).dtype for i in indices[name]))
            fields[name] = Column(written, shape)
    return TextTable(fields=fields, scan=scan, places=places, **facts)


def _fits_integer(scan: Scan, index: int, dtype: np.dtype) -> bool:
    low, high = scan.ranges.get(index, (0, 0))
    return (
        scan.kinds[index] == "int64" and np.iinfo(dtype).min <= low <= high <= np.iinfo(dtype).max
    )


def _needs_doubles(low: float, high: float) -> bool:
    """Whether an axis lies far from the origin, for its extent or as survey coordinates do."""
    return max(-low, high) > min(100 * (high - low) or np.inf, _SURVEY_COORDINATE)
