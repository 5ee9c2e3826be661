"""Selections from a result that xarray alone does not make well."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from msvd.variables import VARIABLES, computed


def take_rows(ds: xr.Dataset, rows: np.ndarray) -> xr.Dataset:
    """`ds.isel(point=rows)` for ascending rows, in even chunks so that `to_zarr` takes it.

    Dask's own indexing copies the index several times for each variable, which for a large box
    takes more memory than the data. Here all variables share one index.
    """
    lazy = {name: v for name, v in ds.variables.items() if "point" in v.chunksizes}
    if not lazy or not len(rows):
        return ds.isel(point=rows).drop_encoding()
    import dask.array as da

    sizes = next(iter(lazy.values())).chunksizes["point"]
    edges = np.cumsum((0, *sizes))
    counts = np.diff(np.searchsorted(rows, edges))
    used = np.flatnonzero(counts)
    pieces = tuple(counts[used].tolist())
    index = da.from_array(rows - np.repeat(edges[:-1], counts), chunks=(pieces,), name=False)

    def take(variable: xr.Variable) -> xr.Variable:
        axis = variable.dims.index("point")
        blocks = variable.data.rechunk({axis: sizes}).blocks[(slice(None),) * axis + (used,)]
        dims: Any = variable.dims
        taken = da.blockwise(
            partial(np.take, axis=axis),
            dims,
            *(blocks, dims, index, ("point",)),
            align_arrays=False,
            adjust_chunks={"point": pieces},
            meta=np.empty((0,) * variable.ndim, variable.dtype),
        )
        return xr.Variable(dims, taken.rechunk({axis: max(sizes)}), variable.attrs)

    rest = ds.drop_vars(lazy).isel(point=rows, missing_dims="ignore").drop_encoding()
    coords = {name: take(lazy.pop(name)) for name in ds.coords if name in lazy}
    return rest.assign_coords(coords).assign({name: take(v) for name, v in lazy.items()})


def with_scale_dimension(ds: xr.Dataset) -> xr.Dataset:
    """A result of which one scale was selected, as a ladder of that one."""
    if "scale" in ds.dims:
        return ds
    per_ball = [n for n in computed(ds) if "scale" in VARIABLES[n].dims and n in ds.data_vars]
    ladders = {name: ds[name].expand_dims("scale").variable for name in per_ball}
    ds = ds.assign_coords(scale=ds.variables["scale"].set_dims("scale")).assign(ladders)
    return ds.transpose("point", "scale", ..., missing_dims="ignore")
