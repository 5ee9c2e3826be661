"""The tangent basis at each centre: the leading eigenvectors at its best scale."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from msvd.cloud import Arrays, Cloud, Floats
from msvd.dimension.balls import on_rows
from msvd.dimension.reading import place_tangents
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

    def place(vectors: Floats, positions: Any, rows: Any) -> None:
        copy = partial(place_tangents, vectors, positions, rows, dimension, tangents)
        on_rows(copy, len(rows), cloud.threads)

    if "eigenvectors" in spectra:
        place(spectra["eigenvectors"], best, np.arange(len(centres)))
        return tangents
    groups = np.where(dimension < cloud.n_axes, best, -1)
    rows = np.flatnonzero(groups < 0)
    place(np.empty((0, 0, 0, 0), plain.dtype), groups[rows], rows)
    for position, scale in enumerate(plain.scales):
        if len(rows := np.flatnonzero(groups == position)):
            one: dict[str, Any] = {"radii" if plain.radii else "neighbors": scale}
            count = min(size, int(dimension[rows].max()))
            method = Method(**one, n_components=count, vectors=True, dtype=plain.dtype)
            vectors = cloud.spectra(centres[rows], method)["eigenvectors"]
            place(vectors, np.zeros(len(rows), best.dtype), rows)
    return tangents
