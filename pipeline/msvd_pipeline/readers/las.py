"""LAS, LAZ and COPC, through laspy."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import laspy
import numpy as np

from msvd.interface import spans
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.las_header import LasForm, pack_header, read_header, read_header_and_form
from msvd_pipeline.readers.laz_chunks import Chunk, decompress, find_chunks
from msvd_pipeline.readers.pages import remembering
from msvd_pipeline.readers.records import check_length, read_array
from msvd_pipeline.readers.table import (
    Column,
    Fields,
    Reader,
    ReadOptions,
    Table,
    carried_fields,
    distinct,
)
from msvd_pipeline.storage.locations import is_url, redact

_KIND = "LAS or LAZ"


@dataclass(kw_only=True)
class _LasTable(Table):
    location: str
    #: Empty unless the points are compressed.
    chunks: list[Chunk]

    def reader(self, start: int, stop: int) -> Reader:
        if not self.chunks:
            return functools.partial(_read_span, self.location, start, stop)
        chunks = [self.chunks[i] for i in self.pieces(start, stop)]
        return functools.partial(_read_chunks, self.location, chunks)


def open_table(location: str, options: ReadOptions) -> Table:
    with open_file(location, _KIND) as opened:
        file = remembering(opened) if is_url(location) else opened
        header, form = read_header_and_form(file, with_extended=True)
        chunks: list[Chunk] = []
        if header.are_points_compressed:
            chunks = find_chunks(file, header)
        else:
            start, size = header.offset_to_point_data, header.point_format.size
            check_length(file, start, size, header.point_count, _end_of_points(header))
        return _LasTable(
            label=redact(location),
            format="LAZ" if header.are_points_compressed else "LAS",
            n_rows=header.point_count,
            fields=_field_types(form),
            crs=form.crs,
            fixed_axes=("x", "y", "z"),
            bounds=_bounds(file, header, chunks[0].offset if chunks else None),
            origin={"las": [pack_header(header, form)]},
            starts=[0, *itertools.accumulate(c.n_rows for c in chunks[:-1])] if chunks else 1,
            location=location,
            chunks=chunks,
        )


@functools.lru_cache(maxsize=32)
def _field_types(form: LasForm) -> dict[str, Column]:
    empty = _fields(laspy.ScaleAwarePointRecord.zeros(0, header=form.header))
    types = {name: Column(values.dtype, values.shape[1:]) for name, values in empty.items()}
    return carried_fields(_KIND, types)


def _bounds(
    file: BinaryIO, header: laspy.LasHeader, first_chunk: int | None
) -> dict[str, tuple[float, float]]:
    """The header's bounds, unless the first point lies outside. LAZ leaves it uncompressed."""
    if not header.point_count:
        return {}
    file.seek(first_chunk or header.offset_to_point_data)
    first = read_array(file, np.dtype("<i4"), 3) * header.scales + header.offsets
    slack = 2 * np.abs(header.scales)
    if not ((header.mins - slack <= first) & (first <= header.maxs + slack)).all():
        return {}
    return dict(zip("xyz", zip(header.mins, header.maxs, strict=True), strict=True))


def _end_of_points(header: laspy.LasHeader) -> int | None:
    """Where extended records or waveforms begin, if the file has any."""
    after = (header.start_of_first_evlr, header.start_of_waveform_data_packet_record)
    return min((at for at in after if at >= header.offset_to_point_data), default=None)


def _read_span(location: str, start: int, stop: int, rows: int) -> Iterator[Fields]:
    with open_file(location, _KIND) as file:
        header = read_header(file)
        layout = header.point_format
        file.seek(header.offset_to_point_data + start * layout.size)
        for first, last in spans(stop - start, rows):
            records = read_array(file, layout.dtype(), last - first)
            yield _fields(
                laspy.ScaleAwarePointRecord(records, layout, header.scales, header.offsets)
            )


def _read_chunks(location: str, chunks: list[Chunk], rows: int) -> Iterator[Fields]:
    with open_file(location, _KIND) as file:
        yield from map(_fields, decompress(file, read_header(file), chunks, rows))


def _fields(points: laspy.ScaleAwarePointRecord) -> Fields:
    """Scaled coordinates and every other dimension, with bit fields unpacked."""
    dimensions = list(points.point_format.dimension_names)[3:]
    values = [points.x, points.y, points.z]
    values += [points.array[n] if n in ("x", "y", "z") else points[n] for n in dimensions]
    return dict(zip(distinct(["x", "y", "z", *dimensions]), map(np.asarray, values), strict=True))
