"""The results that a folder, a glob, a job's `latest.json` or a list of them stands for."""

from __future__ import annotations

import glob
import os
import warnings
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.storage import concurrency, locations
from msvd_pipeline.storage.folder import Folder, split_location
from msvd_pipeline.store.destination import UNFINISHED
from msvd_pipeline.store.metadata import ROOT, Root, read_root


def side_by_side[T](action: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    return list(concurrency.side_by_side(action, items, remote=True))


def find_results(paths: Any) -> list[tuple[Folder, Root]]:
    """In order. Nothing if `paths` is one location that is a store itself, or holds no results."""
    if isinstance(paths, str | os.PathLike):
        return _found_in(locations.absolute(paths))
    if not (given := [locations.absolute(path) for path in paths]):
        raise InputError("No result is given. Name a store, a folder or a glob.")
    groups = side_by_side(lambda path: _found_in(path) or [_required(Folder(path))], given)
    return [result for group in groups for result in group]


def _required(folder: Folder) -> tuple[Folder, Root]:
    if (root := read_root(folder)) is None:
        raise InputError(f"{folder} is not a finished result of msvd. Make one with `msvd run`.")
    return folder, root


def _found_in(location: str) -> list[tuple[Folder, Root]]:
    if location.endswith(".json"):
        return _pointed_at(*split_location(location))
    if locations.is_web(location):  # which has no listings to go by
        return []
    if glob.has_magic(location) and not os.path.exists(location):
        return _results_among(_matches(location))
    names = [] if location.endswith(".zarr") else Folder(location).names()
    if ROOT in names or UNFINISHED in names:
        return []
    if len(pointers := [name for name in names if fnmatchcase(name, "latest*.json")]) == 1:
        return _pointed_at(Folder(location), pointers[0])
    return _results_among([Folder(location) / name for name in sorted(names) if name])


def _may_be_result(location: str) -> bool:
    name = locations.base_name(location)
    return not name.startswith(".") and os.path.splitext(name)[1] in ("", ".zarr")


def _matches(pattern: str) -> list[Folder]:
    """Level by level, because on an object store a glob would list every chunk of every result."""
    parts = pattern.replace(os.sep, "/").split("/")
    first = next(i for i, part in enumerate(parts) if glob.has_magic(part))
    folders = [Folder("/".join(parts[:first]) or "/")]
    for part in parts[first:]:
        listed = zip(folders, side_by_side(Folder.names, folders), strict=True)
        folders = [
            f / n for f, names in listed for n in sorted(names) if n and fnmatchcase(n, part)
        ]
    return folders


def _results_among(folders: list[Folder]) -> list[tuple[Folder, Root]]:
    def examine(folder: Folder) -> Root | None:
        root = read_root(folder)
        if root is None and UNFINISHED in folder.names():
            warnings.warn(f"{folder} is unfinished, and is left out.", MsvdWarning, stacklevel=2)
        return root if root and root.record["kind"] == "result" else None

    folders = [folder for folder in folders if _may_be_result(folder.url)]
    roots = side_by_side(examine, folders)
    return [(folder, root) for folder, root in zip(folders, roots, strict=True) if root]


def _pointed_at(folder: Folder, name: str) -> list[tuple[Folder, Root]]:
    match folder.read_json(name):
        case {"output": str(output)}:
            return [_required(folder / output)]
        case {"outputs": dict(outputs), "failed": list(failed)}:
            if failed:
                message = f"{folder / name} has no result for {', '.join(failed)}, which failed."
                warnings.warn(message, MsvdWarning, stacklevel=2)
            return side_by_side(_required, [folder / output for output in outputs.values()])
    return []
