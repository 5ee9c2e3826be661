"""Everything in a store but the chunks of its points, built in memory and published last."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from msvd.interface import Labelled, Layout
from msvd_pipeline.store.encoding import checksum_of, chunk_key, encode, metadata_of
from msvd_pipeline.store.metadata import BOUNDS, CHECKSUMS, INPUTS, OWN_GROUP, RECORD, ROOT, Root

_TIME_ATTRIBUTES = {
    "M": {"units": "nanoseconds since 1970-01-01", "calendar": "proleptic_gregorian"},
    "m": {"units": "nanoseconds", "dtype": "timedelta64[ns]"},
}
_MOST_INPUTS_IN_ROOT = 64
_GROUP = {"zarr_format": 3, "node_type": "group", "attributes": {}}


def has_points(variable: Labelled) -> bool:
    return variable.dims[:1] == ("point",)


def small_chunks(template: Layout) -> dict[str, bytes]:
    """The one chunk of each variable that has no row for each point, by its key."""
    return {
        chunk_key(name, 0, len(variable.dims)): b"".join(encode(variable.values))
        for name, variable in template.variables.items()
        if not has_points(variable)
    }


def build_files(
    template: Layout,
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
        dims, values, attrs = variable
        shape = chunk = values.shape
        if has_points(variable):
            shape, chunk = (record["n_rows"], *shape[1:]), (chunk_rows, *shape[1:])
        members[name] = _array(dims, values.dtype, shape, chunk, attrs)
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
        "coordinates": " ".join(
            name for name, each in template.coords.items() if each.dims != (name,)
        ),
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
    return metadata_of(np.dtypes.StringDType() if dtype.kind in "OU" else stored) | {
        "shape": shape,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "attributes": attributes | _TIME_ATTRIBUTES.get(dtype.kind, {}),
        "dimension_names": dims,
    }
