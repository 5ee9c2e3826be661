"""Noticing when an input has changed."""

from __future__ import annotations

import hashlib
from typing import Any

from msvd_pipeline.readers.access import missing, open_file
from msvd_pipeline.storage.locations import filesystem, is_url

# The first that a store gives counts. Some move the time of an object that has not changed.
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "Content-MD5"),
    *("mtime", "LastModified", "last_modified", "Last-Modified"),
)
_N_PIECES, _PIECE_BYTES = 16, 1 << 16


def identity(source: Any) -> dict[str, Any]:
    """A cheap JSON fingerprint that changes when a file or a Zarr store does."""
    fs, path = filesystem(source)
    try:
        entry = fs.info(path)
    except FileNotFoundError:
        raise missing(source) from None
    entries = fs.find(path, detail=True) if entry["type"] == "directory" else {path: entry}
    digest, size = hashlib.sha256(), 0
    if entry["type"] == "file" and not is_url(source):
        # Copying tools keep times, so the content counts too, and alone if it is all read.
        digest.update(_pieces(path, entry["size"]))
        if entry["size"] <= _N_PIECES * _PIECE_BYTES:
            del entry["mtime"]
    for name, info in sorted(entries.items()):
        version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)
        digest.update(repr((name.removeprefix(path), info.get("size"), version)).encode())
        size += info.get("size") or 0
    return {"bytes": size, "version": digest.hexdigest()[:32]}


def _pieces(path: str, size: int) -> bytes:
    """Evenly spaced bytes of a file, from its first to its last; all of a small one."""
    pieces = []
    with open_file(path, "a file") as file:
        for i in range(_N_PIECES):
            file.seek(i * max(size - _PIECE_BYTES, 0) // (_N_PIECES - 1))
            pieces.append(file.read(_PIECE_BYTES))
    return b"".join(pieces)
