"""All that a method asks for at each centre, from any cloud. Tile tasks call this too."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from msvd.cloud import Arrays, Cloud, Floats
from msvd.dimension import estimate_points, wants_vectors
from msvd.geometry import refine_estimates
from msvd.geometry.linking import TRAITS
from msvd.kernels.parallel import spans
from msvd.kernels.tree import MAX_KEYS
from msvd.method import Method
from msvd.outputs import turn_towards
from msvd.screening import focused

_FITTED_VALUES = 2**19


def measure(cloud: Cloud, centres: Floats, method: Method) -> Arrays:
    """Return the variables that have one row per centre, and depend only on its surroundings."""
    return stored_part(measure_all(cloud, centres, method), method)


def measure_at(cloud: Cloud, centres: Floats, method: Method) -> Arrays:
    """`measure`, for centres that need not be points of the cloud."""
    arrays = measure(cloud, centres, method)
    if method.normals and len(rows := np.flatnonzero(np.isfinite(centres).all(axis=1))):
        # Their balls hold no centre to leave out.
        rows = rows[cloud.distances(centres[rows], 1)[:, 0] > 0]
        arrays["leave_one_out_distance"][rows] = abs(arrays["plane_distance"][rows])
    return arrays


def measure_traits(cloud: Cloud, centres: Floats, method: Method) -> Arrays:
    """What linking needs to know of each centre."""
    arrays = measure_all(cloud, centres, method.for_linking)
    return {name: arrays[name] for name in TRAITS if name in arrays}


def stored_part(arrays: Arrays, method: Method) -> Arrays:
    """Drop what `measure_all` gives only for linking points."""
    unwanted = {"scatter", "is_sheet"} | (set() if method.denoise else {"denoised"})
    return {name: values for name, values in arrays.items() if name not in unwanted}


def measure_all(cloud: Cloud, centres: Floats, method: Method) -> Arrays:
    """`measure`, with all else that `msvd.geometry.fit_points` found on the way."""
    if not method.estimate:
        return cloud.spectra(centres, method)
    vectors = method.vectors or wants_vectors(centres, method)
    arrays = cloud.spectra(centres, replace(method, vectors=vectors))
    arrays |= estimate_points(cloud, centres, arrays, method)
    if not method.vectors:
        arrays.pop("eigenvectors", None)
    arrays |= _refined(cloud, centres, arrays, method)
    if method.viewpoint and "best_normal" in arrays:
        turn_towards(arrays, np.subtract(method.viewpoint, centres))
    return arrays


def _refined(cloud: Cloud, centres: Floats, estimates: Arrays, method: Method) -> Arrays:
    """In many axes a block at a time, since a fit holds every tangent of its centres in float64."""
    if cloud.n_axes <= MAX_KEYS or centres.size <= _FITTED_VALUES:
        return refine_estimates(focused(cloud, centres, method), centres, estimates, method)
    found: Arrays = {}
    for rows in (slice(*span) for span in spans(len(centres), _FITTED_VALUES // cloud.n_axes or 1)):
        some = {name: values[rows] for name, values in estimates.items()}
        near = focused(cloud, centres[rows], method)
        for name, values in refine_estimates(near, centres[rows], some, method).items():
            if name not in found:
                found[name] = np.empty((len(centres), *values.shape[1:]), values.dtype)
            found[name][rows] = values
    return found


def add_linked(arrays: Arrays, linked: Arrays) -> None:
    """Add what linking found at the centres. A `side` is not stored, but turns the normals."""
    if "side" in linked:
        turn_towards(arrays, linked["side"])
    arrays |= {name: values for name, values in linked.items() if name != "side"}
