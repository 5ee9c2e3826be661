"""Output names with {stem} and {date} in them."""

from __future__ import annotations

import glob
import os
import re
from fnmatch import fnmatchcase
from functools import partial
from posixpath import basename
from typing import Any

from fsspec import AbstractFileSystem

from msvd.errors import InputError
from msvd_pipeline.config import Settings
from msvd_pipeline.readers.files import FORMATS, suffixes
from msvd_pipeline.storage import locations, objects
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.store.destination import WORK_SUFFIX

STEM, DATE = "{stem}", "{date}"


def check_templates(settings: Settings) -> None:
    """Refuse names that mislead, or under which two things would be written to one place."""
    names = [str(settings.output), *settings.products]
    suffix = suffixes(names[0])[0]
    if suffix in {*FORMATS, ".html"} - {".zarr"}:
        option = "report" if suffix == ".html" else "exports"
        raise InputError(
            f"The output is a Zarr store, not a {suffix} file. "
            f"Name both, as in: -o out.zarr --{option} {names[0]}"
        )
    for name in names:
        if unknown := set(re.findall(r"\{\w*\}", name)) - {STEM, DATE}:
            raise InputError(f"{name} holds {min(unknown)}. Names can hold {STEM} and {DATE}.")
        if settings.each and STEM not in name:
            raise InputError(f"With each, {name} needs {STEM}, so that every file has its own.")
        if STEM in name and not settings.each and name not in settings.exports:
            raise InputError(f"{name} holds {STEM}. Set each, to take every file by itself.")
        if names.count(name) > 1:
            raise InputError(f"{name} is named twice among the output, exports and report.")


def fill(template: str, stem: str, date: str) -> str:
    return template.replace(DATE, date).replace(STEM, stem)


def fill_settings(settings: Settings, stem: str, date: str, **changes: Any) -> Settings:
    return settings.replace(
        **changes,
        output=fill(str(settings.output), stem, date),
        exports=[fill(name, stem, date) for name in settings.exports],
        report=settings.report and fill(settings.report, stem, date),
    )


def can_name(template: str, location: str) -> bool:
    return bool(_pattern(template).fullmatch(locations.filesystem(location)[1]))


def in_use(template: str) -> dict[tuple[str, str], bool]:
    """Each stem and date, sorted, that has an output or working data, and whether the latter."""
    # Folder by folder: on an object store a glob would list every chunk of every result.
    fs, path = locations.filesystem(template)
    folder, rest = _split(path)
    paths = [folder.rstrip("/")]
    for name in rest.split("/"):
        shape = fill(glob.escape(name), "*", "????-??-??") + "*"
        listings = side_by_side(partial(_listing, fs), paths, locations.is_url(template))
        paths = [path for each in listings for path in each if fnmatchcase(basename(path), shape)]
    pattern, used = _pattern(template), {}
    for path in sorted(paths):  # working data come after their output
        if found := pattern.fullmatch(path.removesuffix(WORK_SUFFIX)):
            parts = found.groupdict()
            used[parts.get("stem", ""), parts.get("date", "")] = path.endswith(WORK_SUFFIX)
    return dict(sorted(used.items()))


def _listing(fs: AbstractFileSystem, path: str) -> list[str]:
    try:
        return [entry["name"].rstrip("/") for entry in objects.entries(fs, path or "/")]
    except NotADirectoryError:
        return []


def _pattern(template: str) -> re.Pattern[str]:
    pattern = re.escape(locations.filesystem(template)[1])
    for name, shape in [("stem", "[^/]+"), ("date", r"\d{4}-\d\d-\d\d")]:
        placeholder = re.escape(f"{{{name}}}")
        pattern = pattern.replace(placeholder, f"(?P<{name}>{shape})", 1).replace(
            placeholder, f"(?P={name})"
        )
    return re.compile(pattern)


def job_name(template: str) -> str:
    """One path that stands for all of a template's outputs; a plain name stands for itself."""
    folder, rest = _split(template)
    return folder + rest.replace("/", "-")


def pointer_name(template: str) -> str:
    """results/{date}.zarr has results/latest.json, and results/{date}/a.zarr latest-a.json."""
    folder, rest = _split(template)
    words = re.split(r"[-_./]+", fill(rest.removesuffix(".zarr"), "", "latest"))
    return f"{folder}{'-'.join(filter(None, words))}.json"


def _split(template: str) -> tuple[str, str]:
    """The folder that no placeholder changes, with its slash, and the rest."""
    template = template.rstrip("/")
    cut = re.split(r"\{(?:stem|date)\}", template)[0].replace(os.sep, "/").rfind("/") + 1
    return template[:cut], template[cut:].replace(os.sep, "/")
