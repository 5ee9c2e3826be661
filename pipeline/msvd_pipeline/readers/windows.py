"""Reading only what a box needs, by the indexes of VPC, EPT and COPC, and by LAS headers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from msvd.errors import InputError
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.files import expand_listed
from msvd_pipeline.readers.octrees import copc_offsets, overlap
from msvd_pipeline.readers.opening import open_tables
from msvd_pipeline.readers.table import Fields, Reader, ReadOptions, Table
from msvd_pipeline.readers.vpc import Listing
from msvd_pipeline.storage.retries import retrying

_EVERYWHERE = np.array([[-np.inf] * 3, [np.inf] * 3])
#: Some programs round the bounds that they state, at worst to single precision.
_ROUNDING = 2.0**-23
_REQUESTS_AT_ONCE = 16

Span = tuple[int, int]


class RowMap(NamedTuple):
    """From rows of a window to rows of the whole input, given where each run starts in both."""

    own: np.ndarray
    whole: np.ndarray

    def __call__(self, rows: ArrayLike) -> np.ndarray:
        run = np.searchsorted(self.own, rows, side="right") - 1
        return np.asarray(rows) + (self.whole - self.own)[run]


class Window(NamedTuple):
    """All the rows in a box, and those near it that the indexes cannot rule out."""

    tables: list[Table]
    locations: list[str]
    rows: RowMap


class Archive:
    """Input files, each of which is opened only if no index describes it, or a box reaches it."""

    def __init__(self, inputs: Any, options: ReadOptions) -> None:
        self._options = options
        listed = retrying(lambda: expand_listed(inputs), "the input")
        self.locations = list(listed)
        self._opened: dict[str, Table] = {}
        unlisted = [location for location, listing in listed.items() if listing is None]
        if unlisted:
            self._opened = dict(zip(unlisted, open_tables(unlisted, options), strict=True))
        self._listings = [listed[each] or _listing(self._opened[each]) for each in self.locations]
        self.counts = [listing.n_rows for listing in self._listings]
        boxes = np.array(
            [_box(each.box) for each in self._listings if each.n_rows] or [_EVERYWHERE]
        )
        #: (2, 3), and infinite where it is not known.
        self.extent = np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])

    def model(self) -> Table:
        """The first file with points, which shows the columns and the coordinate system."""
        return self._table(int(np.argmax(np.array(self.counts) > 0)))

    def window(self, box: ArrayLike | Callable[[str | None], ArrayLike]) -> Window:
        """`box` is (2, 2) or (2, 3) in the files' own x, y and z, or gives that for a system."""
        in_system = functools.cache(lambda crs: _box(box(crs) if callable(box) else box))
        near = [
            i
            for i, listing in enumerate(self._listings)
            if listing.n_rows and overlap(_widened(_box(listing.box)), in_system(listing.crs))
        ]

        def find(i: int) -> list[Span]:
            wanted = in_system(self._listings[i].crs)
            return retrying(lambda: _spans(self._table(i), wanted), self.locations[i])

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            found = {i: spans for i, spans in zip(near, pool.map(find, near), strict=True) if spans}
        firsts = [0, *itertools.accumulate(self.counts)]
        runs = [(firsts[i] + start, stop - start) for i in found for start, stop in found[i]]
        starts, lengths = np.array(runs, np.int64).reshape(-1, 2).T
        return Window(
            [_excerpt(self._table(i), found[i], in_system(self._listings[i].crs)) for i in found],
            [self.locations[i] for i in found],
            RowMap(np.cumsum(lengths) - lengths, starts),
        )

    def _table(self, i: int) -> Table:
        location = self.locations[i]
        if location not in self._opened:
            (table,) = open_tables(location, self._options)
            if table.n_rows != self.counts[i]:
                raise InputError(
                    f"{table.label} holds {table.n_rows} points, but the .vpc file that lists it "
                    f"says {self.counts[i]}. Build that file again."
                )
            self._opened[location] = table
        return self._opened[location]


def _listing(table: Table) -> Listing:
    is_spatial = table.fixed_axes == ("x", "y", "z")
    ends = [table.bounds.get(axis) if is_spatial else None for axis in "xyz"]
    box = np.transpose([each or (-np.inf, np.inf) for each in ends])
    return Listing(table.n_rows, box, table.crs)


def _box(corners: ArrayLike) -> np.ndarray:
    """Corners in plan take every height."""
    given, box = np.asarray(corners, float), _EVERYWHERE.copy()
    box[:, : given.shape[1]] = given
    return box


def _widened(box: np.ndarray) -> np.ndarray:
    return box + [[-_ROUNDING], [_ROUNDING]] * np.maximum(np.abs(box), 1)


def _spans(table: Table, box: np.ndarray) -> list[Span]:
    """The runs of rows that may lie in the box."""
    from msvd_pipeline.readers.ept import EptTable

    near = None
    if isinstance(table, EptTable):
        near = overlap(table.boxes, box)
    elif table.format == "LAZ":
        laz: Any = table
        with open_file(laz.location, "COPC") as file:
            offsets = copc_offsets(file, box)
        # An index that points between the chunks is left over from another file.
        if offsets is not None and offsets <= {chunk.offset for chunk in laz.chunks}:
            near = np.array([chunk.offset in offsets for chunk in laz.chunks])
    if near is None:
        return [(0, table.n_rows)]
    changes = np.flatnonzero(np.diff(near, prepend=False, append=False))
    edges = np.append(table.starts, table.n_rows)[changes].tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


@dataclass(kw_only=True)
class _Excerpt(Table):
    """Some of the pieces of a table. `spans` has the rows that each has there."""

    whole: Table
    spans: list[Span]

    def reader(self, start: int, stop: int) -> Reader:
        runs: list[Span] = []
        for first, last in (self.spans[i] for i in self.pieces(start, stop)):
            is_adjacent = runs and runs[-1][1] == first
            runs.append((runs.pop()[0] if is_adjacent else first, last))
        return functools.partial(_read, [self.whole.reader(*run) for run in runs])


def _read(readers: list[Reader], rows: int) -> Iterator[Fields]:
    for reader in readers:
        yield from reader(rows)


def _excerpt(table: Table, runs: list[Span], box: np.ndarray) -> Table:
    if runs == [(0, table.n_rows)]:
        return table
    assert not isinstance(table.starts, int)
    edges = [*table.starts, table.n_rows]
    spans = [(edges[i], edges[i + 1]) for run in runs for i in table.pieces(*run)]
    *starts, n_rows = itertools.accumulate((last - first for first, last in spans), initial=0)
    bounds = {
        axis: tuple(np.clip(box[:, "xyz".index(axis)], *ends).tolist())
        for axis, ends in table.bounds.items()
    }
    facts = {each.name: getattr(table, each.name) for each in fields(Table)}
    facts |= {"n_rows": n_rows, "starts": starts, "bounds": bounds}
    return _Excerpt(**facts, whole=table, spans=spans)
