"""Everything in a store but the chunks of its points, built in memory and published last."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from msvd_pipeline.store.encoding import checksum_of, chunk_key, codecs, encode
from msvd_pipeline.store.metadata import BOUNDS, CHECKSUMS, INPUTS, OWN_GROUP, RECORD, ROOT, Root

if TYPE_CHECKING:
    import xarray as xr

_TIME_ATTRIBUTES = {
    "M": {"units": "nanoseconds since 1970-01-01", "calendar": "proleptic_gregorian"},
    "m": {"units": "nanoseconds", "dtype": "timedelta64[ns]"},
}
_MOST_INPUTS_IN_ROOT = 64
_GROUP = {"zarr_format": 3, "node_type": "group", "attributes": {}}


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
    record: dict[str, Any],
    chunk_rows: int,
    bounds: np.ndarray,
    checksums: Mapping[str, int],
) -> dict[str, bytes]:
    """The files that complete a store like `template`, whose points have been written.

    `bounds` and `checksums` are those of the chunks that hold the points.
    """
    members: dict[str, Any] = {OWN_GROUP: _GROUP}
    for name, variable in template.variables.items():
        shape = chunk = variable.shape
        if has_points(variable):
            shape, chunk = (record["n_rows"], *shape[1:]), (chunk_rows, *shape[1:])
        members[str(name)] = _array(variable.dims, variable.dtype, shape, chunk, variable.attrs)
    own: dict[str, tuple[tuple, np.ndarray]] = {}
    own |= {BOUNDS: (("corner", "chunk", "leading_axis"), bounds)}
    if max(len(record["inputs"]), len(record["at"])) > _MOST_INPUTS_IN_ROOT:
        listed = {key: record[key] for key in ("inputs", "at")}
        own[INPUTS] = ("byte",), np.frombuffer(json.dumps(listed).encode(), np.uint8)
        record = record | {key: entries[:_MOST_INPUTS_IN_ROOT] for key, entries in listed.items()}
    chunks = small_chunks(template)
    for name, (dims, values) in own.items():
        members[name] = _array(dims, values.dtype, values.shape, values.shape, {})
        chunks[chunk_key(name, 0, values.ndim)] = b"".join(encode(values))
    checksums = {**checksums, **{key: checksum_of(chunk) for key, chunk in chunks.items()}}
    size = (len(checksums),)
    digest = hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()[:32]
    members[CHECKSUMS + digest] = _array(("stored",), np.dtype("u4"), size, size, {})
    attributes = template.attrs | {
        "coordinates": " ".join(str(name) for name in template.coords if name not in template.dims),
        "n_non_finite": record["n_non_finite"],
        "inputs": json.dumps([entry["location"] for entry in record["inputs"]]),
        RECORD: json.dumps(record),
    }
    consolidated = {"kind": "inline", "must_understand": False, "metadata": members}
    root = _GROUP | {"attributes": attributes, "consolidated_metadata": consolidated}
    documents = {f"{name}/{ROOT}": member for name, member in members.items()} | {ROOT: root}
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    return files | chunks | checksums_chunk(Root(files[ROOT]), checksums)


def checksums_chunk(root: Root, checksums: Mapping[str, int]) -> dict[str, bytes]:
    """The list of a store's checksums, by its key."""
    listed = np.array([checksums[key] for key in root.chunk_keys()], np.uint32)
    return {str(root.checksums_key): b"".join(encode(listed))}


def _array(
    dims: tuple, dtype: np.dtype, shape: tuple, chunk: tuple, attributes: dict[str, Any]
) -> dict[str, Any]:
    """The metadata of an array."""
    stored = np.dtype(np.int64) if dtype.kind in _TIME_ATTRIBUTES else dtype
    return _of_type(np.dtypes.StringDType() if dtype.kind in "OU" else stored) | {
        "shape": shape,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "attributes": attributes | _TIME_ATTRIBUTES.get(dtype.kind, {}),
        "dimension_names": dims,
    }


@cache
def _of_type(dtype: np.dtype) -> dict[str, Any]:
    """Zarr's metadata for any array of this type. It takes milliseconds to declare one."""
    import zarr

    files: dict[str, Any] = {}
    fill = np.nan if dtype.kind == "f" else None
    zarr.create_array(files, shape=1, dtype=dtype, fill_value=fill, compressors=codecs(dtype))
    return json.loads(files[ROOT].to_bytes())
