"""Several inputs as one cloud: its axes, frame and columns."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers.crs import crs_name, parse_crs
from msvd_pipeline.readers.filters import Filter, parse_filter
from msvd_pipeline.readers.frames import Declared, Frame, choose_frame
from msvd_pipeline.readers.layout import Layout, choose_layout
from msvd_pipeline.readers.parts import Assembler, Part
from msvd_pipeline.readers.table import TEXT, Column, ReadOptions, Table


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
        layouts = [choose_layout(table, options) for table in self._tables]
        layouts = _align_axes(self._tables, layouts)
        self.axes: tuple[str, ...] = layouts[0].axes
        self._declared: list[Declared] = [
            _declared(table, layout, options)
            for table, layout in zip(self._tables, layouts, strict=True)
        ]
        frame = self._frame(None if options.to_crs is None else str(options.to_crs), cloud)
        self.crs, self.units = frame.crs, frame.units
        self.columns = _merge_columns(self._tables, layouts)
        originals = self._add_originals(frame)
        #: JSON for the result's attribute `origin`, from which exports restore the input's form.
        self.origin = json.dumps(_origin(self._tables, frame, originals, list(self.columns)))
        condition = self._filter(options.where)
        self._assemblers = [
            Assembler(layout, conversion, self.axes, self.columns, originals, condition)
            for layout, conversion in zip(layouts, frame.conversions, strict=True)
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

    def _frame(self, to_crs: str | None, cloud: Inputs | None) -> Frame:
        if cloud is None:
            return choose_frame(self._declared, to_crs)
        if len(self.axes) != len(cloud.axes):
            raise InputError(
                f"{self._tables[0].label} has {len(self.axes)} axes, but the cloud has "
                f"{len(cloud.axes)}. Give --at the same coordinates as the input."
            )
        # Centres that name no system were picked from the cloud, in its own coordinates.
        model = cloud._declared[0]
        if model.crs is not None and len({each.crs for each in cloud._declared}) > 1 and to_crs:
            model = Declared(model.label, cloud.crs, (None,) * len(self.axes))
        declared = [
            Declared(
                each.label,
                each.crs if each.crs and model.crs else model.crs,
                each.units if each.crs or any(each.units) else model.units,
            )
            for each in self._declared
        ]
        frame = choose_frame([model, *declared], to_crs)
        return dataclasses.replace(frame, conversions=frame.conversions[1:])

    def _add_originals(self, frame: Frame) -> dict[str, int]:
        """Carry converted coordinates as they were read, so that exports can give them back."""
        changed = sorted({axis for each in frame.conversions for axis in each.changed_axes})
        originals = {}
        for axis in changed:
            name = f"original_{'xyz'[axis]}"
            while name in self.columns:
                name += "_"
            originals[name] = axis
            self.columns[name] = Column(np.dtype(np.float64))
        return originals

    def _filter(self, where: str | None) -> Filter | None:
        if where is None:
            return None
        dtypes: dict[str, np.dtype] = dict.fromkeys(self.axes, np.dtype(np.float64))
        dtypes |= {name: each.dtype for name, each in self.columns.items() if not each.shape}
        return parse_filter(where, dtypes)


def _declared(table: Table, layout: Layout, options: ReadOptions) -> Declared:
    if options.crs is not None:
        # The named system brings its own unit. Only a difference between the axes still holds.
        units = layout.units if len(set(layout.units)) > 1 else (None,) * len(layout.units)
        return Declared(table.label, str(options.crs), units)
    if table.crs is None:
        return Declared(table.label, "EPSG:4326" if layout.geographic else None, layout.units)
    try:
        parse_crs(table.crs)
    except InputError:
        raise InputError(
            f"{table.label} declares a coordinate system that cannot be understood "
            f"({table.crs[:60]!r}). Name the right one with --crs."
        ) from None
    return Declared(table.label, table.crs, layout.units)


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


def _origin(
    tables: list[Table], frame: Frame, originals: dict[str, int], columns: list[str]
) -> dict[str, object]:
    """How the inputs looked. Inputs in different systems have no one form to go back to."""
    if len(tables) == 1 and "originals" in tables[0].origin and not originals:
        inherited = tables[0].origin  # an ingested store speaks for the files it was made from
        if inherited.get("frame") == crs_name(frame.crs):
            return inherited
    origin: dict[str, object] = {"frame": crs_name(frame.crs), "crs": frame.crs, "originals": {}}
    origin["columns"] = columns  # a store does not keep their order
    if frame.one_original:
        origin |= {"crs": frame.original_crs, "originals": originals}
    headers = [header for table in tables for header in table.origin.get("las", [])]
    if headers:
        # The first header in full, and of the others what differs.
        grids = {json.dumps(header["grid"]): {"grid": header["grid"]} for header in headers}
        origin["las"] = [headers[0], *list(grids.values())[1:]]
        origin["all_las"] = frame.one_original and all("las" in table.origin for table in tables)
    return origin
