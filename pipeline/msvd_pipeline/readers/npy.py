"""NumPy's .npy files: a 2-D array with a row for each point, or a structured array."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.records import RecordTable, check_length, read_array, record_fields
from msvd_pipeline.readers.table import Fields, ReadOptions, Table, carried_fields
from msvd_pipeline.storage.locations import redact

_FORMAT = "NumPy"
_MATRIX = "points"


@dataclass(kw_only=True)
class _ColumnMajorTable(RecordTable):
    def _read(self, start: int, stop: int, rows: int) -> Iterator[Fields]:
        dtype, (width,) = self.record[0].base, self.record[0].shape
        with open_file(self.location, self.format) as file:
            for first, last in self.strides(start, stop, rows):
                values = np.empty((last - first, width), dtype)
                for column in range(width):
                    file.seek(self.offset + (column * self.n_rows + first) * dtype.itemsize)
                    values[:, column] = read_array(file, dtype, last - first)
                yield {_MATRIX: values}


def open_table(location: str, options: ReadOptions) -> Table:
    label, npy = redact(location), np.lib.format
    with open_file(location, _FORMAT) as file:
        first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, column_major, dtype = read_header(file)
        is_matrix = len(shape) == 2 and shape[1] > 0 and dtype.kind in "biuf"
        if dtype.hasobject or not (is_matrix or (len(shape) == 1 and dtype.names)):
            raise InputError(
                f"{label} holds {dtype} in the shape {shape}. Save real numbers in the shape "
                "(points, axes), or a structured array with a field for each column."
            )
        record = np.dtype([(_MATRIX, dtype, shape[1:])]) if is_matrix else dtype
        offset = file.tell()
        check_length(file, offset, record.itemsize, shape[0])
    return (_ColumnMajorTable if column_major and is_matrix else RecordTable)(
        label=label,
        format=_FORMAT,
        n_rows=shape[0],
        fields=carried_fields(label, record_fields(record)),
        matrix=_MATRIX if is_matrix else None,
        location=location,
        offset=offset,
        record=record,
    )
