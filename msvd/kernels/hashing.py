"""Hash points by their coordinates, to sample them and to find copies whatever their order."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.jit import inlined, kernel
from msvd.kernels.parallel import spans

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_BATCH_VALUES = 2**17


def hash_rows(points: Any) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """Return each row's hash, and whether the row is finite."""
    hashes, finite = np.empty(len(points), np.uint64), np.empty(len(points), np.bool_)
    kind = np.float32 if points.dtype == np.float32 else np.float64
    # Points of another type are converted a few at a time.
    for start, stop in spans(len(points), 1 + _BATCH_VALUES // points.shape[1]):
        some = slice(start, stop)
        _hash_rows(np.ascontiguousarray(points[some], kind), hashes[some], finite[some])
    return hashes, finite


@inlined
def hash_row(points: Any, row: int) -> Any:
    """The hash of one row, for kernels."""
    state = _ODD
    for axis in range(points.shape[1]):
        value = np.float64(points[row, axis] + 0.0)  # −0 and 0 are one position
        state ^= value.view(np.uint64)
        state = (state ^ (state >> _HALF)) * _ODD
        state = (state ^ (state >> _HALF)) * _ODD
    return state


@kernel
def _hash_rows(points: Any, hashes: Any, finite: Any) -> None:
    for i in range(len(points)):
        hashes[i], finite[i] = hash_row(points, i), True
        for axis in range(points.shape[1]):
            finite[i] &= np.isfinite(points[i, axis])
