"""The balls around a set of points, and what an average of their spectra says."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Arrays, Cloud, Floats
from msvd.kernels.gaps import sampling_widths
from msvd.kernels.reading import FIELDS, read_centres, weigh_balls
from msvd.method import RADIUS_RANGE, Method

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Balls:
    """Spectra, (point, scale, component), with what `weigh_balls` makes of them."""

    values: NDArray[Any]
    sizes: Floats
    weights: Floats
    copies: Floats
    radii: Floats

    @classmethod
    def weigh(cls, spectra: Arrays, copies: Floats, plain: Method) -> Balls:
        """Wrap plain spectra of points that each occur `copies` times in the cloud."""
        values = np.ascontiguousarray(spectra["eigenvalues"])
        counts = np.ascontiguousarray(spectra["n_neighbors"], np.int32)
        radii = np.ascontiguousarray(spectra.get("radius", [plain.scales]), np.float64)
        balls = cls(values, np.empty(counts.shape), np.empty(counts.shape), copies, radii)
        weigh_balls(
            values, counts, radii, bool(plain.neighbors), copies, balls.sizes, balls.weights
        )
        return balls

    def read(self, pools: Rows, own_sizes: Floats, imposed: Any = 0) -> Arrays:
        """Read the average over each row of `pools`, for centres whose balls hold `own_sizes`."""
        return self._read(pools, own_sizes, imposed)[0]

    def read_singly(self, imposed: Any = 0) -> Arrays:
        """Read each point's own spectra."""
        return self.read(np.arange(len(self.sizes))[:, None], self.sizes, imposed)

    def read_together(self, rows: Rows, imposed: int = 0) -> tuple[dict[str, float], Floats]:
        """Return the reading of the average over `rows`, and that average."""
        own_sizes = self.sizes[rows].mean(axis=0, keepdims=True)
        reading, spectrum = self._read(rows[None], own_sizes, imposed)
        return {name: float(values[0]) for name, values in reading.items()}, spectrum

    def _read(self, pools: Rows, own_sizes: Floats, imposed: Any) -> tuple[Arrays, Floats]:
        _, n_scales, n_axes = self.values.shape
        scratch = (
            np.empty((n_scales, n_axes)),
            np.empty((2, n_scales)),
            np.empty((n_scales + 1, n_axes)),
        )
        out = np.empty((len(FIELDS), len(pools)))
        balls = self.values, self.sizes, self.weights, self.copies, self.radii, own_sizes
        imposed = np.full(len(pools), imposed, np.int64)
        pools = np.ascontiguousarray(pools, np.int64)
        read_centres(balls, pools, imposed, sampling_widths(n_axes), scratch, out)
        return dict(zip(FIELDS, out, strict=True)), scratch[0]


def count_copies(cloud: Cloud, centres: Floats) -> Floats:
    """Return how often the cloud repeats each centre or, failing that, the point nearest to it."""
    copies = cloud.spectra(centres, Method(radii=RADIUS_RANGE[:1]))["n_neighbors"][:, 0]
    if (elsewhere := copies == 0).any():
        copies[elsewhere] = cloud.spectra(centres[elsewhere], Method(neighbors=(1,)))[
            "n_neighbors"
        ][:, 0]
    return np.maximum(copies, 1.0)
