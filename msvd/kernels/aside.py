"""Let other processes compile what this one will need later, and hand it over through the cache.

Numba compiles one function at a time in a process. Nothing depends on the others: a kernel that
they have not begun is compiled here as usual.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from msvd.kernels.cache import folders

_PROGRAM = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
for call in pickle.load(sys.stdin.buffer):
    call()
"""
_waiting: list[Callable[[], None]] = []


@contextmanager
def compiling_aside(
    calls: Sequence[Callable[[], object]], count_processes: Callable[[], int]
) -> Iterator[None]:
    """If anything has to be compiled within the block, share these calls among new processes."""
    with ExitStack() as ending:

        def start() -> None:
            processes = count_processes()
            for first in range(min(processes, len(calls))):
                ending.enter_context(_process(calls[first::processes]))

        _waiting.append(start)
        ending.callback(_forget, start)
        yield


def start_waiting() -> None:
    """Called when a kernel turns out to be in no cache."""
    # Where Python is embedded in another program, `sys.executable` is that program.
    if folders()[1] and Path(sys.executable or "").name.lower().startswith("python"):
        with suppress(IndexError, OSError):
            _waiting.pop()()


def _forget(start: Callable[[], None]) -> None:
    with suppress(ValueError):
        _waiting.remove(start)


@contextmanager
def _process(calls: Sequence[Callable[[], object]]) -> Iterator[None]:
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-c", _PROGRAM]
    with Popen(command, 0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env=environment) as process:
        try:
            assert process.stdin
            process.stdin.write(pickle.dumps(sys.path) + pickle.dumps(calls))
            yield
        finally:
            process.kill()
