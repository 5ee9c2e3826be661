"""A folder on a disk or an object store, with atomic writes and retries."""

import glob
import json
import os
import shutil
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.storage import locations, objects
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.storage.retries import retrying


@dataclass(frozen=True)
class Folder:
    """Holds a URL and no connection, so that it travels to workers without credentials.

    On a disk, a file is drafted beside its place or, if there is one, in the folder `scratch`.
    That folder is never created here, so deleting it stops every writer, however late.
    """

    url: str
    scratch: Path | None = None

    def __truediv__(self, name: str) -> Folder:
        return Folder(locations.join(self.url, name), self.scratch)

    def __str__(self) -> str:
        return locations.redact(self.url)

    @property
    def local_path(self) -> Path | None:
        return None if locations.is_url(self.url) else Path(self.url)

    def names(self) -> list[str]:
        """What the folder holds now; nothing if it is absent, and "" if it is a local file."""

        def listing(fs: AbstractFileSystem, path: str) -> list[str]:
            entries = {entry["name"].rstrip("/"): entry for entry in objects.entries(fs, path)}
            if path in entries and entries.pop(path)["type"] == "file":
                return [""]
            return sorted(name.rpartition("/")[2] for name in entries)

        return self._do(listing, "")

    def is_object(self) -> bool:
        """Whether an object store has a file of this very name."""
        return self.local_path is None and self._do(lambda fs, path: fs.isfile(path), "")

    def files(self) -> list[str]:
        """The names of all files below the folder, such as "a/b"."""
        start = len(locations.filesystem(self.url)[1]) + 1
        return [name for path in self._do(objects.paths_below, "") if (name := path[start:])]

    def names_before_writing(self) -> list[str]:
        """The same as `names`, but a place where no folder can be made is bad input."""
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
        except FileNotFoundError, NotADirectoryError, json.JSONDecodeError, UnicodeDecodeError:
            return None

    def write(self, name: str, pieces: Sequence[Any]) -> None:
        """Write buffers as one file, which appears whole or not at all."""
        if (folder := self.local_path) is not None:
            retrying(lambda: _replace(folder / name, self.scratch, pieces), self.url)
            return
        data = b"".join(pieces)
        self._do(lambda fs, path: fs.pipe_file(path, data), name)

    def create(self, name: str, data: bytes) -> bool:
        """Store an object unless it exists. False if it may not hold these bytes."""
        fs, path = locations.filesystem(self.url)
        try:
            fs.pipe_file(f"{path}/{name}", data, mode="create")
        except Exception:  # Stores differ in how they say it, and `write` names any other failure.
            return False
        return True

    def write_many(self, files: Mapping[str, Sequence[Any]]) -> None:
        list(self.side_by_side(lambda name: self.write(name, files[name]), files))

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, [json.dumps(value).encode()])

    def copy_from(self, source: Folder, name: str) -> None:
        """Copy a file from another folder of the same disk or store."""
        if self.local_path is not None:
            self.write(name, [source.read(name)])
        else:
            origin = locations.filesystem(source.url)[1]
            self._do(lambda fs, path: objects.copy(fs, f"{origin}/{name}", path), name)

    def remove(self, name: str = "") -> None:
        """Delete a file or a tree in this folder, or else the folder itself, if it is there."""

        def delete(fs: AbstractFileSystem, path: str) -> None:
            with suppress(FileNotFoundError):
                if self.local_path is None:
                    _remove_objects(fs, path)
                elif os.path.isdir(path) and not os.path.islink(path):
                    shutil.rmtree(path)
                else:
                    os.remove(path)

        self._do(delete, name)

    def remove_file(self, name: str) -> None:
        """Delete one file, if it is there. A store that forbids deleting refuses even if not."""
        with suppress(FileNotFoundError):
            self._do(lambda fs, path: fs.rm_file(path), name)

    def tidy(self, name: str = "") -> None:
        """Remove what is no longer needed, and only warn if it cannot be."""
        try:
            self.remove(name)
        except OSError as error:
            message = f"Temporary data in {self} cannot be deleted ({error.strerror or error})."
            warnings.warn(locations.redact(message), MsvdWarning, stacklevel=2)

    def side_by_side[T](self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        """The results of a function that makes requests to this folder, one for each item."""
        return side_by_side(function, items, remote=self.local_path is None)

    def remove_files(self, names: Sequence[str]) -> None:
        """Delete known files of an object store in few requests. It may leave some."""
        if not any(map(glob.has_magic, [self.url, *names])):
            with suppress(OSError):
                self._do(lambda fs, path: fs.rm([f"{path}/{name}" for name in names]), "")

    def _do(self, action: Callable[[AbstractFileSystem, str], Any], name: str) -> Any:
        fs, path = locations.filesystem(self.url)
        return retrying(lambda: action(fs, f"{path}/{name}" if name else path), self.url)


def split_location(location: str) -> tuple[Folder, str]:
    """The folder of a file, and its name there."""
    folder, name = locations.split(location)
    return Folder(folder), name


def _replace(path: Path, scratch: Path | None, pieces: Sequence[Any]) -> None:
    if scratch is None:
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = (scratch or path.parent) / f"{uuid.uuid4().hex}.partial"
    try:
        with draft.open("wb") as file:
            file.writelines(pieces)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _remove_objects(fs: AbstractFileSystem, path: str) -> None:
    found = objects.paths_below(fs, path)
    # A bulk removal takes signs such as * for a pattern, and can fail without saying so.
    if found and not any(map(glob.has_magic, found)):
        fs.rm(found)
        found = sorted(set(found).intersection(objects.paths_below(fs, path)))
    elif not found and objects.is_s3(fs) and fs.isfile(path):
        found = [path]
    for name in found:
        fs.rm_file(name)
