"""Finding input files and telling their formats."""

from __future__ import annotations

import glob
import itertools
import json
import os
import re
from typing import Any

from msvd.errors import InputError
from msvd_pipeline.readers import hugging_face
from msvd_pipeline.readers.access import entry_type, is_refusal, listed_objects, missing, reaching
from msvd_pipeline.readers.vpc import Listing, listed_files
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.storage.locations import (
    absolute,
    base_name,
    filesystem,
    is_url,
    is_web,
    join,
    redact,
)
from msvd_pipeline.storage.retries import retrying

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")
#: The module that reads each suffix.
FORMATS = {
    suffix: module
    for module, suffixes in {
        "las": ".las .laz",
        "ply": ".ply",
        "pcd": ".pcd",
        "e57": ".e57",
        "text": ".xyz .xyzi .xyzn .xyzrgb .pts .asc .csv .tsv .txt .dat",
        "parquet": ".parquet .pq .feather .arrow",
        "ptx": ".ptx",
        "obj": ".obj",
        "npy": ".npy",
        "npz": ".npz",
        "matlab": ".mat",
        "tensors": ".safetensors",
        "annotated": ".h5ad",
        "hdf": ".h5 .hdf5 .hdf .he5 .nc .nc4 .cdf",
        "zarr_input": ".zarr",
    }.items()
    for suffix in suffixes.split()
}
_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_ANNDATA_MARKERS = ("obsm/zarr.json", "obsm/.zgroup")
_EPT = "ept.json"
_AZURE_CONTAINER = re.compile(r"(abfss?|az)://[^/@:]+@[^/]+")
_NOT_DATA = re.compile(r"[._~]|(readme|licen[cs]e|copying)\b", re.IGNORECASE)


class NoMatchError(InputError):
    """A folder or glob finds no input, though the place where it looks exists."""


def is_location(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def suffixes(location: str) -> tuple[str, str]:
    """The suffix that names the format, and the one that names the compression, if any."""
    stem, last = os.path.splitext(base_name(location).lower())
    return (os.path.splitext(stem)[1], last) if last in COMPRESSIONS else (last, "")


def _may_be_zarr(location: str) -> bool:
    suffix = suffixes(location)[0]
    return FORMATS.get(suffix, "zarr_input") == "zarr_input" and suffix not in (".vpc", ".json")


def is_zarr(location: str) -> bool:
    if not (_may_be_zarr(location) if is_url(location) else os.path.isdir(absolute(location))):
        return False
    return any(_is_file(join(location, marker)) for marker in _ZARR_MARKERS)


def _is_file(location: str) -> bool:
    try:
        return retrying(lambda: entry_type(location), location) == "file"
    except Exception as error:
        # A bucket that may not be listed refuses to say that an object is absent.
        if is_refusal(error):
            return False
        raise


def format_of(location: str) -> str:
    """The name of the module that reads the location."""
    suffix, compression = suffixes(location)
    if base_name(location) == _EPT:
        return "ept"
    if is_zarr(location):
        is_annotated = any(_is_file(join(location, name)) for name in _ANNDATA_MARKERS)
        return "annotated" if is_annotated else "zarr_input"
    if suffix not in FORMATS:
        raise InputError(
            f"{redact(location)} has no suffix that names a known format. "
            f"Rename or convert it to one of: {' '.join(FORMATS)} .vpc."
        )
    if compression and FORMATS[suffix] != "text":
        raise InputError(f"{redact(location)}: only text is read compressed. Unpack it first.")
    return FORMATS[suffix]


def expand(inputs: Any) -> list[str]:
    """The files and stores that paths, URLs, globs and folders stand for, in row order."""
    return list(expand_listed(inputs))


def expand_listed(inputs: Any) -> dict[str, Listing | None]:
    """The same, each with what a virtual point cloud says of it, if it comes from one."""
    patterns = [inputs] if is_location(inputs) else list(inputs)
    if not patterns or not all(map(os.fspath, patterns)):
        raise InputError("No input is given. Name a file, a folder or a glob.")
    found: dict[str, tuple[str, Listing | None]] = {}
    patterns = list(map(absolute, patterns))
    objects = listed_objects(patterns)

    def expand_one(pattern: str) -> list[str]:
        with reaching(pattern):
            return [pattern] if pattern in objects else _expand_one(pattern)

    unknown = sum(is_url(pattern) and pattern not in objects for pattern in patterns)
    for locations in side_by_side(expand_one, patterns, remote=unknown > 1):
        for location, listing in itertools.chain.from_iterable(map(_listed, locations)):
            key = location if is_url(location) else os.path.realpath(location)
            if key in found:
                raise InputError(
                    f"{redact(location)} is given twice, which would double its points. "
                    "Name each input once."
                )
            found[key] = (location, listing)
    return dict(found.values())


def _listed(location: str) -> list[tuple[str, Listing | None]]:
    return listed_files(location) if suffixes(location)[0] == ".vpc" else [(location, None)]


def _in_folder(folder: str) -> list[str]:
    fs, path = filesystem(folder)
    entries = {base_name(each): each for each in _as_locations(folder, fs.ls(path, detail=False))}
    if _EPT in entries:
        return [entries[_EPT]]
    if parts := hugging_face.saved_parts(folder, entries):
        return [file for part in parts for file in _expand_one(part)]
    known = [
        location
        for name, location in entries.items()
        if suffixes(name)[0] in FORMATS and not _NOT_DATA.match(name)
    ]
    if members := _without_own(known):
        return members
    splits = hugging_face.hub_folders(folder, entries)
    below = [
        file for each in splits if entry_type(each) == "directory" for file in _in_folder(each)
    ]
    return [file for file in below if FORMATS.get(suffixes(file)[0]) == "parquet"]


def _expand_one(location: str) -> list[str]:
    if not is_url(location) and os.path.isfile(location):
        return [location]
    fs, path = filesystem(location)
    if is_web(location) or is_zarr(location) or (found := entry_type(location)) == "file":
        return [location]
    if found == "directory":
        if suffixes(location)[0] == ".zarr":
            return [location]
        if members := _in_folder(location):
            return members
        raise NoMatchError(
            f"The folder {redact(location)} holds no point cloud files. To search its "
            f"subfolders, give a glob such as '{redact(location)}/**/*.laz'."
        )
    if not glob.has_magic(path):
        raise missing(location)
    matches = fs.glob(path) if is_url(location) else glob.glob(_escape_folder(path), recursive=True)
    if members := _without_own(_as_locations(location, matches)):
        return members
    folder = re.split(r"[*?[]", path)[0].rpartition("/")[0] or "/"
    # Object stores have no empty folders, so there only the bucket can be expected.
    expected = folder.partition("/")[0] if is_url(location) else folder
    exists = entry_type(_as_locations(location, [expected])[0] or "/")
    error = NoMatchError if exists else InputError
    raise error(f"No file matches {redact(location)}. Check the pattern.")


def _escape_folder(pattern: str) -> str:
    """Take brackets in the name of an existing folder literally."""
    folder = os.path.dirname(pattern)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return glob.escape(folder) + pattern[len(folder) :]


def _as_locations(parent: str, paths: list[str]) -> list[str]:
    """Paths within the filesystem of `parent` as locations like it, sorted."""
    _, own = filesystem(parent)
    if container := _AZURE_CONTAINER.match(parent):  # there, a path starts with the container
        return sorted(join(container[0], *path.rstrip("/").split("/")[1:]) for path in paths)
    prefix = parent.removesuffix(own) if parent.endswith(own) else parent.split("://")[0] + "://"
    return sorted(prefix + path.rstrip("/") for path in paths)


def _without_own(members: list[str]) -> list[str]:
    """What msvd wrote often lies beside its inputs, and is not picked up with them."""
    names = set(map(redact, members))
    return [each for each in members if not (_may_be_zarr(each) and _is_own(each, names))]


def _is_own(location: str, siblings: set[str]) -> bool:
    """A result, finished or not, or a store that was ingested from some of its siblings."""
    fs, path = filesystem(location)
    if entry_type(location) != "directory":
        return False
    if not is_zarr(location) or entry_type(join(location, "eigenvalues")):
        return True
    try:
        record = json.loads(json.loads(fs.cat_file(f"{path}/zarr.json"))["attributes"]["msvd_run"])
    except FileNotFoundError, KeyError, TypeError, ValueError:
        return False
    return any(source["location"] in siblings for source in record["inputs"])
