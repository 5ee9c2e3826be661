"""The chunks of a LAZ file. lazrs allocates what is declared, so every size is checked first."""

from __future__ import annotations

import io
import itertools
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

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


class Chunk(NamedTuple):
    n_rows: int
    n_bytes: int
    offset: int


class _Compression(NamedTuple):
    record: bytes
    compressor: int
    n_layers: int


def _compression(header: laspy.LasHeader) -> _Compression:
    records = header.vlrs.get("LasZipVlr")
    if not records or len(record := records[0].record_data) < _SETTINGS.size:
        raise ValueError("it is compressed, but lacks LASzip's record that says how")
    compressor, chunk_rows, n_items = _SETTINGS.unpack_from(record)
    listed = record[_SETTINGS.size :][: n_items * _ITEM.size]
    items = list(_ITEM.iter_unpack(listed)) if len(listed) == n_items * _ITEM.size else []
    shapes = [
        (_ITEMS | {_EXTRA: (size, 0), _LAYERED_EXTRA: (size, size)}).get(kind, (0, 0))
        for kind, size, _ in items
    ]
    is_sound = sum(size for _, size, _ in items) == header.point_format.size and all(
        0 < size == expected and bool(layers) == (compressor == _LAYERED)
        for (_, size, _), (expected, layers) in zip(items, shapes, strict=True)
    )
    if not is_sound or compressor not in (_UNCHUNKED, _POINTWISE, _LAYERED):
        raise ValueError("LASzip's record does not describe its points")
    if not chunk_rows and compressor != _UNCHUNKED:
        raise ValueError("its chunks would hold 0 points")
    return _Compression(record, compressor, sum(layers for _, layers in shapes))


def find_chunks(file: BinaryIO, header: laspy.LasHeader) -> list[Chunk]:
    """The chunks that hold points. Refuses a count of points that they do not bear out."""
    declared, start = header.point_count, header.offset_to_point_data
    size = file.seek(0, os.SEEK_END)
    end = header.start_of_first_evlr if header.number_of_evlrs else size
    if not declared and end - start <= _EMPTY_BYTES:
        return []
    compression = _compression(header)
    if compression.compressor == _UNCHUNKED:
        chunks = [Chunk(declared, end - start, start)]
    else:
        chunks = _with_declared_rows(file, header, _listed_chunks(file, header, size))
    if not declared or any(c.n_rows > _MOST_ROWS_A_BYTE * c.n_bytes for c in chunks):
        raise ValueError(miscount(declared, "fewer" if declared else "more"))
    return chunks


def _listed_chunks(file: BinaryIO, header: laspy.LasHeader, size: int) -> list[Chunk]:
    start, point_size = header.offset_to_point_data + 8, header.point_format.size
    table = _integer(file, start - 8, "<q")
    if table == -1:  # a writer that cannot seek puts the offset last
        table = _integer(file, size - 8, "<q")
    if not start <= table <= size - 8:
        raise ValueError(f"its table of chunks would start at byte {table} of {size}")
    n_chunks = _integer(file, table + 4, "<I")
    if n_chunks > (table - start) // point_size + 1:
        raise ValueError(f"it declares {n_chunks} chunks in {table - start} bytes")
    file.seek(start - 8)
    sizes = lazrs.read_chunk_table(file, lazrs.LazVlr(_compression(header).record))
    offsets = list(itertools.accumulate((n_bytes for _, n_bytes in sizes), initial=start))
    if offsets[-1] > table:
        raise ValueError("its table of chunks lists more bytes than it has")
    chunks = [Chunk(n, n_bytes, at) for (n, n_bytes), at in zip(sizes, offsets, strict=False)]
    return [chunk for chunk in chunks if chunk.n_rows and chunk.n_bytes >= point_size]


def _integer(file: BinaryIO, offset: int, code: str) -> int:
    file.seek(offset)
    return struct.unpack(code, file.read(struct.calcsize(code)))[0]


def _with_declared_rows(
    file: BinaryIO, header: laspy.LasHeader, chunks: list[Chunk]
) -> list[Chunk]:
    """Where chunks have one size, the table lists the last as full, and the header says better."""
    declared, listed = header.point_count, sum(chunk.n_rows for chunk in chunks)
    if listed < declared:
        raise ValueError(miscount(declared, "fewer"))
    if not chunks or lazrs.LazVlr(_compression(header).record).uses_variable_size_chunks():
        if listed > declared:
            raise ValueError(miscount(declared, listed))
        return chunks
    last = chunks[-1]._replace(n_rows=declared - listed + chunks[-1].n_rows)
    if surplus := _surplus(file, header, last):
        raise ValueError(miscount(declared, "more" if surplus > 0 else "fewer"))
    return [*chunks[:-1], last]


def _surplus(file: BinaryIO, header: laspy.LasHeader, last: Chunk) -> int:
    """Positive if the last chunk holds more points than it should, and negative if fewer."""
    if last.n_rows <= 0:
        return 1
    if _compression(header).compressor == _LAYERED:  # its count follows its first point
        return _integer(file, last.offset + header.point_format.size, "<I") - last.n_rows
    # Only decoding tells, which is slow, so it takes a header that contradicts itself.
    if sum(header.number_of_points_by_return.tolist()) == header.point_count:
        return 0
    try:
        for _ in decompress(file, header, [last._replace(n_bytes=last.n_bytes - 8)], USUAL_CHUNK):
            pass
    except lazrs.LazrsError:
        return 0
    return 1  # the declared points do not need the chunk's last bytes


def decompress(
    file: BinaryIO, header: laspy.LasHeader, chunks: list[Chunk], rows: int
) -> Iterator[laspy.ScaleAwarePointRecord]:
    """The points of the chunks, about `rows` at a time."""
    compression = _compression(header)
    ends = itertools.accumulate(chunk.n_rows for chunk in chunks)
    for _, members in itertools.groupby(chunks, lambda _: (next(ends) - 1) // rows):
        group = list(members)
        is_large = max(chunk.n_rows for chunk in group) > _MOST_ROWS_AT_ONCE
        if is_large or compression.compressor == _UNCHUNKED:
            for chunk in group:
                yield from _in_pieces(file, header, chunk, min(rows, _MOST_ROWS_AT_ONCE))
            continue
        points = laspy.ScaleAwarePointRecord.zeros(sum(c.n_rows for c in group), header=header)
        # lazrs holds the GIL, so its own threads, one a chunk, are the only way to use more cores.
        lazrs.decompress_points_with_chunk_table(
            b"".join(_chunk_bytes(file, header, chunk) for chunk in group),
            compression.record,
            points.array.view(np.uint8),
            [(chunk.n_rows, chunk.n_bytes) for chunk in group],
        )
        yield points


def _chunk_bytes(file: BinaryIO, header: laspy.LasHeader, chunk: Chunk) -> bytes:
    file.seek(chunk.offset)
    data = file.read(chunk.n_bytes)
    if len(data) < chunk.n_bytes:
        raise EOFError("it ends early")
    if n_layers := _compression(header).n_layers:
        counts = struct.Struct(f"<{1 + n_layers}I")
        n_rows, *layers = counts.unpack_from(data, header.point_format.size)
        if n_rows != chunk.n_rows or sum(layers) > len(data):
            raise ValueError(f"the chunk at byte {chunk.offset} is not as its table describes it")
    return data


def _in_pieces(
    file: BinaryIO, header: laspy.LasHeader, chunk: Chunk, rows: int
) -> Iterator[laspy.ScaleAwarePointRecord]:
    """Decode a chunk as a stream of its own, of the kind that has no table."""
    record = bytearray(_compression(header).record)
    struct.pack_into("<H", record, 0, _UNCHUNKED)
    struct.pack_into("<I", record, 12, 2**32 - 2)  # lazrs panics on the 0 that such streams have
    source = io.BytesIO(_chunk_bytes(file, header, chunk))
    decompressor = lazrs.LasZipDecompressor(source, bytes(record))
    for first, last in spans(chunk.n_rows, rows):
        points = laspy.ScaleAwarePointRecord.zeros(last - first, header=header)
        decompressor.decompress_many(points.array.view(np.uint8))
        yield points
