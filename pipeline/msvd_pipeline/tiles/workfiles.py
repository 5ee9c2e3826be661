"""Working data: files of records grouped by a key, so that one key's records are one byte range.

A section holds each of its fields after that field's size in bytes, and ends with a CRC-32C.
Fields are compressed, but for float32 values, which would hardly shrink. Text is UTF-8 of varying
length: at a fixed width, one long cell would widen all the others.
"""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.retries import RunError
from msvd_pipeline.tiles.records import Records, concatenate, group

Schema = Sequence[tuple[str, str, Sequence[int]]]

_WORD = 8
_TEXT = "text"
_UNCOMPRESSED = np.dtype(np.float32)
_BYTES_IN_FLIGHT = 8 << 20
_FILES_AT_ONCE = 16
# Blosc shuffles no wider ones.
_WIDEST_ITEM = 255


class DamagedWork(RunError):
    """A file of working data is missing, or is not as it was written."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self.folder = folder

    def __str__(self) -> str:
        return f"working data in {self.folder} are missing or damaged"


class Section(NamedTuple):
    """Where one key's records lie in one file."""

    name: str
    fields: Schema
    key: int
    rows: int
    start: int
    stop: int


class KeyedFile(NamedTuple):
    """The contents of one file. It passes through JSON as a list."""

    name: str
    fields: Schema
    keys: list[int]
    rows: list[int]
    sizes: list[int]

    def sections(self) -> Iterator[Section]:
        stop = 0
        for key, rows, size in zip(self.keys, self.rows, self.sizes, strict=True):
            start, stop = stop, stop + size
            yield Section(self.name, self.fields, key, rows, start, stop)


@dataclass(frozen=True, eq=False)
class Sections:
    """Many sections as two arrays. A large run lists millions, and only its tasks look at each."""

    #: The name and the fields of each section's file.
    files: np.ndarray
    #: Each section's key, rows, start and stop.
    places: np.ndarray

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Section]:
        for file, place in zip(self.files, self.places.tolist(), strict=True):
            yield Section(*file, *place)

    def __getitem__(self, some: slice) -> Sections:
        return Sections(self.files[some], self.places[some])

    @property
    def rows(self) -> int:
        return int(self.places[:, 1].sum())

    def packed(self, limit: int) -> Iterator[Sections]:
        """The same as `pack`, without a step for each section."""
        ends, start = np.append(0, self.places[:, 1].cumsum()), 0
        while start < len(self):
            stop = max(int(ends.searchsorted(ends[start] + limit, "right")) - 1, start + 1)
            yield self[start:stop]
            start = stop


class Grouped(NamedTuple):
    """Where the records of each key lie, among the files of one folder."""

    folder: Folder
    sections: dict[int, Sections]


def write_keyed(folder: Folder, name: str, records: Records, counts: np.ndarray) -> KeyedFile:
    """Write records that are in order of their keys, with `counts[key]` of each."""
    fields = [(field, _type_name(a), a.shape[1:]) for field, a in records.items()]
    keys = np.flatnonzero(counts)
    file = KeyedFile(name, fields, keys.tolist(), counts[keys].tolist(), [])
    pieces: list[np.ndarray | bytes] = []
    stop = 0
    for rows in file.rows:
        start, stop = stop, stop + rows
        checksum, size = 0, _WORD
        for array in records.values():
            data = _packed(array[start:stop])
            for piece in (len(data).to_bytes(_WORD, "little"), data, bytes(-len(data) % _WORD)):
                checksum = google_crc32c.extend(checksum, piece)
                pieces.append(piece)
                size += len(piece)
        pieces.append(checksum.to_bytes(_WORD, "little"))
        file.sizes.append(size)
    folder.write(name, pieces)
    return file


def scatter(folder: Folder, name: str, records: Records, keys: np.ndarray) -> KeyedFile:
    """Write records in any order, each under its key."""
    return write_keyed(folder, name, *group(records, keys))


def read_each(
    folder: Folder, sections: Iterable[Section], only: Sequence[str] = ()
) -> Iterator[Records]:
    """Read-only records of each section in turn, with every field or `only` some.

    Adjacent sections share a request.
    """
    for batch in pack(sections, _BYTES_IN_FLIGHT, lambda section: section.stop - section.start):
        spans: list[list[Section]] = []
        for section in batch:
            if spans and (spans[-1][-1].name, spans[-1][-1].stop) == (section.name, section.start):
                spans[-1].append(section)
            else:
                spans.append([section])
        try:
            found = folder.read_ranges([(s[0].name, s[0].start, s[-1].stop) for s in spans])
        except FileNotFoundError as error:
            raise DamagedWork(folder) from error
        for span, data in zip(spans, found, strict=True):
            buffer, origin = np.frombuffer(data, np.uint8), span[0].start
            for section in span:
                own = buffer[section.start - origin : section.stop - origin]
                yield _decode(folder, section, own, only)


def read_all(folder: Folder, sections: Iterable[Section], only: Sequence[str] = ()) -> Records:
    """The same as one set of records."""
    return concatenate(list(read_each(folder, sections, only)))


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
    except (FileNotFoundError, zipfile.BadZipFile, NotImplementedError, EOFError) as error:
        raise DamagedWork(folder) from error


def read_many(folder: Folder, names: Sequence[str]) -> Iterator[Records]:
    """The arrays of each of these files in turn, of which a few are requested at a time."""
    for start in range(0, len(names), _FILES_AT_ONCE):
        some = names[start : start + _FILES_AT_ONCE]
        yield from folder.side_by_side(partial(read_arrays, folder), some)


def count_rows(sections: Iterable[Section]) -> int:
    return sum(section.rows for section in sections)


def by_key(folder: Folder, files: Iterable[KeyedFile]) -> Grouped:
    """The sections of each key, in the order of the files."""
    if not (listed := [file for file in files if file.keys]):
        return Grouped(folder, {})
    heads, fields = np.empty(len(listed), object), listed[0].fields
    for number, file in enumerate(listed):
        # Equal fields become one object, which is then pickled once for a task.
        fields = fields if file.fields == fields else file.fields
        heads[number] = file.name, fields
    lengths = np.array([len(file.keys) for file in listed])
    keys, rows, sizes = (
        np.fromiter(chain.from_iterable(map(attrgetter(name), listed)), np.int64, lengths.sum())
        for name in ("keys", "rows", "sizes")
    )
    stops = sizes.cumsum()
    stops -= np.repeat((stops - sizes)[lengths.cumsum() - lengths], lengths)
    order = np.argsort(keys, kind="stable")
    places = np.column_stack([keys, rows, stops - sizes, stops]).take(order, axis=0)
    every = Sections(np.repeat(heads, lengths)[order], places)
    edges = [0, *(np.flatnonzero(np.diff(places[:, 0])) + 1).tolist(), len(places)]
    return Grouped(folder, {int(places[a, 0]): every[a:b] for a, b in pairwise(edges)})


def pack[T](
    items: Iterable[T], limit: int, size: Callable[[T], int] = attrgetter("rows")
) -> Iterator[list[T]]:
    """Consecutive items in groups no larger than `limit`, unless one alone is."""
    batch: list[T] = []
    total = 0
    for item in items:
        if batch and total + size(item) > limit:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size(item)
    if batch:
        yield batch


def raw(values: np.ndarray) -> np.ndarray:
    """The values as bytes."""
    if _type_name(values) != _TEXT:
        return np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    from numcodecs import VLenUTF8

    text = VLenUTF8().encode(values.astype(object).reshape(-1))
    return np.frombuffer(len(text).to_bytes(_WORD, "little") + text, np.uint8)


def _packed(values: np.ndarray) -> np.ndarray | bytes:
    from numcodecs import Blosc

    if values.dtype == _UNCOMPRESSED:
        return raw(values)
    width = 1 if _type_name(values) == _TEXT else values.itemsize
    if width > 1 and 0 < values[0].nbytes <= _WIDEST_ITEM:
        # Shuffled as whole rows, each axis's leading bytes lie together: smaller, and faster.
        width = values[0].nbytes
    return Blosc("lz4", 1, Blosc.SHUFFLE).encode(raw(values).view(f"V{width}"))


def _unpacked(data: np.ndarray, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    from numcodecs import Blosc, VLenUTF8

    if dtype == _TEXT:
        return VLenUTF8().decode(Blosc().decode(data)[_WORD:]).reshape(shape)
    plain = data if dtype == _UNCOMPRESSED.str else Blosc().decode(data)
    return np.frombuffer(plain, dtype).reshape(shape)


def _type_name(values: np.ndarray) -> str:
    return _TEXT if values.dtype.kind in "OT" else values.dtype.str


def _decode(folder: Folder, section: Section, buffer: np.ndarray, only: Sequence[str]) -> Records:
    checksum = google_crc32c.value(buffer[:-_WORD]).to_bytes(_WORD, "little")
    if len(buffer) != section.stop - section.start or buffer[-_WORD:].tobytes() != checksum:
        raise DamagedWork(folder)
    records, stop = {}, 0
    for name, dtype, shape in section.fields:
        start = stop + _WORD
        size = int.from_bytes(buffer[stop:start].tobytes(), "little")
        if name in only or not only:
            records[name] = _unpacked(buffer[start : start + size], dtype, (section.rows, *shape))
        stop = start + size + -size % _WORD
    return records
