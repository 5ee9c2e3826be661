"""Units of length and coordinate systems."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msvd.errors import InputError

if TYPE_CHECKING:
    from pyproj import CRS


@dataclass(frozen=True)
class Unit:
    name: str
    metres: float

    def to_json(self) -> dict[str, Any]:
        return {"type": "LinearUnit", "name": self.name, "conversion_factor": self.metres}


METRE = Unit("metre", 1.0)
_UNITS = {
    spelling: unit
    for unit, spellings in {
        METRE: "m metre metres meter meters",
        Unit("millimetre", 1e-3): "mm millimetre millimetres millimeter millimeters",
        Unit("centimetre", 1e-2): "cm centimetre centimetres centimeter centimeters",
        Unit("kilometre", 1e3): "km kilometre kilometres kilometer kilometers",
        Unit("foot", 0.3048): "ft foot feet",
        Unit("US survey foot", 1200 / 3937): "ftus usft ussurveyfoot ussurveyfeet",
    }.items()
    for spelling in spellings.split()
}


def unit_named(name: str) -> Unit | None:
    """The unit of length with this name or symbol, if there is one."""
    return _UNITS.get("".join(filter(str.isalpha, name.lower())))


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
    """The same system with every axis in one unit of length."""
    if all(math.isclose(axis.unit_conversion_factor, unit.metres) for axis in crs.axis_info):
        return crs
    description = crs.to_json_dict()
    description.pop("id", None)
    description["name"] = f"{crs.name}, in {unit.name}"
    if crs.is_compound:
        description["components"] = [with_unit(c, unit).to_json_dict() for c in crs.sub_crs_list]
    elif crs.is_bound and crs.source_crs:
        description["source_crs"] = with_unit(crs.source_crs, unit).to_json_dict()
    else:
        for axis in description["coordinate_system"]["axis"]:
            axis["unit"] = unit.to_json()
    return type(crs).from_json_dict(description)


def same_crs(first: str | None, second: str | None) -> bool:
    """Whether two descriptions mean one system."""
    if first is None or second is None or first == second:
        return first == second
    return parse_crs(first).equals(parse_crs(second), ignore_axis_order=True)
