"""The decorators that make kernels and their helpers."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from msvd.kernels.aside import start_waiting
from msvd.kernels.cache import KernelCache
from msvd.kernels.compiler import Dispatcher

# Kernels allocate nothing, so they do without reference counts. They never use `fastmath`, which
# would hide NaN, nor `parallel`, which aborts when several threads call it.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


class _Kernel(Dispatcher):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, **_OPTIONS)
        self._cache = KernelCache(function)

    def compile(self, sig: Any) -> Any:
        with global_compiler_lock, self._cache.turn(sig):
            return super().compile(sig)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the machine code on disk."""
    return _Kernel(function)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return Dispatcher(function, no_cpython_wrapper=True, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper into each caller, so that its vectors stay in registers.

    A constant argument then unrolls its loops over axes.
    """
    return Dispatcher(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


# Numba first types a counter as a literal, and would compile its callees a second time.
variable: Callable[[int], Any] = numba.int64


@cache
def _announce() -> None:
    logging.getLogger("msvd").info("Compiling kernels for this processor. Later runs skip this.")


class _CompilationListener(event.Listener):
    def on_start(self, started: Any) -> None:
        if isinstance(started.data["dispatcher"], _Kernel):
            _announce()
            start_waiting()

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
