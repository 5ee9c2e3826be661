"""The variables and attributes of the store to be written, without any points."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from msvd.interface import Labelled, Layout, Method, lay_out
from msvd_pipeline.readers import Inputs
from msvd_pipeline.readers.crs import grid_mapping


def result_template(
    cloud: Inputs, centres: Inputs, method: Method, values: Mapping[str, np.ndarray]
) -> Layout:
    """`values` are the computed variables, without any rows where they have one for each point."""
    template = lay_out(
        values,
        np.empty((0, len(cloud.axes))),
        np.empty(0, np.int64),
        method,
        columns={name: np.empty((0, *c.shape), c.dtype) for name, c in centres.columns.items()},
        axes=cloud.axes,
        units=cloud.units,
    )
    if "source" in values:
        template.coords["source"] = template.data_vars.pop("source")
    template.attrs["origin"] = centres.origin
    if cloud.reprojection:
        template.attrs["reprojection"] = cloud.reprojection
    if cloud.crs:
        template.coords["spatial_ref"] = Labelled((), np.array(0), grid_mapping(cloud.crs))
    return template


def cloud_template(cloud: Inputs) -> Layout:
    """That of a result, less all that has to do with a method."""
    data, coords, attrs = result_template(cloud, cloud, Method(radii=(1,)), {})
    del coords["row"], coords["scale"]
    coords["axis"] = Labelled(("axis",), np.array(cloud.axes), {})
    return Layout(data, coords, {k: v for k, v in attrs.items() if k not in asdict(Method())})
