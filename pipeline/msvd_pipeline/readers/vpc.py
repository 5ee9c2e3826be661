"""Virtual point clouds, as QGIS and PDAL Wrench write them: a STAC list of files."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers.access import beside, parsing, read_json
from msvd_pipeline.storage.locations import is_url, redact

_FORMAT = "a virtual point cloud"


class Listing(NamedTuple):
    """What is known of a file without opening it."""

    n_rows: int
    #: (2, 2) or (2, 3), in the file's own coordinates.
    box: np.ndarray
    crs: str | None


def listed_files(location: str) -> list[tuple[str, Listing | None]]:
    """Each file in order, and its listing if that is complete."""
    index = read_json(location, _FORMAT)
    with parsing(location, _FORMAT):
        if not index["features"]:
            raise InputError(f"{redact(location)} lists no files. Build it again.")
        return [
            (_file(location, item["assets"]), _listing(item.get("properties") or {}))
            for item in index["features"]
        ]


def _file(location: str, assets: dict[str, Any]) -> str:
    """The points themselves, where an overview is listed too."""
    data = [each for name, each in assets.items() if "data" in (name, *each.get("roles", ()))]
    href = (data or list(assets.values()))[0]["href"]
    found = beside(location, href)
    if is_url(location) and not is_url(found):
        raise InputError(f"{redact(location)} is remote, so it may not list the local file {href}.")
    return found


def _listing(facts: dict[str, Any]) -> Listing | None:
    count, box = facts.get("pc:count"), facts.get("proj:bbox") or ()
    if not isinstance(count, int) or not 0 <= count < 2**48 or len(box) not in (4, 6):
        return None
    code = facts.get("proj:code") or (facts.get("proj:epsg") and f"EPSG:{facts['proj:epsg']}")
    return Listing(count, np.array(box, float).reshape(2, -1), facts.get("proj:wkt2") or code)
