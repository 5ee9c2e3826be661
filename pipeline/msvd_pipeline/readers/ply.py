"""The vertices of a PLY file, binary or text."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from msvd_pipeline.readers import ply_lists
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.records import RecordTable, check_length, record_fields
from msvd_pipeline.readers.table import ReadOptions, Table, carried_fields, distinct, warn_left_out
from msvd_pipeline.storage.locations import redact

TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
#: Starts the comments that, joined, hold the coordinate system.
CRS_COMMENT = "comment crs "
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_FORMAT = "PLY"


@dataclass
class _Element:
    name: str
    count: int
    #: The words after `property`, a line each.
    properties: list[list[str]] = field(default_factory=list)

    @property
    def list_names(self) -> list[str]:
        return [words[-1] for words in self.properties if words[0] == "list"]

    def record(self, order: str) -> np.dtype:
        """The properties that are not lists."""
        scalars = [words for words in self.properties if words[0] != "list"]
        names = distinct(" ".join(words[1:]) for words in scalars)
        return np.dtype([(n, _dtype(w[0], order)) for n, w in zip(names, scalars, strict=True)])

    def lists(self, order: str) -> tuple[ply_lists.ListProperty, ...]:
        found, before = [], []
        for words in self.properties:
            if words[0] != "list":
                before.append(_dtype(words[0], order).itemsize)
                continue
            length, item = _dtype(words[1], order), _dtype(words[2], order)
            found.append(ply_lists.ListProperty(len(before), sum(before), length, item.itemsize))
            before = []
        return tuple(found)


def _dtype(name: str, order: Any) -> np.dtype:
    if name not in TYPES and not re.fullmatch(r"u?int(8|16|32|64)|float(16|32|64)", name):
        raise ValueError(f"a property has the unknown type {name[:30]!r}")
    return np.dtype(TYPES.get(name, name)).newbyteorder(order)


def open_table(location: str, options: ReadOptions) -> Table:
    label = redact(location)
    with open_file(location, _FORMAT) as file:
        lines = _header_lines(file)
        encoding, elements, index = _parse_header(lines)
        _check_counts(file, elements[: index + 1])
        earlier, vertex = elements[:index], elements[index]
        order = _BYTE_ORDERS[encoding]
        record, lists = vertex.record(order), vertex.lists(order)
        warn_left_out(label, vertex.list_names)
        crs = "".join(n.removeprefix(CRS_COMMENT) for n in lines if n.startswith(CRS_COMMENT))
        facts: dict[str, Any] = {
            "label": label,
            "format": _FORMAT,
            "n_rows": vertex.count,
            "crs": crs or None,
        }
        ends_file = not any(element.count for element in elements[index + 1 :])
        if encoding == "ascii":
            from msvd_pipeline.readers.text.embedded import embedded_table

            skipped = sum(element.count for element in earlier)
            if not all(file.readline() for _ in range(skipped)):
                raise EOFError("it ends before its vertices")
            line = len(lines) + skipped + 1
            if lists:
                return ply_lists.text_table(location, file, line, record, lists, ends_file, facts)
            return embedded_table(location, file.tell(), line, record, options, ends_file, **facts)
        for element in earlier:
            ply_lists.skip(file, element.count, element.record(order), element.lists(order))
        if lists:
            return ply_lists.binary_table(location, file, record, lists, ends_file, facts)
        offset = file.tell()
        end = None if ends_file else offset + vertex.count * record.itemsize
        check_length(file, offset, record.itemsize, vertex.count, end)
    fields = carried_fields(label, record_fields(record))
    return RecordTable(fields=fields, location=location, offset=offset, record=record, **facts)


def _check_counts(file: BinaryIO, elements: list[_Element]) -> None:
    """Each entry takes a byte at least, so no loop over a count outlasts the file."""
    start, size = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(start)
    for element in elements:
        if element.count > size - start:
            raise ValueError(
                f"its header declares {element.count} of the element {element.name!r} "
                f"in {size - start} bytes"
            )


def _header_lines(file: BinaryIO) -> list[str]:
    lines: list[str] = []
    while not lines or lines[-1].strip() != "end_header":
        line = file.readline(1 << 16)
        lines.append(line.decode("utf-8-sig", "replace").rstrip("\r\n"))
        if lines[0].strip().lower() != "ply":
            raise ValueError("its first line is not 'ply'")
        if not line or len(lines) > 100_000:
            raise ValueError("its header has no line 'end_header'")
    return lines


def _parse_header(lines: list[str]) -> tuple[str, list[_Element], int]:
    """The encoding, the elements, and which of them holds the vertices."""
    encoding, elements = "", []
    for number, line in enumerate(lines[1:-1], 2):
        match line.split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count)))
            case ["property", *words] if elements and len(words) > (
                3 if "list" in words[:1] else 1
            ):
                elements[-1].properties.append(words)
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"line {number} is not understood: {line[:80]!r}")
    names = [element.name for element in elements]
    if (
        not encoding
        or "vertex" not in names
        or not elements[names.index("vertex")].record("=").names
    ):
        raise ValueError("its header declares no format, or no vertices")
    return encoding, elements, names.index("vertex")
