"""Everything in a store but the chunks of its points, built in memory and published last."""

from __future__ import annotations

import json
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.chunks import codecs

if TYPE_CHECKING:
    import xarray as xr
    import zarr

ROOT = "zarr.json"
#: The root attribute that holds the run record.
RECORD = "msvd_run"
#: A subgroup, which xarray passes over and does not copy. So a store that has it is msvd's own.
OWN_GROUP = "msvd_index"
BOUNDS = f"{OWN_GROUP}/chunk_bounds"

_TIME_ATTRIBUTES = {
    "M": {"units": "nanoseconds since 1970-01-01", "calendar": "proleptic_gregorian"},
    "m": {"units": "nanoseconds", "dtype": "timedelta64[ns]"},
}


def build_metadata(
    template: xr.Dataset, n_rows: int, chunk_rows: int, bounds: np.ndarray
) -> dict[str, bytes]:
    """The files of a store like `template`, but with `n_rows` points whose chunks are elsewhere."""
    import zarr

    files: dict[str, Any] = {}
    coordinates = " ".join(str(name) for name in template.coords if name not in template.dims)
    root = zarr.create_group(files, attributes=template.attrs | {"coordinates": coordinates})
    for name, variable in template.variables.items():
        if variable.dims[:1] == ("point",):
            rest = variable.shape[1:]
            _create(root, str(name), variable, (n_rows, *rest), (chunk_rows, *rest))
        else:
            _create(root, str(name), variable, variable.shape, variable.shape)[...] = (
                variable.values
            )
    root.create_array(
        BOUNDS,
        data=bounds,
        chunks=bounds.shape,
        compressors=codecs(bounds.dtype),
        dimension_names=("corner", "chunk", "leading_axis"),
        config={"write_empty_chunks": True},
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(root.store)
    return {key: buffer.to_bytes() for key, buffer in files.items()}


def read_root(folder: Folder) -> dict[str, Any] | None:
    """The root metadata of a finished store that msvd wrote, or None for anything else."""
    root = folder.read_json(ROOT)
    try:
        own = OWN_GROUP in members(root) and RECORD in root["attributes"]
    except (KeyError, TypeError):
        return None
    return root if own else None


def members(root: dict[str, Any]) -> dict[str, Any]:
    """The metadata of each array and group, by its path."""
    return root["consolidated_metadata"]["metadata"]


def record_of(root: dict[str, Any]) -> dict[str, Any]:
    return json.loads(root["attributes"][RECORD])


def _create(
    root: zarr.Group, name: str, variable: xr.Variable, shape: tuple, chunks: tuple
) -> zarr.Array:
    kind = variable.dtype.kind
    dtype = np.dtype(np.int64) if kind in _TIME_ATTRIBUTES else variable.dtype
    dtype = np.dtypes.StringDType() if kind in "OU" else dtype
    return root.create_array(
        name,
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        fill_value=np.nan if kind == "f" else None,
        compressors=codecs(dtype),
        attributes=variable.attrs | _TIME_ATTRIBUTES.get(kind, {}),
        dimension_names=[str(dim) for dim in variable.dims],
        config={"write_empty_chunks": True},
    )
