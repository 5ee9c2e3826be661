"""A folder on a disk or an object store, with atomic writes and retries."""

import glob
import json
import os
import shutil
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem

from msvd.errors import InputError
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.retries import retrying


@dataclass(frozen=True)
class Folder:
    """Holds a URL and no connection, so that it travels to workers without credentials.

    On a disk, files are written in the subfolder `scratch` and then moved to their place.
    """

    url: str
    scratch: str = ""

    def __truediv__(self, name: str) -> "Folder":
        return Folder(locations.join(self.url, name))

    def __str__(self) -> str:
        return locations.redact(self.url)

    @property
    def local_path(self) -> Path | None:
        return None if locations.is_url(self.url) else Path(self.url)

    def names(self) -> list[str]:
        """What the folder holds now; nothing if it is absent, and "" if it is a file."""

        def listing(fs: AbstractFileSystem, path: str) -> list[str]:
            with suppress(FileNotFoundError):
                entries = {entry["name"].rstrip("/"): entry for entry in fs.ls(path, detail=True)}
                if path in entries and entries.pop(path)["type"] == "file":
                    return [""]
                return sorted(name.rpartition("/")[2] for name in entries)
            return []

        return self._do(listing, "")

    def names_before_writing(self) -> list[str]:
        """The same, but a place where no folder can be made is bad input."""
        path = self.local_path
        try:
            if not (path and path.is_symlink() and not path.exists()):
                return self.names()
            cause = "it is a link to nothing"
        except (NotADirectoryError, PermissionError) as error:
            cause = str(error.strerror or error)
        raise InputError(f"{self} cannot be written: {cause}. Choose another place.")

    def read(self, name: str) -> bytes:
        return self._do(lambda fs, path: fs.cat_file(path), name)

    def read_ranges(self, ranges: Sequence[tuple[str, int, int | None]]) -> list[bytes]:
        """Byte ranges (name, start, stop) of files, all requested at once."""

        def fetch(fs: AbstractFileSystem, path: str) -> list[bytes]:
            names, starts, stops = zip(*ranges, strict=True)
            found = fs.cat_ranges([f"{path}/{name}" for name in names], list(starts), list(stops))
            for item in found:
                if isinstance(item, Exception):
                    raise item
            return found

        return self._do(fetch, "")

    def read_json(self, name: str) -> Any:
        """The file's value, or None where it is absent or holds no JSON."""
        try:
            return json.loads(self.read(name))
        except (FileNotFoundError, NotADirectoryError, json.JSONDecodeError, UnicodeDecodeError):
            return None

    def write(self, name: str, pieces: Sequence[Any]) -> None:
        """Write buffers as one file, which appears whole or not at all."""
        if (folder := self.local_path) is not None:
            retrying(lambda: _replace(folder / name, folder / self.scratch, pieces), self.url)
            return
        data = b"".join(pieces)
        self._do(lambda fs, path: fs.pipe_file(path, data), name)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, [json.dumps(value).encode()])

    def remove(self, name: str = "") -> None:
        """Delete a file or a tree in this folder, or else the folder itself, if it is there."""

        def delete(fs: AbstractFileSystem, path: str) -> None:
            with suppress(FileNotFoundError):
                if self.local_path is None:
                    _remove_objects(fs, fs.find(path))
                elif os.path.isdir(path) and not os.path.islink(path):
                    shutil.rmtree(path)
                else:
                    os.remove(path)

        self._do(delete, name)

    def _do(self, action: Callable[[AbstractFileSystem, str], Any], name: str) -> Any:
        fs, path = locations.filesystem(self.url)
        return retrying(lambda: action(fs, f"{path}/{name}" if name else path), self.url)


def split_location(location: str) -> tuple[Folder, str]:
    """The folder of a file, and its name there."""
    folder, _, name = locations.absolute(location).rpartition("/")
    return Folder(folder or "/"), name


def _replace(path: Path, scratch: Path, pieces: Sequence[Any]) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = scratch / f"{uuid.uuid4().hex}.partial"
    try:
        with temporary.open("wb") as file:
            file.writelines(pieces)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _remove_objects(fs: AbstractFileSystem, paths: list[str]) -> None:
    # A bulk removal would take the signs in such names for a pattern.
    if any(glob.has_magic(path) for path in paths):
        for path in paths:
            fs.rm_file(path)
    elif paths:
        fs.rm(paths)
