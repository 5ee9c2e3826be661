"""A result's points and directions, back in the system and units of their input."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import xarray as xr

from msvd_pipeline.export.rows import SOURCE, count_sources
from msvd_pipeline.readers.conversions import Conversion
from msvd_pipeline.readers.origins import Origin, source_origins
from msvd_pipeline.readers.table import Fields


class Coordinates:
    """`columns` gives the variable of each input column. For the rest, see `Gatherer`."""

    def __init__(
        self,
        result: xr.Dataset,
        origin: Origin,
        columns: Mapping[str, str],
        kind: str,
        by_source: bool,
    ) -> None:
        self.axes = axis_names(result)
        self.is_denoised = kind == "denoised"
        each = source_origins(origin, count_sources(result) if by_source else 1)
        originals = {name: axis for one in each for name, axis in one.get("originals", {}).items()}
        if kind == "computed" or not columns.keys() >= originals.keys():  # or a user dropped them
            origin, each, originals = {}, [{}], {}
        self.origin, self.crs = origin, origin.get("crs")
        if not self.crs and not originals and "spatial_ref" in result.variables:
            self.crs = result["spatial_ref"].attrs["crs_wkt"]
        #: The variables that hold coordinates as they were read, and the axis of each.
        self.originals = {columns[name]: axis for name, axis in originals.items()}
        self.variables = ["position", *self.originals, *["denoised"] * self.is_denoised]
        conversions = [Conversion.from_json(one.get("conversion"), len(self.axes)) for one in each]
        self._conversions = list(dict.fromkeys(conversions))
        self._conversion_of = np.array([self._conversions.index(c) for c in conversions])

    def of(self, block: xr.Dataset) -> Fields:
        position = _by_point(block["position"])
        axes = list(position.T)
        for name, axis in self.originals.items():
            # Among joined results, those that needed no conversion have no originals.
            values = block[name].to_numpy()
            axes[axis] = np.where(np.isnan(values), axes[axis], values)
        if self.is_denoised:
            shift = _by_point(block["denoised"]) - position
            shift = self._restore(Conversion.restore_shift, block, shift)
            shift[~np.isfinite(shift).all(axis=1)] = 0  # a point that was not denoised stays
            axes = [values + moved for values, moved in zip(axes, shift.T, strict=True)]
        return dict(zip(self.axes, axes, strict=True))

    def turn(self, block: xr.Dataset, directions: np.ndarray) -> np.ndarray:
        """Unit vectors at the block's points, along the exported axes."""
        return self._restore(Conversion.restore_direction, block, directions)

    def _restore(
        self,
        restore: Callable[[Conversion, np.ndarray, np.ndarray], np.ndarray],
        block: xr.Dataset,
        vectors: np.ndarray,
    ) -> np.ndarray:
        position = _by_point(block["position"])
        if len(self._conversions) == 1:
            return restore(self._conversions[0], position, vectors)
        restored, numbers = np.empty(vectors.shape), self._conversion_of[block[SOURCE].to_numpy()]
        for number in np.unique(numbers):
            rows = numbers == number
            restored[rows] = restore(self._conversions[number], position[rows], vectors[rows])
        return restored


def _by_point(array: xr.DataArray) -> np.ndarray:
    return array.transpose("point", "axis").to_numpy()


def axis_names(result: xr.Dataset) -> list[str]:
    n_axes = result.sizes["axis"]
    named = [str(name) for name in result.attrs.get("axes", [])]
    if len(named) == n_axes:
        return named
    return list("xyz"[:n_axes]) if n_axes <= 3 else [f"axis_{i}" for i in range(n_axes)]
