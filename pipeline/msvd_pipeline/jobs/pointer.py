"""The small JSON file that says which of a job's dated outputs is the latest complete one.

It names outputs relative to itself, so that the folder can be moved or mounted elsewhere.
"""

import os
from collections.abc import Mapping, Set

from msvd_pipeline.jobs.templates import pointer_name
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.folder import Folder, split_location


def point_to(template: str, output: str, date: str) -> None:
    """Publish the result of a whole cloud, unless it only fills in an earlier date."""
    folder, name = _place(template)
    old = folder.read_json(name) or {}
    if date > old.get("date", "") or not (folder / old["output"]).names():
        folder.write_json(name, {"date": date, "output": _relative(output, folder)})


def list_files(template: str, outputs: Mapping[str, str], failed: Set[str]) -> None:
    """Publish results by file stem. A file that failed is left out: its result is stale."""
    folder, name = _place(template)
    old = folder.read_json(name) or {}
    listed = old.get("outputs", {}) | {stem: _relative(o, folder) for stem, o in outputs.items()}
    current = {stem: listed[stem] for stem in sorted(listed.keys() - failed)}
    if (new := {"outputs": current, "failed": sorted(failed)}) != old:
        folder.write_json(name, new)


def _place(template: str) -> tuple[Folder, str]:
    return split_location(pointer_name(locations.absolute(template)))


def _relative(output: str, folder: Folder) -> str:
    return locations.absolute(output)[len(folder.url) :].replace(os.sep, "/").lstrip("/")
