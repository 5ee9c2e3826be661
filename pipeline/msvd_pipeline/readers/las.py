"""LAS, LAZ and COPC, through laspy."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import laspy
import numpy as np

from msvd.interface import spans
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.las_header import LasForm, pack_header, read_header
from msvd_pipeline.readers.las_points import PointLayout
from msvd_pipeline.readers.laz_chunks import Chunk, Compression, decompress, find_chunks
from msvd_pipeline.readers.pages import remembering
from msvd_pipeline.readers.records import check_length, read_array
from msvd_pipeline.readers.table import (
    Column,
    Fields,
    Reader,
    ReadOptions,
    Table,
    carried_fields,
)
from msvd_pipeline.storage.locations import is_url, redact

_KIND = "LAS or LAZ"


@dataclass(kw_only=True)
class _LasTable(Table):
    location: str
    layout: PointLayout
    #: The byte at which the points start.
    offset: int
    compression: Compression | None
    #: Empty unless the points are compressed.
    chunks: list[Chunk]

    def reader(self, start: int, stop: int) -> Reader:
        if self.compression is None:
            offset = self.offset + start * self.layout.record.itemsize
            return functools.partial(_read_span, self.location, self.layout, offset, stop - start)
        chunks = [self.chunks[i] for i in self.pieces(start, stop)]
        return functools.partial(_read_chunks, self.location, self.layout, self.compression, chunks)


def open_table(location: str, options: ReadOptions) -> Table:
    with open_file(location, _KIND) as opened:
        file = remembering(opened) if is_url(location) else opened
        header, form = read_header(file, with_extended=True)
        start, compression = header.offset_to_point_data, None
        chunks: list[Chunk] = []
        if header.are_points_compressed:
            compression, chunks = find_chunks(file, header)
        else:
            size = form.layout.record.itemsize
            check_length(file, start, size, header.point_count, _end_of_points(header))
        return _LasTable(
            label=redact(location),
            format="LAZ" if header.are_points_compressed else "LAS",
            n_rows=header.point_count,
            fields=_field_types(form),
            crs=form.crs,
            fixed_axes=("x", "y", "z"),
            bounds=_bounds(file, header, chunks[0].offset if chunks else start),
            origin={"las": [pack_header(header, form)]},
            starts=[0, *itertools.accumulate(c.n_rows for c in chunks[:-1])] if chunks else 1,
            location=location,
            layout=form.layout.on_grid(header),
            offset=start,
            compression=compression,
            chunks=chunks,
        )


@functools.lru_cache(maxsize=32)
def _field_types(form: LasForm) -> dict[str, Column]:
    empty = form.layout.on_grid(form.header).fields(np.empty(0, form.layout.record))
    types = {name: Column(values.dtype, values.shape[1:]) for name, values in empty.items()}
    return carried_fields(_KIND, types)


def _bounds(
    file: BinaryIO, header: laspy.LasHeader, first_point: int
) -> dict[str, tuple[float, float]]:
    """The header's bounds, unless the first point lies outside. LAZ leaves it uncompressed."""
    if not header.point_count:
        return {}
    file.seek(first_point)
    numbers = (header.scales, header.offsets, header.mins, header.maxs)
    first, bounds = struct.unpack("<3i", file.read(12)), {}
    for axis, steps, scale, offset, low, high in zip(
        "xyz", first, *(each.tolist() for each in numbers), strict=True
    ):
        if not low - 2 * abs(scale) <= steps * scale + offset <= high + 2 * abs(scale):
            return {}
        bounds[axis] = low, high
    return bounds


def _end_of_points(header: laspy.LasHeader) -> int | None:
    """Where extended records or waveforms begin, if the file has any."""
    after = (header.start_of_first_evlr, header.start_of_waveform_data_packet_record)
    return min((at for at in after if at >= header.offset_to_point_data), default=None)


def _read_span(
    location: str, layout: PointLayout, offset: int, n_rows: int, rows: int
) -> Iterator[Fields]:
    with open_file(location, _KIND) as file:
        file.seek(offset)
        for first, last in spans(n_rows, rows):
            yield layout.fields(read_array(file, layout.record, last - first))


def _read_chunks(
    location: str, layout: PointLayout, compression: Compression, chunks: list[Chunk], rows: int
) -> Iterator[Fields]:
    with open_file(location, _KIND) as file:
        yield from map(layout.fields, decompress(file, compression, chunks, rows))
