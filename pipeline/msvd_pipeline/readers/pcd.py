"""The Point Cloud Library's PCD files, in text, binary and compressed form."""

from __future__ import annotations

import functools
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.records import RecordTable, check_length, record_fields
from msvd_pipeline.readers.table import (
    STATION,
    XYZ,
    Column,
    Fields,
    Reader,
    ReadOptions,
    Table,
    carried_fields,
    distinct,
    import_extra,
)
from msvd_pipeline.storage.locations import redact

_FORMAT = "PCD"
#: The shift of each channel in a packed colour.
_PACKED = {
    "rgb": {"red": 16, "green": 8, "blue": 0},
    "rgba": {"red": 16, "green": 8, "blue": 0, "alpha": 24},
}
_MAX_VALUES = 1 << 16  # of one point
_MAX_LZF_RATIO = 88  # three bytes repeat at most 264


class _Header(NamedTuple):
    n_lines: int
    encoding: str
    n_rows: int
    record: np.dtype
    station: np.ndarray | None


@dataclass(kw_only=True)
class _CompressedTable(RecordTable):
    """One LZF stream of whole columns, so it can only be read whole."""

    def _read(self, start: int, stop: int, rows: int) -> Iterator[Fields]:
        lzf = import_extra("lzf", "pcd", self.label)
        with open_file(self.location, _FORMAT) as file:
            file.seek(self.offset)
            packed_size, size = struct.unpack("<II", file.read(8))
            data = lzf.decompress(file.read(packed_size), size)
            if len(data or b"") != size:
                raise ValueError("its compressed data is not of the size that it declares")
            fields, offset = {}, 0
            for name in self.record.names or ():
                fields[name] = np.frombuffer(data, self.record[name], self.n_rows, offset)
                offset += fields[name].nbytes
        yield fields


@dataclass(kw_only=True)
class _UnpackedTable(Table):
    """The stored fields without their padding, and with colours as separate channels."""

    stored: Table
    colour: str | None
    station: np.ndarray | None

    def reader(self, start: int, stop: int) -> Reader:
        stored = self.stored.reader(start, stop)
        return functools.partial(_unpack, stored, self.colour, self.station)


def _unpack(
    stored: Reader, colour: str | None, station: np.ndarray | None, rows: int
) -> Iterator[Fields]:
    for fields in stored(rows):
        if station is not None:
            fields[STATION] = np.broadcast_to(station, (len(next(iter(fields.values()))), 3))
        if colour:
            bits = _colour_bits(fields[colour])
            for channel, shift in _PACKED[colour].items():
                fields[channel] = (bits >> shift).astype(np.uint8)
        yield fields


def _colour_bits(values: np.ndarray) -> np.ndarray:
    """Colours are the bits of a float, but some writers of text print them as an integer."""
    if values.dtype.kind != "f":
        return values.astype(np.uint32)
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    if values.dtype.itemsize == 4:
        return bits
    printed = (values >= 1) & (values < 2**32)
    return np.where(printed, np.where(printed, values, 0).astype(np.uint32), bits)


def open_table(location: str, options: ReadOptions) -> Table:
    label = redact(location)
    with open_file(location, _FORMAT) as file:
        header = _read_header(file)
        stored = _open_stored(location, file, header, options)
    fields = {name: each for name, each in stored.fields.items() if name.strip("_0123456789")}
    packed = [name for name in _PACKED if name in fields and not fields[name].shape]
    colour = packed[0] if packed and "red" not in fields else None
    if colour:
        del fields[colour]
        fields |= dict.fromkeys(_PACKED[colour], Column(np.dtype(np.uint8)))
    if header.station is not None:
        fields[STATION] = XYZ
    return _UnpackedTable(
        label=label,
        format=_FORMAT,
        n_rows=stored.n_rows,
        fields=fields,
        starts=stored.starts,
        stored=stored,
        colour=colour,
        station=header.station,
    )


def _open_stored(location: str, file: BinaryIO, header: _Header, options: ReadOptions) -> Table:
    label, record, offset = redact(location), header.record, file.tell()
    facts: dict[str, Any] = {"label": label, "format": _FORMAT, "n_rows": header.n_rows}
    if header.encoding == "ascii":
        from msvd_pipeline.readers.text.embedded import embedded_table

        # A colour printed as an integer has more digits than a float holds.
        wide = np.dtype([(n, "f8" if n in _PACKED else record[n]) for n in record.names or ()])
        return embedded_table(location, offset, header.n_lines + 1, wide, options, **facts)
    facts |= {"location": location, "offset": offset, "record": record}
    facts["fields"] = carried_fields(label, record_fields(record))
    if header.encoding == "binary" or not header.n_rows:
        check_length(file, offset, record.itemsize, header.n_rows)
        return RecordTable(**facts)
    packed_size, size = struct.unpack("<II", file.read(8))
    is_whole = offset + 8 + packed_size <= file.seek(0, os.SEEK_END)
    if not (is_whole and header.n_rows * record.itemsize == size <= _MAX_LZF_RATIO * packed_size):
        raise EOFError(f"it does not hold the {header.n_rows} points of its header")
    return _CompressedTable(starts=[0], **facts)


def _read_header(file: BinaryIO) -> _Header:
    entries: dict[str, list[str]] = {}
    n_lines = 0
    while "DATA" not in entries:
        if not (line := file.readline(1 << 16)) or (n_lines := n_lines + 1) > 1000:
            raise ValueError("its header has no line 'DATA'")
        if words := line.decode("utf-8-sig", "replace").split():
            entries[words[0].upper()] = words[1:]
    encoding = " ".join(entries["DATA"]).lower()
    if encoding not in ("ascii", "binary", "binary_compressed"):
        raise ValueError(f"its DATA is {encoding[:30]!r}, not ascii, binary or binary_compressed")
    (height,) = _counts(entries, "HEIGHT", 1, default=1)
    if "POINTS" in entries:
        (n_rows,) = _counts(entries, "POINTS", 1)
    else:
        n_rows = height * _counts(entries, "WIDTH", 1)[0]
    return _Header(n_lines, encoding, n_rows, _record(entries), _station(entries, height))


def _counts(entries: dict[str, list[str]], key: str, n: int, default: int = -1) -> list[int]:
    words = entries.get(key, [str(default)] * n)
    if len(words) != n or not all(word.isdecimal() for word in words):
        raise ValueError(f"its header has no line {key} with {n} whole number{'s' * (n > 1)}")
    return list(map(int, words))


def _record(entries: dict[str, list[str]]) -> np.dtype:
    names, kinds = distinct(entries.get("FIELDS", [])), entries.get("TYPE", [])
    if not names or len(kinds) != len(names) or not set(kinds) <= set("IUFiuf"):
        raise ValueError("its header does not list FIELDS, each with the TYPE I, U or F")
    sizes, counts = _counts(entries, "SIZE", len(names)), _counts(entries, "COUNT", len(names), 1)
    if not all(counts) or sum(counts) > _MAX_VALUES:
        raise ValueError(f"a COUNT is 0, or they add up to more than {_MAX_VALUES}")
    columns = zip(names, kinds, sizes, counts, strict=True)
    return np.dtype(
        [(name, f"<{kind.lower()}{size}", (n,) if n > 1 else ()) for name, kind, size, n in columns]
    )


def _station(entries: dict[str, list[str]], height: int) -> np.ndarray | None:
    """The origin is also what writers put for no viewpoint, so it counts only in a depth image."""
    station = np.array(entries.get("VIEWPOINT", [0, 0, 0])[:3], np.float64)
    if len(station) < 3 or not np.isfinite(station).all():
        raise ValueError("its VIEWPOINT does not start with three finite numbers")
    return station if station.any() or height > 1 else None
