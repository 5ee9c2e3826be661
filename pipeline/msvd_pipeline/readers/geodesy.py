"""Where on the Earth coordinates lie, and which map projection gives true lengths there."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers.crs import (
    Unit,
    axis_units,
    crs_name,
    horizontal_part,
    parse_crs,
    transformer,
    with_unit,
)

if TYPE_CHECKING:
    from pyproj import CRS

#: The largest relative error of a length, in any direction, that counts as true.
TOLERANCE = 0.01
#: Ends the message for coordinates that their system cannot have.
RENAME_SYSTEM = "Name the right system with --crs, or give --crs none to take them as they are."

_UTM_TOLERANCE = 0.002  # twice the error at the edge of a zone
_STEP = 100.0  # metres on the map, over which the scale is measured
_HEIGHTS = (-20e3, 50e3)  # from below the deepest trench to above any aircraft
_NEAR_ORIGIN = 10e3  # metres


class Places(NamedTuple):
    """Longitudes and latitudes in degrees, shape (n, 2), on the datum of `globe`."""

    globe: str
    degrees: np.ndarray


@functools.lru_cache(maxsize=64)
def globe_of(crs: str) -> str:
    """The system of longitude and latitude, in degrees, on the datum of `crs`."""
    from pyproj.crs import GeographicCRS

    geodetic = horizontal_part(parse_crs(crs)).geodetic_crs
    assert geodetic is not None
    return GeographicCRS(name=geodetic.name, datum=geodetic.datum).to_wkt()


def _to_degrees(crs: str, sites: np.ndarray) -> np.ndarray:
    flat = horizontal_part(parse_crs(crs)).to_wkt()
    return np.transpose(transformer(flat, globe_of(crs)).transform(*sites.T[:2]))


def scale_errors(crs: str, sites: np.ndarray) -> np.ndarray:
    """At each site of a projected system, the worst relative error of a length. inf off the map.

    It is measured on the ellipsoid. PROJ's own factors take Web Mercator's sphere for the Earth.
    """
    system = parse_crs(crs)
    step, geod = _STEP / axis_units(system)[0].metres, system.get_geod()
    assert geod is not None
    here, east, north = (
        _to_degrees(crs, sites[:, :2] + shift).T for shift in ([0, 0], [step, 0], [0, step])
    )
    with np.errstate(all="ignore"):
        a, b, c = (
            np.square(geod.inv(*start, *end)[2] / _STEP)
            for start, end in ((here, east), (here, north), (east, north))
        )
        # The eigenvalues of the metric, which the three sides of the triangle determine.
        mean, spread = (a + b) / 2, np.hypot(a - b, a + b - c) / 2
        errors = np.abs(1 / np.sqrt([mean + spread, mean - spread]) - 1).max(axis=0)
    return np.where(np.isnan(errors), np.inf, errors)


def onto_map(crs: str, sites: np.ndarray) -> np.ndarray:
    """The corners of a box may just miss a map with a curved edge. Those are moved inwards."""
    return np.where(np.isinf(scale_errors(crs, sites))[:, None], sites * (1 - 2e-3), sites)


def find_places(label: str, crs: str, sites: np.ndarray) -> Places:
    """Where sites in the coordinates of `crs` lie. Refuses those that the system cannot have."""
    system = parse_crs(crs)

    def refuse(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            shown = ", ".join(f"{value:.8g}" for value in sites[wrong.argmax()])
            raise InputError(
                f"{label} is said to be in {crs_name(crs)}, but its coordinates near ({shown}) "
                f"{cause}. {RENAME_SYSTEM}"
            )

    if system.is_geocentric:
        to_globe = transformer(crs, parse_crs(globe_of(crs)).to_3d().to_wkt())
        *degrees, height = to_globe.transform(*sites.T)
        wrong = ~((_HEIGHTS[0] < height) & (height < _HEIGHTS[1]))
        off = height[wrong.argmax()]
        side = "below" if off < 0 else "above"
        refuse(wrong, f"are not geocentric: they would lie {abs(off) / 1e3:,.0f} km {side} ground")
        return Places(globe_of(crs), np.transpose(degrees))
    swap = "; if latitude comes first, reorder them with --columns"
    if system.is_geographic:
        angles = np.degrees(sites * system.axis_info[0].unit_conversion_factor)
        beyond = (np.abs(angles) > [360 + 1e-9, 90 + 1e-9]).any(axis=1)
        could_swap = (np.abs(angles) <= [90, 360]).all()
        refuse(beyond, "are not a longitude and a latitude" + swap * bool(could_swap))
    places = Places(globe_of(crs), _to_degrees(crs, sites))
    if system.is_geographic:
        if not _beyond_area(crs, places.degrees[:, ::-1]).any():
            outside = _beyond_area(crs, places.degrees).max(axis=1) > 1
            refuse(outside, f"lie outside the area that it is for{swap}")
        return places
    errors = scale_errors(crs, sites)
    refuse(np.isinf(errors), "lie off that map")
    if (errors > TOLERANCE).any() and (area := _area_of_use(crs)):
        # Projections are stretched to neighbouring zones, but no one maps at the false origin.
        size = np.array([(area[2] - area[0]) % 360, area[3] - area[1]])
        near_origin = np.abs(sites).max(axis=1) * axis_units(system)[0].metres < _NEAR_ORIGIN
        margin = np.where(near_origin[:, None], 0, np.maximum(3 * size, 5))
        outside = (_beyond_area(crs, places.degrees) > margin).any(axis=1)
        refuse(outside & (errors > TOLERANCE), "lie far outside the area that it is for")
    return places


@functools.lru_cache(maxsize=64)
def _area_of_use(crs: str) -> tuple[float, float, float, float] | None:
    """West, south, east and north. The WKT in LAS files has none, so its code is looked up."""
    system = horizontal_part(parse_crs(crs))
    if system.area_of_use is None and (code := system.to_authority()):
        system = parse_crs(":".join(code))
    return system.area_of_use.bounds if system.area_of_use else None


def _beyond_area(crs: str, degrees: np.ndarray) -> np.ndarray:
    """By how many degrees of longitude and of latitude each place misses the system's area."""
    west, south, east, north = _area_of_use(crs) or (-180, -90, 180, 90)
    width = (east - west) % 360 or 360
    along = (degrees[:, 0] - west) % 360
    sideways = np.minimum(along - width, 360 - along)
    return np.maximum(np.c_[sideways, np.maximum(south - degrees[:, 1], degrees[:, 1] - north)], 0)


def project(crs: str, places: Places) -> np.ndarray:
    """The places in the coordinates of a projected system."""
    return np.transpose(transformer(places.globe, crs).transform(*places.degrees.T))


def worst_error(crs: str, places: Places) -> float:
    """The largest error of a length if the places were mapped in a projected system."""
    return float(scale_errors(crs, project(crs, places)).max())


def best_projection(places: Places, unit: Unit) -> str | None:
    """The UTM zone of the places or, if they do not fit it, the projection that suits them best.

    None if they are too far apart for any. Only their extremes count, and so not their order.
    """
    errors = {}
    some = places._replace(degrees=places.degrees[:: 1 + len(places.degrees) // 1000])
    for candidate in _projections(parse_crs(places.globe), *_middle(places.degrees)):
        text = with_unit(candidate, unit).to_wkt()
        error = worst_error(text, some)  # rules most out quickly
        errors[text] = error if error > TOLERANCE else worst_error(text, places)
        if errors[text] <= _UTM_TOLERANCE:
            break
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] <= TOLERANCE else None


def _middle(degrees: np.ndarray) -> tuple[float, float, float]:
    """The longitude and latitude of the middle, and the latitude halfway between the extremes."""
    lon, lat = np.radians(degrees).T
    # As vectors, places on both sides of the date line or around a pole are close.
    vectors = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    x, y, z = vectors.min(axis=1) + vectors.max(axis=1)
    longitude, latitude = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    return longitude, latitude, (degrees[:, 1].min() + degrees[:, 1].max()) / 2


def _projections(globe: CRS, lon: float, lat: float, halfway: float) -> Iterator[CRS]:
    """For a small area, then a round one, one that runs north, and one that runs east."""
    from pyproj.crs import ProjectedCRS
    from pyproj.crs import coordinate_operation as methods

    def named(name: str, method: methods.CoordinateOperation) -> CRS:
        return ProjectedCRS(method, name=f"{globe.name} / {name}", geodetic_crs=globe)

    # PROJ has no UTM on a sphere.
    if -80 <= lat <= 84 and globe.ellipsoid and globe.ellipsoid.inverse_flattening:
        zone, side = int((lon + 180) // 6) % 60 + 1, "N" if lat >= 0 else "S"
        utm = named(f"UTM zone {zone}{side}", methods.UTMConversion(str(zone), side))
        code = utm.to_epsg(min_confidence=90)
        yield parse_crs(f"EPSG:{code}") if code else utm
    lon, lat, halfway = round(lon), round(lat), round(halfway)
    lon = 0 if abs(lat) == 90 else lon
    # A scale below 1 in the middle shares the error with the edges.
    for scale in (1, 0.995, 0.991):
        centred = methods.StereographicConversion(lat, lon, scale_factor_natural_origin=scale)
        yield named(f"stereographic at latitude {lat}°, longitude {lon}°, scale {scale}", centred)
        along = methods.TransverseMercatorConversion(0, lon, scale_factor_natural_origin=scale)
        yield named(f"transverse Mercator at longitude {lon}°, scale {scale}", along)
        if 0 < abs(halfway) < 90:
            conic = methods.LambertConformalConic1SPConversion(halfway, lon, 0, 0, scale)
            yield named(f"conic at latitude {halfway}°, longitude {lon}°, scale {scale}", conic)
        elif halfway == 0:
            belt = methods.MercatorAConversion(0, lon, scale_factor_natural_origin=scale)
            yield named(f"Mercator at longitude {lon}°, scale {scale}", belt)
