"""From a result's variables to the fields of an export."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from pandas.api.types import infer_dtype

from msvd.errors import InputError
from msvd.variables import computed
from msvd_pipeline.export.choice import Choice
from msvd_pipeline.export.contents import Contents
from msvd_pipeline.export.coordinates import Coordinates
from msvd_pipeline.export.naming import free_name
from msvd_pipeline.export.normals import one_normal
from msvd_pipeline.export.ordering import in_row_order
from msvd_pipeline.export.rows import SOURCE, KeptRows, RowOrder
from msvd_pipeline.readers.table import STATION, TEXT, Fields, as_text, carried_dtype

PREDICTED = "predicted_class"
_TRUE_ROW = "/row"  # no column's name holds a slash


class FieldNames(NamedTuple):
    """What other programs look for in a format."""

    normal: tuple[str, ...] = ("nx", "ny", "nz")
    #: The format's own field for classes from 0 to 255, if it has one.
    classes: str | None = None


class Gatherer:
    """Makes the fields: the coordinates, the input's columns, then our own.

    `coordinates` is "original", "denoised" or "computed". `keep` marks the rows to export, and
    `by_source` restores the form of each input by itself.
    """

    def __init__(
        self,
        result: xr.Dataset,
        choice: Choice,
        names: FieldNames,
        coordinates: str = "original",
        keep: np.ndarray | None = None,
        by_source: bool = False,
    ) -> None:
        own, self._by_source = computed(result), by_source
        if coordinates == "denoised" and "denoised" not in own:
            raise InputError("The result holds no denoised coordinates. Run again with --denoise.")
        origin = json.loads(result.attrs.get("origin", "{}"))
        columns = _input_columns(result, origin.get("columns", []), choice)
        self._coordinates = Coordinates(result, origin, columns, coordinates, by_source)
        columns = {n: key for n, key in columns.items() if key not in self._coordinates.originals}
        is_predicted = PREDICTED in result and "input_column" not in result[PREDICTED].attrs
        has_classes = bool(names.classes) and is_predicted
        result = choice.narrow(result, [*self._coordinates.variables, *[PREDICTED] * has_classes])
        self._rows = KeptRows(result, keep, 8 * result.sizes["scale"] * len(choice.features))
        self.order = RowOrder(self._rows)
        self._classes = names.classes if has_classes and self._fits(PREDICTED, 255) else None
        self._choice = choice.without(PREDICTED) if self._classes else choice
        columns = {n: key for n, key in columns.items() if key != PREDICTED or not self._classes}
        self._normal = names.normal if choice.with_normal else ()
        self._short_labels = "segment" in own and "segment" in choice.stored
        self._short_labels = self._short_labels and self._fits("segment", 2**31 - 1)
        self._empty = self._rows.empty()
        taken = {*self._coordinates.axes, *self._own_fields(self._empty), "row"}
        taken |= {self._classes, self._classes.capitalize()} if self._classes else set()
        self._column_names = {free_name(name, taken): name for name in columns}
        self._columns = {field: columns[name] for field, name in self._column_names.items()}
        self._old_classes = [columns[self._classes]] if self._classes in columns else []
        if not all(self._fits(name, 255) for name in self._old_classes):
            self._old_classes = []

    def contents(self, scratch: str | None = None) -> Contents:
        """With a folder for temporary files, rows come in input order. Blocks have `SOURCE` too."""
        fields = self._block(self._empty)
        only_counts = self.order.is_complete and (self.order.is_ascending or self._by_source)
        hidden = [SOURCE, "row"] if only_counts else [SOURCE]
        needs_sorting = scratch is not None and not self.order.is_ascending
        return Contents(
            n_rows=int(self.order.counts.sum()),
            fields={name: values for name, values in fields.items() if name not in hidden},
            axes=self._coordinates.axes,
            columns=({self._classes: PREDICTED} if self._classes else {}) | self._column_names,
            crs=self._coordinates.crs,
            origin=self._coordinates.origin,
            is_denoised=self._coordinates.is_denoised,
            read=partial(self._sorted_blocks, str(scratch)) if needs_sorting else self._blocks,
            skim=self._skim,
        )

    def _fits(self, labels: str, highest: int) -> bool:
        """Whether a variable holds only whole numbers up to `highest`, besides unknown ones."""
        for block in self._rows.blocks([labels]):
            values = block[labels].to_numpy()
            if values.dtype.kind not in "biuf":
                return False
            if (values > highest).any() or (values < -1).any() or (values % 1 > 0).any():
                return False
        return True

    def _blocks(self) -> Iterator[Fields]:
        return map(self._block, self._rows.blocks())

    def _sorted_blocks(self, scratch: str) -> Iterator[Fields]:
        keyed = (
            block | {"row": self.order.places(block[SOURCE], block["row"]), _TRUE_ROW: block["row"]}
            for block in self._blocks()
        )
        for block in in_row_order(keyed, self._rows.block_rows, range(self.order.span), scratch):
            yield block | {"row": block[_TRUE_ROW]}

    def _skim(self, columns: Sequence[str]) -> Iterator[Fields]:
        stored = [self._columns.get(name, PREDICTED) for name in columns]
        for block in self._rows.blocks([*self._coordinates.variables, *stored, *self._old_classes]):
            yield self._coordinates.of(block) | self._column_fields(block, columns)

    def _block(self, block: xr.Dataset) -> Fields:
        fields = self._coordinates.of(block)
        fields |= self._column_fields(block, [*filter(None, [self._classes]), *self._columns])
        fields |= {name: block[name].to_numpy() for name in ("row", SOURCE)}
        return fields | self._own_fields(block)

    def _column_fields(self, block: xr.Dataset, names: Sequence[str]) -> Fields:
        fields = {}
        for name in names:
            is_class = name == self._classes
            fields[name] = (
                self._class_field(block)
                if is_class
                else _writable(block.variables[self._columns[name]])
            )
        return fields

    def _class_field(self, block: xr.Dataset) -> np.ndarray:
        """A point without a prediction keeps its class, or has 0 for "never classified"."""
        classes = np.zeros(block.sizes["point"], np.uint8)
        for name in [*self._old_classes, PREDICTED]:
            values = block[name].to_numpy()
            classes[values >= 0] = values[values >= 0]
        return classes

    def _own_fields(self, block: xr.Dataset) -> Fields:
        fields: Fields = {}
        if self._normal:
            normal = self._coordinates.turn(block, one_normal(block))
            fields |= zip(self._normal, normal.T.astype(np.float32), strict=True)
        fields |= self._choice.fields(block)
        if self._short_labels:  # PLY, and many programs, have no integers of 64 bits
            fields["segment"] = fields["segment"].astype(np.int32)
        return fields


def _writable(column: xr.Variable) -> np.ndarray:
    """A column in a type that the writers know. Users can add any to a dataset."""
    values = column.to_numpy()
    if values.dtype.kind == "O" and infer_dtype(values.ravel()) not in ("string", "empty"):
        return np.frompyfunc(as_text, 1, 1)(values).astype(TEXT)
    dtype = carried_dtype(values.dtype)
    if dtype is None:
        return values.astype(str).astype(TEXT)
    return values.astype(dtype, copy=False) if dtype.kind in "biuf" else values


def _input_columns(result: xr.Dataset, order: list[str], choice: Choice) -> dict[str, str]:
    """The variable that holds each column, in the input's order. Those a user added come last."""
    others = {*computed(result), *choice.stored, STATION}
    found = {
        variable.attrs.get("input_column", str(name)): str(name)
        for name, variable in result.data_vars.items()
        if name not in others and variable.dims[:1] == ("point",)
    }
    return {name: found[name] for name in [*order, *found] if name in found}
