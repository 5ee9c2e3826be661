"""One pass over the rows, to count them, settle each column's type and note where blocks start."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msvd_pipeline.readers.table import TEXT, Column, Fields, Reader, Table, beyond_floats
from msvd_pipeline.readers.text.blocks import Parsed, parse_block
from msvd_pipeline.readers.text.cells import Dialect, Kind
from msvd_pipeline.readers.text.stream import Stream, count_lines
from msvd_pipeline.storage.locations import redact

_DTYPES: dict[Kind, np.dtype] = {
    "int64": np.dtype(np.int64),
    "float64": np.dtype(np.float64),
    "string": TEXT,
}


@dataclass
class Scan:
    """What is known of the rows that start at `offsets[0]`. The lists have an entry a block."""

    stream: Stream
    dialect: Dialect
    kinds: list[Kind]
    offsets: list[int]
    lines: list[int]
    #: Whether to keep the parsed blocks, because the caller will load them all anyway.
    hold: bool
    #: Columns of floats whose range is wanted. That of integers is always noted.
    watched: Sequence[int] = ()
    starts: list[int] = field(default_factory=lambda: [0])
    announced: int = 0
    faults: dict[int, str] = field(default_factory=dict)
    gaps: dict[int, int] = field(default_factory=dict)
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)
    last_row: list[Any] = field(default_factory=list)
    held: list[list[pa.ChunkedArray]] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        return self.starts[-1]

    def run(self, max_lines: int | None = None) -> Scan:
        label = redact(self.stream.location)
        blocks = self.stream.blocks(self.offsets[0])
        for block in blocks if max_lines is None else _first_lines(blocks, max_lines):
            self._add(parse_block(label, block, self.lines[-1], self.dialect, self.kinds))
            self.offsets.append(self.offsets[-1] + len(block))
            self.lines.append(self.lines[-1] + count_lines(block))
        for i, kind in enumerate(self.kinds):
            if kind == "int64" and self.gaps.get(i):
                is_large = beyond_floats(np.array(self.ranges.get(i, ())))
                self.kinds[i] = "string" if is_large else "float64"
        if self.held and any(
            _is_text(self.held[0][i]) != (k == "string") for i, k in enumerate(self.kinds)
        ):
            self.held = []  # numbers that turned out to be text must keep their spelling
        return self

    def _add(self, parsed: Parsed) -> None:
        for i, column in enumerate(parsed.columns):
            is_integer = pa.types.is_integer(column.type)
            self.kinds[i] = "string" if _is_text(column) else "int64" if is_integer else "float64"
            self.gaps[i] = self.gaps.get(i, 0) + column.null_count
            is_watched = i in self.watched and not _is_text(column)
            if (is_integer or is_watched) and column.null_count < len(column):
                ends = [*pc.min_max(column).as_py().values(), *self.ranges.get(i, ())]
                self.ranges[i] = (np.fmin.reduce(ends), np.fmax.reduce(ends))
        self.faults = parsed.faults | self.faults
        self.announced += parsed.announced
        self.starts.append(self.n_rows + len(parsed.columns[0]))
        if len(parsed.columns[0]):
            self.last_row = [column[-1].as_py() for column in parsed.columns]
        if self.hold:
            self.held.append(parsed.columns)

    def column(self, index: int) -> Column:
        return Column(_DTYPES[self.kinds[index]])


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type)


def _first_lines(blocks: Iterable[bytes], n_lines: int) -> Iterator[bytes]:
    for block in blocks if n_lines else ():
        ends = np.flatnonzero(np.frombuffer(block, np.uint8) == (10 if b"\n" in block else 13))
        if len(ends) >= n_lines:
            yield block[: ends[n_lines - 1] + 1]
            return
        n_lines -= len(ends)
        yield block


@dataclass(kw_only=True)
class TextTable(Table):
    scan: Scan
    #: The column of each field, or its columns if it has several values a row.
    places: dict[str, int | list[int]]

    def __post_init__(self) -> None:
        self.starts = self.scan.starts[:-1] if self.scan.stream.seekable else [0]

    def reader(self, start: int, stop: int) -> Reader:
        scan = self.scan
        first, last = (bisect.bisect_left(scan.starts, row) for row in (start, stop))
        if scan.held:
            blocks = functools.partial(iter, scan.held[first:last])
        else:
            span = (scan.offsets[first], scan.offsets[last], scan.lines[first])
            blocks = functools.partial(_parse_span, scan.stream, scan.dialect, scan.kinds, *span)
        return functools.partial(_read, blocks, self.places, self.fields)


def _parse_span(
    stream: Stream, dialect: Dialect, kinds: Sequence[Kind], start: int, stop: int, line: int
) -> Iterator[list[pa.ChunkedArray]]:
    for block in stream.blocks(start, stop):
        yield parse_block(redact(stream.location), block, line, dialect, kinds).columns
        line += count_lines(block)


def _read(
    blocks: Any, places: dict[str, int | list[int]], types: dict[str, Column], rows: int
) -> Iterator[Fields]:
    for columns in blocks():
        fields = {}
        for name, place in places.items():
            if isinstance(place, int):
                values = columns[place].to_numpy()
            else:
                values = np.column_stack([columns[i].to_numpy() for i in place])
            fields[name] = values.astype(types[name].dtype, copy=False)
        if len(columns[0]):
            yield fields
