"""The chunks of a LAZ file: where reading can start, and whether they bear out the header."""

from __future__ import annotations

import itertools
import os
from typing import BinaryIO, NamedTuple

import laspy
import lazrs
import numpy as np

from msvd_pipeline.readers.records import miscount

USUAL_CHUNK = 50_000

# LASzip's compressors. The first wrote one stream, without chunks.
_UNCHUNKED, _LAYERED = 1, 3
# What an encoder may write without a point: offsets, and a table with no entries.
_EMPTY_BYTES = 32


class Chunk(NamedTuple):
    n_rows: int
    n_bytes: int
    offset: int


def chunking(file: BinaryIO, header: laspy.LasHeader) -> tuple[list[int] | int, list[Chunk]]:
    """A table's `starts`, and the chunks if they vary in size. Refuses a wrong count of points."""
    declared, start = header.point_count, header.offset_to_point_data
    end = header.start_of_first_evlr or file.seek(0, os.SEEK_END)
    if not declared and end - start <= _EMPTY_BYTES:
        return 1, []
    record = _compression_record(header)
    if record[0] == _UNCHUNKED:
        return declared or 1, []
    compression = lazrs.LazVlr(record)
    file.seek(start)
    sizes = lazrs.read_chunk_table(file, compression)  # it ends the file, so truncation shows
    offsets = itertools.accumulate((n_bytes for _, n_bytes in sizes), initial=start + 8)
    chunks = [Chunk(n, size, at) for (n, size), at in zip(sizes, offsets, strict=False)]
    chunks = [c for c in chunks if c.n_rows and c.n_bytes >= header.point_format.size]
    starts = [0, *itertools.accumulate(chunk.n_rows for chunk in chunks)]
    if starts[-1] < declared:
        raise ValueError(miscount(declared, "fewer"))
    if compression.uses_variable_size_chunks():
        if starts[-1] > declared:
            raise ValueError(miscount(declared, starts[-1]))
        return starts[:-1], chunks
    if chunks and _holds_more(file, header, chunks[-1], declared - starts[-2]):
        raise ValueError(miscount(declared, "more"))
    return compression.chunk_size(), []


def _holds_more(file: BinaryIO, header: laspy.LasHeader, last: Chunk, n_rows: int) -> bool:
    """Whether the last chunk, which the table lists as full, has more than `n_rows` points."""
    if n_rows <= 0:
        return True
    if _compression_record(header)[0] == _LAYERED:  # its count follows its first point
        file.seek(last.offset + header.point_format.size)
        return int.from_bytes(file.read(4), "little") > n_rows
    # Only decoding tells, which is slow, so it takes a header that contradicts itself.
    if sum(header.number_of_points_by_return) == header.point_count:
        return False
    try:
        decompress(file, header, [Chunk(n_rows, last.n_bytes - 8, last.offset)])
    except lazrs.LazrsError:
        return False
    return True  # the declared points do not need the chunk's last bytes


def decompress(
    file: BinaryIO, header: laspy.LasHeader, chunks: list[Chunk]
) -> laspy.ScaleAwarePointRecord:
    compressed = bytearray()
    for chunk in chunks:
        file.seek(chunk.offset)
        compressed += file.read(chunk.n_bytes)
    points = laspy.ScaleAwarePointRecord.zeros(sum(c.n_rows for c in chunks), header=header)
    lazrs.decompress_points_with_chunk_table(
        bytes(compressed),
        _compression_record(header),
        points.array.view(np.uint8),
        [(chunk.n_rows, chunk.n_bytes) for chunk in chunks],
    )
    return points


def _compression_record(header: laspy.LasHeader) -> bytes:
    return header.vlrs.get("LasZipVlr")[0].record_data
