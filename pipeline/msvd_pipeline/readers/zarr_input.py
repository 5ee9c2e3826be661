"""Zarr 2 and 3, as xarray or plain zarr writes them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import zarr
from zarr.core.sync import sync

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.readers import arrays
from msvd_pipeline.readers.access import parsing, reaching
from msvd_pipeline.readers.names import MATRIX_NAMES
from msvd_pipeline.readers.table import Fields, Reader, ReadOptions, Table
from msvd_pipeline.readers.zarr_chunks import (
    CheckedArray,
    Columns,
    arrays_holding,
    constant_columns,
)
from msvd_pipeline.readers.zarr_store import METADATA_NAMES, InputStore
from msvd_pipeline.storage.locations import is_web, redact
from msvd_pipeline.storage.retries import retrying

_MATRIX = "points"
_FORMAT = "Zarr"
#: Only stores that msvd wrote have this group, and msvd writes every chunk.
_OWN_GROUP = "msvd_index"
_USUAL_NAMES = (*MATRIX_NAMES, *"xyzXYZ")


@dataclass(kw_only=True)
class _ZarrTable(arrays.ArrayTable):
    location: str
    zarr_format: Any
    paths: dict[str, str]
    accept_missing: bool
    #: The arrays that must have all their chunks, but for these columns.
    strict: dict[str, Columns] = field(default_factory=dict)

    def require(self, names: Iterable[str]) -> None:
        new = arrays_holding(names, self.paths) - self.strict.keys()
        if self.accept_missing or not new:
            return
        with reaching(self.location):
            self.strict |= retrying(
                lambda: constant_columns(self._open(new), self.location, alone=not self.strict),
                self.location,
            )

    def reader(self, start: int, stop: int) -> Reader:
        return functools.partial(self._read, start, stop)

    def _open(self, names: Iterable[str]) -> dict[str, zarr.Array]:
        store = InputStore.at(self.location)
        with parsing(self.location, _FORMAT, store):
            return {
                name: zarr.open_array(
                    store, path=self.paths[name], mode="r", zarr_format=self.zarr_format
                )
                for name in names
            }

    def _read(self, start: int, stop: int, rows: int) -> Iterator[Fields]:
        opened = {
            name: CheckedArray(array, self.location, self.strict.get(name))
            for name, array in self._open(self.paths).items()
        }
        for first, last in self.strides(start, stop, rows):
            fields: Fields = {}
            for name, array in opened.items():
                with reaching(self.location):
                    values = array[first:last]
                fields |= arrays.as_fields(name, values, self.packing[name])
            yield fields


def open_table(location: str, options: ReadOptions) -> Table:
    label, store = redact(location), InputStore.at(location)
    with parsing(location, _FORMAT, store):
        root, members = _open_arrays(store, options.variable)
        if isinstance(root, zarr.Array):
            options = dataclasses.replace(options, variable=None)
        described = {path: _describe(array) for path, array in members.items()}
        paths = arrays.point_arrays(label, described, options)
        widest = max((members[path] for path in paths.values()), key=lambda array: array.nbytes)
        if not all(size > 0 for path in paths.values() for size in members[path].chunks):
            raise ValueError("it declares chunks without values")
        is_own = any(path.startswith(f"{_OWN_GROUP}/") for path in members)
        return _ZarrTable(
            **arrays.table_metadata(
                label, described, paths, root.attrs.asdict(), options, lambda path: members[path][:]
            ),
            format=_FORMAT,
            starts=widest.chunks[0],
            location=location,
            zarr_format=root.metadata.zarr_format,
            paths={name: members[path].path for name, path in paths.items()},
            accept_missing=options.accept_missing_chunks,
            strict=dict.fromkeys(
                paths if is_own and not options.accept_missing_chunks else (), frozenset()
            ),
        )


def object_keys(location: str, variable: str | None = None) -> Iterator[str]:
    """The keys that a store's metadata allows for, where its server cannot list them.

    Those of metadata that is optional, and of chunks that were never written, do not exist.
    """
    store = InputStore.at(location)
    with parsing(location, _FORMAT, store):
        _, members = _open_arrays(store, variable)
    yield from METADATA_NAMES
    for array in members.values():
        prefix = f"{array.path}/" if array.path else ""
        own = ["zarr.json"] if array.metadata.zarr_format == 3 else [".zarray", ".zattrs"]
        yield from (prefix + name for name in own if prefix)
        sizes = array.shards or array.chunks
        counts = (range(-(-n // size)) for n, size in zip(array.shape, sizes, strict=True))
        for index in itertools.product(*counts):
            yield prefix + array.metadata.encode_chunk_key(index)


def _open_arrays(
    store: InputStore, variable: str | None
) -> tuple[zarr.Array | zarr.Group, dict[str, zarr.Array]]:
    """The root, and each array by its own metadata: a consolidated copy may be out of date."""
    try:
        root = zarr.open(store, mode="r")
    except FileNotFoundError, zarr.errors.NodeNotFoundError:
        advice = ", and that you may read it" if is_web(store.location) else ""
        raise InputError(
            f"{redact(store.location)} is not a Zarr store, or not a finished one. "
            f"Check the path{advice}."
        ) from None
    if isinstance(root, zarr.Array):
        return root, {_MATRIX: root}
    fresh = zarr.open_group(
        store, mode="r", zarr_format=root.metadata.zarr_format, use_consolidated=False
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Object at .* is not recognized")
        members = dict(fresh.members(max_depth=None))
    known = root.members(max_depth=None) if root.metadata.consolidated_metadata else ()
    names = [path for path, _ in known]
    if is_web(store.location) or not members:
        # A web server may list nothing, or show a page with only some of the names.
        for path in names or ([] if members else _usual_paths(store.location, variable)):
            with contextlib.suppress(KeyError):
                members[path] = members[path] if path in members else fresh[path]
    for path in set(names) - members.keys():  # deleted since, unless its chunks are still there
        if sync(store.lists_anything(path)):
            raise ValueError(f"the metadata of {path} is missing")
    ordered = sorted(members.items(), key=lambda member: _natural(member[0]))
    return fresh, {path: member for path, member in ordered if isinstance(member, zarr.Array)}


def _usual_paths(location: str, variable: str | None) -> list[str]:
    if not is_web(location):
        return []
    warnings.warn(
        f"{redact(location)} cannot be listed and has no consolidated metadata, so only its "
        "coordinates are found. For its other columns, run zarr.consolidate_metadata on it.",
        MsvdWarning,
        stacklevel=2,
    )
    if chosen := (variable or "").strip("/"):
        return [chosen, *(f"{chosen}/{name}" for name in _USUAL_NAMES)]
    return list(_USUAL_NAMES)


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
