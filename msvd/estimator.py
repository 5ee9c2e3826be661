"""Multiscale SVD as a scikit-learn estimator of intrinsic dimension."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from msvd.cloud import Floats
from msvd.dimension.gaps import FEWEST_POINTS
from msvd.dimension.points import read_points
from msvd.dimension.tangents import find_tangents, wants_vectors
from msvd.dimension.whole import read_whole
from msvd.errors import InputError, MsvdWarning
from msvd.index import Index
from msvd.scales import N_PROBES


class MultiscaleSVD(BaseEstimator):
    """Estimate intrinsic dimension, noise and tangent spaces. It chooses its own scales.

    Repeated rows count once. To choose the scales, use `msvd.spectra(X, estimate=True)`.

    Parameters
    ----------
    threads
        How many cores to use. The default is all of them.

    Attributes
    ----------
    dimension_ : int
        The dimension of the whole cloud. It is NaN, with a warning, if the points are too few.
    confidence_ : float
        From 0, where no range of scales shows a gap after that dimension, to 1.
    noise_ : float
        The standard deviation of the noise on each axis; NaN for full-dimensional data.
    scale_range_ : tuple of two floats
        The least and greatest radius that shows the dimension well; NaN if none does.
    dimension_pw_, confidence_pw_, noise_pw_ : ndarray of shape (n_samples,)
        The same at each point, and NaN where unknown.
    tangents_ : ndarray of shape (n_samples, n_features, dimension_)
        An orthonormal basis of the tangent space at each point.

    Examples
    --------
    >>> from msvd import synthetic
    >>> X = synthetic.sample(synthetic.sphere(4), 1000, ambient=20, noise=0.05).points
    >>> fit = MultiscaleSVD().fit(X)
    >>> fit.dimension_, round(fit.noise_, 2), fit.tangents_.shape
    (4, 0.05, (1000, 20, 4))
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads

    def fit(self, X: ArrayLike, y: Any = None) -> MultiscaleSVD:
        """Estimate from the rows of `X`. `y` is ignored."""
        points, rows = np.unique(validate_data(self, X, dtype=float), axis=0, return_inverse=True)
        if len(points) < FEWEST_POINTS:
            raise InputError(
                f"X has {len(points)} sample(s) once repeated rows are dropped, and a dimension "
                f"needs at least {FEWEST_POINTS}. Give more points."
            )
        cloud = Index(points, self.threads)
        whole, ladder = read_whole(cloud, _even_sample(points), "float64")
        spectra = cloud.spectra(points, replace(ladder, vectors=wants_vectors(points, ladder)))
        reading, read_again = read_points(cloud, points, spectra, ladder)
        self.dimension_pw_ = reading["dimension"][rows]
        self.confidence_pw_ = reading["confidence"][rows]
        self.noise_pw_ = reading["noise"][rows]
        self.confidence_ = float(whole["cloud_confidence"])
        self.noise_ = float(whole["cloud_noise"])
        self.scale_range_ = float(whole["cloud_radius_min"]), float(whole["cloud_radius_max"])
        size = int(np.nan_to_num(whole["cloud_dimension"]))
        self.dimension_ = size or np.nan
        if size:
            self.tangents_ = find_tangents(cloud, points, spectra, read_again(size), ladder, size)[
                rows
            ]
        else:
            self.tangents_ = np.empty((len(rows), cloud.n_axes, 0))
            warnings.warn(
                f"{len(points)} points show no structure in {cloud.n_axes} axes and are too few "
                "to rule it out, so dimension_ is NaN. Give more points.",
                MsvdWarning,
                stacklevel=2,
            )
        return self


def _even_sample(points: Floats) -> Floats:
    """Sample evenly by distance from the middle, which no shift, unit or row order changes."""
    with np.errstate(over="ignore"):  # an outlier that overflows still ranks last
        distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    ranks = np.argsort(distances, kind="stable")
    chosen = ranks[np.linspace(0, len(ranks) - 1, min(N_PROBES, len(ranks))).round().astype(int)]
    # Steps of the golden ratio spread any leading slice over the whole range.
    return points[chosen[np.argsort(np.arange(len(chosen)) * (5**0.5 - 1) / 2 % 1)]]
