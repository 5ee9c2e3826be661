"""The balls around a set of points, and what an average of their spectra says."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Arrays, Floats
from msvd.dimension.gaps import sampling_widths
from msvd.dimension.reading import MEASURES, POSITIONS, read_centres, weigh_balls
from msvd.kernels.parallel import each, spans

Rows = NDArray[np.int64]
ROWS_PER_TASK = 4096


class Balls:
    """Unweighted spectra about the mean, at points that each occur `copies` times in the cloud.

    A reading has the MEASURES, NaN where unknown, and the POSITIONS in the ladder, -1 for none.
    """

    def __init__(self, spectra: Arrays, scales: Any, copies: Floats, threads: int = 1) -> None:
        values = np.ascontiguousarray(spectra["eigenvalues"])
        counts = np.ascontiguousarray(spectra["n_neighbors"], np.int32)
        radii = np.ascontiguousarray(spectra.get("radius", [scales]), np.float64)
        self.sizes, weights = np.empty(counts.shape, np.float32), np.empty(counts.shape)
        self._balls = values, self.sizes, weights, copies, radii
        self._threads = threads
        self._each(len(counts), weigh_balls, self._balls, counts, "radius" in spectra)

    def read(self, pools: Rows, own_sizes: Any, imposed: Any = 0) -> Arrays:
        """Read the average over each row of `pools`, for centres whose balls hold `own_sizes`.

        Where `imposed` is positive, it is taken as the dimension.
        """
        return self._read(pools, own_sizes, imposed, self._scratch)

    def read_singly(self, imposed: Any = 0) -> Arrays:
        """Read each point's own spectra."""
        return self.read(np.arange(len(self.sizes))[:, None], self.sizes, imposed)

    def read_together(self, rows: Rows, imposed: int = 0) -> tuple[Arrays, Floats]:
        """Return the one reading of the average over `rows`, and that average spectrum."""
        scratch, own_sizes = self._scratch(), self.sizes[rows].mean(axis=0, keepdims=True)
        reading = self._read(rows[None], own_sizes, imposed, lambda: scratch)
        return {name: values[0] for name, values in reading.items()}, scratch[0]

    def _scratch(self) -> tuple[Floats, ...]:
        _, n_scales, n_axes = self._balls[0].shape
        return tuple(map(np.empty, [(n_scales, n_axes), (2, n_scales), (n_scales + 1, n_axes)]))

    def _read(self, pools: Rows, own_sizes: Any, imposed: Any, scratch: Any) -> Arrays:
        count = len(pools)
        centres = np.ascontiguousarray(pools), own_sizes, np.full(count, imposed, np.int32)
        out = np.empty((len(MEASURES), count)), np.empty((len(POSITIONS), count), np.int16)
        widths = sampling_widths(self._balls[0].shape[2])
        self._each(
            count, lambda *span: read_centres(self._balls, centres, widths, scratch(), out, *span)
        )
        return dict(zip(MEASURES + POSITIONS, [*out[0], *out[1]], strict=True))

    def _each(self, count: int, kernel: Any, *arguments: Any) -> None:
        each(lambda span: kernel(*arguments, *span), spans(count, ROWS_PER_TASK), self._threads)
