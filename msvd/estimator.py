"""Multiscale SVD as a scikit-learn estimator of intrinsic dimension."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from msvd.cloud import Arrays, Floats
from msvd.dimension.gaps import FEWEST_POINTS
from msvd.dimension.points import point_reader
from msvd.dimension.tangents import find_tangents
from msvd.dimension.whole import read_whole
from msvd.errors import InputError, MsvdWarning
from msvd.geometry import fit_points
from msvd.kernels.copies import find_copies
from msvd.method import Method
from msvd.points import Points, batches, held_in_metric, in_metric, taken
from msvd.rehearsal import rehearsed
from msvd.result import label_by_scale
from msvd.scales import N_PROBES
from msvd.screening import open_cloud

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MultiscaleSVD(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Estimate intrinsic dimension, noise and tangent spaces, and denoise or score new points.

    It chooses its own scales; to give them, use `msvd.spectra(X, estimate=True)`. Repeated rows
    count once.

    `fit` finds the answer for the whole cloud. Those for single points cost far more, and are
    computed when one of them is first read.

    Parameters
    ----------
    threads : int, optional
        How many cores to use. The default is all of them.
    metric : {"euclidean", "cosine"}
        "cosine" scales each row to length 1, in `transform` too. A row of zeros is then left out
        of the fit, and its values are NaN.

    Attributes
    ----------
    dimension_ : int
        The dimension of the whole cloud. It is NaN, with a warning, if the points are too few.
    fractional_dimension_, dimension_error_ : float
        The dimension as a real number, and its standard error.
    evidence_ : str
        What the answer rests on: a "gap" in the spectra, the "distances" to the nearest points,
        or "full" where neither shows fewer dimensions than axes. It is "none" without an answer.
    confidence_ : float
        From 0 to 1: a cautious chance that `dimension_` is exactly right.
    noise_ : float
        The standard deviation of the noise on each axis; NaN unless a gap sets it apart.
    scale_range_ : tuple of two floats
        The least and greatest radius that shows the dimension by a gap; NaN if none does.
    dimension_by_scale_ : xarray.DataArray of shape (neighbors,)
        The dimension that balls of each number of points show, with their median `radius`.
    dimension_pw_, fractional_dimension_pw_, confidence_pw_, noise_pw_ : ndarray
        The same at each point, of shape (n_samples,), and NaN where unknown.
    tangents_ : ndarray of shape (n_samples, n_features, dimension_)
        An orthonormal basis of the tangent space at each point.

    Examples
    --------
    >>> from msvd import synthetic
    >>> X = synthetic.sample(synthetic.sphere(4), 1000, ambient=20, noise=0.05).points
    >>> fit = MultiscaleSVD().fit(X)
    >>> fit.dimension_, fit.evidence_, round(fit.noise_, 2), fit.tangents_.shape
    (4, 'gap', 0.05, (1000, 20, 4))
    """

    def __init__(self, threads: int | None = None, metric: str = "euclidean") -> None:
        self.threads = threads
        self.metric = metric

    def fit(self, X: ArrayLike, y: Any = None) -> MultiscaleSVD:
        """Estimate the dimension and noise of the whole cloud.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points, of which at least 8 must be distinct.
        y : None
            Ignored.

        Returns
        -------
        MultiscaleSVD
            The estimator itself.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(500, 4))
        >>> msvd.MultiscaleSVD().fit(X).evidence_
        'full'
        """
        metric = Method(metric=self.metric).metric
        given = held_in_metric(validate_data(self, X, dtype=[np.float64, np.float32]), metric)
        copies = find_copies(given)
        usable = ~np.isnan(given[copies.distinct, 0])
        points = taken(given, copies.distinct[usable])
        rows = np.where(usable, np.cumsum(usable) - 1, -1)[copies.positions]
        if len(points) < FEWEST_POINTS:
            raise InputError(
                f"X has {len(points)} sample(s) once repeated rows are dropped, and a dimension "
                f"needs at least {FEWEST_POINTS}. Give more points."
            )
        method = Method(neighbors=(FEWEST_POINTS,), estimate=True, dtype="float64")
        with rehearsed(points.shape[1], method, self.threads):
            cloud = open_cloud(points, self.threads)
            whole, ladder = read_whole(cloud, _even_sample(points), method.dtype)
        size = int(np.nan_to_num(whole["cloud_dimension"]))
        self.dimension_ = size or np.nan
        self.fractional_dimension_ = float(whole["cloud_fractional_dimension"])
        self.dimension_error_ = float(whole["cloud_dimension_error"])
        self.evidence_ = str(whole["cloud_evidence"])
        self.confidence_ = float(whole["cloud_confidence"])
        self.noise_ = float(whole["cloud_noise"])
        self.scale_range_ = float(whole["cloud_radius_min"]), float(whole["cloud_radius_max"])
        self.dimension_by_scale_ = label_by_scale(whole)
        self._fitted = _Fitted(points, rows, ladder, size, self.threads)
        if not size:
            warnings.warn(
                f"{len(points)} points show no structure in {points.shape[1]} axes and are too "
                "few to rule it out, so dimension_ is NaN. Give more points.",
                MsvdWarning,
                stacklevel=2,
            )
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Move points onto the manifold that was fitted, which removes the noise across it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            New points, or those of the fit.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The points, denoised. Where the data fill their space, they stay as they are.

        Examples
        --------
        >>> X = msvd.synthetic.sample(msvd.synthetic.sphere(), 2000, noise=0.01).points
        >>> moved = msvd.MultiscaleSVD().fit(X).transform([[0, 0, 1.03]])
        >>> round(float(moved[0, 2]), 2)
        1.0
        """
        return self._place(X)["denoised"]

    def score_samples(self, X: ArrayLike) -> Floats:
        """Score how well points fit the manifold, given the noise near them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            New points, or those of the fit.

        Returns
        -------
        ndarray of shape (n_samples,)
            The negative of `outlier_score`: lower is stranger, as in scikit-learn.

        Examples
        --------
        >>> X = msvd.synthetic.sample(msvd.synthetic.sphere(), 2000, noise=0.01).points
        >>> on, off = msvd.MultiscaleSVD().fit(X).score_samples([[0, 0, 1], [0, 0, 1.1]])
        >>> bool(off < on)
        True
        """
        return -self._place(X)["outlier_score"]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the dimension against scale.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from msvd import synthetic
        >>> X = synthetic.sample(synthetic.sphere(1), 2000, ambient=3, noise=0.1).points
        >>> msvd.MultiscaleSVD().fit(X).plot().get_ylabel()
        'dimension'
        """
        from msvd.plot import plot_dimension

        check_is_fitted(self)
        return plot_dimension(self.dimension_by_scale_, ax)

    @property
    def dimension_pw_(self) -> Floats:
        return self._at_points("dimension")

    @property
    def fractional_dimension_pw_(self) -> Floats:
        return self._at_points("fractional_dimension")

    @property
    def confidence_pw_(self) -> Floats:
        return self._at_points("confidence")

    @property
    def noise_pw_(self) -> Floats:
        return self._at_points("noise")

    @property
    def tangents_(self) -> Floats:
        check_is_fitted(self)
        return self._fitted.tangents

    def _place(self, X: ArrayLike) -> Arrays:
        check_is_fitted(self)
        given = in_metric(validate_data(self, X, dtype=float, order="C", reset=False), self.metric)
        missing = np.isnan(given[:, :1])
        found = self._fitted.place(np.where(missing, self._fitted.points[0], given))
        rows = np.where(missing[:, 0], -1, np.arange(len(given)))
        return {name: _per_row(found[name], rows) for name in ("denoised", "outlier_score")}

    def _at_points(self, name: str) -> Floats:
        check_is_fitted(self)
        return _per_row(self._fitted.readings[0][name], self._fitted.rows)


@dataclass
class _Fitted:
    """The `distinct` points of a fit, and what is computed from them on demand."""

    distinct: Points
    rows: NDArray[np.intp]  # the point of each row of X, or -1
    ladder: Method
    dimension: int
    threads: int | None

    @cached_property
    def points(self) -> Floats:
        return np.asarray(self.distinct, np.float64)

    @cached_property
    def readings(self) -> tuple[Arrays, Arrays]:
        """Each point's own reading, and its reading given the dimension of the whole."""
        cloud = open_cloud(self.points, self.threads)
        spectra = cloud.spectra(self.points, self.ladder)
        read = point_reader(cloud, self.points, spectra, self.ladder)
        return read(0), read(self.dimension)

    @cached_property
    def tangents(self) -> Floats:
        """For each row of X, in the dimension of the whole."""
        points, m, reading = self.points, self.dimension, self.readings[1]
        if not m:
            return np.empty((len(self.rows), points.shape[1], 0))
        cloud = open_cloud(points, self.threads)
        tangents = find_tangents(cloud, points, {}, reading, self.ladder, m)
        if m < cloud.n_axes:
            sizes = self._sizes(reading["best"])
            fit_points(cloud, points, np.full(len(points), m), sizes, tangents)
        return _per_row(tangents, self.rows)

    def place(self, centres: Floats) -> Arrays:
        """Fit the manifold at any centres, each in the dimension of the point nearest to it."""
        cloud = open_cloud(self.points, self.threads)
        nearest = cloud.nearest(centres, 1).indices[:, 0]
        own, shared = self.readings
        # A point's own dimension counts where it is sure, as in a mixed cloud.
        sure = own["confidence"][nearest] >= 0.5
        dimension = np.where(sure, own["dimension"][nearest], self.dimension or np.nan)
        best = np.where(sure, own["best"][nearest], shared["best"][nearest])
        no_tangents = np.empty((len(centres), cloud.n_axes, 0))
        return fit_points(cloud, centres, dimension, self._sizes(best), no_tangents)

    def _sizes(self, best: NDArray[Any]) -> NDArray[np.int64]:
        """The counts at these positions of the ladder. No position, -1, gives the largest."""
        return np.array(self.ladder.scales, np.int64)[best]


def _per_row(values: Floats, rows: NDArray[np.intp]) -> Floats:
    taken = values[rows]
    taken[rows < 0] = np.nan
    return taken


def _even_sample(points: Points) -> Floats:
    """Sample evenly by distance from the middle, which no shift, unit or row order changes."""
    step = 1 + 2**20 // len(points)  # so float32 is never converted whole
    with np.errstate(over="ignore"):  # an outlier that overflows still ranks last
        axes = (points[:, first : first + step] for first in range(0, points.shape[1], step))
        middle = np.concatenate([np.median(some.astype(float), axis=0) for some in axes])
        parts = (points[rows] for rows in batches(points))
        distances = np.concatenate([np.linalg.norm(some - middle, axis=1) for some in parts])
    ranks = np.argsort(distances, kind="stable")
    chosen = ranks[np.linspace(0, len(ranks) - 1, min(N_PROBES, len(ranks))).round().astype(int)]
    # Steps of the golden ratio spread any leading slice over the whole range.
    return points[chosen[np.argsort(np.arange(len(chosen)) * (5**0.5 - 1) / 2 % 1)]].astype(float)
