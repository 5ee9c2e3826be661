"""Noticing when an input has changed.

A fingerprint has these keys. `version` and `bytes` come from metadata and a few reads, and differ
after nearly every change. An edit can keep them, though, as `cp -p` does, so a local input also
has `content`, a checksum of all its bytes. That is read again only once `stamp` has moved, which
it does at every write and at much that is no change, such as a new owner.
"""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import google_crc32c

from msvd_pipeline.readers.access import is_refusal, open_file, reaching, unmasked
from msvd_pipeline.readers.files import is_zarr
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.storage.locations import filesystem, is_url, is_web, join

Fingerprint = dict[str, Any]

# The first that a store gives counts. Some move the time of an object that has not changed.
_TAGS = ("ETag", "etag", "generation", "Content-MD5")
_TIMES = ("mtime", "LastModified", "last_modified", "Last-Modified")
_N_PIECES, _PIECE_BYTES = 16, 1 << 16
STRETCH_BYTES = 1 << 28
_READ_BYTES = 1 << 19
# Some file systems keep times only so finely.
_TICK_SECONDS = 2


class Stretch(NamedTuple):
    """Consecutive bytes of a local file."""

    path: str
    start: int
    size: int


def identity(source: Any, listed: dict[str, Any] | None = None) -> Fingerprint:
    """The fingerprint of a file or a Zarr store, but for its `content`.

    `listed` spares the request, if a listing has told of the file.
    """
    path, entries = (listed["name"], {listed["name"]: listed}) if listed else _entries(source)
    digest, size = hashlib.sha256(), 0
    if path in entries and not is_url(source):
        digest.update(_pieces(path, entries[path]["size"]))
        if entries[path]["size"] <= _N_PIECES * _PIECE_BYTES:  # all was read, so time is no matter
            del entries[path]["mtime"]
    for name, info in entries.items():
        version = _first(info, _TAGS + _TIMES)
        digest.update(repr((name.removeprefix(path), info.get("size"), version)).encode())
        size += info.get("size") or 0
    return {"bytes": size, "version": digest.hexdigest()[:32], "stamp": _stamp(source, entries)}


def local_stamp(path: str) -> str | None:
    """The `stamp` alone, which takes no reading. None if the input has gone."""
    try:
        return _stamp(path, _entries(path)[1] if os.path.isdir(path) else {path: {}})
    except OSError:
        return None


def is_untouched(path: str, known: Fingerprint, taken: float) -> bool:
    """Whether a local file surely still has the fingerprint that was `taken` at this time."""
    try:
        status = os.stat(path)
    except OSError:
        return False
    is_old = max(status.st_mtime, status.st_ctime) < taken - _TICK_SECONDS
    is_same = stat.S_ISREG(status.st_mode) and status.st_size == known["bytes"]
    return is_old and is_same and known["stamp"] is not None and known["stamp"] == local_stamp(path)


def differ(old: Fingerprint | str, new: Fingerprint | str) -> bool:
    """Whether two fingerprints show a change. That of an array is the hash of its values."""
    if isinstance(old, str) or isinstance(new, str):
        return old != new
    return any(old[key] != new[key] for key in (old.keys() & new.keys()) - {"stamp"})


def stretches(source: str, known: Fingerprint) -> list[Stretch]:
    """What `content` is made of: all bytes of a local input, unless `version` covers them."""
    if is_url(source) or (known["bytes"] <= _N_PIECES * _PIECE_BYTES and os.path.isfile(source)):
        return []
    return [
        Stretch(name, start, min(STRETCH_BYTES, info["size"] - start))
        for name, info in _entries(source)[1].items()
        for start in range(0, info["size"], STRETCH_BYTES)
    ]


def checksum(stretch: Stretch) -> int:
    total = 0
    with open_file(stretch.path, "a file") as file:
        file.seek(stretch.start)
        for left in range(stretch.size, 0, -_READ_BYTES):
            total = google_crc32c.extend(total, file.read(min(left, _READ_BYTES)))
    return total


def summary(values: Iterable[Any]) -> str:
    return hashlib.sha256(repr(list(values)).encode()).hexdigest()[:32]


def _entries(source: Any) -> tuple[str, dict[str, dict[str, Any]]]:
    """The path of a file or store, and what its filesystem tells of each file, sorted by name."""
    fs, path = filesystem(source)
    if is_web(source) and is_zarr(source):
        return path, _served_entries(source)
    with reaching(source):
        entry = fs.info(path)
    if entry["type"] != "directory":
        return path, {path: entry}
    found = sorted(fs.find(path, detail=True).items())
    return path, {name: info for name, info in found if name.startswith(f"{path}/")}


def _served_entries(store: str) -> dict[str, dict[str, Any]]:
    """A web server lists nothing reliably, so it is asked about each key that may exist."""
    from msvd_pipeline.readers.zarr_input import object_keys

    keys = list(object_keys(store))
    found = side_by_side(_served_entry, (join(store, key) for key in keys), remote=True)
    return {key: entry for key, entry in zip(keys, found, strict=True) if entry}


def _served_entry(url: str) -> dict[str, Any] | None:
    fs, path = filesystem(url)
    try:
        with unmasked():
            entry = fs.info(path)
    except Exception as error:
        if isinstance(error, FileNotFoundError) or is_refusal(error):
            return None
        raise
    # Where the server tells no version, only the content does.
    return (
        entry if _first(entry, _TAGS + _TIMES) else entry | {"ETag": summary([fs.cat_file(path)])}
    )


def _first(info: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((str(info[key]) for key in keys if info.get(key)), None)


def _stamp(source: Any, entries: dict[str, dict[str, Any]]) -> str | None:
    """None on Windows and the web, which have no time that every write is sure to move."""
    if is_web(source) or (os.name == "nt" and not is_url(source)):
        return None
    if is_url(source):
        return summary(map(_time_of, entries.values()))
    return summary((status.st_ino, status.st_ctime_ns) for status in map(os.stat, entries))


def _time_of(info: dict[str, Any]) -> Any:
    """In whole seconds: some stores give fractions in a listing, but not for a single object."""
    time = next((info[key] for key in _TIMES if info.get(key)), None)
    return int(time.timestamp()) if isinstance(time, datetime) else time


def _pieces(path: str, size: int) -> bytes:
    """Evenly spaced bytes of a file, from its first to its last; all of a small one."""
    pieces = []
    with open_file(path, "a file") as file:
        if size <= _PIECE_BYTES:
            return file.read() * _N_PIECES
        for i in range(_N_PIECES):
            file.seek(i * max(size - _PIECE_BYTES, 0) // (_N_PIECES - 1))
            pieces.append(file.read(_PIECE_BYTES))
    return b"".join(pieces)
