"""Opening, describing and verifying a store."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from msvd.errors import InputError
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.checking import Expected
from msvd_pipeline.store.destination import UNFINISHED, Destination
from msvd_pipeline.store.metadata import BOUNDS, ROOT, Root, read_root

if TYPE_CHECKING:
    import xarray as xr

Location = str | os.PathLike[str]
_VERIFYING_THREADS = 8


def open_result(path: Location, *, dask: bool = True) -> xr.Dataset:
    """Open one store lazily, so that a chunk that is not as the run wrote it is an error."""
    import numpy as np
    import xarray as xr
    import zarr

    from msvd.interface import FORMAT_VERSION, with_point_index
    from msvd.queries import with_chunk_bounds
    from msvd_pipeline.store.strict import StrictStore

    folder = Folder(locations.absolute(path))
    root = read_root(folder)
    attributes = root.attributes if root else (folder.read_json(ROOT) or {}).get("attributes", {})
    if (version := attributes.get("msvd_format_version")) is None:
        raise _not_a_result(folder)
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} has format {version}, which is too new. Upgrade msvd.")
    store = locations.zarr_store(folder.url)
    chunks: dict[str, int] | None = {} if dask else None
    if root is None:  # a copy that xarray has saved
        ds = xr.open_zarr(store, chunks=chunks)
        return ds if "point" in ds.indexes else with_point_index(ds)
    strict = StrictStore(store, Expected.load(folder, root))
    ds = with_point_index(xr.open_zarr(strict, chunks=chunks, consolidated=True, zarr_format=3))
    ds.attrs |= root.whole_attributes
    if not dask or root.members[BOUNDS]["shape"][2] < ds.sizes["axis"]:
        return ds
    array = zarr.open_consolidated(strict, mode="r", zarr_format=3)[BOUNDS]
    bounds = np.asarray(array)
    return with_chunk_bounds(ds, *np.where(bounds[0] <= bounds[1], bounds, np.nan))


def is_msvd_store(path: Location) -> bool:
    """Whether msvd wrote this store, or began to."""
    folder = Folder(locations.absolute(path))
    return read_root(folder) is not None or UNFINISHED in folder.names()


def describe(path: Location) -> dict[str, Any]:
    """The record of the run that wrote a store."""
    return _root(Folder(locations.absolute(path))).record


def verify(path: Location) -> list[str]:
    """Read every chunk, and return a line for each that is not as the run wrote it."""
    folder = Folder(locations.absolute(path))
    expected = Expected.load(folder, _root(folder))
    with ThreadPoolExecutor(_VERIFYING_THREADS) as pool:
        found = pool.map(lambda key: expected.problems(folder, [key]), expected.all_keys())
        return [f"the chunk {key} {problem}" for each in found for key, problem in each.items()]


def _root(folder: Folder) -> Root:
    if (root := read_root(folder)) is None:
        raise _not_a_result(folder)
    return root


def _not_a_result(folder: Folder) -> InputError:
    names = folder.names()
    if UNFINISHED in names or Destination(folder.url).beside.names():
        return InputError(f"{folder} is unfinished. Run the command that began it again.")
    if not names:
        return InputError(f"{folder} does not exist or is empty. Check the path.")
    return InputError(f"{folder} is not a result of msvd. Make one with `msvd run`.")
