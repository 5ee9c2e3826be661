"""The estimate at each centre."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from msvd.cloud import Arrays, Cloud, Floats
from msvd.dimension.distances import distance_terms
from msvd.dimension.neighbourhoods import Neighbourhoods, Rows, on_rows
from msvd.dimension.reading import FULL
from msvd.dimension.tangents import find_tangents, tangent_size
from msvd.method import Method
from msvd.outputs import smallest_radius

# With more axes than this, one ball has too many chances of a false gap, so spectra are averaged
# over a pool of the centre's nearest points.
MOST_AXES_UNPOOLED = 3
POOL = 31
# So are those of a cloud this small, where a ball that is flat holds too few points to be sure.
MOST_POINTS_POOLED = 256
# The members of a pool share their neighbours, so their distances count this many times less.
_POOL_OVERLAP = 1.5
# From this size on, a cloud's points are read alike however many there are. So a point's answer
# depends on its surroundings alone, and a part of the cloud gives the same one.
LARGE_CLOUD = 4096

_MEASURES = ["dimension", "fractional_dimension", "confidence"]
_MEASURES += ["noise", "curvature", "gamma", "noise_limited"]
_POSITIONS = {"first": "scale_min", "last": "scale_max", "best": "best_scale"}

# Reads every centre: with the dimension that it is given, or freely if that is 0.
Reader = Callable[[int], Arrays]


def estimate_points(cloud: Cloud, centres: Floats, spectra: Arrays, method: Method) -> Arrays:
    """Return the per-point variables of `estimate=True`, given the centres' own `spectra`."""
    plain = method.plain
    whole_spectrum = method.n_components in (None, cloud.n_axes)
    if not (whole_spectrum and method.kernel == plain.kernel and method.center == plain.center):
        spectra = cloud.spectra(centres, plain)
    reading = point_reader(cloud, centres, spectra, plain)(0)
    size = tangent_size(cloud.n_axes, method)
    arrays = {name: reading[name] for name in _MEASURES}
    ladder = np.array([*method.scales, np.nan])
    for position, name in _POSITIONS.items():
        arrays[name] = ladder[reading[position]]
    return arrays | {"tangents": find_tangents(cloud, centres, spectra, reading, plain, size)}


def point_reader(cloud: Cloud, centres: Floats, spectra: Arrays, plain: Method) -> Reader:
    """Gather all that the rule needs about the centres, and return a function that applies it."""
    types = dict.fromkeys(_MEASURES, plain.dtype) | dict.fromkeys(_POSITIONS, "int16")
    if cloud.n_axes <= MOST_AXES_UNPOOLED and cloud.n_points > MOST_POINTS_POOLED:
        copies = count_copies(cloud, centres, plain.dtype)
        return partial(_read_singly, cloud, spectra, plain, copies, types)
    pools, distances, spectra = _gather_pools(cloud, centres, spectra, plain)
    copies = np.maximum((distances == 0).sum(axis=1), 1.0)
    copies[copies == POOL] = np.inf  # there may be any number more
    members = _neighbourhoods(cloud, spectra, plain, copies, cloud.threads)
    own_terms = distance_terms(distances, cloud.n_points) / _POOL_OVERLAP
    terms = np.column_stack([term[pools].sum(axis=1) for term in own_terms.T])

    def read_pooled(imposed: int) -> Arrays:
        reading = members.read(pools, terms, imposed)
        # A point is read at the given scales only, and noise that fills them looks like a solid.
        reading["confidence"][reading["evidence"] == FULL] = 0
        return {name: reading[name].astype(dtype) for name, dtype in types.items()}

    return read_pooled


def _neighbourhoods(
    cloud: Cloud, spectra: Arrays, plain: Method, copies: Floats, threads: int
) -> Neighbourhoods:
    size = min(cloud.n_points, LARGE_CLOUD)
    return Neighbourhoods(
        spectra, plain.scales, copies, size, threads, at_least=size == LARGE_CLOUD
    )


def _read_singly(
    cloud: Cloud,
    spectra: Arrays,
    plain: Method,
    copies: Floats,
    types: dict[str, str],
    imposed: int,
) -> Arrays:
    """Read a few thousand points at a time, so that all the work stays in the cache."""
    reading = {name: np.empty(len(copies), dtype) for name, dtype in types.items()}

    def read_rows(start: int, stop: int) -> None:
        some = {name: values[start:stop] for name, values in spectra.items()}
        found = _neighbourhoods(cloud, some, plain, copies[start:stop], 1).read_singly(imposed)
        for name, values in reading.items():
            values[start:stop] = found[name]

    on_rows(read_rows, len(copies), cloud.threads)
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
