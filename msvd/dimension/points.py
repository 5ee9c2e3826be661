"""The estimate at each centre."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from msvd.cloud import Arrays, Cloud, Floats
from msvd.dimension.balls import Balls, count_copies
from msvd.dimension.distances import growth_terms, overruling_dimension
from msvd.kernels.reading import MEASURES
from msvd.method import Method

# With more axes than this, one ball's spectrum has too many chances of a false gap, so spectra
# are averaged over the centre's nearest points.
MOST_AXES_UNPOOLED = 3
POOL = 31

# Reads every centre, given the dimension to impose on each (0 for none).
Reader = Callable[[Any], Arrays]


def tangent_size(n_axes: int, method: Method) -> int:
    """Return how many tangent directions a result has room for."""
    return method.n_components or min(n_axes, 32 if n_axes <= 256 else 16)


def estimate_points(cloud: Cloud, centres: Floats, spectra: Arrays, method: Method) -> Arrays:
    """Return the per-point variables of `estimate=True`, given the centres' own `spectra`."""
    plain = Method(method.radii, method.neighbors, dtype=method.dtype)
    if (method.kernel, method.center, method.n_components) != ("uniform", "mean", None):
        spectra = cloud.spectra(centres, plain)
    reading = read_points(cloud, centres, spectra, plain)[0]
    size = tangent_size(cloud.n_axes, method)
    ladder = np.array([*method.scales, np.nan])
    first, best, last = (_positions(reading[name]) for name in ("first", "best", "last"))
    return {name: reading[name].astype(method.dtype) for name in MEASURES} | {
        "scale_min": ladder[first],
        "scale_max": ladder[last],
        "best_scale": ladder[best],
        "tangents": find_tangents(cloud, centres, spectra, reading, plain, size),
    }


def read_points(
    cloud: Cloud, centres: Floats, spectra: Arrays, plain: Method
) -> tuple[Arrays, Reader]:
    """Return the reading of each centre, and a way to read them again."""
    if cloud.n_axes <= MOST_AXES_UNPOOLED:
        reader = Balls.weigh(spectra, count_copies(cloud, centres), plain).read_singly
        return reader(0), reader
    finite = np.isfinite(centres).all(axis=1)
    pools = np.zeros((len(centres), min(POOL, cloud.n_points)), np.int64)
    pools[:] = np.arange(len(centres))[:, None]
    distances = np.zeros(pools.shape)
    if finite.any():
        pools[finite], distances, spectra = _gather_pools(cloud, centres, finite, spectra, plain)
    copies = np.maximum((distances == 0).sum(axis=1), 1.0)
    copies[copies == POOL] = np.inf
    balls = Balls.weigh(spectra, copies, plain)
    reader = partial(balls.read, pools, balls.sizes[: len(centres)])
    reading = reader(0)
    terms = growth_terms(distances)
    pooled = np.column_stack([term[pools].sum(axis=1) for term in terms.T])
    imposed = overruling_dimension(pooled, reading, cloud.n_points, cloud.n_axes)
    if len(rows := np.flatnonzero(imposed)):
        for name, values in balls.read(pools[rows], balls.sizes[rows], imposed[rows]).items():
            reading[name][rows] = values
    return reading, reader


def find_tangents(
    cloud: Cloud, centres: Floats, spectra: Arrays, reading: Arrays, plain: Method, size: int
) -> Floats:
    """Return the leading eigenvectors at each best scale, (point, axis, size), padded with NaN."""
    dimension, best = reading["dimension"], _positions(reading["best"])
    tangents = np.full((len(centres), cloud.n_axes, size), np.nan, plain.dtype)
    full = dimension == cloud.n_axes
    tangents[full] = np.eye(cloud.n_axes, size)
    for position, scale in enumerate(plain.scales):
        if not len(rows := np.flatnonzero((best == position) & ~full)):
            continue
        count = min(size, int(dimension[rows].max()))
        if "eigenvectors" in spectra:
            vectors = spectra["eigenvectors"][rows, position, :count]
        else:
            one: dict[str, Any] = {"radii" if plain.radii else "neighbors": scale}
            method = Method(**one, n_components=count, vectors=True, dtype=plain.dtype)
            vectors = cloud.spectra(centres[rows], method)["eigenvectors"][:, 0]
        vectors[np.arange(count) >= dimension[rows, None]] = np.nan
        tangents[rows, :, :count] = vectors.swapaxes(1, 2)
    return tangents


def _positions(values: Floats) -> Any:
    """Positions in the ladder as indices, with -1 for none."""
    return np.fmax(values, -1).astype(np.int64)


def _gather_pools(
    cloud: Cloud, centres: Floats, finite: Any, spectra: Arrays, plain: Method
) -> tuple[Any, Floats, Arrays]:
    """Return the finite centres' pools, and the nearest distances and spectra of all members.

    The members are the centres, followed by those of their nearest points that are not centres.
    """
    near = cloud.nearest(centres[finite], min(POOL, cloud.n_points))
    distances = np.zeros((len(centres), near.distances.shape[1]))
    distances[finite] = near.distances
    member = np.full(len(near.points), -1)
    coincide = near.distances == 0
    member[near.indices[coincide]] = np.flatnonzero(finite)[np.nonzero(coincide)[0]]
    others = np.unique(near.indices[member[near.indices] < 0])
    if len(others):
        member[others] = len(centres) + np.arange(len(others))
        points = near.points[others]
        distances = np.concatenate([distances, cloud.nearest(points, distances.shape[1]).distances])
        more = cloud.spectra(points, plain)
        spectra = {name: np.concatenate([spectra[name], more[name]]) for name in more}
    return member[near.indices], distances, spectra
