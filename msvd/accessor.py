"""`ds.msvd`: features, queries and plots as methods of a result."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from msvd import queries
from msvd.features import features, optimal, table
from msvd.features.datasets import Names
from msvd.geometry import segment_table
from msvd.result import label_by_scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from msvd.explorer import Page


class MsvdAccessor:
    """What can be asked of a result, in memory or on disk, whole or a selection of it."""

    def __init__(self, ds: xr.Dataset) -> None:
        self._ds = ds

    def features(self, names: Names = None, convention: str = "default") -> xr.Dataset:
        """Derive geometric features from the eigenvalues. On a stored result they are lazy.

        Parameters
        ----------
        names : str or list of str, optional
            The features. The default is all that the result allows.
        convention : {"default", "cloudcompare", "jakteristics", "pdal"}
            Whose formulas to follow.

        Returns
        -------
        xarray.Dataset
            One variable of shape (point, scale) for each feature.

        Examples
        --------
        >>> ds = msvd.spectra(np.random.default_rng(0).random((300, 3)), radii=[0.2, 0.4])
        >>> ds.msvd.features(["planarity", "linearity"]).planarity.shape
        (300, 2)
        """
        return features(self._ds, names, convention)

    def optimal(
        self, names: Names = None, convention: str = "default", min_neighbors: int = 8
    ) -> xr.Dataset:
        """Find each point's scale of least eigenentropy, and the features there.

        Parameters
        ----------
        names, convention
            As for `features`.
        min_neighbors : int
            Balls with fewer points do not compete, since a handful always looks ordered.

        Returns
        -------
        xarray.Dataset
            `optimal_scale` and each feature, of shape (point,). NaN where no ball competes.

        Examples
        --------
        >>> ds = msvd.spectra(np.random.default_rng(0).random((300, 3)), radii=[0.2, 0.4])
        >>> ds.msvd.optimal("planarity").optimal_scale.shape
        (300,)
        """
        return optimal(self._ds, names, convention, min_neighbors)

    def table(self, names: Names = None, convention: str = "default") -> xr.DataArray:
        """Lay the features out as a matrix for scikit-learn.

        Parameters
        ----------
        names, convention
            As for `features`.

        Returns
        -------
        xarray.DataArray of shape (point, feature)
            A column for each feature and scale.

        Examples
        --------
        >>> ds = msvd.spectra(np.random.default_rng(0).random((300, 3)), radii=[0.2, 0.4])
        >>> ds.msvd.table("planarity").feature.values.tolist()
        ['planarity_0p2', 'planarity_0p4']
        """
        return table(self._ds, names, convention)

    def within(self, lower: ArrayLike, upper: ArrayLike) -> xr.Dataset:
        """Select the points in a closed box.

        Parameters
        ----------
        lower, upper : array-like of shape (D,), or of fewer leading axes
            The corners. Corners (x, y) take every height.

        Returns
        -------
        xarray.Dataset
            The result at those points, in their order.

        Examples
        --------
        >>> ds = msvd.spectra(np.random.default_rng(0).random((300, 3)), radii=[0.2, 0.4])
        >>> bool(ds.msvd.within((0, 0), (0.5, 0.5)).position[:, :2].max() <= 0.5)
        True
        """
        return queries.within(self._ds, lower, upper)

    def nearest(self, location: ArrayLike) -> xr.Dataset:
        """Select the point nearest to a location. Ties go to the first row.

        Parameters
        ----------
        location : array-like of shape (D,), or of fewer leading axes
            A location (x, y) measures in plan.

        Returns
        -------
        xarray.Dataset
            The result at that one point, with its `distance`.

        Examples
        --------
        >>> points = np.random.default_rng(0).random((300, 3))
        >>> msvd.spectra(points, radii=[0.2, 0.4]).msvd.nearest(points[17]).row.item()
        17
        """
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
        """Grid a value, with north up and the result's coordinate system.

        Parameters
        ----------
        name : str
            A feature, a variable or an axis.
        cell : float
            The side of a cell. Edges are multiples of it, so neighbouring rasters line up.
        scale : float, optional
            The one scale to take. By default, each is a layer.
        statistic : {"mean", "min", "max", "sum", "count"}
            What to take of the values in a cell. NaN values are skipped.
        convention : str
            As for `features`.

        Returns
        -------
        xarray.DataArray of shape (y, x), or (scale, y, x) where several scales remain
            A cell without values is NaN, or 0 for "count".

        Examples
        --------
        >>> ds = msvd.spectra(np.random.default_rng(0).random((300, 3)), radii=[0.2, 0.4])
        >>> ds.msvd.raster("planarity", 0.25, scale=0.4).shape
        (4, 4)
        """
        return queries.raster(
            self._ds, name, cell, scale=scale, statistic=statistic, convention=convention
        )

    def dimension_by_scale(self) -> xr.DataArray:
        """Return the dimension that the whole cloud shows at each scale. It needs `estimate`.

        Returns
        -------
        xarray.DataArray of shape (neighbors,)
            The dimension in balls of each number of points, with their median `radius`.

        Examples
        --------
        >>> tube = msvd.synthetic.sample(msvd.synthetic.sphere(1), 2000, ambient=3, noise=0.1)
        >>> ds = msvd.spectra(tube.points, radii=[0.2, 0.4], estimate=True)
        >>> ds.msvd.dimension_by_scale().sel(neighbors=[8, 512]).values
        array([3., 1.])
        """
        return label_by_scale(self._ds)

    def explore(self, path: str | os.PathLike[str] | None = None, points: int = 200_000) -> Page:
        """Make an interactive page of the points, which needs no server and no network.

        Parameters
        ----------
        path : path, optional
            Also save the page here. An existing file is replaced.
        points : int
            Show a random sample of at most this many points.

        Returns
        -------
        Page
            A notebook shows it. It has the text `html` and the method `save(path)`.

        Examples
        --------
        >>> ds = msvd.spectra(np.random.default_rng(0).random((300, 3)), radii=[0.2, 0.4])
        >>> ds.msvd.explore("cube.html").html[:15]
        '<!doctype html>'
        """
        from msvd.explorer import explore

        page = explore(self._ds, points, "Multiscale SVD" if path is None else Path(path).stem)
        if path is not None:
            page.save(path)
        return page

    def segments(self) -> pd.DataFrame:
        """Describe each segment that has points in the result. It needs `segment`.

        Returns
        -------
        pandas.DataFrame
            A row for each segment, by its label: `size`, `dimension`, `noise`, `extent` (the
            diagonal of its box), and `centre_*`, `min_*` and `max_*` for each axis. In up to three
            axes, also the `direction_*` of a curve and the `normal_*` of a surface.

        Examples
        --------
        >>> ball = msvd.synthetic.sample(msvd.synthetic.sphere(), 500, noise=0.005).points
        >>> ds = msvd.spectra(np.vstack([ball, ball + 5]), radii=[0.3, 0.5], segment=True)
        >>> ds.msvd.segments()["dimension"].tolist()
        [2, 2]
        """
        return segment_table(self._ds)

    def plot(self, point: int | None = None, ax: Axes | None = None) -> Axes:
        """Plot the singular values against scale, with tangents, curvature and noise told apart.

        Parameters
        ----------
        point : int, optional
            The point to show. The default is an average over the cloud.
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> sphere = msvd.synthetic.sample(msvd.synthetic.sphere(), 500, noise=0.01)
        >>> msvd.spectra(sphere.points, radii=[0.3, 0.5, 0.8]).msvd.plot().get_title()
        'Mean of 500 points: dimension 2'
        """
        from msvd.plot import plot_spectra

        return plot_spectra(self._ds, point=point, ax=ax)

    def plot_dimension(self, ax: Axes | None = None) -> Axes:
        """Plot `dimension_by_scale` against radius.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> points = np.random.default_rng(0).random((300, 3))
        >>> msvd.spectra(points, radii=[0.2, 0.4], estimate=True).msvd.plot_dimension().get_ylabel()
        'dimension'
        """
        from msvd.plot import plot_dimension

        return plot_dimension(label_by_scale(self._ds), ax)
