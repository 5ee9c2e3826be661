"""What a run's points and results cost in bytes and seconds, judged from metadata."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from msvd.dimension import tangent_size
from msvd.dimension.points import MOST_AXES_UNPOOLED, POOL
from msvd.kernels.search import sweep_bytes
from msvd.kernels.tree import MAX_KEYS
from msvd.method import Method
from msvd.outputs import allocate_results
from msvd.scales import LADDER_COUNTS, LADDER_STEPS
from msvd_pipeline.readers import Inputs

_TEXT_BYTES = 256
# Formats whose chunks are decoded whole, however few of their rows are asked for.
_CHUNKED = ("Zarr", "HDF5", "NetCDF", "Parquet", "PCD", "array")


@dataclass(frozen=True)
class Workload:
    """With no method, the points are only stored."""

    cloud: Inputs
    centres: Inputs
    n_centres: int
    method: Method | None

    @property
    def n_rows(self) -> int:
        return self.cloud.n_rows

    @property
    def n_axes(self) -> int:
        return len(self.cloud.axes)

    @cached_property
    def row_bytes(self) -> int:
        """Of one row of the input, with its number and its other columns."""
        return 8 * self.n_axes + 9 + max(map(_column_bytes, (self.cloud, self.centres)))

    @cached_property
    def value_bytes(self) -> int:
        """Of one centre's results."""
        if (method := self.method) is None:
            return 0
        if not method.scales:
            method = replace(method, radii=tuple(range(1, LADDER_STEPS + 1)))
        spectra = sum(array.nbytes for array in allocate_results(1, self.n_axes, method))
        estimates = method.estimate * (12 + self.n_axes * tangent_size(self.n_axes, method))
        return spectra + estimates * np.dtype(method.dtype).itemsize

    @property
    def centre_bytes(self) -> int:
        """Of one centre on its way through a task: as made, as sorted, and as sent."""
        return 3 * (self.row_bytes + self.value_bytes)

    @property
    def index_bytes(self) -> int:
        """Of one point while it is loaded and indexed."""
        return 24 * self.n_axes + 120

    @property
    def pooled(self) -> bool:
        """Whether each centre also needs the spectra of its nearest points."""
        return bool(self.method and self.method.estimate) and self.n_axes > MOST_AXES_UNPOOLED

    @property
    def member_bytes(self) -> int:
        """Of what a pool needs to know of one of its points: position, spectra and distances."""
        assert self.method is not None
        spectrum = self.n_axes * np.dtype(self.method.dtype).itemsize + 20
        return self._n_scales * spectrum + 8 * (self.n_axes + POOL)

    def scratch_bytes(self, n_centres: int) -> int:
        """Of this many centres while they are being measured together."""
        if self.method is None or not self.method.estimate:
            return n_centres * (16 * self.n_axes + 64)
        # At worst, no two pools overlap.
        members = min(POOL * n_centres, self.n_rows) * self.pooled
        member = 2 * self.member_bytes + 32 * self.n_axes
        return n_centres * (self.value_bytes + 1000) + members * member

    @property
    def solver_bytes(self) -> int:
        """Of one thread's neighbour lists, and the matrices that it decomposes side by side."""
        if (method := self.method) is None:
            return 0
        count = self.n_rows if method.radii else min(self.n_rows, 2 * self.largest_count)
        order = min(self.n_axes, count)
        vectors = method.vectors or method.estimate
        lists = sweep_bytes(self.n_rows, self.n_axes)
        return lists + 32 * (self._n_scales + 1) * order**2 + 256 * order * self.n_axes * vectors

    @property
    def centre_seconds(self) -> float:
        """Roughly the time that one core spends on one centre."""
        if (method := self.method) is None:
            return 2e-7
        order = min(self.n_axes, self.largest_count)
        solving = 0.06 if self.n_axes <= 3 else (0.09 + 0.002 * order) * self.n_axes
        searching = 2e-5 * self.n_rows * self.n_axes if self.n_axes > MAX_KEYS else 0.5
        return 1e-6 * (self._n_scales * solving + searching) * (1 + method.estimate)

    @property
    def largest_count(self) -> int:
        """The most neighbours asked for, or a usual number where radii decide."""
        return ((self.method and self.method.neighbors) or LADDER_COUNTS)[-1]

    @property
    def output_bytes(self) -> int:
        """Before compression."""
        return self.n_centres * (self.row_bytes + self.value_bytes)

    def reading_bytes(self, part_rows: int) -> int:
        """Of a task that reads this many rows at a time, or one chunk where that is more."""
        chunk = max(_largest_chunk(inputs, part_rows) for inputs in {self.cloud, self.centres})
        return self.row_bytes * max(8 * min(part_rows, self.n_rows), 3 * chunk)

    @property
    def _n_scales(self) -> int:
        return (len(self.method.scales) or LADDER_STEPS) if self.method else 0


def _column_bytes(inputs: Inputs) -> int:
    return sum(
        math.prod(shape) * (_TEXT_BYTES if dtype.kind == "T" else dtype.itemsize)
        for dtype, shape in ((column.dtype, column.shape) for column in inputs.columns.values())
    )


def _largest_chunk(inputs: Inputs, part_rows: int) -> int:
    ends = list(accumulate(source.n_rows for source in inputs.sources))
    return max(
        part.n_rows * (inputs.sources[bisect_right(ends, part.start)].format in _CHUNKED)
        for part in inputs.parts(part_rows)
    )
