"""How kernels are compiled and cached."""

from __future__ import annotations

import logging
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache

# Kernels allocate nothing, so they do without reference counts. They never use `fastmath`, which
# would hide NaN, nor `parallel`, which aborts when several threads call it.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_HELPER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


@cache
def _digest(folder: Path) -> int:
    files = {*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")}
    return zlib.crc32(b"".join(map(Path.read_bytes, sorted(files))))


class _Cache(FunctionCache):
    """Compiles again where a power cut or a full disk has cut a cached file short."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # Numba would first import all that it can compile, which takes a third of a second.
            with self._guard_against_spurious_io_errors():
                return self._load_overload(sig, target_context)
        except (EOFError, pickle.UnpicklingError):
            self.flush()
            return None


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # Numba notices changes to a kernel's own file only. Naming the cache after the files that it
    # may call into keeps it from running stale code.
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent):08x}"
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable, as in a read-only container
        compiled._cache = _Cache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(**_HELPER)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper into each caller, so that its vectors stay in registers.

    Numba compiles it anew for each constant argument, which unrolls its loops over axes.
    """
    return numba.njit(forceinline=True, **_HELPER)(function)


# Numba first types a counter as a literal, and would compile its callees a second time.
variable: Callable[[int], Any] = numba.int64


@cache
def _announce() -> None:
    logging.getLogger("msvd").info("Compiling kernels for this processor. Later runs skip this.")


class _CompilationListener(event.Listener):
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("msvd."):
            _announce()

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
