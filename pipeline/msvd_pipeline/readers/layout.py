"""Deciding which columns of a table are the coordinates. When in doubt, ask."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.crs import Unit, unit_named
from msvd_pipeline.readers import names
from msvd_pipeline.readers.selection import resolve_item, split_items
from msvd_pipeline.readers.table import Column, Fields, ReadOptions, Table, distinct

#: Programs number columns like this when they have no names.
_AUTOMATIC_STEMS = ("", "v", "col", "column", "field", "var")


class Slot(NamedTuple):
    """A column as the user sees it: a whole field, or one element of a 2-D field."""

    name: str
    field: str
    element: int | None = None

    def take(self, fields: Fields) -> np.ndarray:
        values = fields[self.field]
        return values if self.element is None else values[:, self.element]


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
    slots = _slots(table, matrix)
    if options.columns is not None:
        chosen = _select(table, slots, options.columns)
    elif table.fixed_axes and not matrix:
        chosen = [Slot(name, name) for name in table.fixed_axes]
    elif matrix:
        chosen = _from_matrix(table, [slot for slot in slots if slot.field == matrix], slots)
    else:
        chosen = _by_name(table, slots) or _by_place(table, slots)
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
        others={name: (slot, _column(table, slot)) for name, slot in zip(kept, rest, strict=True)},
        units=tuple(
            unit_named(table.units.get(slot.field, "")) or names.unit_in(slot.name)
            for slot in chosen
        ),
        geographic=tuple(names.role(slot.name) for slot in chosen[:2]) == names.GEOGRAPHIC
        or table.units.get(chosen[0].field, "").startswith("degrees_e"),
    )


def _column(table: Table, slot: Slot) -> Column:
    column = table.fields[slot.field]
    return column if slot.element is None else Column(column.dtype)


def _is_numeric(table: Table, slot: Slot) -> bool:
    """True also of a column spoiled by a stray word, which must not shift the axes to others."""
    column = _column(table, slot)
    return not column.shape and (column.dtype.kind in "iuf" or slot.field in table.faults)


def _check_numeric(table: Table, slot: Slot) -> None:
    if slot.field in table.faults:
        raise InputError(
            f"{table.label}, {table.faults[slot.field]} in the coordinate {slot.name!r} is not a "
            "plain number. Correct it, or leave it empty if it is unknown."
        )
    column = _column(table, slot)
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


def _slots(table: Table, matrix: str | None) -> list[Slot]:
    slots = [Slot(name, name) for name in table.fields if name != matrix]
    if matrix is None:
        return slots
    width = table.fields[matrix].shape[0]
    labels = table.element_names.get(matrix) or [f"column_{i}" for i in range(width)]
    return [Slot(label, matrix, i) for i, label in enumerate(labels)] + slots


def _ambiguous(table: Table, slots: list[Slot], cause: str) -> InputError:
    listed = [f"{i} {slot.name}" for i, slot in enumerate(slots)]
    if len(listed) > 30:
        listed[20:-5] = ["..."]
    example = f"0-{len(slots) - 2}" if len(slots) > 7 else "0,1,2"
    return InputError(
        f"{table.label}: {cause}. Choose the coordinates with --columns, by name or by number "
        f"from 0, such as --columns {example}. "
        f"The columns are: {', '.join(listed)}."
    )


def _select(table: Table, slots: list[Slot], columns: str | Sequence[str | int]) -> list[Slot]:
    labels = [slot.name for slot in slots]
    chosen = []
    for item in split_items(columns):
        elements = [i for i, s in enumerate(slots) if s.field == item and s.element is not None]
        indices = elements or resolve_item(item, labels)
        if not indices:
            raise _ambiguous(table, slots, f"there is no column or range {item!r}")
        chosen += [slots[index] for index in indices]
    if not chosen or len(set(chosen)) < len(chosen):
        raise _ambiguous(table, slots, "--columns must name each coordinate once")
    return chosen


def _by_name(table: Table, slots: list[Slot]) -> list[Slot] | None:
    found: dict[str | None, list[Slot]] = {}
    for slot in slots:
        found.setdefault(names.role(slot.name), []).append(slot)
    pairs = [pair for pair in names.HORIZONTAL if all(role in found for role in pair)]
    if not pairs:
        return None
    roles = [*pairs[0], *[role for role in names.VERTICAL if role in found][:1]]
    repeated = any(f"{found[role][0].name}_2" in table.fields for role in roles)
    rivals = names.HORIZONTAL[1] in pairs[1:]
    if repeated or rivals or any(len(found[role]) > 1 for role in roles):
        raise _ambiguous(table, slots, "several columns are named like the same coordinate")
    chosen = [found[role][0] for role in roles]
    unknown = _unexplained(table, slots, chosen)
    # P and D are a survey's point and description. Beside other letters, H may as well be a hue.
    has_letters = any(re.fullmatch(r"(?![pd])[a-z]", slot.name.lower()) for slot in unknown)
    if has_letters and any(slot.name.lower() in ("e", "n", "h") for slot in chosen):
        raise _ambiguous(table, slots, "it is unclear what the single letters stand for")
    if len(chosen) == 2 and unknown:
        raise _ambiguous(table, slots, f"it is unclear whether {unknown[0].name!r} is a third axis")
    return chosen


def _unexplained(table: Table, slots: list[Slot], chosen: list[Slot]) -> list[Slot]:
    taken = set(chosen)
    if "column_1" not in [slot.name for slot in slots[:2]]:
        taken.add(Slot("column_0", "column_0"))  # the index, which pandas and R leave unnamed
    return [
        slot
        for slot in slots
        if slot not in taken and _is_numeric(table, slot) and not names.is_attribute(slot.name)
    ]


def _from_matrix(table: Table, elements: list[Slot], slots: list[Slot]) -> list[Slot]:
    if elements[0].field in table.element_names:
        if table.origin:  # its axes were chosen when it was ingested
            return elements
        has_labels = any(names.is_attribute(slot.name) for slot in elements)
        return _by_name(table, elements) or (_by_place(table, elements) if has_labels else elements)
    if table.n_rows <= 3 and len(elements) > 30:
        raise _ambiguous(table, slots, "points must be rows, but this array looks transposed")
    if len(elements) > 3 and table.format != "array" and not table.origin:
        _refuse_labels(table, elements, slots)
    return elements


def _by_place(table: Table, slots: list[Slot]) -> list[Slot]:
    """Columns whose names do not say x and y: a numbered series, or those of a bare table."""
    numeric = [slot for slot in slots if _is_numeric(table, slot)]
    if table.named:
        free = _unexplained(table, slots, [])
        plain_xyz = table.leads_with_xyz and free[:3] == numeric[:3]
        series = [s for s in free if s.name[-1].isdigit() or s.field not in table.faults]
        stem = names.common_stem([slot.name for slot in series])
        if stem is None and not plain_xyz:
            raise _ambiguous(table, slots, "no columns are named x, y and z")
        if stem is not None and stem not in _AUTOMATIC_STEMS:
            return series
        numeric = numeric if stem is None else series
    if len(numeric) < 2 or (len(numeric) > 3 and not table.leads_with_xyz):
        raise _ambiguous(table, slots, "no header says which columns are the coordinates")
    if not table.leads_with_xyz:
        _refuse_labels(table, numeric, slots)
    elif len(numeric) > 3 and _leads_with_id(table, numeric[:4]):
        raise _ambiguous(table, slots, f"{numeric[0].name} looks like an id or label")
    return numeric[:3]


def _leads_with_id(table: Table, four: list[Slot]) -> bool:
    """Whole numbers before three measurements, or integers that count before two decimals."""
    first, *others = _sampled(table, four)
    if not _is_whole(first) or len(np.unique(first)) < 2:
        return False
    kinds = "".join(_column(table, slot).dtype.kind for slot in four)
    counts = len(first) > 2 and bool(np.all(np.diff(first) == 1))
    return not any(map(_is_whole, others)) or (counts and kinds.startswith("iff"))


def _sampled(table: Table, chosen: list[Slot]) -> list[np.ndarray]:
    """The finite values of each column in the first rows; none for a spoiled column."""
    sample = table.sample()
    columns = [np.empty(0) if s.field in table.faults else s.take(sample) for s in chosen]
    return [values[np.isfinite(values)].astype(np.float64) for values in columns]


def _is_whole(values: np.ndarray) -> bool:
    return bool(np.all(values == np.round(values)))


def _refuse_labels(table: Table, chosen: list[Slot], slots: list[Slot]) -> None:
    """Refuse whole numbers that count or repeat, where the other columns are measurements."""
    columns = _sampled(table, chosen)
    if sum(not _is_whole(values) for values in columns) < 2:
        return
    # Among very many columns one is whole by chance; labels there stand first or last.
    for i in range(len(chosen)) if len(chosen) <= 16 else (0, len(chosen) - 1):
        values, n_distinct = columns[i], len(np.unique(columns[i]))
        counts = i == 0 and len(values) > 2 and bool(np.all(np.diff(values) > 0))
        varies = n_distinct > 1 and (len(chosen) > 3 or n_distinct <= len(values) / 2)
        if _is_whole(values) and (counts or varies):
            raise _ambiguous(table, slots, f"{chosen[i].name} looks like an id, colour or label")
