"""Multiscale spectra of a cloud that fits in memory."""

from __future__ import annotations

import os
import warnings
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, DTypeLike

from msvd.classifier import Model
from msvd.classifier.in_memory import as_model, check_input, classify
from msvd.cloud import Arrays, Cloud, Floats
from msvd.dimension import estimate_whole
from msvd.errors import InputError, MsvdWarning
from msvd.footprint import check_fits
from msvd.geometry import link_whole, linkings
from msvd.index import Index
from msvd.measure import add_linked, measure_all, measure_at, measure_traits, stored_part
from msvd.method import STATION, Method
from msvd.outputs import turn_towards
from msvd.points import checked_points, held_in_metric, own_copy
from msvd.rehearsal import rehearsed
from msvd.result import lay_out
from msvd.scales import choose_radii, probe_points, sparse_advice
from msvd.screening import approximate, calibrate, focused, open_cloud
from msvd.variables import VARIABLES
from msvd.widened import widened_when_read

_NO_DATASET = xr.Dataset()


def spectra(
    points: ArrayLike | xr.Dataset,
    radii: ArrayLike | None = None,
    neighbors: ArrayLike | None = None,
    *,
    at: ArrayLike | xr.Dataset | None = None,
    kernel: str = "uniform",
    center: str = "mean",
    metric: str = "euclidean",
    recall: float | None = None,
    n_components: int | None = None,
    vectors: bool = False,
    normals: bool = False,
    viewpoint: ArrayLike | None = None,
    orient: str | None = None,
    estimate: bool = False,
    denoise: bool = False,
    segment: bool = False,
    model: Model | str | os.PathLike[str] | None = None,
    dtype: DTypeLike = "float32",
    threads: int | None = None,
) -> xr.Dataset:
    """Compute the eigenvalues of the local covariance at every point and scale.

    Parameters
    ----------
    points
        An array of shape (n, D), or a dataset from `msvd.read`. It is never changed. A row with
        a non-finite coordinate is no one's neighbour, and its results are NaN.
    radii, neighbors
        The scales: closed balls of these radii, or the smallest balls that hold this many
        points. With neither, eight radii are chosen from the data.
    at
        Centres other than the cloud's own points, of shape (m, D).
    kernel
        Weights of u = distance / radius: "uniform" 1, "epanechnikov" 1 − u², or "biweight"
        (1 − u²)².
    center
        "mean" for the covariance, "point" for the second moment about the centre.
    metric
        "euclidean", or "cosine", which scales each row to length 1. A row of zeros is then missing.
    recall
        Allow an approximate search that finds at least this share of the true neighbours, such
        as 0.95. The share found on a sample is the attribute `measured_recall`.
    n_components
        Keep only this many leading eigenvalues, and their total as `total_variance`.
    vectors, normals
        Also return all `eigenvectors`, or in 3-D only the `normal` and the `plane_distance`.
    viewpoint
        Turn normals towards this position.
    orient
        Turn normals "up", towards each point's own "scanner" station, or to one side of each
        "surface": outward if it is closed, else up. The default is "scanner" for a dataset that
        has stations, else "up".
    estimate
        Also estimate intrinsic dimension, noise, the good range of scales, tangent spaces,
        `residual` and `outlier_score`; and in 3-D `best_normal` and curvatures.
    denoise
        Also return each point moved onto its manifold, as `denoised`. Implies `estimate`.
    segment
        Also label connected smooth parts as `segment`, and score crossings and creases as
        `singularity`. Implies `estimate`.
    model
        A model from `msvd.train`, or its file. It sets the scales, and adds `predicted_class`
        and `predicted_probability`.
    dtype
        "float32" or "float64", for the results. The arithmetic is always float64.
    threads
        How many cores to use. The default is all of them.

    Returns
    -------
    xarray.Dataset
        Row i along `point` belongs to row i of `points` or `at`. It always has `eigenvalues`
        (point, scale, component), `n_neighbors` (point, scale) and `position` (point, axis). The
        options add `eigenvectors` (point, scale, component, axis), `normal` (point, scale, axis),
        `tangents` (point, axis, tangent), `best_normal` and `denoised` (point, axis), and
        `dimension`, `noise`, `segment` and others of shape (point,).

    Examples
    --------
    >>> floor = np.random.default_rng(0).random((4000, 3)) * [10, 10, 0.01]
    >>> ds = msvd.spectra(floor, radii=[0.5, 1, 2])
    >>> ds.eigenvalues.shape
    (4000, 3, 3)

    A floor and a wall are two segments:

    >>> wall = floor[:, ::-1]
    >>> ds = msvd.spectra(np.vstack([floor, wall]), segment=True)
    >>> int(ds.segment.max()) + 1, ds.best_normal.shape
    (2, (8000, 3))
    """
    settings: dict[str, Any] = {"radii": radii, "neighbors": neighbors, "viewpoint": viewpoint}
    settings |= {"kernel": kernel, "center": center, "n_components": n_components, "dtype": dtype}
    settings |= {"metric": metric, "recall": recall}
    settings |= {"orient": orient, "denoise": denoise, "segment": segment}
    method = Method(vectors=vectors, normals=normals, estimate=estimate, **settings)
    of_cloud, of_centres = _as_dataset(points), _as_dataset(points if at is None else at)
    if model is not None:
        model = as_model(model).in_units(of_cloud.attrs.get("units"))
        method = model.features.method(method)
        metric = method.metric
    # The result holds a copy of the centres, so a cloud that is its own centres needs no other.
    # Estimates and models take far more memory than the centres do in float64.
    plain = not method.estimate and model is None
    given, name = (points, "points") if at is None else (at, "at")
    centres: Any = held_in_metric(own_copy(given, name, keep_narrow=plain), metric)
    coordinates: Any = centres if at is None else held_in_metric(checked_points(points), metric)
    if centres.shape[1] != coordinates.shape[1]:
        raise InputError(
            f"at has {centres.shape[1]} axes and the cloud has {coordinates.shape[1]}. "
            "Give centres in the cloud's own coordinates."
        )
    faces_stations = method.faces_stations(centres.shape[1], STATION in of_centres)
    if model is not None:
        check_input(model, coordinates.shape[1], of_cloud, of_centres)
    check_fits(len(centres), coordinates.shape[1], method)
    with rehearsed(coordinates.shape[1], method, threads):
        cloud = open_cloud(coordinates, threads)
        method.check_cloud(cloud.n_points, cloud.n_axes)
        probes = cache(partial(probe_points, coordinates))
        if not method.scales:
            method = replace(method, radii=choose_radii(cloud, probes()))

        sample = centres[:0] if recall is None else probe_points(centres)
        visits, measured_recall = calibrate(cloud, sample, method, len(centres))
        searched = focused(approximate(cloud, visits), centres, method)
        arrays = _measure(searched, coordinates, centres, method)
        if faces_stations:
            turn_towards(arrays, of_centres[STATION].values - centres)
        if method.estimate:
            arrays |= estimate_whole(cloud, probes(), method)
    if model is not None:
        arrays |= classify(
            model, arrays, (np.asarray(coordinates), of_cloud), (centres, of_centres)
        )
    lonely = np.mean(arrays["n_neighbors"][:: 1 + len(centres) // 10_000, 0] <= 1)
    if advice := sparse_advice(cloud, probes, method, float(lonely)):
        warnings.warn(advice, MsvdWarning, stacklevel=2)

    ds = _label(arrays, widened_when_read(centres), method, of_cloud, of_centres)
    ds.attrs["n_non_finite"] = len(coordinates) - cloud.n_points
    if recall is not None:
        ds.attrs["measured_recall"] = measured_recall
    return ds


def _measure(cloud: Cloud, points: Floats, centres: Floats, method: Method) -> Arrays:
    """Return the variables that have one row per centre."""
    own = centres is points
    arrays = measure_all(cloud, centres, method) if own else measure_at(cloud, centres, method)
    if linkings(method):
        reusable = own and method.estimate and not method.n_components
        points = np.asarray(points, np.float64)
        traits = arrays if reusable else measure_traits(cloud, points, method)
        linked = link_whole(points, traits, method, cloud.threads)
        finite = np.isfinite(centres).all(axis=1)
        if not own:  # a centre takes after the nearest point
            rows = np.zeros(len(centres), np.int64)
            if finite.any():
                near = Index(points, cloud.threads).nearest(centres[finite], 1)
                rows[finite] = near.indices[:, 0]
            linked = {name: values[rows] for name, values in linked.items()}
        for name in linked.keys() & VARIABLES.keys():
            linked[name][~finite] = VARIABLES[name].unknown
        add_linked(arrays, linked)
    return stored_part(arrays, method)


def _as_dataset(points: Any) -> xr.Dataset:
    return points if isinstance(points, xr.Dataset) else _NO_DATASET


def _label(
    arrays: Arrays, position: Any, method: Method, cloud: xr.Dataset, centres: xr.Dataset
) -> xr.Dataset:
    """Build the result, with all that datasets from `msvd.read` hand on to it."""
    columns = {
        str(name): column.values
        for name, column in centres.data_vars.items()
        if name != "position" and column.dims[:1] == ("point",)
    }
    row = centres["row"].values if "row" in centres.coords else np.arange(position.shape[0])
    axes = cloud["axis"].values.tolist() if "axis" in cloud.coords else None
    units = cloud.attrs.get("units")
    ds = lay_out(arrays, position, row, method, columns=columns, axes=axes, units=units).dataset()
    if "origin" in centres.attrs:
        ds.attrs["origin"] = centres.attrs["origin"]
    if "spatial_ref" in cloud.variables:
        ds.coords["spatial_ref"] = cloud["spatial_ref"].variable
    return ds
