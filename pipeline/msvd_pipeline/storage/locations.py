"""Paths and URLs: the one place that turns them into filesystems, Zarr stores and new files."""

from __future__ import annotations

import glob
import os
import posixpath
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from msvd.errors import InputError
from msvd_pipeline.storage import objects

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem
    from zarr.abc.store import Store

Location = str | os.PathLike[str]

_AZURE = ("az", "abfs", "abfss")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"} | dict.fromkeys(_AZURE, "azure")
# A quote ends a URL, unless it is part of the password.
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]*://)(?P<rest>([^\s/]*@)?[^\s'\"]*)", re.IGNORECASE)
_USER = re.compile(r"^[^/?]*@|^[^/:?]*:(?!\d+(/|$))[^?]*@")
_DRAFT = ".{}.{}.part"


def is_url(location: Location) -> bool:
    """Whether the location is somewhere other than the local filesystem."""
    text = os.fspath(location)
    return "://" in text and not text.startswith("file://")


def is_web(location: Location) -> bool:
    return os.fspath(location).startswith(("http://", "https://"))


def absolute(location: Location) -> str:
    """The location in a form that means the same in any working directory."""
    text = os.fspath(location)
    if is_url(text):
        return text.rstrip("/")
    return os.path.abspath(os.path.expanduser(text.removeprefix("file://")))


def join(location: Location, *names: str) -> str:
    """A location below another. The query of a signed URL stays at the end."""
    text = os.fspath(location)
    base, mark, query = text.partition("?") if is_url(text) else (text, "", "")
    return "/".join([base.rstrip("/"), *names]) + mark + query


def base_name(location: Location) -> str:
    """The last component of a path or URL."""
    text = absolute(location)
    return os.path.basename(text.partition("?")[0] if is_url(text) else text)


def redact(text: Location) -> str:
    """The text with user names, passwords and query strings cut from every URL in it."""
    return _URL.sub(_without_secrets, os.fspath(text))


def _without_secrets(url: re.Match[str]) -> str:
    scheme, rest = url["scheme"], url["rest"]
    # In abfs://container@account…, the name before the @ is no user's.
    names_container = scheme[:-3].lower() in _AZURE and re.match(r"[\w$-]+@[^/@]*(/|$)", rest)
    return scheme + (rest if names_container else _USER.sub("", rest)).partition("?")[0]


def contains(outer: Location, inner: Location) -> bool:
    """Whether `inner` is `outer` or lies below it, through links too."""
    return Place.of(outer).contains(Place.of(inner))


class Place(NamedTuple):
    """What a location really is, found once to compare it with many others."""

    path: str
    #: The disk and the file's number there, if it exists.
    node: tuple[int, int] | None

    @classmethod
    def of(cls, location: Location) -> Place:
        path, node = absolute(location), None
        path = redact(path) if is_url(path) else os.path.realpath(path)
        with suppress(OSError):
            node = None if is_url(path) else ((status := os.stat(path)).st_dev, status.st_ino)
        return cls(_with_slashes(path).rstrip("/") + "/", node)

    def contains(self, inner: Place) -> bool:
        is_same = self.node is not None and self.node == inner.node
        return is_same or inner.path.startswith(self.path)


class Places:
    """Many locations, such as the inputs of a run."""

    def __init__(self, locations: Iterable[Location]) -> None:
        self._known = {key for each in locations for key in Place.of(each) if key}

    def contain(self, inner: Location) -> bool:
        path, node = Place.of(inner)
        above = (path[: slash.end()] for slash in re.finditer("/", path))
        return not self._known.isdisjoint([node, *above])


def _with_slashes(location: str) -> str:
    """The one spelling of a Windows path, whose letter case and kind of slash do not count."""
    return location if is_url(location) else os.path.normcase(location).replace(os.path.sep, "/")


def split(location: Location) -> tuple[str, str]:
    """The folder that holds a location, and its name there."""
    text = absolute(location)
    return posixpath.split(text) if is_url(text) else os.path.split(text)


def filesystem(location: Location) -> tuple[AbstractFileSystem, str]:
    """The fsspec filesystem of a location, and the path within it."""
    import fsspec

    text = absolute(location)
    if not is_url(text):
        return _local_filesystem(), text
    scheme = text.partition("://")[0]
    try:
        fs, path = fsspec.core.url_to_fs(text, **objects.options_for(scheme))
    except ImportError as error:
        remedy = f"pip install 'msvd[{_EXTRAS[scheme]}]'" if scheme in _EXTRAS else error
        raise InputError(f"{redact(text)} needs a package that is missing: {remedy}") from None
    except ValueError as error:
        raise InputError(redact(f"{text} is not a usable URL: {error}")) from None
    if scheme in _AZURE:
        objects.close_in_time(fs)
    return fs, path


@cache
def _local_filesystem() -> AbstractFileSystem:
    import fsspec

    return fsspec.filesystem("file")


def zarr_store(location: Location, *, read_only: bool = True) -> Store:
    """A Zarr store. Send workers the location instead: a pickled store carries its secrets."""
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
    from zarr.storage import FsspecStore, LocalStore

    if not is_url(location):
        return LocalStore(absolute(location), read_only=read_only)
    fs, path = filesystem(location)
    if is_web(location) or "abfs" in fs.protocol:
        # Their asynchronous clients are never closed, and print errors when Python exits.
        threaded = AsyncFileSystemWrapper(fs, asynchronous=True)
        return FsspecStore(threaded, read_only=read_only, path=path)
    options = objects.options_for(absolute(location).partition("://")[0])
    return FsspecStore.from_url(absolute(location), storage_options=options, read_only=read_only)


def remove_drafts(location: Location) -> None:
    """Delete what killed attempts at `creating` a local file have left."""
    pattern = _DRAFT.format(glob.escape(base_name(location)[:100]), "[0-9a-f]" * 8)
    for draft in glob.glob(os.path.join(glob.escape(os.path.dirname(absolute(location))), pattern)):
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def creating(location: Location) -> Iterator[str]:
    """A local path to write to. The file appears at `location` only if the block completes.

    The path lies in a temporary folder of its own, which the writer may use as well.
    """
    target, name = absolute(location), base_name(location)[:100]
    if os.path.isdir(target):
        raise InputError(f"{target} is a folder. Choose another name.")
    parent = tempfile.gettempdir() if is_url(target) else os.path.dirname(target)
    folder = os.path.join(parent, _DRAFT.format(name, secrets.token_hex(4)))
    try:
        os.makedirs(folder)
    except OSError as error:
        raise InputError(
            f"{redact(target)} cannot be written: {error.strerror}. Choose another place."
        ) from error
    try:
        yield (draft := os.path.join(folder, f"{name}.part"))
        if is_url(target):
            fs, path = filesystem(target)
            objects.upload(fs, draft, path)
        else:
            flush(draft)
            os.replace(draft, target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def flush(path: str | os.PathLike[str]) -> None:
    """Wait until a local file would outlast a power cut."""
    with open(path, "rb+") as written:
        os.fsync(written.fileno())
