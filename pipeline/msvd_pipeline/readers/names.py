"""What the name of a column says about it."""

from __future__ import annotations

import re

from msvd_pipeline.readers.crs import degrees_named, unit_named

MATRIX_NAMES = ("position", "positions", "points", "xyz", "coords", "coordinates", "vertices")
GEOGRAPHIC = ("lon", "lat")
#: Pairs of roles that make the first two axes.
HORIZONTAL = (("x", "y"), ("east", "north"), ("e", "n"), GEOGRAPHIC)
#: Roles that make the third axis, best first.
VERTICAL = ("z", "elevation", "height")

_STORE_NAMES = ("zarr.json", "msvd_index", "msvd-unfinished")
_ROLES = {
    name: role
    for role, names in {
        "x": "x points0",
        "y": "y points1",
        "z": "z points2",
        "east": "east easting eastings rechtswert ostwert ost",
        "north": "north northing northings hochwert nordwert nord",
        "e": "e",
        "n": "n",
        "lon": "lon long lng longitude",
        "lat": "lat latitude",
        "elevation": "elevation elev altitude alt höhe hoehe",
        "height": "height h up",
    }.items()
    for name in names.split()
}
_AFFIX = "position|pos|point|coordinate|coord|cartesian|utm"
_SUFFIX = re.compile(r"(.+?)\s*(?:[(\[]([^()\[\]]*)[)\]]|[_ /](\w+))")
_ATTRIBUTE = re.compile(
    r"(.*[_ ])?(id|idx|index|label|class|target|category|cluster|name|colou?r)s?"
    r"|classification|intensity|red|green|blue|alpha|rgba?|[rgb]|n[xyz]|normals?(_[xyz])?"
    r"|(gps_?)?time(stamp)?|row|no|nr|code|unnamed.*|__index.*"
)


def role(name: str) -> str | None:
    """The coordinate that a name such as `X`, `pos_x` or `Easting (m)` stands for."""
    bare = re.sub(r"[\W_]", "", _split_unit(name)[0].lower())
    return _ROLES.get(bare) or _ROLES.get(re.sub(f"^({_AFFIX})|({_AFFIX})$", "", bare))


def unit_in(name: str) -> str:
    """The unit in a name such as `Z (ft)`, or "" if it has none."""
    return _split_unit(name)[1]


def _split_unit(name: str) -> tuple[str, str]:
    if match := _SUFFIX.fullmatch(name):
        unit = match[2] or match[3] or ""
        if unit_named(unit) or degrees_named(unit):
            return match[1], unit
    return name, ""


def names_axes(names: list[str]) -> bool:
    """Whether the names include a pair of horizontal coordinates."""
    roles = set(map(role, names))
    return any(roles.issuperset(pair) for pair in HORIZONTAL)


def is_attribute(name: str) -> bool:
    """Whether the name is that of an id, a colour, a label or the like."""
    return bool(_ATTRIBUTE.fullmatch(name.lower()))


def common_stem(names: list[str]) -> str | None:
    """What the names of a numbered series, such as `dim_0`, `dim_1`, have in common."""
    matches = [re.fullmatch(r"(.*?)[\W_]*\d+", name.lower()) for name in names]
    stems = {match[1] if match else None for match in matches}
    stem = stems.pop() if len(names) > 1 and len(stems) == 1 else None
    return None if stem is None or is_attribute(stem) else stem


def storable(name: str) -> str:
    """The name, changed as little as it takes to name an array in a Zarr store."""
    name = re.sub(r"[/\\\x00-\x1f]", "_", name).encode()[:200].decode(errors="ignore")
    reserved = not name or name.startswith((".", "__")) or name in _STORE_NAMES
    return f"column_{name.strip('._')}" if reserved else name
