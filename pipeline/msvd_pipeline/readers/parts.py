"""The parts of a cloud that workers read on their own, and the batches that they give."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from msvd.errors import InputError
from msvd.interface import spans
from msvd_pipeline.readers.conversions import Conversion
from msvd_pipeline.readers.filters import Filter
from msvd_pipeline.readers.layout import Layout
from msvd_pipeline.readers.table import (
    COLOURS,
    STATION,
    TEXT,
    XYZ,
    Column,
    Fields,
    Reader,
    as_text,
    beyond_floats,
)

#: The flag by which LAS marks a point as deleted.
WITHHELD = "withheld"


class Batch(NamedTuple):
    """Consecutive rows. `keep` marks those that pass the filter and are not withheld.

    It is None where there is no filter and nothing is withheld.
    """

    position: np.ndarray
    columns: Fields
    keep: np.ndarray | None


@dataclass(frozen=True)
class Part:
    """Consecutive rows of one input. `start` counts rows of the whole cloud."""

    start: int
    n_rows: int
    reader: Reader
    assembler: Assembler

    def batches(self, rows: int) -> Iterator[Batch]:
        """The part's rows in order, at most `rows` at a time."""
        seen = 0
        for fields in self.reader(rows):
            size = len(next(iter(fields.values())))
            seen += size
            if seen > self.n_rows:
                break
            for first, last in spans(size, rows):
                yield self.assembler.batch(
                    {name: each[first:last] for name, each in fields.items()}
                )
        if seen != self.n_rows:
            raise InputError(
                f"{self.assembler.conversion.label} does not hold the rows that it did when "
                "opened. It is truncated or still being written; run again once it is complete."
            )


@dataclass(frozen=True)
class Assembler:
    """From one input's fields to a batch of the whole cloud."""

    layout: Layout
    conversion: Conversion
    axes: tuple[str, ...]
    columns: dict[str, Column]
    originals: dict[str, int]
    filter: Filter | None
    #: From the coordinates as read to those that the filter sees. None for the converted ones.
    filter_factors: tuple[float, ...] | None
    drops_withheld: bool

    def batch(self, fields: Fields) -> Batch:
        as_read = self.layout.position(fields)
        position = self.conversion.apply(as_read)
        columns = {}
        for name, column in self.columns.items():
            if name in self.originals:
                columns[name] = as_read[:, self.originals[name]].copy()
            elif name in self.layout.others:
                values = self.layout.others[name][0].take(fields)
                if (name, column) == (STATION, XYZ):  # often a view of one row, which stays small
                    columns[name] = self.conversion.apply(values.astype(np.float64, copy=False))
                else:
                    columns[name] = self._cast(name, values, column.dtype)
            else:
                blank = {"T": "", "M": "NaT", "m": "NaT"}.get(column.dtype.kind, np.nan)
                columns[name] = np.full((len(position), *column.shape), blank, column.dtype)
        keep = None
        if self.filter is not None:
            seen = position if self.filter_factors is None else as_read * self.filter_factors
            keep = self.filter.keep(dict(zip(self.axes, seen.T, strict=True)) | columns)
        if self.drops_withheld and (withheld := columns[WITHHELD] == 1).any():
            keep = ~withheld if keep is None else keep & ~withheld
        return Batch(position, columns, keep)

    def _cast(self, name: str, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if dtype.kind == "T" and values.dtype.kind in "OS":
            return np.frompyfunc(as_text, 1, 1)(values).astype(TEXT)
        if name in COLOURS and (values.dtype, dtype) == (np.uint8, np.uint16):
            return values * np.uint16(257)  # white stays white beside inputs of 16 bits
        if dtype.kind == "f" and beyond_floats(values):
            raise InputError(
                f"{self.conversion.label}: the column {name!r} holds integers too large for the "
                "floats that other inputs, or its gaps, need. Give it one type in all rows."
            )
        if dtype.kind == "M" and values.dtype != dtype:
            import pandas as pd

            try:
                return (
                    pd.DatetimeIndex(values.ravel()).as_unit("ns").to_numpy().reshape(values.shape)
                )
            except pd.errors.OutOfBoundsDatetime:
                raise InputError(
                    f"{self.conversion.label}: the column {name!r} holds a time outside the years "
                    "1678 to 2261. Save it as text, or leave such times empty."
                ) from None
        return np.ascontiguousarray(values, dtype)
