"""Compiled kernels on disk, which any number of processes and processors may share.

Each is one file, named after all that decides its content. Numba's own cache has an index, in
which two writers can give one file to different kernels.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import re
import sys
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import llvmlite
import locket
import numba
from llvmlite.binding import get_process_triple
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

from msvd.kernels.processors import FAMILY

_SETTINGS: Any = numba.config
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^from (msvd\w*)\.([\w.]+) import", re.MULTILINE)
# After so many seconds, the process that is compiling a kernel is taken to have stalled.
_PATIENCE = 30


@cache
def folders() -> tuple[list[Path], Path | None]:
    """Where kernels are looked for, and the one of those folders that new ones are written to."""
    chosen = _SETTINGS.CACHE_DIR
    first = Path(chosen, "msvd") if chosen else _PACKAGE / "kernels" / "__pycache__"
    candidates = [first.absolute(), Path(user_cache_dir("msvd", appauthor=False))]
    for i, folder in enumerate(candidates):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return candidates[: i + 1], folder
    return candidates, None


@cache
def _read(source: Path) -> tuple[bytes, list[Path]]:
    """A file's hash, and the files of msvd that it imports from."""
    text = source.read_bytes() if source.is_file() else uuid.uuid4().bytes
    imported: list[Path] = []
    for package, name in _IMPORT.findall(text):
        path = Path(import_module(package.decode()).__path__[0], *name.decode().split("."))
        imported += path.glob("*.py") if path.is_dir() else [path.with_suffix(".py")]
    return hashlib.sha256(text).digest(), imported


@cache
def _digest(source: Path) -> str:
    """A hash of all code that a kernel in this file may call."""
    seen, waiting = set(), [source]
    while waiting:
        if (path := waiting.pop()) not in seen:
            seen.add(path)
            waiting += _read(path)[1]
    return hashlib.sha256(b"".join(sorted(_read(path)[0] for path in seen))).hexdigest()


def _describe(kind: Any) -> Any:
    """A numba type in full. Its name leaves out those of a named tuple's fields."""
    members = getattr(kind, "types", ())
    return kind.name, getattr(kind, "fields", ()), [_describe(member) for member in members]


class KernelCache(NullCache):
    """The files of one kernel: one for each signature and family of processors."""

    def __init__(self, function: Any) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        # Read now, since the files may change while this process runs.
        self._code = _digest(Path(function.__code__.co_filename)), function.__qualname__

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for folder in folders()[0]:
            with suppress(OSError):
                content = (folder / self._file(sig)).read_bytes()
                # A power cut or a full disk can leave a file short, or with a hole.
                if content[:4] == _checksum(content[4:]):
                    # Numba would also load all that compiling needs, which takes ten times longer.
                    rtsys.initialize(cpu_target.target_context)
                    return CompileResult._rebuild(target_context, *pickle.loads(content[4:]))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        folder = folders()[1]
        if folder is None or cres.library.has_dynamic_globals:
            return
        content, partial = serialize.dumps(cres._reduce()), folder / f"{uuid.uuid4().hex}.partial"
        with suppress(OSError):  # a full disk costs only time
            try:
                folder.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(_checksum(content) + content)
                os.replace(partial, folder / self._file(sig))
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def turn(self, sig: Any) -> Iterator[None]:
        """Wait for any process that is compiling this, and make others wait in turn.

        The lock only saves work, so a file system that has none does no harm.
        """
        name, (searched, folder) = self._file(sig), folders()
        with ExitStack() as held:
            if folder and not any(os.path.exists(each / name) for each in searched):
                lock = folder / f"{name}.lock"
                with suppress(OSError, locket.LockError):
                    held.enter_context(locket.lock_file(str(lock), timeout=_PATIENCE))
                    held.callback(_remove, lock)
            yield

    def _file(self, sig: Any) -> str:
        tools = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
        target = get_process_triple(), FAMILY.cpu, int(_SETTINGS.OPT), _SETTINGS.BOUNDSCHECK
        key = repr((self._code, [_describe(kind) for kind in sig], tools, target))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.{FAMILY.name}.nbc"


def _checksum(content: bytes) -> bytes:
    return zlib.adler32(content).to_bytes(4)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
