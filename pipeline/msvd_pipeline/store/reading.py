"""Opening, describing and verifying a store."""

from __future__ import annotations

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

from msvd.errors import InputError
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.chunks import chunk_key, chunk_problem
from msvd_pipeline.store.destination import UNFINISHED, WORK_SUFFIX
from msvd_pipeline.store.metadata import BOUNDS, ROOT, members, read_root, record_of

if TYPE_CHECKING:
    import xarray as xr

Location = str | os.PathLike[str]
_VERIFYING_THREADS = 8


def open_result(path: Location, *, dask: bool = True) -> xr.Dataset:
    """Open a result lazily, with `point` numbered and the accessor `.msvd` ready.

    Unlike `xarray.open_zarr`, it names a missing or damaged chunk, and never reads it as fill.
    With `dask=False`, variables are lazy but have no task graph, which suits reading by slices.
    """
    import numpy as np
    import xarray as xr
    import zarr

    import msvd.accessor  # noqa: F401
    from msvd.queries import with_chunk_bounds
    from msvd.result import FORMAT_VERSION, with_point_index
    from msvd_pipeline.store.strict import StrictStore

    folder = Folder(locations.absolute(path))
    root = folder.read_json(ROOT)
    version = root.get("attributes", {}).get("msvd_format_version") if root else None
    if version is None:
        raise _not_a_result(folder)
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} has format {version}, which is too new. Upgrade msvd.")
    store = locations.zarr_store(folder.url)
    chunks: dict[str, int] | None = {} if dask else None
    if read_root(folder) is None:  # a copy that xarray has saved
        ds = xr.open_zarr(store, chunks=chunks)
        return ds if "point" in ds.indexes else with_point_index(ds)
    strict = StrictStore(store)
    ds = with_point_index(xr.open_zarr(strict, chunks=chunks, consolidated=True, zarr_format=3))
    if not dask or members(root)[BOUNDS]["shape"][2] < ds.sizes["axis"]:
        return ds
    bounds = np.asarray(zarr.open_array(strict, path=BOUNDS, mode="r", zarr_format=3)[...])
    return with_chunk_bounds(ds, *np.where(bounds[0] <= bounds[1], bounds, np.nan))


def is_msvd_store(path: Location) -> bool:
    """Whether msvd wrote this store, or began to."""
    folder = Folder(locations.absolute(path))
    return read_root(folder) is not None or UNFINISHED in folder.names()


def describe(path: Location) -> dict[str, Any]:
    """The record of the run that wrote a store."""
    return record_of(_root(Folder(locations.absolute(path))))


def verify(path: Location) -> list[str]:
    """Read every chunk, and return a line for each that is missing or fails its checksum."""
    folder = Folder(locations.absolute(path))
    keys = []
    for name, array in members(_root(folder)).items():
        if array["node_type"] == "array":
            sizes = zip(
                array["shape"], array["chunk_grid"]["configuration"]["chunk_shape"], strict=True
            )
            grid = itertools.product(*(range(-(-size // chunk)) for size, chunk in sizes))
            keys += [chunk_key(name, index) for index in grid]
    with ThreadPoolExecutor(_VERIFYING_THREADS) as pool:
        return [problem for problem in pool.map(partial(chunk_problem, folder), keys) if problem]


def _root(folder: Folder) -> dict[str, Any]:
    if (root := read_root(folder)) is None:
        raise _not_a_result(folder)
    return root


def _not_a_result(folder: Folder) -> InputError:
    names = folder.names()
    if UNFINISHED in names or Folder(folder.url + WORK_SUFFIX).names():
        return InputError(f"{folder} is unfinished. Run the command that began it again.")
    if not names:
        return InputError(f"{folder} does not exist or is empty. Check the path.")
    return InputError(f"{folder} is not a result of msvd. Make one with `msvd run`.")
