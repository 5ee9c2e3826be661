"""Where a table's coordinates and other columns are, and what they are called."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers import names
from msvd_pipeline.readers.columns import ColumnRef, all_columns, select, split_items, type_of
from msvd_pipeline.readers.crs import Unit, degrees_named, unit_named
from msvd_pipeline.readers.guessing import guess_axes
from msvd_pipeline.readers.table import STATION, Column, Fields, ReadOptions, Table, distinct


@dataclass(frozen=True)
class Layout:
    """Where a table's coordinates and other columns are."""

    axes: tuple[str, ...]
    coordinates: tuple[ColumnRef, ...]
    others: dict[str, tuple[ColumnRef, Column]]
    units: tuple[Unit | None, ...]
    #: Whether names or units say that the first two axes are longitude and latitude.
    geographic: bool
    #: False where other columns were chosen than those that place the points on a map.
    on_map: bool

    def position(self, fields: Fields) -> np.ndarray:
        first = fields[self.coordinates[0].field]
        if len({ref.field for ref in self.coordinates}) == 1 and first.ndim == 2:
            elements = [ref.element or 0 for ref in self.coordinates]
            whole = elements == list(range(first.shape[1]))
            return np.ascontiguousarray(first if whole else first[:, elements], np.float64)
        position = np.empty((len(first), len(self.coordinates)))
        for axis, ref in enumerate(self.coordinates):
            position[:, axis] = ref.take(fields)
        return position


def choose_layouts(tables: Sequence[Table], options: ReadOptions) -> list[Layout]:
    """The tiles of a survey have the same fields, and are looked at once."""
    layouts: list[Layout] = []
    for i, table in enumerate(tables):
        is_alike = i and table.fields is tables[i - 1].fields
        layouts.append(layouts[-1] if is_alike else _choose_layout(table, options))
    return layouts


def _choose_layout(table: Table, options: ReadOptions) -> Layout:
    matrix = _matrix(table, options)
    refs = all_columns(table, matrix)
    if options.columns is not None:
        chosen = select(table, refs, options.columns)
    elif table.fixed_axes and not matrix:
        chosen = [ColumnRef(name, name) for name in table.fixed_axes]
    else:
        chosen = guess_axes(table, refs, matrix)
    if _in_degrees(table, chosen[1::-1]):
        chosen[:2] = chosen[1::-1]  # reprojection takes longitude first
    for ref in chosen:
        _check_numeric(table, ref)
    table.require({ref.field for ref in chosen})
    taken = set(chosen)
    rest = [ref for ref in refs if ref not in taken]
    is_fixed = tuple(ref.name for ref in chosen) == table.fixed_axes
    axes = ("x", "y", "z")[: len(chosen)] if is_fixed else _axis_names(chosen)
    if [names.role(ref.name) for ref in chosen] != ["x", "y", "z"]:
        rest = [ref for ref in rest if ref.name != STATION]  # it is a place in x, y and z
    kept = distinct(names.storable(ref.name) for ref in rest)
    return Layout(
        axes=axes,
        coordinates=tuple(chosen),
        others={name: (ref, type_of(table, ref)) for name, ref in zip(kept, rest, strict=True)},
        units=tuple(unit_named(_unit_of(table, ref)) for ref in chosen),
        geographic=_in_degrees(table, chosen[:2]),
        on_map=_is_on_map(table, chosen, rest),
    )


def _unit_of(table: Table, ref: ColumnRef) -> str:
    stated = table.units.get(ref.field, "")
    return stated if unit_named(stated) or degrees_named(stated) else names.unit_in(ref.name)


def _in_degrees(table: Table, pair: list[ColumnRef]) -> bool:
    """Whether two columns are longitude and latitude, in that order."""
    roles = tuple(names.role(ref.name) for ref in pair)
    units = tuple(degrees_named(_unit_of(table, ref)) for ref in pair)
    if len(pair) < 2 or units[0] == "lat" or units[1] == "lon":
        return False
    is_spatial_angle = roles in names.HORIZONTAL and units == ("angle", "angle")
    return roles == names.GEOGRAPHIC or units[0] == "lon" or units[1] == "lat" or is_spatial_angle


def _is_on_map(table: Table, chosen: list[ColumnRef], rest: list[ColumnRef]) -> bool:
    pair = [ref.name for ref in chosen[:2]]
    if names.names_axes(pair) or (table.fixed_axes and set(pair) == set(table.fixed_axes[:2])):
        return True
    has_better = table.fixed_axes or names.names_axes([ref.name for ref in [*chosen, *rest]])
    return len(pair) == 2 and not has_better


def _check_numeric(table: Table, ref: ColumnRef) -> None:
    if ref.field in table.faults:
        raise InputError(
            f"{table.label}, {table.faults[ref.field]} in the coordinate {ref.name!r} is not a "
            "plain number. Correct it, or leave it empty if it is unknown."
        )
    column = type_of(table, ref)
    if column.shape or column.dtype.kind not in "biuf":
        raise InputError(
            f"{table.label}: the column {ref.name!r} does not hold one plain number a row, so it "
            "cannot be a coordinate. Correct it, or choose others with --columns."
        )


def _axis_names(chosen: list[ColumnRef]) -> tuple[str, ...]:
    unnamed = all(re.fullmatch(r"column_\d+", ref.name) for ref in chosen)
    roles = [names.role(ref.name) for ref in chosen]
    spatial = tuple(roles[:2]) in names.HORIZONTAL and set(roles[2:]) <= set(names.VERTICAL)
    if len(chosen) <= 3 and (unnamed or spatial):
        return ("x", "y", "z")[: len(chosen)]
    return tuple(distinct(ref.name for ref in chosen))


def _matrix(table: Table, options: ReadOptions) -> str | None:
    """The 2-D field that holds the coordinates, if they are not separate fields."""
    if table.matrix:
        return table.matrix
    matrices = [
        name
        for name, column in table.fields.items()
        if len(column.shape) == 1 and column.dtype.kind in "biuf" and name != STATION
    ]
    wanted = split_items(options.columns) if options.columns is not None else []
    if options.variable in matrices:
        return options.variable
    if options.variable is not None and matrices:
        raise InputError(
            f"{table.label} has no 2-D variable {options.variable!r}. "
            f"Give --variable one of: {', '.join(matrices)}."
        )
    if len(wanted) == 1 and wanted[0] in matrices:
        return wanted[0]
    scalars = [name for name in table.fields if name not in matrices]
    if set(wanted) & set(scalars) or names.names_axes(scalars):
        return None
    likely = [name for name in matrices if name.lower() in names.MATRIX_NAMES]
    if not likely:
        likely = [name for name in matrices if not names.is_attribute(name)]
        series = [name for name in scalars if name[-1:].isdigit()]
        if likely and not wanted and len(series) > 2 and names.common_stem(series) is not None:
            likely.append(f"{series[0]}-{series[-1]}")
    if len(likely) > 1:
        raise InputError(
            f"{table.label} has several variables that could be the points: {', '.join(likely)}. "
            "Choose with --variable or --columns."
        )
    return likely[0] if likely else None
