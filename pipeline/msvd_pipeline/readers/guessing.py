"""Guessing which columns are the coordinates where nothing says so. When in doubt, ask."""

from __future__ import annotations

import re

import numpy as np

from msvd_pipeline.readers import names
from msvd_pipeline.readers.columns import ColumnRef, ambiguous, type_of
from msvd_pipeline.readers.table import Table

#: Programs number columns like this when they have no names.
_AUTOMATIC_STEMS = ("", "v", "col", "column", "field", "var")


def guess_axes(table: Table, refs: list[ColumnRef], matrix: str | None) -> list[ColumnRef]:
    """The coordinates among the elements of `matrix` or, without one, among all columns."""
    if matrix:
        return _from_matrix(table, [ref for ref in refs if ref.field == matrix], refs)
    return _by_name(table, refs) or _by_place(table, refs)


def _by_name(table: Table, refs: list[ColumnRef]) -> list[ColumnRef] | None:
    found: dict[str | None, list[ColumnRef]] = {}
    for ref in refs:
        found.setdefault(names.role(ref.name), []).append(ref)
    pairs = [pair for pair in names.HORIZONTAL if all(role in found for role in pair)]
    if not pairs:
        return None
    roles = [*pairs[0], *[role for role in names.VERTICAL if role in found][:1]]
    repeated = any(f"{found[role][0].name}_2" in table.fields for role in roles)
    rivals = names.HORIZONTAL[1] in pairs[1:]
    if repeated or rivals or any(len(found[role]) > 1 for role in roles):
        raise ambiguous(table, refs, "several columns are named like the same coordinate")
    chosen = [found[role][0] for role in roles]
    unknown = _unexplained(table, refs, chosen)
    # Surveyors' files add P and D, for point and description. Among other letters, H may be a hue.
    has_letters = any(re.fullmatch(r"(?![pd])[a-z]", ref.name.lower()) for ref in unknown)
    if has_letters and any(ref.name.lower() in ("e", "n", "h") for ref in chosen):
        raise ambiguous(table, refs, "it is unclear what the single letters stand for")
    if len(chosen) == 2 and unknown:
        raise ambiguous(table, refs, f"it is unclear whether {unknown[0].name!r} is a third axis")
    return chosen


def _from_matrix(table: Table, elements: list[ColumnRef], refs: list[ColumnRef]) -> list[ColumnRef]:
    if elements[0].field in table.element_names:
        if table.origin:  # its axes were chosen when it was ingested
            return elements
        has_labels = any(names.is_attribute(ref.name) for ref in elements)
        return _by_name(table, elements) or (_by_place(table, elements) if has_labels else elements)
    if table.n_rows <= 3 and len(elements) > 30:
        raise ambiguous(table, refs, "points must be rows, but this array looks transposed")
    if len(elements) > 3 and table.format != "array" and not table.origin:
        _refuse_labels(table, elements, refs)
    return elements


def _by_place(table: Table, refs: list[ColumnRef]) -> list[ColumnRef]:
    """Columns whose names do not say x and y: a numbered series, or those of a bare table."""
    numeric = [ref for ref in refs if _is_numeric(table, ref)]
    if table.named:
        free = _unexplained(table, refs, [])
        plain_xyz = table.leads_with_xyz and free[:3] == numeric[:3]
        series = [s for s in free if s.name[-1].isdigit() or s.field not in table.faults]
        stem = names.common_stem([ref.name for ref in series])
        if stem is None and not plain_xyz:
            raise ambiguous(table, refs, "no columns are named x, y and z")
        if stem is not None and stem not in _AUTOMATIC_STEMS:
            return series
        numeric = numeric if stem is None else series
    if len(numeric) < 2 or (len(numeric) > 3 and not table.leads_with_xyz):
        raise ambiguous(table, refs, "no header says which columns are the coordinates")
    if not table.leads_with_xyz:
        _refuse_labels(table, numeric, refs)
    elif len(numeric) > 3 and _leads_with_id(table, numeric[:4]):
        raise ambiguous(table, refs, f"{numeric[0].name} looks like an id or label")
    return numeric[:3]


def _is_numeric(table: Table, ref: ColumnRef) -> bool:
    """A column of numbers with a stray word counts, or the next would be taken for its axis."""
    column = type_of(table, ref)
    return not column.shape and (column.dtype.kind in "iuf" or ref.field in table.faults)


def _unexplained(table: Table, refs: list[ColumnRef], chosen: list[ColumnRef]) -> list[ColumnRef]:
    taken = set(chosen)
    if "column_1" not in [ref.name for ref in refs[:2]]:
        taken.add(ColumnRef("column_0", "column_0"))  # the index, which pandas and R leave unnamed
    return [
        ref
        for ref in refs
        if ref not in taken and _is_numeric(table, ref) and not names.is_attribute(ref.name)
    ]


def _leads_with_id(table: Table, four: list[ColumnRef]) -> bool:
    """Whether the first column is an id: whole numbers before fractions, or a running count."""
    first, *others = _sampled(table, four)
    if not _is_whole(first) or len(np.unique(first)) < 2:
        return False
    kinds = "".join(type_of(table, ref).dtype.kind for ref in four)
    counts = len(first) > 2 and bool(np.all(np.diff(first) == 1))
    return not any(map(_is_whole, others)) or (counts and kinds.startswith("iff"))


def _sampled(table: Table, chosen: list[ColumnRef]) -> list[np.ndarray]:
    """The finite values of each column in the first rows; none if it holds a stray word."""
    sample = table.sample()
    columns = [np.empty(0) if s.field in table.faults else s.take(sample) for s in chosen]
    return [values[np.isfinite(values)].astype(np.float64) for values in columns]


def _is_whole(values: np.ndarray) -> bool:
    return bool(np.all(values == np.round(values)))


def _refuse_labels(table: Table, chosen: list[ColumnRef], refs: list[ColumnRef]) -> None:
    """Refuse whole numbers that count or repeat, where the other columns are measurements."""
    columns = _sampled(table, chosen)
    if sum(not _is_whole(values) for values in columns) < 2:
        return
    # Among many columns, one may hold whole numbers by chance, so only the outer two count.
    for i in range(len(chosen)) if len(chosen) <= 16 else (0, len(chosen) - 1):
        values, n_distinct = columns[i], len(np.unique(columns[i]))
        counts = i == 0 and len(values) > 2 and bool(np.all(np.diff(values) > 0))
        varies = n_distinct > 1 and (len(chosen) > 3 or n_distinct <= len(values) / 2)
        if _is_whole(values) and (counts or varies):
            raise ambiguous(table, refs, f"{chosen[i].name} looks like an id, colour or label")
