"""Everything a method asks for, from any cloud. `spectra` and the tile tasks both call this."""

from __future__ import annotations

from msvd.cloud import Arrays, Cloud, Floats
from msvd.method import Method


def measure(cloud: Cloud, centres: Floats, method: Method) -> Arrays:
    """Return the variables that have one row per centre."""
    arrays = cloud.spectra(centres, method)
    if method.estimate:
        from msvd.dimension import estimate_points

        arrays |= estimate_points(cloud, centres, arrays, method)
    return arrays


def measure_whole(cloud: Cloud, probes: Floats, method: Method) -> Arrays:
    """Return the variables that describe the whole cloud."""
    if not method.estimate:
        return {}
    from msvd.dimension import estimate_whole

    return estimate_whole(cloud, probes, method)
