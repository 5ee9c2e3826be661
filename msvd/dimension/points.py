"""The estimate at each centre."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from msvd.cloud import Arrays, Cloud, Floats
from msvd.dimension.balls import Balls, Rows, on_rows
from msvd.dimension.distances import growth_terms, overruling_dimension
from msvd.dimension.reading import MEASURES, POSITIONS
from msvd.dimension.tangents import find_tangents, tangent_size
from msvd.method import Method
from msvd.outputs import smallest_radius

# With more axes than this, one ball has too many chances of a false gap, so spectra are averaged
# over a pool of the centre's nearest points.
MOST_AXES_UNPOOLED = 3
POOL = 31

# Reads every centre again, with the dimension that it is given.
Reader = Callable[[int], Arrays]


def estimate_points(cloud: Cloud, centres: Floats, spectra: Arrays, method: Method) -> Arrays:
    """Return the per-point variables of `estimate=True`, given the centres' own `spectra`."""
    plain = method.plain
    whole_spectrum = method.n_components in (None, cloud.n_axes)
    if not (whole_spectrum and method.kernel == plain.kernel and method.center == plain.center):
        spectra = cloud.spectra(centres, plain)
    reading = read_points(cloud, centres, spectra, plain)[0]
    size = tangent_size(cloud.n_axes, method)
    arrays = {name: reading[name].astype(method.dtype, copy=False) for name in MEASURES}
    ladder = np.array([*method.scales, np.nan])
    for name, position in {"scale_min": "first", "scale_max": "last", "best_scale": "best"}.items():
        arrays[name] = ladder[reading[position]]
    return arrays | {"tangents": find_tangents(cloud, centres, spectra, reading, plain, size)}


def read_points(
    cloud: Cloud, centres: Floats, spectra: Arrays, plain: Method
) -> tuple[Arrays, Reader]:
    """Return the reading of each centre, and a way to read them again."""
    if cloud.n_axes <= MOST_AXES_UNPOOLED:
        copies = count_copies(cloud, centres, plain.dtype)
        singly = partial(_read_singly, spectra, plain, copies, cloud.threads)
        return singly(0), singly
    pools, distances, spectra = _gather_pools(cloud, centres, spectra, plain)
    copies = np.maximum((distances == 0).sum(axis=1), 1.0)
    copies[copies == POOL] = np.inf  # a heap of unknown size
    balls = Balls(spectra, plain.scales, copies, cloud.threads)
    reader = partial(balls.read, pools, balls.sizes[: len(centres)])
    reading = reader()
    terms = [term[pools].sum(axis=1) for term in growth_terms(distances)]
    imposed = overruling_dimension(terms, reading, cloud.n_points, cloud.n_axes)
    rows = np.flatnonzero(imposed)
    for name, values in balls.read(pools[rows], balls.sizes[rows], imposed[rows]).items():
        reading[name][rows] = values
    return reading, reader


def _read_singly(
    spectra: Arrays, plain: Method, copies: Floats, threads: int, imposed: int
) -> Arrays:
    """Read a few thousand points at a time, so that all the work stays in the cache."""
    types = dict.fromkeys(MEASURES, plain.dtype) | dict.fromkeys(POSITIONS, "int16")
    reading = {name: np.empty(len(copies), dtype) for name, dtype in types.items()}

    def read_rows(start: int, stop: int) -> None:
        some = {name: values[start:stop] for name, values in spectra.items()}
        for name, values in (
            Balls(some, plain.scales, copies[start:stop]).read_singly(imposed).items()
        ):
            reading[name][start:stop] = values

    on_rows(read_rows, len(copies), threads)
    return reading


def count_copies(cloud: Cloud, centres: Floats, dtype: str) -> Floats:
    """Return how often the cloud repeats each centre or, failing that, the point nearest to it."""
    # In the result's own dtype, no second kernel needs compiling.
    least = Method(radii=(smallest_radius(dtype),), n_components=1, dtype=dtype)
    copies = cloud.spectra(centres, least)["n_neighbors"][:, 0]
    if len(rows := np.flatnonzero(copies == 0)):
        nearest = Method(neighbors=(1,), dtype="float64")
        copies[rows] = cloud.spectra(centres[rows], nearest)["n_neighbors"][:, 0]
    return np.maximum(copies, 1.0)


def _gather_pools(
    cloud: Cloud, centres: Floats, spectra: Arrays, plain: Method
) -> tuple[Rows, Floats, Arrays]:
    """Return each centre's pool, and the nearest distances and the spectra of all members.

    The members are the centres, followed by those of their nearest points that are not centres.
    """
    size = min(POOL, cloud.n_points)
    # A centre that is not finite has empty balls, and is its own pool.
    pools = np.repeat(np.arange(len(centres))[:, None], size, axis=1)
    distances = np.zeros(pools.shape)
    finite = np.flatnonzero(np.isfinite(centres).all(axis=1))
    if not len(finite):
        return pools, distances, spectra
    near = cloud.nearest(centres if len(finite) == len(centres) else centres[finite], size)
    distances[finite] = near.distances
    member = np.full(len(near.points), -1)
    coincide = np.nonzero(near.distances == 0)
    member[near.indices[coincide]] = finite[coincide[0]]
    if len(others := np.unique(near.indices[member[near.indices] < 0])):
        member[others] = len(centres) + np.arange(len(others))
        points = near.points[others]
        distances = np.concatenate([distances, cloud.distances(points, size)])
        more = cloud.spectra(points, plain)
        spectra = {name: np.concatenate([spectra[name], more[name]]) for name in more}
    pools[finite] = member[near.indices]
    return pools, distances, spectra
