"""Units of length."""

from dataclasses import dataclass
from typing import Any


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


def metres_in(name: str | None) -> float | None:
    """The length of a unit that we know, or that a coordinate system may have."""
    if not name:
        return None
    if unit := unit_named(name):
        return unit.metres
    from pyproj.database import get_units_map

    listed = get_units_map(category="linear").get(name)
    return listed.conv_factor if listed else None
