"""The balls around a set of points, and what an average of their spectra says."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Arrays, Floats
from msvd.dimension.averages import weigh_balls
from msvd.dimension.gaps import sampling_widths
from msvd.dimension.reading import (
    MEASURES,
    NEIGHBOURS_STANDARD,
    POSITIONS,
    SCATTERED_STANDARD,
    Scratch,
    read_centres,
)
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
        on_rows(
            partial(weigh_balls, self._balls, counts, "radius" in spectra), len(counts), threads
        )

    def read(self, pools: Rows, own_sizes: Any, imposed: Any = 0) -> Arrays:
        """Read the average over each row of `pools`, for centres whose balls hold `own_sizes`.

        Where `imposed` is positive, it is taken as the dimension.
        """
        centres = pools, own_sizes, np.full(len(pools), imposed, np.int32), NEIGHBOURS_STANDARD
        return self._read(centres, self._scratch)

    def read_singly(self, imposed: Any = 0) -> Arrays:
        """Read each point's own spectra."""
        return self.read(np.arange(len(self.sizes)).reshape(-1, 1), self.sizes, imposed)

    def read_together(self, rows: Rows, imposed: int = 0) -> tuple[Arrays, Floats]:
        """Return the one reading of the average over scattered `rows`, and that average."""
        scratch, own_sizes = self._scratch(), self.sizes[rows].mean(axis=0, keepdims=True)
        centre = rows.reshape(1, -1), own_sizes, np.full(1, imposed, np.int32), SCATTERED_STANDARD
        reading = self._read(centre, lambda: scratch)
        return {name: values[0] for name, values in reading.items()}, scratch.spectrum[..., 0]

    def _scratch(self) -> Scratch:
        return Scratch.allocate(*self._balls[0].shape[1:])

    def _read(self, centres: tuple[Any, ...], scratch: Callable[[], Any]) -> Arrays:
        count, widths = len(centres[0]), sampling_widths(self._balls[0].shape[2])
        out = np.empty((len(MEASURES), count)), np.empty((len(POSITIONS), count), np.int16)

        def read_rows(start: int, stop: int) -> None:
            read_centres(self._balls, centres, widths, scratch(), out, start, stop)

        on_rows(read_rows, count, self._threads)
        return dict(zip(MEASURES + POSITIONS, [*out[0], *out[1]], strict=True))


def on_rows(function: Callable[[int, int], None], count: int, threads: int) -> None:
    """Call `function(start, stop)` on threads, to cover `count` rows."""
    each(lambda span: function(*span), spans(count, ROWS_PER_TASK), threads)
