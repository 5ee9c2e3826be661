"""A dataset with no points that has the variables and attributes of the store to be written."""

import json
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import xarray as xr

from msvd.method import Method
from msvd.result import build_dataset
from msvd_pipeline.readers import Inputs
from msvd_pipeline.readers.crs import grid_mapping


def build_template(
    cloud: Inputs, centres: Inputs, method: Method | None, values: Mapping[str, np.ndarray]
) -> xr.Dataset:
    """Without a method, the store holds only the cloud itself."""
    ds = build_dataset(
        values,
        np.empty((0, len(cloud.axes))),
        np.empty(0, np.int64),
        method or Method(radii=(1,)),
        columns={name: np.empty((0, *c.shape), c.dtype) for name, c in centres.columns.items()},
        axes=cloud.axes,
        units=cloud.units,
    )
    if method is None:
        ds = ds.drop_vars(["row", "scale"]).assign_coords(axis=list(cloud.axes))
        ds.attrs = {name: ds.attrs[name] for name in ds.attrs.keys() - asdict(Method()).keys()}
    ds.attrs["origin"] = centres.origin
    ds.attrs["inputs"] = json.dumps([source.location for source in cloud.sources])
    if cloud.crs:
        # The fast path spares the command the import of dask.array.
        crs = xr.Variable((), np.array(0), grid_mapping(cloud.crs), fastpath=True)
        ds = ds.assign_coords(spatial_ref=crs)
    return ds
