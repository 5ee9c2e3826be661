"""LAS, LAZ and COPC, through laspy."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import laspy
import lazrs
import numpy as np

from msvd.kernels.parallel import spans
from msvd_pipeline.locations import redact
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.las_header import declared_crs, pack_header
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

_KIND = "LAS or LAZ"
_USUAL_CHUNK = 50_000


class _Chunk(NamedTuple):
    n_rows: int
    n_bytes: int
    offset: int


@dataclass(kw_only=True)
class _LasTable(Table):
    location: str
    #: Only for chunks of varying size, as in COPC, among which lazrs seeks to the wrong points.
    chunks: list[_Chunk]

    def reader(self, start: int, stop: int) -> Reader:
        if isinstance(self.starts, int):
            return functools.partial(_read_span, self.location, start, stop)
        chunks = [self.chunks[i] for i in self.pieces(start, stop)]
        return functools.partial(_read_chunks, self.location, chunks)


def open_table(location: str, options: ReadOptions) -> Table:
    with open_file(location, _KIND) as file:
        header = laspy.LasHeader.read_from(file, read_evlrs=True)
        starts: list[int] | int = 1
        chunks: list[_Chunk] = []
        if not header.are_points_compressed:
            size = header.point_format.size
            check_length(file, header.offset_to_point_data, size, header.point_count)
        elif header.point_count:
            starts, chunks = _chunking(file, header)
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


def _compression_record(header: laspy.LasHeader) -> bytes:
    return header.vlrs.get("LasZipVlr")[0].record_data


def _chunking(file: BinaryIO, header: laspy.LasHeader) -> tuple[list[int] | int, list[_Chunk]]:
    """Where reading can start. The table of chunks ends the file, so this finds truncation too."""
    record = _compression_record(header)
    if record[0] == 1:  # the first LASzip wrote one stream, without chunks
        return header.point_count, []
    compression = lazrs.LazVlr(record)
    file.seek(header.offset_to_point_data)
    sizes = lazrs.read_chunk_table(file, compression)
    if sum(n_rows for n_rows, _ in sizes) < header.point_count:
        raise EOFError(f"it holds fewer than the {header.point_count} points of its header")
    if not compression.uses_variable_size_chunks():
        return compression.chunk_size(), []
    offsets = itertools.accumulate((n for _, n in sizes), initial=header.offset_to_point_data + 8)
    chunks = [_Chunk(n, size, at) for (n, size), at in zip(sizes, offsets, strict=False) if n]
    return [0, *itertools.accumulate(chunk.n_rows for chunk in chunks[:-1])], chunks


def _read_span(location: str, start: int, stop: int, rows: int) -> Iterator[Fields]:
    with open_file(location, _KIND) as file:
        # lazrs holds the GIL, so its own threads are the only way to use several cores.
        reader = laspy.LasReader(file, closefd=False, read_evlrs=False)
        if start:
            reader.seek(start)
        # Reads that end inside a chunk leave cores idle.
        for first, last in spans(stop - start, rows // _USUAL_CHUNK * _USUAL_CHUNK or rows):
            yield _fields(reader.read_points(last - first))


def _read_chunks(location: str, chunks: list[_Chunk], rows: int) -> Iterator[Fields]:
    with open_file(location, _KIND) as file:
        header = laspy.LasHeader.read_from(file, read_evlrs=False)
        ends = itertools.accumulate(chunk.n_rows for chunk in chunks)
        for _, members in itertools.groupby(chunks, lambda _: (next(ends) - 1) // rows):
            group, compressed = list(members), bytearray()
            for chunk in group:
                file.seek(chunk.offset)
                compressed += file.read(chunk.n_bytes)
            points = laspy.ScaleAwarePointRecord.zeros(sum(c.n_rows for c in group), header=header)
            lazrs.decompress_points_with_chunk_table(
                bytes(compressed),
                _compression_record(header),
                points.array.view(np.uint8),
                [chunk[:2] for chunk in group],
            )
            yield _fields(points)


def _fields(points: laspy.ScaleAwarePointRecord) -> Fields:
    """Scaled coordinates and every other dimension, with bit fields unpacked."""
    dimensions = list(points.point_format.dimension_names)[3:]
    values = [points.x, points.y, points.z]
    values += [points.array[n] if n in ("x", "y", "z") else points[n] for n in dimensions]
    return dict(zip(distinct(["x", "y", "z", *dimensions]), map(np.asarray, values), strict=True))
