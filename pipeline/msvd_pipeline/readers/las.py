"""LAS, LAZ and COPC, through laspy."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import laspy
import numpy as np

from msvd.kernels.parallel import spans
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.las_header import declared_crs, pack_header
from msvd_pipeline.readers.laz_chunks import USUAL_CHUNK, Chunk, chunking, decompress
from msvd_pipeline.readers.records import check_length
from msvd_pipeline.readers.table import (
    Column,
    Fields,
    Reader,
    ReadOptions,
    Table,
    carried_fields,
    distinct,
)
from msvd_pipeline.storage.locations import redact

_KIND = "LAS or LAZ"


@dataclass(kw_only=True)
class _LasTable(Table):
    location: str
    #: Only for chunks of varying size, as in COPC, among which lazrs seeks to the wrong points.
    chunks: list[Chunk]

    def reader(self, start: int, stop: int) -> Reader:
        if isinstance(self.starts, int):
            return functools.partial(_read_span, self.location, start, stop)
        chunks = [self.chunks[i] for i in self.pieces(start, stop)]
        return functools.partial(_read_chunks, self.location, chunks)


def open_table(location: str, options: ReadOptions) -> Table:
    with open_file(location, _KIND) as file:
        header = laspy.LasHeader.read_from(file, read_evlrs=True)
        starts: list[int] | int = 1
        chunks: list[Chunk] = []
        if not header.are_points_compressed:
            start, size = header.offset_to_point_data, header.point_format.size
            check_length(file, start, size, header.point_count, _end_of_points(header))
        else:
            starts, chunks = chunking(file, header)
        empty = _fields(laspy.ScaleAwarePointRecord.zeros(0, header=header))
        fields = {name: Column(values.dtype, values.shape[1:]) for name, values in empty.items()}
        return _LasTable(
            label=redact(location),
            format="LAZ" if header.are_points_compressed else "LAS",
            n_rows=header.point_count,
            fields=carried_fields(redact(location), fields),
            crs=declared_crs(header),
            fixed_axes=("x", "y", "z"),
            origin={"las": [pack_header(header)]},
            starts=starts,
            location=location,
            chunks=chunks,
        )


def _end_of_points(header: laspy.LasHeader) -> int | None:
    """Where extended records or waveforms begin, if the file has any."""
    after = (header.start_of_first_evlr, header.start_of_waveform_data_packet_record)
    return min((at for at in after if at >= header.offset_to_point_data), default=None)


def _read_span(location: str, start: int, stop: int, rows: int) -> Iterator[Fields]:
    with open_file(location, _KIND) as file:
        # lazrs holds the GIL, so its own threads are the only way to use several cores.
        reader = laspy.LasReader(file, closefd=False, read_evlrs=False)
        if start:
            reader.seek(start)
        # Reads that end inside a chunk leave cores idle.
        for first, last in spans(stop - start, rows // USUAL_CHUNK * USUAL_CHUNK or rows):
            yield _fields(reader.read_points(last - first))


def _read_chunks(location: str, chunks: list[Chunk], rows: int) -> Iterator[Fields]:
    with open_file(location, _KIND) as file:
        header = laspy.LasHeader.read_from(file, read_evlrs=False)
        ends = itertools.accumulate(chunk.n_rows for chunk in chunks)
        for _, members in itertools.groupby(chunks, lambda _: (next(ends) - 1) // rows):
            yield _fields(decompress(file, header, list(members)))


def _fields(points: laspy.ScaleAwarePointRecord) -> Fields:
    """Scaled coordinates and every other dimension, with bit fields unpacked."""
    dimensions = list(points.point_format.dimension_names)[3:]
    values = [points.x, points.y, points.z]
    values += [points.array[n] if n in ("x", "y", "z") else points[n] for n in dimensions]
    return dict(zip(distinct(["x", "y", "z", *dimensions]), map(np.asarray, values), strict=True))
