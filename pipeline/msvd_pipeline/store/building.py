"""Everything in a store but the chunks of its points, built in memory and published last."""

from __future__ import annotations

import uuid
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from msvd_pipeline.store.encoding import checksum_of, chunk_key, codecs, encode
from msvd_pipeline.store.metadata import BOUNDS, CHECKSUMS, ROOT, Root

if TYPE_CHECKING:
    import xarray as xr
    import zarr

_TIME_ATTRIBUTES = {
    "M": {"units": "nanoseconds since 1970-01-01", "calendar": "proleptic_gregorian"},
    "m": {"units": "nanoseconds", "dtype": "timedelta64[ns]"},
}


def has_points(variable: xr.Variable) -> bool:
    return variable.dims[:1] == ("point",)


def small_chunks(template: xr.Dataset) -> dict[str, bytes]:
    """The one chunk of each variable that has no row for each point, by its key."""
    return {
        chunk_key(str(name), 0, variable.ndim): b"".join(encode(variable.values))
        for name, variable in template.variables.items()
        if not has_points(variable)
    }


def build_files(
    template: xr.Dataset,
    n_rows: int,
    chunk_rows: int,
    bounds: np.ndarray,
    checksums: Mapping[str, int],
) -> dict[str, bytes]:
    """The files that complete a store like `template`, whose `n_rows` points have been written.

    `bounds` and `checksums` are those of the chunks that hold the points.
    """
    import zarr

    chunks = small_chunks(template) | {chunk_key(BOUNDS, 0, 3): b"".join(encode(bounds))}
    checksums = {**checksums, **{key: checksum_of(chunk) for key, chunk in chunks.items()}}
    documents: dict[str, Any] = {}
    coordinates = " ".join(str(name) for name in template.coords if name not in template.dims)
    group = zarr.create_group(documents, attributes=template.attrs | {"coordinates": coordinates})
    for name, variable in template.variables.items():
        shape = chunk = variable.shape
        if has_points(variable):
            shape, chunk = (n_rows, *shape[1:]), (chunk_rows, *shape[1:])
        _declare(group, str(name), variable.dims, variable.dtype, shape, chunk, variable.attrs)
    dims = ("corner", "chunk", "leading_axis")
    _declare(group, BOUNDS, dims, bounds.dtype, bounds.shape, bounds.shape, {})
    listing, size = CHECKSUMS + uuid.uuid4().hex, (len(checksums),)
    _declare(group, listing, ("stored_chunk",), np.dtype(np.uint32), size, size, {})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(group.store)
    files = {key: buffer.to_bytes() for key, buffer in documents.items()}
    return files | chunks | checksums_chunk(Root(files[ROOT]), checksums)


def checksums_chunk(root: Root, checksums: Mapping[str, int]) -> dict[str, bytes]:
    """The list of a store's checksums, by its key."""
    listed = np.array([checksums[key] for key in root.chunk_keys()], np.uint32)
    return {str(root.checksums_key): b"".join(encode(listed))}


def _declare(
    group: zarr.Group,
    name: str,
    dims: tuple,
    dtype: np.dtype,
    shape: tuple[int, ...],
    chunk: tuple[int, ...],
    attributes: dict[str, Any],
) -> None:
    stored = np.dtype(np.int64) if dtype.kind in _TIME_ATTRIBUTES else dtype
    stored = np.dtypes.StringDType() if dtype.kind in "OU" else stored
    group.create_array(
        name,
        shape=shape,
        chunks=chunk,
        dtype=stored,
        fill_value=np.nan if dtype.kind == "f" else None,
        compressors=codecs(stored),
        attributes=attributes | _TIME_ATTRIBUTES.get(dtype.kind, {}),
        dimension_names=[str(dim) for dim in dims],
    )
