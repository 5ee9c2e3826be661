"""`ds.msvd`: features, queries and plots as methods of a result."""

from typing import TYPE_CHECKING

import xarray as xr
from numpy.typing import ArrayLike

from msvd import queries
from msvd.features import features, optimal, table
from msvd.features.datasets import Names

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@xr.register_dataset_accessor("msvd")
class MsvdAccessor:
    """What can be asked of a result, in memory or on disk, whole or a selection of it."""

    def __init__(self, ds: xr.Dataset) -> None:
        self._ds = ds

    def features(self, names: Names = None, convention: str = "default") -> xr.Dataset:
        """One variable (point, scale) per feature: those named, or all that the result allows.

        `convention` is "default", "cloudcompare", "jakteristics" or "pdal".
        """
        return features(self._ds, names, convention)

    def optimal(
        self, names: Names = None, convention: str = "default", min_neighbors: int = 8
    ) -> xr.Dataset:
        """Each point's `optimal_scale`, where eigenentropy is least, and the features there."""
        return optimal(self._ds, names, convention, min_neighbors)

    def table(self, names: Names = None, convention: str = "default") -> xr.DataArray:
        """An array (point, feature) for scikit-learn, with a column per feature and scale."""
        return table(self._ds, names, convention)

    def within(self, lower: ArrayLike, upper: ArrayLike) -> xr.Dataset:
        """The points in a closed box. Corners (x, y) take every height."""
        return queries.within(self._ds, lower, upper)

    def nearest(self, location: ArrayLike) -> xr.Dataset:
        """The point nearest to a location, with its `distance`. (x, y) measures in plan."""
        return queries.nearest(self._ds, location)

    def raster(
        self,
        name: str,
        cell: float,
        *,
        scale: float | None = None,
        statistic: str = "mean",
        convention: str = "default",
    ) -> xr.DataArray:
        """A north-up grid of a feature, variable or axis, with the result's coordinate system.

        `statistic` is "mean", "min", "max", "sum" or "count". Without `scale`, each is a layer.
        """
        return queries.raster(
            self._ds, name, cell, scale=scale, statistic=statistic, convention=convention
        )

    def plot(self, point: int | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot the spectrum against scale, of one point or of the whole cloud."""
        from msvd.plot import plot_spectra

        return plot_spectra(self._ds, point=point, ax=ax)
