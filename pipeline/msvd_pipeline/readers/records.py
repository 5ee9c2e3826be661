"""Fixed-size binary records after a header, as .npy, PLY and PCD files hold them."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.table import Column, Fields, Reader, Table


@dataclass(kw_only=True)
class RecordTable(Table):
    location: str
    offset: int
    record: np.dtype

    def reader(self, start: int, stop: int) -> Reader:
        return functools.partial(self._read, start, stop)

    def _read(self, start: int, stop: int, rows: int) -> Iterator[Fields]:
        with open_file(self.location, self.format) as file:
            file.seek(self.offset + start * self.record.itemsize)
            for first, last in self.strides(start, stop, rows):
                records = read_array(file, self.record, last - first)
                yield {name: records[name] for name in self.record.names or ()}


def read_array(file: BinaryIO, dtype: np.dtype, count: int) -> np.ndarray:
    raw = np.empty(count * dtype.itemsize, np.uint8)
    if file.readinto(raw) < raw.size:  # type: ignore[attr-defined]
        raise EOFError("it ends early")
    return raw.view(dtype)


def record_fields(record: np.dtype) -> dict[str, Column]:
    return {name: Column(record[name].base, record[name].shape) for name in record.names or ()}


def check_length(
    file: BinaryIO, offset: int, record_size: int, n_rows: int, end: int | None = None
) -> None:
    """Refuse a file with fewer or more records than it declares. Other data begin at `end`."""
    size = file.seek(0, os.SEEK_END)
    held = max(size - offset, 0) // record_size
    if held > n_rows:
        held = max((min(end or size, size) - offset) // record_size, n_rows)
        file.seek(offset + n_rows * record_size)
        if not any(file.read(record_size)):  # padding, which PCL adds
            return
    if held != n_rows:
        raise ValueError(miscount(n_rows, held))


def miscount(declared: int, held: int | str) -> str:
    return f"its header declares {declared} points, but it holds {held}"
