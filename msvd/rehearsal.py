"""Calls without data that need the slowest kernels of a method, to compile those side by side."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import numpy as np

from msvd.dimension.neighbourhoods import Neighbourhoods
from msvd.index import Index, spectra_from_moments
from msvd.kernels.aside import compiling_aside
from msvd.kernels.balls import moment_count
from msvd.kernels.parallel import available_cores
from msvd.kernels.tree import MAX_KEYS
from msvd.memory import free_memory
from msvd.method import Method, positive_integer

# What a process takes while it compiles, with room to spare.
_PROCESS_BYTES = 400e6


def rehearsed(n_axes: int, method: Method, threads: int | None) -> AbstractContextManager[None]:
    """A block that computes `method`. It costs nothing where the kernels are compiled already."""
    steps = [_read] * method.estimate
    if n_axes <= MAX_KEYS:  # in more, the data decide which search is used
        steps += [_sum, _solve] + [_rank] * (not method.scales)
    method = method if method.scales else replace(method, radii=(1.0,))
    cores = available_cores() if threads is None else positive_integer("threads", threads)
    calls = [partial(step, n_axes, method) for step in steps]
    return compiling_aside(calls, partial(_processes, cores))


def _processes(cores: int) -> int:
    return min(cores if cores > 1 else 0, int(free_memory() / _PROCESS_BYTES) - 1)


def _sum(n_axes: int, method: Method) -> None:
    nowhere = np.full((1, n_axes), np.nan)
    Index(nowhere, 1).spectra(nowhere, method)


def _rank(n_axes: int, method: Method) -> None:
    nowhere = np.full((1, n_axes), np.nan)
    Index(nowhere, 1).distances(nowhere, 1)


def _solve(n_axes: int, method: Method) -> None:
    spectra_from_moments(np.zeros((1, len(method.scales), moment_count(n_axes))), method)


def _read(n_axes: int, method: Method) -> None:
    spectra = {"eigenvalues": np.zeros((1, 1, 2), method.dtype), "n_neighbors": np.zeros((1, 1))}
    Neighbourhoods(spectra, [1.0], np.ones(1), 1).read_singly()
