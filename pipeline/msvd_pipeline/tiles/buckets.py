"""Working data: files of records grouped by a key, so that one key's records are one byte range.

A segment holds the raw arrays of its fields one after another, then their CRC-32C. Text is
UTF-8 after its size in bytes: at a fixed width, one long cell would widen all the others.
"""

import io
import math
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.retries import RunError
from msvd_pipeline.tiles.records import Records, concatenate, group

Fields = Sequence[tuple[str, str, Sequence[int]]]

_WORD = 8
_TEXT = "text"
_BYTES_IN_FLIGHT = 8 << 20


class DamagedWork(RunError):
    """Working data are missing, or are not as they were written."""


class Segment(NamedTuple):
    """Where one key's records lie in one file."""

    name: str
    fields: Fields
    key: int
    rows: int
    start: int
    stop: int


class Bucket(NamedTuple):
    """The contents of one file. It passes through JSON as a list."""

    name: str
    fields: Fields
    keys: list[int]
    rows: list[int]
    sizes: list[int]

    def segments(self) -> Iterator[Segment]:
        stop = 0
        for key, rows, size in zip(self.keys, self.rows, self.sizes, strict=True):
            start, stop = stop, stop + size
            yield Segment(self.name, self.fields, key, rows, start, stop)


def write_bucket(folder: Folder, name: str, records: Records, counts: np.ndarray) -> Bucket:
    """Write records that are in order of their keys, with `counts[key]` of each."""
    fields = [(field, _type_name(a), a.shape[1:]) for field, a in records.items()]
    keys = np.flatnonzero(counts)
    bucket = Bucket(name, fields, keys.tolist(), counts[keys].tolist(), [])
    pieces: list[np.ndarray | bytes] = []
    stop = 0
    for rows in bucket.rows:
        start, stop = stop, stop + rows
        checksum, size = 0, _WORD
        for array in records.values():
            data = raw(array[start:stop])
            padding = bytes(-len(data) % _WORD)
            checksum = google_crc32c.extend(google_crc32c.extend(checksum, data), padding)
            pieces += [data, padding]
            size += len(data) + len(padding)
        pieces.append(checksum.to_bytes(_WORD, "little"))
        bucket.sizes.append(size)
    folder.write(name, pieces)
    return bucket


def scatter(folder: Folder, name: str, records: Records, keys: np.ndarray) -> Bucket:
    """Write records in any order, each under its key."""
    return write_bucket(folder, name, *group(records, keys))


def read_each(folder: Folder, segments: Sequence[Segment]) -> Iterator[Records]:
    """Read-only records of each segment in turn. Adjacent segments share a request."""
    for batch in pack(segments, _BYTES_IN_FLIGHT, lambda segment: segment.stop - segment.start):
        spans: list[list[Segment]] = []
        for segment in batch:
            if spans and (spans[-1][-1].name, spans[-1][-1].stop) == (segment.name, segment.start):
                spans[-1].append(segment)
            else:
                spans.append([segment])
        try:
            found = folder.read_ranges([(s[0].name, s[0].start, s[-1].stop) for s in spans])
        except FileNotFoundError as error:
            raise DamagedWork(f"working data in {folder} are missing") from error
        for span, data in zip(spans, found, strict=True):
            buffer, origin = np.frombuffer(data, np.uint8), span[0].start
            for segment in span:
                yield _decode(
                    folder, segment, buffer[segment.start - origin : segment.stop - origin]
                )


def read_all(folder: Folder, segments: Sequence[Segment], only: Sequence[str] = ()) -> Records:
    """The segments' records as one, with every field or `only` some."""
    pieces = read_each(folder, segments)
    return concatenate([{name: piece[name] for name in only or piece} for piece in pieces])


def write_arrays(folder: Folder, name: str, arrays: Mapping[str, Any]) -> None:
    """Write a few small arrays of any shapes, to be read whole."""
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    folder.write(name, [buffer.getvalue()])


def read_arrays(folder: Folder, name: str) -> Records:
    try:
        with zipfile.ZipFile(io.BytesIO(folder.read(name))) as archive:
            return {
                entry.removesuffix(".npy"): np.load(io.BytesIO(archive.read(entry)))
                for entry in archive.namelist()
            }
    except (FileNotFoundError, zipfile.BadZipFile) as error:
        raise DamagedWork(f"{folder / name} is missing or damaged") from error


def count_rows(segments: Iterable[Segment]) -> int:
    return sum(segment.rows for segment in segments)


def by_key(buckets: Iterable[Bucket]) -> dict[int, list[Segment]]:
    """The segments of each key, in the order of the buckets."""
    found = defaultdict(list)
    for bucket in buckets:
        for segment in bucket.segments():
            found[segment.key].append(segment)
    return dict(sorted(found.items()))


def pack(
    segments: Iterable[Segment], limit: int, size: Callable[[Segment], int] = attrgetter("rows")
) -> Iterator[list[Segment]]:
    """Consecutive segments in groups no larger than `limit`, unless one alone is."""
    batch: list[Segment] = []
    total = 0
    for segment in segments:
        if batch and total + size(segment) > limit:
            yield batch
            batch, total = [], 0
        batch.append(segment)
        total += size(segment)
    if batch:
        yield batch


def raw(values: np.ndarray) -> np.ndarray:
    """The values as bytes."""
    if _type_name(values) != _TEXT:
        return np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    from numcodecs import VLenUTF8

    text = VLenUTF8().encode(values.astype(object).reshape(-1))
    return np.frombuffer(len(text).to_bytes(_WORD, "little") + text, np.uint8)


def _from_raw(buffer: np.ndarray, dtype: str, count: int) -> tuple[np.ndarray, int]:
    """The `count` values that a buffer starts with, and the bytes that they take."""
    if dtype != _TEXT:
        values = np.frombuffer(buffer, dtype, count)
        return values, values.nbytes
    from numcodecs import VLenUTF8

    size = _WORD + int.from_bytes(buffer[:_WORD].tobytes(), "little")
    return VLenUTF8().decode(buffer[_WORD:size]), size


def _type_name(values: np.ndarray) -> str:
    return _TEXT if values.dtype.kind in "OT" else values.dtype.str


def _decode(folder: Folder, segment: Segment, buffer: np.ndarray) -> Records:
    checksum = google_crc32c.value(buffer[:-_WORD]).to_bytes(_WORD, "little")
    if len(buffer) != segment.stop - segment.start or buffer[-_WORD:].tobytes() != checksum:
        raise DamagedWork(f"{folder / segment.name} is damaged")
    records, start = {}, 0
    for name, dtype, shape in segment.fields:
        values, size = _from_raw(buffer[start:], dtype, segment.rows * math.prod(shape))
        records[name] = values.reshape(segment.rows, *shape)
        start += size + -size % _WORD
    return records
