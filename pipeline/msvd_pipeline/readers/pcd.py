"""The Point Cloud Library's PCD files, in text, binary and compressed form."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.records import RecordTable, check_length, record_fields
from msvd_pipeline.readers.table import (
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


@dataclass(kw_only=True)
class _CompressedTable(RecordTable):
    """One LZF stream of whole columns, so it can only be read whole."""

    def _read(self, start: int, stop: int, rows: int) -> Iterator[Fields]:
        lzf = import_extra("lzf", "pcd", self.label)
        with open_file(self.location, _FORMAT) as file:
            file.seek(self.offset)
            packed_size, size = struct.unpack("<II", file.read(8))
            data = lzf.decompress(file.read(packed_size), size)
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

    def reader(self, start: int, stop: int) -> Reader:
        return functools.partial(_unpack, self.stored.reader(start, stop), self.colour)


def _unpack(stored: Reader, colour: str | None, rows: int) -> Iterator[Fields]:
    for fields in stored(rows):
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
        stored = _open_stored(location, file, options)
    fields = {name: each for name, each in stored.fields.items() if name.strip("_0123456789")}
    colour = next((name for name in _PACKED if name in fields and "red" not in fields), None)
    if colour:
        del fields[colour]
        fields |= dict.fromkeys(_PACKED[colour], Column(np.dtype(np.uint8)))
    return _UnpackedTable(
        label=label,
        format=_FORMAT,
        n_rows=stored.n_rows,
        fields=fields,
        starts=stored.starts,
        stored=stored,
        colour=colour,
    )


def _open_stored(location: str, file: BinaryIO, options: ReadOptions) -> Table:
    label = redact(location)
    lines: list[str] = []
    while not lines or not lines[-1].upper().startswith("DATA"):
        if not (line := file.readline(1 << 16)) or len(lines) > 1000:
            raise ValueError("its header has no line 'DATA'")
        lines.append(line.decode("utf-8-sig", "replace").strip())
    header = _parse_header(lines, label)
    record, offset = _record(header), file.tell()
    facts: dict[str, Any] = {"label": label, "format": _FORMAT, "n_rows": header.points}
    if header.data == "ascii":
        from msvd_pipeline.readers.text.embedded import embedded_table

        # A colour printed as an integer has more digits than a float holds.
        wide = [(n, "f8" if n in _PACKED else record[n]) for n in record.names or ()]
        return embedded_table(location, offset, len(lines) + 1, np.dtype(wide), options, **facts)
    facts |= {"location": location, "offset": offset, "record": record}
    facts["fields"] = carried_fields(label, record_fields(record))
    if header.data == "binary" or not header.points:
        check_length(file, offset, record.itemsize, header.points)
        return RecordTable(**facts)
    packed_size, size = struct.unpack("<II", file.read(8))
    if size != header.points * record.itemsize or file.seek(0, 2) < offset + 8 + packed_size:
        raise EOFError(f"it does not hold the {header.points} points of its header")
    return _CompressedTable(starts=[0], **facts)


def _parse_header(lines: list[str], label: str) -> Any:
    pypcd4 = import_extra("pypcd4", "pcd", label)
    entries = {line.split()[0].upper(): line.split()[1:] for line in lines if line}
    # Older versions have the same layout, but pypcd4 refuses them and needs the optional COUNT.
    lines = [line for line in lines if not line.upper().startswith("VERSION")]
    header = pypcd4.MetaData.parse_header(["COUNT" + " 1" * len(entries.get("FIELDS", [])), *lines])
    return header.derive(fields=distinct(entries["FIELDS"]))


def _record(header: Any) -> np.dtype:
    columns = zip(header.fields, header.type, header.size, header.count, strict=True)
    return np.dtype(
        [(name, f"<{kind.lower()}{size}", (n,) if n > 1 else ()) for name, kind, size, n in columns]
    )
