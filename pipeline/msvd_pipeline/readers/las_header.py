"""A LAS header's coordinate system, and the header as JSON so that an export can restore it."""

from __future__ import annotations

import base64
import copy
import io
from typing import Any

import laspy
from laspy.vlrs.known import GeoKeyDirectoryVlr, WktCoordinateSystemVlr
from laspy.vlrs.vlrlist import VLRList

from msvd.errors import InputError
from msvd_pipeline.readers.crs import METRE, Unit, axis_units, parse_crs, unit_named, with_unit

# GeoTIFF keys
_MODEL, _GEOGRAPHIC, _PROJECTED, _LINEAR_UNIT = 1024, 2048, 3072, 3076
_VERTICAL, _VERTICAL_UNIT = 4096, 4099
_MODEL_PROJECTED, _MODEL_GEOGRAPHIC, _MODEL_GEOCENTRIC = 1, 2, 3
_EPSG_CODES = range(1024, 32767)
_UNIT_CODES = {9001: METRE, 9002: unit_named("ft"), 9003: unit_named("ftUS")}

# These describe how one file is laid out, and would be false of another.
_LAYOUT_RECORDS = ("laszip encoded", "copc", "LAStools")
_MAX_RECORD_BYTES = 1 << 20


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
    except InputError:
        return text  # reported later, unless --crs overrides it


def _horizontal_crs(keys: dict[int, int]) -> str | None:
    if keys.get(_PROJECTED) in _EPSG_CODES:
        return f"EPSG:{keys[_PROJECTED]}"
    if keys.get(_MODEL) in (_MODEL_PROJECTED, _MODEL_GEOCENTRIC) or keys.get(_PROJECTED):
        # A projection spelled out key by key: its unit is all that the computation needs.
        unit = _UNIT_CODES.get(keys.get(_LINEAR_UNIT, 0))
        return f'LOCAL_CS["user-defined",UNIT["{unit.name}",{unit.metres!r}]]' if unit else None
    if keys.get(_GEOGRAPHIC) in _EPSG_CODES:
        return f"EPSG:{keys[_GEOGRAPHIC]}"
    return "+proj=longlat +ellps=WGS84" if keys.get(_MODEL) == _MODEL_GEOGRAPHIC else None


def _with_key_units(text: str, keys: dict[int, int], trust_horizontal: bool) -> str:
    from pyproj.crs import CompoundCRS

    crs = parse_crs(text)
    if len(crs.axis_info) != 2:
        return text
    unit = _UNIT_CODES.get(keys.get(_LINEAR_UNIT, 0))
    if unit and crs.is_projected and not trust_horizontal:
        crs = with_unit(crs, unit)
    height = _UNIT_CODES.get(keys.get(_VERTICAL_UNIT, 0)) or _height_unit(keys.get(_VERTICAL))
    if height and height != axis_units(crs)[0]:
        unit_wkt = f'UNIT["{height.name}",{height.metres!r}]'
        vertical = f'VERT_CS["height",VERT_DATUM["unknown",2005],{unit_wkt},AXIS["Up",UP]]'
        crs = CompoundCRS(f"{crs.name} + height ({height.name})", [crs, parse_crs(vertical)])
    return crs.to_wkt()


def _height_unit(code: int | None) -> Unit | None:
    """The unit of a vertical system. Old files put codes of datums here, which have none."""
    try:
        crs = parse_crs(f"EPSG:{code}") if code in _EPSG_CODES else None
    except InputError:
        return None
    return axis_units(crs)[0] if crs and crs.is_vertical else None


def pack_header(header: laspy.LasHeader) -> dict[str, Any]:
    header = copy.deepcopy(header)
    extended = VLRList(
        record
        for record in header.evlrs or []
        if record.user_id not in _LAYOUT_RECORDS
        and len(record.record_data_bytes()) <= _MAX_RECORD_BYTES
    )
    header.vlrs[:] = [record for record in header.vlrs if record.user_id not in _LAYOUT_RECORDS]
    header.are_points_compressed = False
    header.number_of_evlrs = header.start_of_first_evlr = 0
    stream = io.BytesIO()
    header.write_to(stream, encoding_errors="replace")
    extended.write_to(stream, as_extended=True, encoding_errors="replace")
    return {
        "header": base64.b64encode(stream.getvalue()).decode(),
        "n_extended": len(extended),
        "grid": {
            "point_format": header.point_format.id,
            "extra": [str(dimension) for dimension in header.point_format.extra_dimensions],
            "scales": header.scales.tolist(),
            "offsets": header.offsets.tolist(),
        },
    }


def unpack_header(packed: dict[str, Any]) -> laspy.LasHeader:
    stream = io.BytesIO(base64.b64decode(packed["header"]))
    header = laspy.LasHeader.read_from(stream, read_evlrs=False)
    stream.seek(header.offset_to_point_data)
    header.evlrs = VLRList.read_from(stream, packed["n_extended"], extended=True)
    return header
