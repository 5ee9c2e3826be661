"""What goes into an export, whatever its format: named fields, a block of rows at a time."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.readers.origins import Origin
from msvd_pipeline.readers.table import Fields


@dataclass
class Contents:
    """All that a writer is given."""

    n_rows: int
    #: Every field without any rows, for its type and shape.
    fields: Fields
    axes: list[str]
    #: The fields that stand for a column of the input, and that column's name.
    columns: dict[str, str]
    crs: str | None
    origin: Origin
    #: Whether the coordinates are the denoised ones, which lie on no input's grid.
    is_denoised: bool
    #: Gives blocks with the fields and `row` at least, in order.
    read: Callable[[], Iterator[Fields]]
    #: Gives the coordinates and some columns alone, in any order. That is far cheaper.
    skim: Callable[[Sequence[str]], Iterator[Fields]]

    def add_rows(self) -> None:
        """Add the field `row`, which is left out while it would only count the points."""
        self.fields = self.fields | {"row": np.empty(0, np.int64)}

    def blocks(self) -> Iterator[Fields]:
        return ({name: block[name] for name in self.fields} for block in self.read())


def spatial_fields(contents: Contents, format: str) -> tuple[list[str], list[str]]:
    """For a format of 3-D points and numbers: the fields of x, y and z, and the other fields."""
    if len(contents.axes) > 3:
        raise InputError(
            f"{format} holds three coordinates, but the result has {len(contents.axes)}. "
            "Export to .parquet or .csv."
        )
    named = all(
        name in contents.fields and contents.fields[name].dtype.kind == "f" for name in "xyz"
    )
    xyz = list("xyz") if named else contents.axes
    others = [name for name in contents.fields if name not in xyz]
    numbers = [name for name in others if contents.fields[name].dtype.kind in "biuf"]
    if left_out := [name for name in others if name not in numbers]:
        warnings.warn(
            f"{format} holds only numbers, so {', '.join(left_out)} is left out. "
            "Parquet and CSV keep it.",
            MsvdWarning,
            stacklevel=2,
        )
    return xyz, numbers
