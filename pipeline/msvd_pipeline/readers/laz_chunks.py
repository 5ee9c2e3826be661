"""The chunks of a LAZ file. lazrs allocates what is declared, so every size is checked first."""

from __future__ import annotations

import functools
import io
import itertools
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import laspy
import lazrs
import numpy as np

from msvd.interface import spans
from msvd_pipeline.readers.records import miscount

USUAL_CHUNK = 50_000

# LASzip's compressors. The first wrote one stream, without chunks.
_UNCHUNKED, _POINTWISE, _LAYERED = 1, 2, 3
# Of LASzip's record: the compressor, the points in a chunk, and the number of items in a point.
_SETTINGS = struct.Struct("<H10xI16xH")
_ITEM = struct.Struct("<HHH")
#: For each type of item, its bytes and its layers. Extra bytes are of any number, a layer each.
_ITEMS = {6: (20, 0), 7: (8, 0), 8: (6, 0), 9: (29, 0), 10: (30, 9), 11: (6, 1), 12: (8, 2)}
_ITEMS[13] = (29, 1)
_EXTRA, _LAYERED_EXTRA = 0, 14
# What an encoder may write without a point: offsets, and a table with no entries.
_EMPTY_BYTES = 32
# Even identical points take more than a bit for every few hundred.
_MOST_ROWS_A_BYTE = 4000
# A chunk of more is decoded piece by piece, on one core.
_MOST_ROWS_AT_ONCE = 1_000_000
# The last point of a chunk needs some of so many bytes at its end.
_TAIL_BYTES = 8


class Chunk(NamedTuple):
    n_rows: int
    n_bytes: int
    offset: int
    #: The file's count of points, where only decoding this chunk can show that it is too low.
    doubted_count: int = 0


class Compression(NamedTuple):
    """LASzip's `record`, and what it says."""

    record: bytes
    compressor: int
    n_layers: int
    point_size: int


@functools.lru_cache(maxsize=32)
def _compression(record: bytes, point_size: int) -> Compression:
    if len(record) < _SETTINGS.size:
        raise ValueError("it is compressed, but lacks LASzip's record that says how")
    compressor, chunk_rows, n_items = _SETTINGS.unpack_from(record)
    listed = record[_SETTINGS.size :][: n_items * _ITEM.size]
    items = list(_ITEM.iter_unpack(listed)) if len(listed) == n_items * _ITEM.size else []
    shapes = [
        (_ITEMS | {_EXTRA: (size, 0), _LAYERED_EXTRA: (size, size)}).get(kind, (0, 0))
        for kind, size, _ in items
    ]
    is_sound = sum(size for _, size, _ in items) == point_size and all(
        0 < size == expected and bool(layers) == (compressor == _LAYERED)
        for (_, size, _), (expected, layers) in zip(items, shapes, strict=True)
    )
    if not is_sound or compressor not in (_UNCHUNKED, _POINTWISE, _LAYERED):
        raise ValueError("LASzip's record does not describe its points")
    if not chunk_rows and compressor != _UNCHUNKED:
        raise ValueError("its chunks would hold 0 points")
    return Compression(record, compressor, sum(layers for _, layers in shapes), point_size)


def find_chunks(file: BinaryIO, header: laspy.LasHeader) -> tuple[Compression, list[Chunk]]:
    """The chunks that hold points. Refuses a count of points that they do not bear out."""
    declared, start = header.point_count, header.offset_to_point_data
    size = file.seek(0, os.SEEK_END)
    end = header.start_of_first_evlr if header.number_of_evlrs else size
    if not declared and end - start <= _EMPTY_BYTES:
        return Compression(b"", _UNCHUNKED, 0, 0), []
    records = header.vlrs.get("LasZipVlr")
    compression = _compression(records[0].record_data if records else b"", header.point_format.size)
    if compression.compressor == _UNCHUNKED:
        chunks = [Chunk(declared, end - start, start)]
    else:
        chunks = _listed_chunks(file, start + 8, compression, size)
        chunks = _with_declared_rows(file, header, compression, chunks)
    if not declared or any(c.n_rows > _MOST_ROWS_A_BYTE * c.n_bytes for c in chunks):
        raise ValueError(miscount(declared, "fewer" if declared else "more"))
    return compression, chunks


def _listed_chunks(file: BinaryIO, start: int, compression: Compression, size: int) -> list[Chunk]:
    point_size = compression.point_size
    table = _integer(file, start - 8, "<q")
    if table == -1:  # a writer that cannot seek puts the offset last
        table = _integer(file, size - 8, "<q")
    if not start <= table <= size - 8:
        raise ValueError(f"its table of chunks would start at byte {table} of {size}")
    n_chunks = _integer(file, table + 4, "<I")
    if n_chunks > (table - start) // point_size + 1:
        raise ValueError(f"it declares {n_chunks} chunks in {table - start} bytes")
    file.seek(start - 8)
    sizes = lazrs.read_chunk_table(file, lazrs.LazVlr(compression.record))
    offsets = list(itertools.accumulate((n_bytes for _, n_bytes in sizes), initial=start))
    if offsets[-1] > table:
        raise ValueError("its table of chunks lists more bytes than it has")
    chunks = [Chunk(n, n_bytes, at) for (n, n_bytes), at in zip(sizes, offsets, strict=False)]
    return [chunk for chunk in chunks if chunk.n_rows and chunk.n_bytes >= point_size]


def _integer(file: BinaryIO, offset: int, code: str) -> int:
    file.seek(offset)
    return struct.unpack(code, file.read(struct.calcsize(code)))[0]


def _with_declared_rows(
    file: BinaryIO, header: laspy.LasHeader, compression: Compression, chunks: list[Chunk]
) -> list[Chunk]:
    """Where chunks have one size, the table lists the last as full, and the header says better."""
    declared, listed = header.point_count, sum(chunk.n_rows for chunk in chunks)
    if listed < declared:
        raise ValueError(miscount(declared, "fewer"))
    if not chunks or lazrs.LazVlr(compression.record).uses_variable_size_chunks():
        if listed > declared:
            raise ValueError(miscount(declared, listed))
        return chunks
    last = chunks[-1]._replace(n_rows=declared - listed + chunks[-1].n_rows)
    held = last.n_rows
    if compression.compressor == _LAYERED:  # its count follows its first point
        held = _integer(file, last.offset + compression.point_size, "<I")
    elif sum(header.number_of_points_by_return.tolist()) != declared:
        last = last._replace(doubted_count=declared)
    if held != last.n_rows or held <= 0:
        raise ValueError(miscount(declared, "fewer" if held < last.n_rows else "more"))
    return [*chunks[:-1], last]


def decompress(
    file: BinaryIO, compression: Compression, chunks: list[Chunk], rows: int
) -> Iterator[np.ndarray]:
    """The bytes of the chunks' points, about `rows` points at a time."""
    ends = itertools.accumulate(chunk.n_rows for chunk in chunks)

    def grouping(chunk: Chunk) -> tuple[int, bool]:
        is_stream = chunk.n_rows > _MOST_ROWS_AT_ONCE or compression.compressor == _UNCHUNKED
        return (next(ends) - 1) // rows, is_stream or chunk.doubted_count > 0

    for (_, is_stream), members in itertools.groupby(chunks, grouping):
        group = list(members)
        if is_stream:
            for chunk in group:
                yield from _in_pieces(file, compression, chunk, min(rows, _MOST_ROWS_AT_ONCE))
            continue
        points = np.zeros(sum(chunk.n_rows for chunk in group) * compression.point_size, np.uint8)
        # lazrs holds the GIL, so its own threads, one a chunk, are the only way to use more cores.
        lazrs.decompress_points_with_chunk_table(
            b"".join(_chunk_bytes(file, compression, chunk) for chunk in group),
            compression.record,
            points,
            [(chunk.n_rows, chunk.n_bytes) for chunk in group],
        )
        yield points


def _chunk_bytes(file: BinaryIO, compression: Compression, chunk: Chunk) -> bytes:
    file.seek(chunk.offset)
    data = file.read(chunk.n_bytes)
    if len(data) < chunk.n_bytes:
        raise EOFError("it ends early")
    if compression.n_layers:
        counts = struct.Struct(f"<{1 + compression.n_layers}I")
        n_rows, *layers = counts.unpack_from(data, compression.point_size)
        if n_rows != chunk.n_rows or sum(layers) > len(data):
            raise ValueError(f"the chunk at byte {chunk.offset} is not as its table describes it")
    return data


def _in_pieces(
    file: BinaryIO, compression: Compression, chunk: Chunk, rows: int
) -> Iterator[np.ndarray]:
    """Decode a chunk as a stream of its own, of the kind that has no table."""
    record = bytearray(compression.record)
    struct.pack_into("<H", record, 0, _UNCHUNKED)
    struct.pack_into("<I", record, 12, 2**32 - 2)  # lazrs panics on the 0 that such streams have
    source = _Stream(_chunk_bytes(file, compression, chunk))
    decompressor = lazrs.LasZipDecompressor(source, bytes(record))
    for first, last in spans(chunk.n_rows, rows):
        points = np.zeros((last - first) * compression.point_size, np.uint8)
        decompressor.decompress_many(points)
        if chunk.doubted_count and last == chunk.n_rows and source.tell() <= source.tail:
            raise ValueError(miscount(chunk.doubted_count, "more"))
        yield points


class _Stream(io.BytesIO):
    """Holds back its `tail` from a reader that reads ahead, to show whether that was needed."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.tail = len(data) - _TAIL_BYTES

    def readinto(self, buffer: Any) -> int:
        ahead = self.tail - self.tell()
        return super().readinto(memoryview(buffer)[:ahead] if ahead > 0 else buffer)
