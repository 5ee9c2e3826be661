"""The vertices of a PLY file. NumPy reads binary ones and Arrow text, so both are streamed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.records import RecordTable, check_length, record_fields
from msvd_pipeline.readers.table import ReadOptions, Table, carried_fields, distinct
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
    properties: list[list[str]] = field(default_factory=list)

    def record(self, order: Any, label: str) -> np.dtype:
        if any(words[0] == "list" for words in self.properties):
            raise InputError(
                f"{label}: the element {self.name!r} has a list property, which is only read "
                "after the vertices. Export the file again without it."
            )
        names = distinct(" ".join(words[1:]) for words in self.properties)
        types = [np.dtype(TYPES.get(words[0], words[0])) for words in self.properties]
        return np.dtype([(n, t.newbyteorder(order)) for n, t in zip(names, types, strict=True)])


def open_table(location: str, options: ReadOptions) -> Table:
    label = redact(location)
    with open_file(location, _FORMAT) as file:
        lines = _header_lines(file)
        encoding, elements, index = _parse_header(lines)
        earlier, vertex = elements[:index], elements[index]
        order = _BYTE_ORDERS[encoding]
        record = vertex.record(order, label)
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
            for _ in range(skipped):
                next(file)
            line = len(lines) + skipped + 1
            return embedded_table(location, file.tell(), line, record, options, ends_file, **facts)
        offset = file.tell() + sum(e.count * e.record(order, label).itemsize for e in earlier)
        end = None if ends_file else offset + vertex.count * record.itemsize
        check_length(file, offset, record.itemsize, vertex.count, end)
    fields = carried_fields(label, record_fields(record))
    return RecordTable(fields=fields, location=location, offset=offset, record=record, **facts)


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
            case ["property", *words] if elements and len(words) > 1:
                elements[-1].properties.append(words)
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"line {number} is not understood: {line[:80]!r}")
    names = [element.name for element in elements]
    if not encoding or "vertex" not in names or not elements[names.index("vertex")].properties:
        raise ValueError("its header declares no format, or no vertices")
    return encoding, elements, names.index("vertex")
