"""Apply the rule to arrays of spectra: at each point, to pools of points, or to all together."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Arrays, Floats
from msvd.dimension.averages import Profile, WeighedSpectra, weigh
from msvd.dimension.credibility import LEAST_EXTENT, LOCAL_SHARE
from msvd.dimension.gaps import NEIGHBOURING_BALLS, SCATTERED_BALLS, Gaps, sampling_scatter
from msvd.dimension.reading import Reading
from msvd.dimension.rule import Centres, Conditions, read_centres
from msvd.kernels.parallel import each, spans

Rows = NDArray[np.int64]
ROWS_PER_TASK = 4096
_NO_TERMS = np.empty((0, 3))


class Average(NamedTuple):
    """The mean spectra of scattered points, their gaps, and what the rule makes of them."""

    profile: Profile
    gaps: Gaps
    reading: Reading


class Neighbourhoods:
    """Unweighted spectra about the mean, at points that each occur `copies` times in the cloud.

    Readings come as one array for each field of `Reading`. A positive `imposed` is taken as the
    dimension. With `at_least`, the cloud may have any number of points from `n_points` up.
    """

    def __init__(
        self,
        spectra: Arrays,
        scales: Any,
        copies: Floats,
        n_points: float,
        threads: int = 1,
        *,
        at_least: bool = False,
    ) -> None:
        values = np.ascontiguousarray(spectra["eigenvalues"])
        counts = np.ascontiguousarray(spectra["n_neighbors"], np.int32)
        radii = np.ascontiguousarray(spectra.get("radius", [scales]), np.float64)
        self.sizes = np.empty(counts.shape, np.float32)
        self._balls = WeighedSpectra(values, self.sizes, np.empty(counts.shape), radii)
        self._copies, self._threads = copies, threads
        scatters = sampling_scatter(values.shape[2])
        widest_local = np.inf if at_least else LOCAL_SHARE * n_points
        self._conditions = Conditions(
            float(n_points), widest_local, NEIGHBOURING_BALLS, scatters, LEAST_EXTENT, 0
        )
        by_count = "radius" in spectra
        on_rows(partial(weigh, self._balls, counts, copies, by_count), len(counts), threads)

    def read(self, pools: Rows, terms: Floats = _NO_TERMS, imposed: int = 0) -> Arrays:
        """Read the first points, each from the average over its row of `pools`."""
        centres = Centres(pools, self.sizes[: len(pools)], terms, self._copies)
        conditions = self._conditions._replace(imposed=imposed)
        out = np.empty((len(Reading._fields), len(pools)))

        def read_rows(start: int, stop: int) -> None:
            read_centres(self._balls, centres, conditions, self._scratch(), out, start, stop)

        on_rows(read_rows, len(pools), self._threads)
        return dict(zip(Reading._fields, out, strict=True))

    def read_singly(self, imposed: int = 0) -> Arrays:
        """Read each point's own spectra."""
        return self.read(np.arange(len(self.sizes)).reshape(-1, 1), imposed=imposed)

    def read_together(self, rows: Rows, terms: Floats = _NO_TERMS, **conditions: Any) -> Average:
        """Read the average over scattered `rows`, with the `distance_terms` of any such points."""
        own_sizes = self.sizes[rows].mean(axis=0, keepdims=True)
        total = terms.sum(axis=0, keepdims=True)
        centre = Centres(rows.reshape(1, -1), own_sizes, total, self._copies)
        given = self._conditions._replace(standard=SCATTERED_BALLS, **conditions)
        scratch, out = self._scratch(), np.empty((len(Reading._fields), 1))
        read_centres(self._balls, centre, given, scratch, out, 0, 1)
        return Average(*scratch[:2], Reading(*out[:, 0].tolist()))

    def _scratch(self) -> tuple[Profile, Gaps, Floats]:
        shape = self._balls.eigenvalues.shape[1:]
        return Profile.allocate(*shape), Gaps.allocate(*shape), np.empty((shape[0], 3))


def on_rows(function: Callable[[int, int], None], count: int, threads: int) -> None:
    """Call `function(start, stop)` on threads, to cover `count` rows."""
    each(lambda span: function(*span), spans(count, ROWS_PER_TASK), threads)
