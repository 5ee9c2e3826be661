"""One pass over the rows, to count them, settle each column's type and note where blocks start."""

from __future__ import annotations

import bisect
import functools
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msvd_pipeline.readers.access import parsing
from msvd_pipeline.readers.table import TEXT, Column, Fields, Reader, Table, beyond_floats
from msvd_pipeline.readers.text.blocks import Parsed, parse_block
from msvd_pipeline.readers.text.cells import Dialect, Kind
from msvd_pipeline.readers.text.stream import Bookmark, TextFile
from msvd_pipeline.storage.locations import redact

#: From the narrowest kind to the widest.
_DTYPES: dict[Kind, np.dtype] = {
    "int64": np.dtype(np.int64),
    "float64": np.dtype(np.float64),
    "string": TEXT,
}
_MAX_THREADS = 8

Places = dict[str, int | list[int]]


@dataclass
class Scan:
    """What is known of the rows from `bookmarks[0]` on. The lists have an entry a block."""

    file: TextFile
    dialect: Dialect
    kinds: list[Kind]
    bookmarks: list[Bookmark]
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
    held: list[Parsed] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        return self.starts[-1]

    def run(self, stop_line: int | None = None) -> Scan:
        threads = min(pa.cpu_count(), _MAX_THREADS)
        span = (self.bookmarks[0], stop_line)
        for parsed, bookmark in _parse_span(self.file, self.dialect, self.kinds, *span, threads):
            self._add(parsed)
            self.bookmarks.append(bookmark)
        for i, kind in enumerate(self.kinds):
            if kind == "int64" and self.gaps.get(i):
                is_large = beyond_floats(np.array(self.ranges.get(i, ())))
                self.kinds[i] = "string" if is_large else "float64"
        texts = [i for i, kind in enumerate(self.kinds) if kind == "string"]
        if any(_kind(each.columns[i]) != "string" for each in self.held for i in texts):
            self.held = []  # numbers that turned out to be text must keep their spelling
        return self

    def _add(self, parsed: Parsed) -> None:
        for i, column in enumerate(parsed.columns):
            kind = _kind(column)
            self.kinds[i] = max(self.kinds[i], kind, key=list(_DTYPES).index)
            self.gaps[i] = self.gaps.get(i, 0) + column.null_count
            is_watched = kind == "int64" or (kind == "float64" and i in self.watched)
            if is_watched and column.null_count < len(column):
                ends = [*pc.min_max(column).as_py().values(), *self.ranges.get(i, ())]
                self.ranges[i] = (np.fmin.reduce(ends), np.fmax.reduce(ends))
        self.faults = parsed.faults | self.faults
        self.announced += parsed.announced
        self.starts.append(self.n_rows + len(parsed.columns[0]))
        if len(parsed.columns[0]):
            self.last_row = [column[-1].as_py() for column in parsed.columns]
        if self.hold:
            self.held.append(parsed)

    def column(self, index: int) -> Column:
        return Column(_DTYPES[self.kinds[index]])


def _kind(column: pa.ChunkedArray) -> Kind:
    if pa.types.is_string(column.type):
        return "string"
    return "int64" if pa.types.is_integer(column.type) else "float64"


def _parse_span(
    file: TextFile,
    dialect: Dialect,
    kinds: Sequence[Kind],
    start: Bookmark,
    stop_line: int | None,
    threads: int = 1,
) -> Iterator[tuple[Parsed, Bookmark]]:
    """Each block in turn, and the bookmark of the next. Threads parse ahead."""
    pending: deque[tuple[Future[Parsed], Bookmark]] = deque()

    def oldest() -> tuple[Parsed, Bookmark]:
        future, bookmark = pending.popleft()
        with parsing(file.location, "text"):
            return future.result(), bookmark

    with ThreadPoolExecutor(threads) as pool:
        for block, following in file.blocks(start, stop_line):
            arguments = (redact(file.location), block, start.line, dialect, tuple(kinds))
            pending.append((pool.submit(parse_block, *arguments), start := following))
            if len(pending) > threads:
                yield oldest()
        while pending:
            yield oldest()


@dataclass(kw_only=True)
class TextTable(Table):
    scan: Scan
    #: The column of each field, or its columns if it has several values a row.
    places: Places

    def __post_init__(self) -> None:
        self.starts = [0] if self.scan.file.compression else self.scan.starts[:-1]

    def reader(self, start: int, stop: int) -> Reader:
        scan = self.scan
        first, last = (bisect.bisect_left(scan.starts, row) for row in (start, stop))
        begin, end = scan.bookmarks[first], scan.bookmarks[last]
        span = (scan.file, scan.dialect, scan.kinds, begin, end.line)
        return functools.partial(_read, scan.held[first:last], span, self.places, self.fields)


def _read(
    held: list[Parsed], span: tuple, places: Places, types: dict[str, Column], rows: int
) -> Iterator[Fields]:
    """A batch for each block, which bounds its bytes however long the cells are."""
    for parsed in held or (each for each, _ in _parse_span(*span)):
        fields = {}
        for name, place in places.items():
            if isinstance(place, int):
                values = parsed.columns[place].to_numpy()
            else:
                values = np.column_stack([parsed.columns[i].to_numpy() for i in place])
            fields[name] = values.astype(types[name].dtype, copy=False)
        if len(parsed.columns[0]):
            yield fields
