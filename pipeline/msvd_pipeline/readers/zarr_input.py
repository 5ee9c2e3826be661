"""Zarr 2 and 3, as xarray or plain zarr writes them."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import zarr

from msvd.errors import InputError
from msvd_pipeline.readers import arrays
from msvd_pipeline.readers.access import damaged
from msvd_pipeline.readers.table import Fields, Reader, ReadOptions, Table
from msvd_pipeline.readers.zarr_chunks import read_rows
from msvd_pipeline.storage.locations import redact, zarr_store

_MATRIX = "points"


@dataclass(kw_only=True)
class _ZarrTable(arrays.ArrayTable):
    location: str
    zarr_format: Any
    paths: dict[str, str]
    accept_missing: bool
    strict: frozenset[str] = frozenset()

    def require(self, names: Iterable[str]) -> None:
        # Members of a compound array are not among the paths; the array then stands for them.
        holders = frozenset(names).intersection(self.paths) or frozenset(self.paths)
        self.strict = frozenset() if self.accept_missing else holders

    def reader(self, start: int, stop: int) -> Reader:
        return functools.partial(self._read, start, stop)

    def _read(self, start: int, stop: int, rows: int) -> Iterator[Fields]:
        store = zarr_store(self.location)
        opened = {
            name: zarr.open_array(store, path=path, mode="r", zarr_format=self.zarr_format)
            for name, path in self.paths.items()
        }
        for first, last in self.strides(start, stop, rows):
            fields: Fields = {}
            for name, array in opened.items():
                lenient = name not in self.strict
                values = read_rows(array, first, last, self.location, accept_missing=lenient)
                fields |= arrays.as_fields(name, values, self.packing[name])
            yield fields


def open_table(location: str, options: ReadOptions) -> Table:
    label = redact(location)
    try:
        root = zarr.open(zarr_store(location), mode="r")
        members = {_MATRIX: root} if isinstance(root, zarr.Array) else _arrays(root)
    except (FileNotFoundError, zarr.errors.NodeNotFoundError):
        raise InputError(
            f"{label} is not a Zarr store, or not a finished one. Check the path."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(location, "Zarr", error) from error
    if isinstance(root, zarr.Array):
        options = dataclasses.replace(options, variable=None)
    described = {path: _describe(array) for path, array in members.items()}
    paths = arrays.point_arrays(label, described, options)
    widest = max((members[path] for path in paths.values()), key=lambda array: array.nbytes)
    attrs = root.attrs.asdict()
    return _ZarrTable(
        **arrays.table_metadata(
            label, described, paths, attrs, options, lambda path: members[path][:]
        ),
        format="Zarr",
        starts=widest.chunks[0],
        location=location,
        zarr_format=root.metadata.zarr_format,
        paths={name: members[path].path for name, path in paths.items()},
        accept_missing=options.accept_missing_chunks,
    )


def _arrays(group: zarr.Group) -> dict[str, zarr.Array]:
    members = sorted(group.members(max_depth=None), key=lambda member: _natural(member[0]))
    return {path: member for path, member in members if isinstance(member, zarr.Array)}


def _natural(name: str) -> list[str]:
    """A store lists its arrays in no order; this one puts e2 before e10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _describe(array: zarr.Array) -> arrays.Array:
    attrs: dict[str, Any] = array.attrs.asdict()
    dims = attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
    if "_ARRAY_DIMENSIONS" in attrs and array.fill_value is not None:
        attrs["_FillValue"] = array.fill_value  # where xarray keeps it in Zarr 2
    elif isinstance(attrs.get("_FillValue"), str) and array.dtype.kind == "f":
        from xarray.backends.zarr import FillValueCoder

        attrs["_FillValue"] = FillValueCoder.decode(attrs["_FillValue"], array.dtype)
    return arrays.Array(array.shape, array.dtype, tuple(dims) if dims and all(dims) else (), attrs)
