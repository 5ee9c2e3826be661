"""Datasets with no points that have the variables and attributes of the store to be written."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import xarray as xr

from msvd.interface import Method, build_dataset
from msvd_pipeline.readers import Inputs
from msvd_pipeline.readers.crs import grid_mapping


def result_template(
    cloud: Inputs, centres: Inputs, method: Method, values: Mapping[str, np.ndarray]
) -> xr.Dataset:
    """`values` are the computed variables, without any rows where they have one for each point."""
    ds = build_dataset(
        values,
        np.empty((0, len(cloud.axes))),
        np.empty(0, np.int64),
        method,
        columns={name: np.empty((0, *c.shape), c.dtype) for name, c in centres.columns.items()},
        axes=cloud.axes,
        units=cloud.units,
    )
    ds.attrs["origin"] = centres.origin
    if cloud.reprojection:
        ds.attrs["reprojection"] = cloud.reprojection
    if cloud.crs:
        # The fast path spares the command the import of dask.array.
        crs = xr.Variable((), np.array(0), grid_mapping(cloud.crs), fastpath=True)
        ds = ds.assign_coords(spatial_ref=crs)
    return ds


def cloud_template(cloud: Inputs) -> xr.Dataset:
    """That of a result, less all that has to do with a method."""
    ds = result_template(cloud, cloud, Method(radii=(1,)), {})
    ds = ds.drop_vars(["row", "scale"]).assign_coords(axis=list(cloud.axes))
    ds.attrs = {name: value for name, value in ds.attrs.items() if name not in asdict(Method())}
    return ds
