"""The sign that a unit vector has unless it is oriented."""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.cloud import Floats
from msvd.kernels.jit import kernel

# As for eigenvectors, a coordinate that is larger than this can decide the sign.
_CLEARLY_NON_ZERO = 1e-6


def make_upright(vectors: Floats) -> Floats:
    """Flip vectors (n, axis) or (n, axis, m) in place, so the last clear entry is positive."""
    _flip(np.atleast_3d(vectors))
    return vectors


@kernel
def _flip(vectors: Any) -> None:
    for i in range(len(vectors)):
        for j in range(vectors.shape[2]):
            sign = 1.0
            for axis in range(vectors.shape[1]):
                entry = vectors[i, axis, j]
                sign = (-1.0 if entry < 0 else 1.0) if abs(entry) > _CLEARLY_NON_ZERO else sign
            for axis in range(vectors.shape[1]):
                vectors[i, axis, j] *= sign
