"""Where a table's coordinates and other columns are, and what they are called."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers import names
from msvd_pipeline.readers.crs import Unit, unit_named
from msvd_pipeline.readers.guessing import guess_axes
from msvd_pipeline.readers.slots import Slot, column_of, select, slots_of, split_items
from msvd_pipeline.readers.table import Column, Fields, ReadOptions, Table, distinct


@dataclass(frozen=True)
class Layout:
    """Where a table's coordinates and other columns are."""

    axes: tuple[str, ...]
    coordinates: tuple[Slot, ...]
    others: dict[str, tuple[Slot, Column]]
    units: tuple[Unit | None, ...]
    geographic: bool

    def position(self, fields: Fields) -> np.ndarray:
        first = fields[self.coordinates[0].field]
        if len({slot.field for slot in self.coordinates}) == 1 and first.ndim == 2:
            elements = [slot.element or 0 for slot in self.coordinates]
            whole = elements == list(range(first.shape[1]))
            return np.ascontiguousarray(first if whole else first[:, elements], np.float64)
        position = np.empty((len(first), len(self.coordinates)))
        for axis, slot in enumerate(self.coordinates):
            position[:, axis] = slot.take(fields)
        return position


def choose_layout(table: Table, options: ReadOptions) -> Layout:
    matrix = _matrix(table, options)
    slots = slots_of(table, matrix)
    if options.columns is not None:
        chosen = select(table, slots, options.columns)
    elif table.fixed_axes and not matrix:
        chosen = [Slot(name, name) for name in table.fixed_axes]
    else:
        chosen = guess_axes(table, slots, matrix)
    if tuple(names.role(slot.name) for slot in chosen[1::-1]) == names.GEOGRAPHIC:
        chosen[:2] = chosen[1::-1]  # reprojection takes longitude first
    for slot in chosen:
        _check_numeric(table, slot)
    table.require({slot.field for slot in chosen})
    taken = set(chosen)
    rest = [slot for slot in slots if slot not in taken]
    axes = _axis_names(chosen)
    kept = distinct(names.storable(slot.name) for slot in rest)
    return Layout(
        axes=axes,
        coordinates=tuple(chosen),
        others={
            name: (slot, column_of(table, slot)) for name, slot in zip(kept, rest, strict=True)
        },
        units=tuple(
            unit_named(table.units.get(slot.field, "")) or names.unit_in(slot.name)
            for slot in chosen
        ),
        geographic=tuple(names.role(slot.name) for slot in chosen[:2]) == names.GEOGRAPHIC
        or table.units.get(chosen[0].field, "").startswith("degrees_e"),
    )


def _check_numeric(table: Table, slot: Slot) -> None:
    if slot.field in table.faults:
        raise InputError(
            f"{table.label}, {table.faults[slot.field]} in the coordinate {slot.name!r} is not a "
            "plain number. Correct it, or leave it empty if it is unknown."
        )
    column = column_of(table, slot)
    if column.shape or column.dtype.kind not in "biuf":
        raise InputError(
            f"{table.label}: the column {slot.name!r} does not hold one plain number a row, so it "
            "cannot be a coordinate. Correct it, or choose others with --columns."
        )


def _axis_names(chosen: list[Slot]) -> tuple[str, ...]:
    unnamed = all(re.fullmatch(r"column_\d+", slot.name) for slot in chosen)
    roles = [names.role(slot.name) for slot in chosen]
    spatial = tuple(roles[:2]) in names.HORIZONTAL and set(roles[2:]) <= set(names.VERTICAL)
    if len(chosen) <= 3 and (unnamed or spatial):
        return ("x", "y", "z")[: len(chosen)]
    return tuple(distinct(slot.name for slot in chosen))


def _matrix(table: Table, options: ReadOptions) -> str | None:
    """The 2-D field that holds the coordinates, if they are not separate fields."""
    if table.matrix:
        return table.matrix
    matrices = [
        name
        for name, column in table.fields.items()
        if len(column.shape) == 1 and column.dtype.kind in "biuf"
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
