"""The coordinate system that a LAS header declares."""

from __future__ import annotations

import laspy
from laspy.vlrs.known import GeoKeyDirectoryVlr, WktCoordinateSystemVlr
from pyproj import CRS
from pyproj.crs import CompoundCRS, GeocentricCRS
from pyproj.exceptions import CRSError

from msvd.errors import InputError
from msvd_pipeline.readers.crs import METRE, axis_units, parse_crs, unit_named, with_unit

# GeoTIFF keys
_MODEL, _GEOGRAPHIC, _PROJECTED, _LINEAR_UNIT = 1024, 2048, 3072, 3076
_VERTICAL, _VERTICAL_UNIT = 4096, 4099
_MODEL_PROJECTED, _MODEL_GEOGRAPHIC, _MODEL_GEOCENTRIC = 1, 2, 3
_EPSG_CODES = range(1024, 32767)
_UNIT_CODES = {9001: METRE, 9002: unit_named("ft"), 9003: unit_named("ftUS")}


def declared_crs(header: laspy.LasHeader) -> str | None:
    """The header's system. laspy's own reading misses the units of GeoTIFF keys."""
    records = [*header.vlrs, *(header.evlrs or [])]
    texts = [r.string for r in records if isinstance(r, WktCoordinateSystemVlr)]
    wkt = next((text for text in texts if text.strip("\0'\" ")), None)
    keys = {
        key.id: key.value_offset
        for record in records
        if isinstance(record, GeoKeyDirectoryVlr)
        for key in record.geo_keys
        if key.tiff_tag_location == 0
    }
    text = wkt or _horizontal_crs(keys)
    try:
        return text and _with_key_units(text, keys, trust_horizontal=wkt is not None)
    except InputError, CRSError:
        return text  # reported later, unless --crs overrides it


def _horizontal_crs(keys: dict[int, int]) -> str | None:
    if keys.get(_PROJECTED) in _EPSG_CODES:
        return f"EPSG:{keys[_PROJECTED]}"
    if keys.get(_MODEL) == _MODEL_GEOCENTRIC:
        return _geocentric_crs(keys.get(_GEOGRAPHIC))
    if keys.get(_MODEL) == _MODEL_PROJECTED or keys.get(_PROJECTED):
        # A projection spelled out key by key: its unit is all that the computation needs.
        unit = _UNIT_CODES.get(keys.get(_LINEAR_UNIT, 0))
        return f'LOCAL_CS["user-defined",UNIT["{unit.name}",{unit.metres!r}]]' if unit else None
    if keys.get(_GEOGRAPHIC) in _EPSG_CODES:
        return f"EPSG:{keys[_GEOGRAPHIC]}"
    return "+proj=longlat +ellps=WGS84" if keys.get(_MODEL) == _MODEL_GEOGRAPHIC else None


def _geocentric_crs(code: int | None) -> str:
    """The key names the geocentric system itself, or the geographic one of its datum."""
    try:
        crs = parse_crs(f"EPSG:{code}")
    except InputError:
        return "EPSG:4978"
    return (crs if crs.is_geocentric else GeocentricCRS(crs.name, crs.datum)).to_wkt()


def _with_key_units(text: str, keys: dict[int, int], trust_horizontal: bool) -> str:
    crs = parse_crs(text)
    if len(crs.axis_info) != 2:
        return text
    unit = _UNIT_CODES.get(keys.get(_LINEAR_UNIT, 0))
    if unit and crs.is_projected and not trust_horizontal:
        crs = with_unit(crs, unit)
    vertical = _vertical_crs(keys.get(_VERTICAL))
    height = _UNIT_CODES.get(keys.get(_VERTICAL_UNIT, 0))
    if vertical and height:
        vertical = with_unit(vertical, height) if height != axis_units(vertical)[0] else vertical
    elif height and height != axis_units(crs)[0]:
        unit_wkt = f'UNIT["{height.name}",{height.metres!r}]'
        name = f"height ({height.name})"
        vertical = parse_crs(
            f'VERT_CS["{name}",VERT_DATUM["unknown",2005],{unit_wkt},AXIS["Up",UP]]'
        )
    return (
        CompoundCRS(f"{crs.name} + {vertical.name}", [crs, vertical]) if vertical else crs
    ).to_wkt()


def _vertical_crs(code: int | None) -> CRS | None:
    """Old files put codes of datums or ellipsoids here, which name no system."""
    try:
        crs = parse_crs(f"EPSG:{code}") if code and code in _EPSG_CODES else None
    except InputError:
        return None
    return crs if crs and crs.is_vertical and not crs.is_compound else None
