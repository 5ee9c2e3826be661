"""Units of length and coordinate systems."""

from __future__ import annotations

import functools
import json
import math
import re
from typing import TYPE_CHECKING, Any

from msvd.errors import InputError
from msvd.units import METRE as METRE
from msvd.units import Unit as Unit
from msvd.units import unit_named as unit_named

if TYPE_CHECKING:
    from pyproj import CRS, Transformer


def degrees_named(unit: str) -> str | None:
    """For a unit of degrees: "lon" if they count east, "lat" if north, and otherwise "angle"."""
    match = re.fullmatch(r"(?:deg|degrees?|°)[ _]?(?:(e|east)|(n|north))?", unit.strip().lower())
    return match and ("lon" if match[1] else "lat" if match[2] else "angle")


@functools.lru_cache(maxsize=64)
def parse_crs(text: str) -> CRS:
    """A CRS from an EPSG code, WKT or a PROJ string."""
    import pyproj

    try:
        return pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError:
        raise InputError(
            f"{text[:80]!r} is not a known coordinate system. "
            "Give --crs or --to-crs a code such as EPSG:25832, WKT or a PROJ string."
        ) from None


def crs_name(text: str | None) -> str:
    """A short name for messages."""
    if text is None:
        return "no coordinate system"
    crs = parse_crs(text)
    code = crs.to_json_dict().get("id")
    return f"{crs.name} ({code['authority']}:{code['code']})" if code else crs.name


def grid_mapping(text: str) -> dict[str, Any]:
    """The attributes of a CF `spatial_ref` variable."""
    wkt = parse_crs(text).to_wkt()
    return {"crs_wkt": wkt, "spatial_ref": wkt}


def axis_units(crs: CRS) -> tuple[Unit, Unit]:
    """The horizontal and the vertical unit. Heights beside degrees are in metres by default."""
    units = [Unit(axis.unit_name, axis.unit_conversion_factor) for axis in crs.axis_info]
    units = [unit_named(unit.name) or unit for unit in units]
    horizontal = METRE if crs.is_geographic else units[0]
    return horizontal, units[2] if len(units) > 2 else horizontal


def with_unit(crs: CRS, unit: Unit) -> CRS:
    """The same system with every axis in one unit of length, and heights in place of depths."""
    in_unit = all(math.isclose(a.unit_conversion_factor, unit.metres) for a in crs.axis_info)
    if in_unit and not has_depths(crs):
        return crs
    description = crs.to_json_dict()
    description.pop("id", None)
    description["name"] = f"{crs.name}, " + ("as heights" if in_unit else f"in {unit.name}")
    if crs.is_compound:
        description["components"] = [with_unit(c, unit).to_json_dict() for c in crs.sub_crs_list]
    elif crs.is_bound and crs.source_crs:
        description["source_crs"] = with_unit(crs.source_crs, unit).to_json_dict()
    else:
        for axis in description["coordinate_system"]["axis"]:
            axis["unit"] = unit.to_json()
            if axis["direction"] == "down":
                axis |= {"name": "Gravity-related height", "abbreviation": "H", "direction": "up"}
    return parse_crs(json.dumps(description))


def has_depths(crs: CRS) -> bool:
    return any(axis.direction == "down" for axis in crs.axis_info)


def horizontal_part(crs: CRS) -> CRS:
    """The system without its heights, and without a shift of datum that is bound to it."""
    if crs.is_compound:
        return horizontal_part(crs.sub_crs_list[0])
    if crs.is_bound and crs.source_crs:
        return horizontal_part(crs.source_crs)
    return crs.to_2d() if len(crs.axis_info) > 2 else crs


def with_heights_of(projection: CRS, other: CRS) -> CRS:
    """A projection with the heights of another system, if that has any."""
    from pyproj.crs import CompoundCRS

    if other.is_compound:
        heights = other.sub_crs_list[1]
        joined = CompoundCRS(f"{projection.name} + {heights.name}", [projection, heights])
        return parse_crs(joined.to_wkt())
    return projection.to_3d() if len(other.axis_info) > 2 else projection


def adds_only_heights(fuller: str | None, plain: str | None) -> bool:
    """Whether one system is another with a datum for heights, which changes no coordinate."""
    if fuller is None or plain is None or not (system := parse_crs(fuller)).is_compound:
        return False
    flat, up = axis_units(system)
    return (
        flat == up and not has_depths(system) and same_crs(system.sub_crs_list[0].to_wkt(), plain)
    )


@functools.lru_cache(maxsize=64)
def transformer(source: str, target: str, allow_ballpark: bool = True) -> Transformer:
    """Between two systems, with easting or longitude first."""
    import pyproj

    try:
        return pyproj.Transformer.from_crs(
            source, target, always_xy=True, allow_ballpark=allow_ballpark
        )
    except pyproj.exceptions.ProjError:
        raise InputError(
            f"There is no way to reproject {crs_name(source)} to {crs_name(target)}. "
            "Name the input's system with --crs."
        ) from None


@functools.lru_cache(maxsize=256)
def same_crs(first: str | None, second: str | None) -> bool:
    """Whether two descriptions mean one system."""
    if first is None or second is None or first == second:
        return first == second
    return parse_crs(first).equals(parse_crs(second), ignore_axis_order=True)
