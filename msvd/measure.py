"""All that a method asks for at each centre, from any cloud. Tile tasks call this too."""

from __future__ import annotations

from dataclasses import replace

from msvd.cloud import Arrays, Cloud, Floats
from msvd.dimension import estimate_points, wants_vectors
from msvd.method import Method


def measure(cloud: Cloud, centres: Floats, method: Method) -> Arrays:
    """Return the variables that have one row per centre."""
    if not method.estimate:
        return cloud.spectra(centres, method)
    vectors = method.vectors or wants_vectors(centres, method)
    arrays = cloud.spectra(centres, replace(method, vectors=vectors))
    arrays |= estimate_points(cloud, centres, arrays, method)
    if not method.vectors:
        arrays.pop("eigenvectors", None)
    return arrays
