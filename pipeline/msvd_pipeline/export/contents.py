"""What goes into an export, whatever its format: named fields, a block of rows at a time."""

from __future__ import annotations

import json
import warnings
from collections.abc import Container, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from pandas.api.types import infer_dtype

from msvd.errors import InputError, MsvdWarning
from msvd.interface import spans
from msvd.variables import VARIABLES
from msvd_pipeline.export.choice import choose, select_scales
from msvd_pipeline.export.naming import free_name
from msvd_pipeline.export.normals import one_normal
from msvd_pipeline.export.ordering import in_row_order
from msvd_pipeline.readers.conversions import Conversion
from msvd_pipeline.readers.table import STATION, TEXT, Fields, as_text, carried_dtype

#: What PLY calls the normal's components. Tables follow it.
NORMAL_NAMES = ("nx", "ny", "nz")

_BLOCK_BYTES = 48 << 20


class Contents:
    """The fields of an export: coordinates as they were read, input columns, then our own."""

    def __init__(
        self,
        result: xr.Dataset,
        names: str | Sequence[str] | None,
        scales: Sequence[float] | None,
        convention: str,
        coordinates: str = "original",
        normal_names: Sequence[str] = NORMAL_NAMES,
    ) -> None:
        if not {"eigenvalues", "position", "row"} <= result.variables.keys():
            raise InputError(
                "An export needs the eigenvalues, position and row of a result."
                " Compute one with `msvd run`, and keep those when selecting."
            )
        if "point" not in result.dims:
            raise InputError("An export needs the point dimension: select with a list, as in [17].")
        result = select_scales(result, scales)
        self._choice = choose(result, names, convention)
        #: Whether the coordinates are the denoised ones, which lie on no input's grid.
        self.is_denoised = coordinates == "denoised"
        if self.is_denoised and "denoised" not in result:
            raise InputError("The result holds no denoised coordinates. Run again with --denoise.")
        self._moved = ["denoised"] if self.is_denoised else []
        self._result = result = self._choice.narrow(result, self._moved)
        self._normal_names = normal_names if self._choice.with_normal else ()
        self._scratch: str | None = None
        self.n_rows = result.sizes["point"]
        #: How the input looked; see `Inputs.origin`.
        self.origin: dict[str, Any] = json.loads(result.attrs.get("origin", "{}"))
        self.crs: str | None = self.origin.get("crs")
        self.axes = _axes(result)
        columns = _input_columns(result, self.origin.get("columns", []))
        columns.pop(STATION, None)
        originals = self.origin.get("originals", {})
        if not columns.keys() >= originals.keys():  # the user has dropped them
            originals, self.origin = {}, {}
        if not self.origin and "spatial_ref" in result.variables:
            self.crs = result["spatial_ref"].attrs["crs_wkt"]
        self._originals = {axis: columns.pop(name) for name, axis in originals.items()}
        self._conversion = Conversion.from_json(self.origin.get("conversion"), len(self.axes))
        empty = result.isel(point=slice(0)).compute()
        taken = {*self.axes, *self._choice.fields(empty), *self._normal_names, "row"}
        self._columns = {free_name(name, taken): stored for name, stored in columns.items()}
        self._ascending, self._last_row = self._row_order()
        self._label_type = self._smallest_label_type()
        self.has_rows = not self._ascending or self._last_row != self.n_rows - 1
        #: Every field without any rows, for its type and shape.
        self.fields = self._block(empty)
        #: The fields that came from the input.
        self.columns = list(self._columns)

    def restore_input_order(self, scratch: str) -> None:
        """Have `blocks` sort by input row, through temporary files in the folder `scratch`."""
        self._scratch = None if self._ascending else scratch

    def add_rows(self) -> None:
        """Add the field `row`, which is left out while it would only count the points."""
        self.has_rows = True
        self.fields["row"] = np.empty(0, np.int64)

    def blocks(self) -> Iterator[Fields]:
        blocks = map(self._block, self._slices(self._result.variables))
        if self._scratch is None:
            return blocks
        return in_row_order(blocks, self._block_rows(), range(self._last_row + 1), self._scratch)

    def skim(self, columns: Sequence[str]) -> Iterator[Fields]:
        """The coordinates and some input columns alone, in any order: far cheaper than `blocks`."""
        names = [self._columns[name] for name in columns]
        for block in self._slices(["position", *self._moved, *self._originals.values(), *names]):
            found = {name: _writable(block.variables[self._columns[name]]) for name in columns}
            yield self._coordinates(block) | found

    def _row_order(self) -> tuple[bool, int]:
        """Whether the input rows ascend, and the highest of them."""
        ascending, highest = True, -1
        for block in self._slices(["row"]):
            rows = block["row"].to_numpy()
            ascending &= bool(np.all(np.diff(rows, prepend=highest) > 0))
            highest = max(highest, int(rows.max()))
        return ascending, highest

    def _smallest_label_type(self) -> type[np.integer]:
        """PLY, and many programs, have no integers of 64 bits."""
        blocks = self._slices(["segment"]) if "segment" in self._choice.stored else ()
        return np.int64 if any(block["segment"].max() >= 2**31 for block in blocks) else np.int32

    def _block_rows(self) -> int:
        """Rows to a block: the features take about as many bytes again as they do in the file."""
        stored = sum(v.nbytes for v in self._result.variables.values()) // max(self.n_rows, 1)
        computed = 8 * self._result.sizes["scale"] * len(self._choice.features)
        return max(_BLOCK_BYTES // (stored + computed + 1), 1)

    def _slices(self, names: Container[Hashable]) -> Iterator[xr.Dataset]:
        """Blocks of some variables. They are loaded in whole chunks, so that each is read once."""
        result = self._result
        subset = result.drop_vars([name for name in result.variables if name not in names])
        rows, chunk = self._block_rows(), max(1, *map(_chunk_rows, subset.variables.values()))
        for start, stop in spans(self.n_rows, max(rows // chunk, 1) * chunk):
            loaded = subset.isel(point=slice(start, stop)).compute(scheduler="threads")
            for first, last in spans(stop - start, rows):
                yield loaded.isel(point=slice(first, last))

    def _coordinates(self, block: xr.Dataset) -> Fields:
        position = _by_point(block["position"])
        axes = [
            block[self._originals[i]].to_numpy() if i in self._originals else position[:, i]
            for i in range(len(self.axes))
        ]
        if self.is_denoised:
            shift = self._conversion.restore_shift(
                position, _by_point(block["denoised"]) - position
            )
            # A point that could not be denoised stays where it was.
            shift[~np.isfinite(shift).all(axis=1)] = 0
            axes = [values + moved for values, moved in zip(axes, shift.T, strict=True)]
        return dict(zip(self.axes, axes, strict=True))

    def _block(self, block: xr.Dataset) -> Fields:
        fields = self._coordinates(block)
        fields |= {name: _writable(block.variables[key]) for name, key in self._columns.items()}
        if self.has_rows:
            fields["row"] = block["row"].to_numpy()
        if self._normal_names:
            normal = self._conversion.restore_direction(
                _by_point(block["position"]), one_normal(block)
            )
            fields |= zip(self._normal_names, normal.T.astype(np.float32), strict=True)
        fields |= self._choice.fields(block)
        if "segment" in self._choice.stored:
            fields["segment"] = fields["segment"].astype(self._label_type)
        return fields


def _by_point(array: xr.DataArray) -> np.ndarray:
    return array.transpose("point", "axis").to_numpy()


def _writable(column: xr.Variable) -> np.ndarray:
    """A column in a type that the writers know. Users can add any to a dataset."""
    values = column.to_numpy()
    if values.dtype.kind == "O" and infer_dtype(values.ravel()) not in ("string", "empty"):
        return np.frompyfunc(as_text, 1, 1)(values).astype(TEXT)
    dtype = carried_dtype(values.dtype)
    if dtype is None:
        return values.astype(str).astype(TEXT)
    return values.astype(dtype, copy=False) if dtype.kind in "biuf" else values


def _chunk_rows(variable: xr.Variable) -> int:
    """The rows in a chunk of Dask's or, without Dask, of the store's."""
    stored = variable.encoding.get("preferred_chunks", {}).get("point", 1)
    return variable.chunksizes.get("point", [stored])[0]


def _input_columns(result: xr.Dataset, order: list[str]) -> dict[str, str]:
    """The variable that holds each column, in the input's order. Those a user added come last."""
    found = {
        variable.attrs.get("input_column", str(name)): str(name)
        for name, variable in result.data_vars.items()
        if name not in VARIABLES and variable.dims[:1] == ("point",)
    }
    return {name: found[name] for name in [*order, *found] if name in found}


def _axes(result: xr.Dataset) -> list[str]:
    n_axes = result.sizes["axis"]
    named = [str(name) for name in result.attrs.get("axes", [])]
    if len(named) == n_axes:
        return named
    return list("xyz"[:n_axes]) if n_axes <= 3 else [f"axis_{i}" for i in range(n_axes)]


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
