"""Label computed arrays as the dataset that users get, in memory and on disk alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from msvd.errors import InputError
from msvd.method import Method
from msvd.variables import VARIABLES, input_name

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1


class Labelled(NamedTuple):
    """One variable. Its values may be NumPy or Dask."""

    dims: tuple[str, ...]
    values: Any
    attrs: dict[str, Any]


class Layout(NamedTuple):
    """The contents of a dataset. A run stores them without xarray, which is slow to import."""

    data_vars: dict[str, Labelled]
    coords: dict[str, Labelled]
    attrs: dict[str, Any]

    @property
    def variables(self) -> dict[str, Labelled]:
        return self.data_vars | self.coords

    def assign_attrs(self, **attrs: Any) -> Layout:
        return self._replace(attrs=self.attrs | attrs)

    def dataset(self) -> xr.Dataset:
        """Return these as a dataset, `with_point_index`."""
        import xarray as xr

        # The fast path spares xarray's search for array types, which imports Dask.
        data, coords = (
            {name: xr.Variable(*each, fastpath=True) for name, each in part.items()}
            for part in (self.data_vars, self.coords)
        )
        return xr.Dataset(data, coords | _point_index(len(coords["row"])), self.attrs)


def lay_out(
    arrays: Mapping[str, Any],
    position: Any,
    row: Any,
    method: Method,
    *,
    columns: Mapping[str, Any] | None = None,
    axes: Sequence[str] | None = None,
    units: str | None = None,
) -> Layout:
    """Return the contents of a result."""

    def label(name: str, values: Any) -> Labelled:
        return Labelled(VARIABLES[name].dims, values, _attributes(name, method, units))

    data = {name: label(name, values) for name, values in arrays.items()}
    taken = {*data, *(dim for name in data for dim in VARIABLES[name].dims)}
    for column, values in (columns or {}).items():
        name = input_name(column, taken)
        while name != column and name in (columns or {}):
            name = f"input_{name}"
        extra = [f"{name}_{i}" for i in range(1, values.ndim)]
        data[name] = Labelled(("point", *extra), values, {"input_column": column})
    coordinates = {"position": position, "row": row, "scale": np.array(method.scales)}
    attrs = {"msvd_format_version": FORMAT_VERSION, **_parameters(method)}
    if axes is not None:
        attrs["axes"] = list(axes)
    if units:
        attrs["units"] = units
    return Layout(data, {name: label(name, x) for name, x in coordinates.items()}, attrs)


def label_by_scale(whole: Mapping[Any, Any] | xr.Dataset) -> xr.DataArray:
    """Return the dimension by scale, from a result or from the arrays of `estimate_whole`."""
    import xarray as xr

    if "cloud_dimension_by_scale" not in whole:
        raise InputError("The result has no dimension by scale. Compute it with `estimate`.")
    radius = whole["cloud_radius"]
    coordinates = {
        "neighbors": np.asarray(whole["cloud_neighbors"]).astype(int),
        "radius": ("neighbors", np.asarray(radius), getattr(radius, "attrs", {})),
    }
    values = np.asarray(whole["cloud_dimension_by_scale"])
    return xr.DataArray(values, coordinates, "neighbors", name="dimension")


def with_point_index(ds: xr.Dataset) -> xr.Dataset:
    """Number the points, so that `.sel(point=...)` survives subsetting. It takes no memory."""
    return ds.assign_coords(_point_index(ds.sizes["point"]))


def _point_index(size: int) -> dict[str, Any]:
    import pandas as pd

    return {"point": pd.RangeIndex(size, name="point")}


def _parameters(method: Method) -> dict[str, Any]:
    """The settings in force, as values that Zarr and NetCDF can both hold."""
    plain: dict[type, Any] = {tuple: list, bool: int}
    return {
        name: plain.get(type(value), type(value))(value)
        for name, value in asdict(method).items()
        # xarray reads an attribute called dtype as an encoding.
        if value and name != "dtype"
    }


def _attributes(name: str, method: Method, length: str | None) -> dict[str, str]:
    variable = VARIABLES[name]
    units = variable.units.replace("{scale}", "1" if method.neighbors else "{length}")
    if "{length}" in units and not length:
        return {"long_name": variable.long_name}
    return {"long_name": variable.long_name, "units": units.format(length=length)}
