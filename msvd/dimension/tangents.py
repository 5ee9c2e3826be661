"""The tangent basis at each centre: the leading eigenvectors at its best scale."""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.cloud import Arrays, Cloud, Floats
from msvd.dimension.neighbourhoods import on_rows
from msvd.kernels.jit import kernel
from msvd.method import Method

_MOST_SPARE_VALUES = 2**28


def tangent_size(n_axes: int, method: Method) -> int:
    """Return how many tangent directions a result has room for."""
    return method.n_components or min(n_axes, 32 if n_axes <= 256 else 16)


def wants_vectors(centres: Floats, method: Method) -> bool:
    """Whether eigenvectors at every scale cost less than a second search for the best ones."""
    n_axes = centres.shape[1]
    return n_axes <= 3 and centres.size * n_axes * len(method.scales) <= _MOST_SPARE_VALUES


def find_tangents(
    cloud: Cloud, centres: Floats, spectra: Arrays, reading: Arrays, plain: Method, size: int
) -> Floats:
    """Return the bases, (point, axis, size), padded with NaN."""
    tangents = np.empty((len(centres), cloud.n_axes, size), plain.dtype)
    dimension, best = reading["dimension"].astype(plain.dtype, copy=False), reading["best"]

    def place_best(start: int, stop: int) -> None:
        rows, (_, n_scales, *shape) = np.arange(start, stop), spectra["eigenvectors"].shape
        # NumPy's tight loop waits for many rows of memory at once.
        places = rows * n_scales + np.maximum(best[start:stop], 0)
        vectors = spectra["eigenvectors"].reshape(-1, *shape).take(places, axis=0)
        _place(vectors, rows, dimension, best, tangents)

    if "eigenvectors" in spectra:
        on_rows(place_best, len(centres), cloud.threads)
        return tangents
    groups = np.where(dimension < cloud.n_axes, best, -1)
    _place(np.empty((0, 0, 0), plain.dtype), np.flatnonzero(groups < 0), dimension, best, tangents)
    for position, scale in enumerate(plain.scales):
        if len(rows := np.flatnonzero(groups == position)):
            one: dict[str, Any] = {"radii" if plain.radii else "neighbors": scale}
            count = min(size, int(dimension[rows].max()))
            method = Method(**one, n_components=count, vectors=True, dtype=plain.dtype)
            vectors = cloud.spectra(centres[rows], method)["eigenvectors"]
            _place(np.ascontiguousarray(vectors[:, 0]), rows, dimension, best, tangents)
    return tangents


@kernel
def _place(vectors: Any, rows: Any, dimension: Any, best: Any, tangents: Any) -> None:
    """Copy the leading `vectors[i]` to the columns of `tangents[rows[i]]`."""
    _, n_axes, size = tangents.shape
    for i in range(len(rows)):
        row, m = rows[i], dimension[rows[i]]
        for axis in range(n_axes):
            for j in range(size):
                if m == n_axes:  # the eigenvectors are arbitrary, and the axes serve as well
                    tangents[row, axis, j] = axis == j
                elif j < m and best[row] >= 0:
                    tangents[row, axis, j] = vectors[i, j, axis]
                else:
                    tangents[row, axis, j] = np.nan
