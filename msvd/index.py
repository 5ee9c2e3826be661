"""A cloud held in memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from msvd.cloud import Arrays, Floats, Nearest, reach
from msvd.method import KERNEL_POWERS, Method


class Index:
    """A cloud held in memory."""

    def __init__(self, points: Floats, threads: int | None = None) -> None:
        self._points = points[np.isfinite(points).all(axis=1)]
        self._tree = cKDTree(self._points)
        self.n_points, self.n_axes = self._points.shape

    def nearest(self, centres: Floats, k: int) -> Nearest:
        distances, indices = self._tree.query(centres, np.arange(1, k + 1))
        return Nearest(self._points, indices, distances)

    def moments(self, centres: Floats, radii: Any, method: Method) -> Floats:
        limits = reach(centres, radii)
        radii = np.broadcast_to(radii, limits.shape)
        out = np.zeros((*limits.shape, self.n_axes + 1, self.n_axes + 1))
        for i in np.flatnonzero(np.isfinite(centres).all(axis=1)):
            y = self._points[self._tree.query_ball_point(centres[i], limits[i, -1] * 1.001)]
            y = y - centres[i]
            d = np.linalg.norm(y, axis=1)
            inside = d <= limits[i, :, None]
            u = d / np.where(radii[i] > 0, radii[i], np.inf)[:, None]
            w = inside * np.maximum(1 - u * u, 0) ** KERNEL_POWERS[method.kernel]
            y = np.c_[np.ones(len(y)), y]
            out[i] = (w[:, None] * y.T) @ y
            out[i, :, 0, 1] = inside.sum(axis=1)
        return out

    def spectra(self, centres: Floats, method: Method) -> Arrays:
        if method.radii:
            return spectra_from_moments(self.moments(centres, method.radii, method), method)
        finite = np.isfinite(centres).all(axis=1)
        radii = np.full((len(centres), len(method.scales)), np.nan)
        radii[finite] = self._tree.query(centres[finite], method.scales)[0]
        parts = [
            spectra_from_moments(
                self.moments(centres[i : i + 64], radii[i : i + 64], method), method
            )
            for i in range(0, len(centres) or 1, 64)
        ]
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return arrays | {"radius": radii.astype(method.dtype)}


def spectra_from_moments(moments: Floats, method: Method, centres: Floats | None = None) -> Arrays:
    weight = moments[..., 0, 0]
    scaled = moments / np.where(weight > 0, weight, 1)[..., None, None]
    mean = scaled[..., 1:, :1] * (method.center == "mean")
    values, vectors = np.linalg.eigh(scaled[..., 1:, 1:] - mean * mean.swapaxes(-1, -2))
    values, vectors = np.maximum(values[..., ::-1], 0), vectors.swapaxes(-1, -2)[..., ::-1, :]
    last = (np.abs(vectors) > 1e-6).cumsum(axis=-1).argmax(axis=-1)[..., None]
    vectors = vectors * np.sign(np.take_along_axis(vectors, last, axis=-1))
    values[weight <= 0], vectors[weight <= 0] = np.nan, np.nan
    out = {"eigenvalues": values[..., : method.n_components]}
    if method.kernel != "uniform":
        out["weight"] = weight
    if method.n_components:
        out["total_variance"] = values.sum(axis=-1)
    if method.vectors:
        out["eigenvectors"] = vectors[..., : method.n_components, :]
    if method.normals:
        out["normal"] = vectors[..., 2, :]
    out = {name: array.astype(method.dtype) for name, array in out.items()}
    return out | {"n_neighbors": moments[..., 0, 1].astype(np.int32)}
