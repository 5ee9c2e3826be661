"""The common requests to a store, each as one request. s3fs by itself makes several.

It asks for an object's size before it reads or copies it. Where a folder is absent, it lists the
whole folder above, which among the results of a large job takes seconds.
"""

from __future__ import annotations

import atexit
import weakref
from functools import cache
from typing import TYPE_CHECKING, Any

from msvd_pipeline.storage.concurrency import REQUESTS_AT_ONCE

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_S3 = ("s3", "s3a")
_PARTS_AT_ONCE = 10


def options_for(scheme: str) -> dict[str, Any]:
    """How to make the filesystem. What the user has configured for fsspec stands."""
    import fsspec

    # Other processes write to the same places, so a remembered listing would be wrong.
    options: dict[str, Any] = {"use_listings_cache": False}
    if scheme in ("http", "https"):
        options["retries"] = 0  # or each of msvd's own tries would take seconds
    if scheme in _S3:
        given = {key: value for s in _S3 for key, value in fsspec.config.conf.get(s, {}).items()}
        options["max_concurrency"] = given.get("max_concurrency", 1)
        pool = {"max_pool_connections": 2 * REQUESTS_AT_ONCE}
        options["config_kwargs"] = pool | given.get("config_kwargs", {})
    return options


@cache
def close_in_time(fs: AbstractFileSystem) -> None:
    """Run adlfs's finalisers before fsspec stops its thread at exit. After that they fail aloud."""
    for reference in weakref.getweakrefs(fs):
        if isinstance(finaliser := getattr(reference, "__callback__", None), weakref.finalize):
            atexit.register(finaliser)


def is_s3(fs: AbstractFileSystem) -> bool:
    return type(fs).__module__.startswith("s3fs.")


def entries(fs: AbstractFileSystem, folder: str) -> list[dict[str, Any]]:
    """What a folder holds. A file lists itself, except on S3, where it holds nothing."""
    try:
        return _call(fs, fs._lsdir, folder) if is_s3(fs) else fs.ls(folder, detail=True)
    except FileNotFoundError:
        return []


def paths_below(fs: AbstractFileSystem, folder: str) -> list[str]:
    """All files at any depth. A file lists itself, except on S3."""
    if is_s3(fs):
        return [entry["name"] for entry in _call(fs, fs._lsdir, folder, delimiter="")]
    # Some stores list by prefix, and so find north-east when asked for north.
    return [found for found in fs.find(folder) if f"{found}/".startswith(f"{folder}/")]


def copy(fs: AbstractFileSystem, source: str, target: str) -> None:
    """Copy an object of under 5 GB within its store."""
    if is_s3(fs):
        _call(fs, fs._copy_basic, source, target)
    else:
        fs.cp_file(source, target)


def upload(fs: AbstractFileSystem, file: str, target: str) -> None:
    """Store a local file of any size."""
    fs.put_file(file, target, **({"max_concurrency": _PARTS_AT_ONCE} if is_s3(fs) else {}))


def _call(fs: AbstractFileSystem, method: Any, *arguments: Any, **options: Any) -> Any:
    from fsspec.asyn import sync

    return sync(fs.loop, method, *arguments, **options)
