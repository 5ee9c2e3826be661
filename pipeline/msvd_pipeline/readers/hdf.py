"""HDF5 and NetCDF-4 through h5py, and classic NetCDF through SciPy."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from msvd_pipeline.readers import arrays
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.table import Fields, Reader, ReadOptions, Table, import_extra
from msvd_pipeline.storage.locations import is_url, redact

_KIND = "HDF5 or NetCDF"
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"

# What NetCDF holds where a float was never written.
_NETCDF_FILL = 15 * 2.0**119


@dataclass(kw_only=True)
class _HdfTable(arrays.ArrayTable):
    location: str
    paths: dict[str, str]

    def reader(self, start: int, stop: int) -> Reader:
        return functools.partial(self._read, start, stop)

    def _read(self, start: int, stop: int, rows: int) -> Iterator[Fields]:
        with _open(self.location) as file:
            for first, last in self.strides(start, stop, rows):
                fields: Fields = {}
                for name, path in self.paths.items():
                    values = file.values(path, slice(first, last))
                    fields |= arrays.as_fields(name, values, self.packing[name])
                yield fields


class _Hdf5:
    format = "HDF5"

    def __init__(self, file: BinaryIO, location: str) -> None:
        self.h5py = import_extra("h5py", "hdf5", redact(location))
        self.root = self.h5py.File(file if is_url(location) else location, "r", locking=False)

    def attributes(self) -> dict[str, Any]:
        return _plain(self.root.attrs)

    def arrays(self) -> dict[str, arrays.Array]:
        found = {}

        def visit(path: str, node: Any) -> None:
            if not isinstance(node, self.h5py.Dataset) or node.shape is None:
                return
            attrs = _plain(node.attrs)
            if not str(attrs.get("NAME")).startswith(_BARE_DIMENSION):
                is_opaque = node.dtype.kind == "O" and not self.h5py.check_string_dtype(node.dtype)
                dtype = np.dtype("V1") if is_opaque else node.dtype
                found[path] = _describe(node.shape, dtype, self._dims(node), attrs)

        self.root.visititems(visit)
        return found

    def _dims(self, node: Any) -> tuple[str, ...]:
        scales = [node] if node.is_scale else [dim[0] for dim in node.dims if len(dim)]
        names = tuple(posixpath.basename(scale.name) for scale in scales)
        return names if len(names) == node.ndim else ()

    def chunk_rows(self, path: str) -> int:
        return (self.root[path].chunks or (1,))[0]

    def values(self, path: str, rows: slice = slice(None)) -> np.ndarray:
        return _join_characters(self.root[path][rows])


class _Classic:
    format = "NetCDF"

    def __init__(self, file: BinaryIO, location: str) -> None:
        from scipy.io import netcdf_file

        self.root = netcdf_file(file, mmap=not is_url(location))

    def attributes(self) -> dict[str, Any]:
        return _plain(self.root._attributes)

    def arrays(self) -> dict[str, arrays.Array]:
        return {
            name: _describe(each.shape, each.data.dtype, each.dimensions, _plain(each._attributes))
            for name, each in self.root.variables.items()
        }

    def chunk_rows(self, path: str) -> int:
        return 1

    def values(self, path: str, rows: slice = slice(None)) -> np.ndarray:
        return _join_characters(self.root.variables[path][rows].copy())


@contextmanager
def _open(location: str) -> Iterator[_Hdf5 | _Classic]:
    with open_file(location, _KIND) as file:
        is_classic = file.read(3) == b"CDF"
        file.seek(0)
        opened = _Classic(file, location) if is_classic else _Hdf5(file, location)
        with opened.root:
            yield opened


def open_table(location: str, options: ReadOptions) -> Table:
    label = redact(location)
    with _open(location) as file:
        described = file.arrays()
        paths = arrays.point_arrays(label, described, options)
        return _HdfTable(
            **arrays.table_metadata(
                label, described, paths, file.attributes(), options, file.values
            ),
            format=file.format,
            starts=min(file.chunk_rows(path) for path in paths.values()),
            location=location,
            paths=paths,
        )


def _plain(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes with text as str, and single values as scalars."""
    plain = {}
    for key in attrs:
        if key not in ("DIMENSION_LIST", "REFERENCE_LIST"):
            value = attrs[key]
            value = value[0] if np.shape(value) == (1,) else value
            plain[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return plain


def _describe(
    shape: tuple[int, ...], dtype: np.dtype, dims: tuple[str, ...], attrs: dict[str, Any]
) -> arrays.Array:
    if dtype == "S1" and len(shape) == 2:
        return arrays.Array(shape[:1], np.dtype(f"S{shape[1]}"), dims[:1], attrs)
    names_fill = attrs.keys() & {"_FillValue", "missing_value"}
    if dims and dtype.kind == "f" and dtype.itemsize >= 4 and not names_fill:
        attrs = attrs | {"_FillValue": dtype.type(_NETCDF_FILL)}
    return arrays.Array(shape, dtype, dims, attrs)


def _join_characters(values: np.ndarray) -> np.ndarray:
    """NetCDF stores text as rows of single characters."""
    if values.dtype == "S1" and values.ndim == 2:
        return values.view(f"S{values.shape[1]}")[:, 0]
    return values
