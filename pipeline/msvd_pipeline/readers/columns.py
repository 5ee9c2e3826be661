"""The columns of a table as the user sees them, and as `--columns` chooses them."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers.table import Column, Fields, Table


class ColumnRef(NamedTuple):
    """A column as the user sees it: a whole field, or one element of a 2-D field."""

    name: str
    field: str
    element: int | None = None

    def take(self, fields: Fields) -> np.ndarray:
        values = fields[self.field]
        return values if self.element is None else values[:, self.element]


def all_columns(table: Table, matrix: str | None) -> list[ColumnRef]:
    refs = [ColumnRef(name, name) for name in table.fields if name != matrix]
    if matrix is None:
        return refs
    width = table.fields[matrix].shape[0]
    labels = table.element_names.get(matrix) or [f"column_{i}" for i in range(width)]
    return [ColumnRef(label, matrix, i) for i, label in enumerate(labels)] + refs


def type_of(table: Table, ref: ColumnRef) -> Column:
    column = table.fields[ref.field]
    return column if ref.element is None else Column(column.dtype)


def ambiguous(table: Table, refs: list[ColumnRef], cause: str) -> InputError:
    listed = [f"{i} {ref.name}" for i, ref in enumerate(refs)]
    if len(listed) > 30:
        listed[20:-5] = ["..."]
    example = f"0-{len(refs) - 2}" if len(refs) > 7 else "0,1,2"
    return InputError(
        f"{table.label}: {cause}. Choose the coordinates with --columns, by name or by number "
        f"from 0, such as --columns {example}. "
        f"The columns are: {', '.join(listed)}."
    )


def select(
    table: Table, refs: list[ColumnRef], columns: str | Sequence[str | int]
) -> list[ColumnRef]:
    labels = [ref.name for ref in refs]
    chosen = []
    for item in split_items(columns):
        elements = [i for i, s in enumerate(refs) if s.field == item and s.element is not None]
        indices = elements or _resolve(item, labels)
        if not indices:
            raise ambiguous(table, refs, f"there is no column or range {item!r}")
        chosen += [refs[index] for index in indices]
    if not chosen or len(set(chosen)) < len(chosen):
        raise ambiguous(table, refs, "--columns must name each coordinate once")
    return chosen


def split_items(columns: str | Sequence[str | int]) -> list[str]:
    items = columns.split(",") if isinstance(columns, str) else columns
    return [str(item).strip() for item in (items if isinstance(items, Iterable) else [items])]


def _resolve(item: str, labels: list[str]) -> Sequence[int]:
    """The columns meant by a name, a number, `first-last`, `start:stop` or a pattern."""
    if (index := _index(item, labels)) is not None:
        return [index]
    if match := re.fullmatch(r"(\d*):(-?\d*)", item):
        start, stop = int(match[1] or 0), int(match[2] or len(labels))
        return range(len(labels))[start:stop] if stop <= len(labels) else []
    for dash in re.finditer(r"-|:|\.\.", item):
        first, last = _index(item[: dash.start()], labels), _index(item[dash.end() :], labels)
        if first is not None and last is not None:
            return range(first, last + 1)
    return [i for i, label in enumerate(labels) if fnmatch.fnmatch(label.lower(), item.lower())]


def _index(item: str, labels: list[str]) -> int | None:
    if item in labels:
        return labels.index(item)
    if item.isdecimal():
        return int(item) if int(item) < len(labels) else None
    matches = [i for i, label in enumerate(labels) if label.lower() == item.lower()]
    return matches[0] if len(matches) == 1 else None
