"""Several inputs as one cloud: its axes, frame and columns."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Container, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers.conversions import Conversion
from msvd_pipeline.readers.crs import crs_name
from msvd_pipeline.readers.filters import Filter, parse_filter
from msvd_pipeline.readers.frames import Frame
from msvd_pipeline.readers.layout import Layout, choose_layouts
from msvd_pipeline.readers.origins import Origin, join_origins, las_headers
from msvd_pipeline.readers.parts import WITHHELD, Assembler, Part
from msvd_pipeline.readers.placing import Placement, Unplaced, declare, place, place_centres
from msvd_pipeline.readers.table import TEXT, Column, ReadOptions, Table, loaded

_COORDINATE = Column(np.dtype(np.float64))


class Source(NamedTuple):
    """One input. Its location is free of credentials, and so fit for records and messages."""

    location: str
    format: str
    n_rows: int


class Inputs:
    """The metadata of a cloud. Only `parts` give access to the points."""

    def __init__(
        self, tables: Sequence[Table], options: ReadOptions, cloud: Inputs | None = None
    ) -> None:
        """`cloud` is the cloud whose frame these inputs must share, if they are its centres."""
        self.sources = [Source(table.label, table.format, table.n_rows) for table in tables]
        self.n_rows = sum(table.n_rows for table in tables)
        self._tables = [table for table in tables if table.n_rows]
        if not self._tables:
            raise InputError(f"{tables[0].label} holds no points. Check how it was exported.")
        self._options = options
        layouts = choose_layouts(self._tables, options)
        self._layouts = _align_axes(self._tables, layouts)
        self.axes: tuple[str, ...] = self._layouts[0].axes
        self.columns = _merge_columns(self._tables, self._layouts)
        self._original_names = original_names(self.columns, len(self.axes))
        self._filter = self._parse_filter()
        self._placement: Placement = self._place(cloud)
        frame = self._placement.frame
        self.crs, self.units = frame.crs, frame.units
        #: Says which local system is computed in and why. None if the input's own or `to_crs` is.
        self.reprojection = self._placement.local.reason if self._placement.local else None
        #: Where on the Earth the cloud lies, if that was looked at.
        self.footprint = self._placement.footprint
        #: The columns that hold converted coordinates as they were read, with their axes.
        self.originals = originals = self._add_originals(frame)
        #: JSON for the result's attribute `origin`, from which exports restore the input's form.
        self.origin = json.dumps(self._origin(frame, originals))
        self._assemblers = [
            self._assembler(i, conversion, self.columns, self._placement.given_factors[i])
            for i, conversion in enumerate(frame.conversions)
        ]

    def parts(self, max_rows: int) -> list[Part]:
        """Parts in row order. One exceeds `max_rows` only where its format cannot be split."""
        parts, offset = [], 0
        for table, assembler in zip(self._tables, self._assemblers, strict=True):
            for start, stop in itertools.pairwise(table.cuts(max_rows)):
                parts.append(
                    Part(offset + start, stop - start, table.reader(start, stop), assembler)
                )
            offset += table.n_rows
        return parts

    def convert(self, points: np.ndarray) -> np.ndarray:
        """Points in the first input's own coordinates, in the frame that is computed in."""
        return self._assemblers[0].conversion.apply(points.copy())

    def locate(self, point: Sequence[float] | None) -> tuple[float, ...] | None:
        """A place that the user gives, such as a viewpoint, in the frame that is computed in."""
        if point is None or len(point) != len(self.axes):
            return None if point is None else tuple(point)
        return tuple(self._placement.locate(np.array(point, np.float64)).tolist())

    def withheld_rows(self, flags: np.ndarray) -> np.ndarray:
        """From the column `withheld` of the whole cloud, the rows that count as deleted."""
        counts = [table.n_rows for table in self._tables]
        return (flags == 1) & np.repeat(list(map(self._has_withheld, range(len(counts)))), counts)

    def _place(self, cloud: Inputs | None) -> Placement:
        unplaced = [self._unplaced(i) for i in range(len(self._tables))]
        if cloud is None:
            return place(unplaced, self._options)
        if len(self.axes) != len(cloud.axes):
            raise InputError(
                f"{self._tables[0].label} has {len(self.axes)} axes, but the cloud has "
                f"{len(cloud.axes)}. Give --at the same coordinates as the input."
            )
        return place_centres(unplaced, cloud._placement, self._options)

    def _unplaced(self, i: int) -> Unplaced:
        table, layout = self._tables[i], self._layouts[i]
        bounds = [table.bounds.get(ref.name, ()) for ref in layout.coordinates[:3]]
        return Unplaced(
            declared=declare(table, layout, self._options),
            on_map=layout.on_map,
            origin=table.origin if self._options.crs is None else {},
            box=np.transpose(bounds) if all(bounds) else None,
            sample=lambda: layout.position(table.sample()),
            positions=partial(self._kept_positions, i),
        )

    def _kept_positions(self, i: int, filter_factors: tuple[float, ...]) -> Iterator[np.ndarray]:
        """The positions of one input as they are read, without those that are left out."""
        table = self._tables[i]
        if self._options.in_memory:
            table = self._tables[i] = loaded(table)
        known = self.columns | dict.fromkeys(self._original_names, _COORDINATE)
        needed = {WITHHELD, *(self._filter.names if self._filter else ())} & known.keys()
        unchanged = Conversion(table.label, (1.0,) * len(self.axes))
        assembler = self._assembler(i, unchanged, {n: known[n] for n in needed}, filter_factors)
        assembler = dataclasses.replace(assembler, drops_withheld=self._has_withheld(i))
        rows = table.batch_rows
        for start, stop in itertools.pairwise(table.cuts(16 * rows)):
            for batch in Part(0, stop - start, table.reader(start, stop), assembler).batches(rows):
                yield batch.position if batch.keep is None else batch.position[batch.keep]

    def _parse_filter(self) -> Filter | None:
        if self._options.where is None:
            return None
        dtypes: dict[str, np.dtype] = dict.fromkeys(self.axes, _COORDINATE.dtype)
        dtypes |= {name: each.dtype for name, each in self.columns.items() if not each.shape}
        dtypes |= dict.fromkeys(self._original_names, _COORDINATE.dtype)
        condition = parse_filter(self._options.where, dtypes)
        for table, layout in zip(self._tables, self._layouts, strict=True):
            refs = [layout.others[name][0] for name in condition.names & layout.others.keys()]
            table.require({ref.field for ref in [*layout.coordinates, *refs]})
        return condition

    @property
    def _filters_withheld(self) -> bool:
        return self._filter is not None and WITHHELD in self._filter.names

    def _has_withheld(self, i: int) -> bool:
        """Whether an input comes from LAS, and no filter has decided on its withheld points."""
        origin = self._tables[i].origin
        is_las = "las" in origin and not origin.get("withheld_filtered")
        return is_las and WITHHELD in self._layouts[i].others and not self._filters_withheld

    def _add_originals(self, frame: Frame) -> dict[str, int]:
        """Carry converted coordinates as they were read, so that exports can give them back."""
        changed = {axis for each in frame.conversions for axis in each.changed_axes}
        asked = self._filter.names if self._filter else set()
        originals = {n: i for i, n in enumerate(self._original_names) if i in changed or n in asked}
        self.columns |= dict.fromkeys(originals, _COORDINATE)
        return originals

    def _assembler(
        self,
        i: int,
        conversion: Conversion,
        columns: dict[str, Column],
        filter_factors: tuple[float, ...] | None,
    ) -> Assembler:
        originals = {name: k for k, name in enumerate(self._original_names) if name in columns}
        return Assembler(
            layout=self._layouts[i],
            conversion=conversion,
            axes=self.axes,
            columns=columns,
            originals=originals,
            filter=self._filter,
            filter_factors=filter_factors,
            drops_withheld=self._has_withheld(i) and not self._options.keep_withheld,
        )

    def _origin(self, frame: Frame, originals: dict[str, int]) -> Origin:
        first = self._tables[0].origin
        filtered = {"withheld_filtered": True} if self._filters_withheld else {}
        if len(self.sources) == 1 and not originals and first.get("frame") == crs_name(frame.crs):
            return first | filtered  # an ingested store keeps the origin of its files
        common: Origin = {"frame": crs_name(frame.crs), "originals": originals}
        common |= self._placement.to_json() | filtered
        own = []
        for table, layout, crs, conversion in zip(
            self._tables, self._layouts, frame.input_crs, frame.conversions, strict=True
        ):
            origin: Origin = {"crs": crs, "columns": [*layout.others, *originals]}
            if originals:
                origin["conversion"] = vars(conversion) | {"label": ""}
            if "las" in table.origin:
                origin |= {"las": las_headers(table.origin), "all_las": True}
            own.append(common | origin)
        filled = iter(own)
        return join_origins([next(filled) if s.n_rows else {} for s in self.sources], frame.crs)


def original_names(columns: Container[str], n_axes: int) -> list[str]:
    """Free names for the columns that hold the first three coordinates as they were read."""
    found = []
    for axis in "xyz"[:n_axes]:
        name = f"original_{axis}"
        while name in columns:
            name += "_"
        found.append(name)
    return found


def _align_axes(tables: list[Table], layouts: list[Layout]) -> list[Layout]:
    """Axes with the same names go in the same order, whatever their order in each file."""
    first, aligned = layouts[0], []
    for table, layout in zip(tables, layouts, strict=True):
        if len(layout.axes) != len(first.axes):
            raise InputError(
                f"{tables[0].label} has {len(first.axes)} axes, but {table.label} has "
                f"{len(layout.axes)}. Choose the same coordinates in all with --columns."
            )
        if layout.axes != first.axes and set(layout.axes) == set(first.axes):
            order = [layout.axes.index(axis) for axis in first.axes]
            layout = dataclasses.replace(
                layout,
                coordinates=tuple(layout.coordinates[i] for i in order),
                units=tuple(layout.units[i] for i in order),
            )
        aligned.append(layout)
    return aligned


def _merge_columns(tables: list[Table], layouts: list[Layout]) -> dict[str, Column]:
    """Every input's columns, each in a type that holds all its values and marks its gaps."""
    found: dict[str, list[tuple[str, Column]]] = {}
    for table, layout in zip(tables, layouts, strict=True):
        for name, (_, column) in layout.others.items():
            found.setdefault(name, []).append((table.label, column))
    merged = {}
    for name, entries in found.items():
        label, first = entries[0]
        for other_label, other in entries:
            if other.shape != first.shape:
                raise InputError(
                    f"The column {name!r} has the shape {first.shape} in {label}, but "
                    f"{other.shape} in {other_label}. Rename it in one of them."
                )
        dtypes = {column.dtype for _, column in entries}
        if all(dtype.kind in "biuf" for dtype in dtypes):
            gaps = [np.float32] if len(entries) < len(tables) else []
            merged[name] = Column(np.result_type(*dtypes, *gaps), first.shape)
        else:
            merged[name] = Column(first.dtype if len(dtypes) == 1 else TEXT, first.shape)
    return merged
