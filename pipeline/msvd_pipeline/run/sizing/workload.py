"""A run's opened inputs, and what their points and results cost in bytes and seconds."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from msvd.classifier import Model
from msvd.errors import InputError
from msvd.heights.relief import PATCH_BYTES
from msvd.interface import (
    LADDER_COUNTS,
    LADDER_STEPS,
    LARGEST_COUNT,
    MOST_AXES_UNPOOLED,
    MOST_CUT_AXES,
    MOST_LANE_ROWS,
    POOL,
    STATION,
    Method,
    fitting_bytes,
    linkings,
    result_bytes,
)
from msvd.variables import CLOUD_SCALE, VARIABLES, input_name
from msvd_pipeline import readers
from msvd_pipeline.config import Settings
from msvd_pipeline.readers import Inputs, ReadOptions
from msvd_pipeline.readers.opening import open_table
from msvd_pipeline.run.executors import ClusterExecutor
from msvd_pipeline.run.models import model_for
from msvd_pipeline.run.per_file import ask_each, without_errors
from msvd_pipeline.run.region import Region, open_region
from msvd_pipeline.storage.locations import is_url
from msvd_pipeline.storage.retries import retrying

if TYPE_CHECKING:
    from distributed import Client

# To screen one coordinate of one pair of points.
_PAIR_SECONDS = 1.2e-11
# An approximate search visits about so many points.
_VISITED = 50_000
_LONG_SECONDS = 3600
_LEAST_TEXT_BYTES = 256
# Of a centre's links, and of the tables of its surroundings.
_LINKING_BYTES = 1200
# What a model's features take for one centre.
_FEATURE_BYTES = 500
# Text is measured in this many rows, at each of this many places.
_TEXT_ROWS, _TEXT_PLACES = 256, 16
# Formats whose chunks are decoded whole, however few of their rows are asked for.
_CHUNKED = ("Zarr", "HDF5", "NetCDF", "PCD", "array")


@dataclass(frozen=True)
class Workload:
    """The `method` at `n_centres` of the `centres`, which are often the `cloud` itself."""

    cloud: Inputs
    centres: Inputs
    n_centres: int
    method: Method
    #: With `bounds`, the part of the input that is needed.
    region: Region | None = None
    #: In the cloud's unit.
    model: Model | None = None
    #: Where a model's features are computed, the columns that they read.
    attributes: tuple[str, ...] | None = None

    def with_model(self, settings: Settings) -> Self:
        """The same work with the settings' model and its scales, if they name one."""
        if settings.model is None:
            return self
        model = model_for(settings.model, self.cloud, self.centres)
        method = model.features.method(self.method)
        return replace(self, method=method, model=model, attributes=model.features.attributes)

    @property
    def height_reach(self) -> float:
        """How far in plan, and at any height, a model looks for the ground."""
        return self.model.features.height_reach if self.model else 0

    @property
    def file_rows(self) -> list[int]:
        """The rows of each file of the whole input."""
        return self.region.counts if self.region else [each.n_rows for each in self.cloud.sources]

    def check_usable(self, n_valid: int, where: str | None) -> None:
        """Refuse a cloud with too few points that are finite and pass the filter."""
        if not n_valid and where:
            raise InputError(f"No point passes the filter '{where}'. Check --where.")
        self.method.check_cloud(n_valid, self.n_axes)

    @property
    def n_rows(self) -> int:
        return self.cloud.n_rows

    @property
    def n_axes(self) -> int:
        return len(self.cloud.axes)

    @cached_property
    def row_bytes(self) -> int:
        """Of one row of the input, with its number and its other columns."""
        return 8 * self.n_axes + 9 + max(map(sum, self._column_bytes))

    @cached_property
    def value_bytes(self) -> int:
        """Of one centre's results."""
        return result_bytes(self.n_axes, self.method) + 24 * (self.model is not None)

    @property
    def widest_bytes(self) -> int:
        """No variable of the output takes more for one row."""
        return max(self.value_bytes, 8 * self.n_axes, *self._column_bytes[-1])

    @property
    def centre_bytes(self) -> int:
        """Of one centre on its way through a task: as made, as sorted, and as sent."""
        extra = _LINKING_BYTES * self.linked + _FEATURE_BYTES * (self.attributes is not None)
        return 3 * (self.row_bytes + self.value_bytes) + extra

    @property
    def has_few_centres(self) -> bool:
        """In many axes, whether the tiles of the cloud are only searched, and never measured."""
        few = self.n_centres * POOL <= self.n_rows
        return few and self.n_axes > MOST_CUT_AXES and not self.linked

    @property
    def tile_bytes(self) -> int:
        """Of one point of a tile, while that is built or measured."""
        return 5 * self.row_bytes if self.has_few_centres else self.centre_bytes

    @property
    def linked(self) -> bool:
        """Whether the points are linked into parts, for segments or the sides of surfaces."""
        return bool(linkings(self.method))

    @property
    def columns_meet_values(self) -> bool:
        """Whether stations turn the normals, or a column's name depends on what is computed."""
        columns, taken = self.centres.columns, {*VARIABLES, *CLOUD_SCALE}
        renamed = any(input_name(name, taken) != input_name(name) for name in columns)
        return renamed or self.method.faces_stations(self.n_axes, STATION in columns)

    @property
    def index_bytes(self) -> int:
        """Of one point while it is loaded and indexed."""
        return 24 * self.n_axes + 120

    @property
    def pooled(self) -> bool:
        """Whether each centre also needs the spectra of its nearest points."""
        return self.method.estimate and self.n_axes > MOST_AXES_UNPOOLED

    @property
    def member_bytes(self) -> int:
        """Of what a pool needs to know of one of its points: position, spectra and distances."""
        spectrum = self.n_axes * np.dtype(self.method.dtype).itemsize + 20
        return self._n_scales * spectrum + 8 * (self.n_axes + POOL)

    def scratch_bytes(self, n_centres: int) -> int:
        """Of this many centres while they are being measured together."""
        if not (self.method.estimate or self.linked):
            return n_centres * (16 * self.n_axes + 64)
        # At worst, no two pools overlap.
        members = min(POOL * n_centres, self.n_rows) * self.pooled
        member = 2 * self.member_bytes + 32 * self.n_axes
        fitting = fitting_bytes(n_centres, self.n_rows, self.n_axes)
        return n_centres * (self.value_bytes + 500) + max(members * member, fitting)

    @property
    def solver_bytes(self) -> int:
        """Of the matrices that one thread decomposes side by side."""
        method = self.method
        count = self.n_rows if method.radii else min(self.n_rows, 2 * self.largest_count)
        order = min(self.n_axes, count)
        vectors = method.vectors or method.estimate
        return 32 * (self._n_scales + 1) * order**2 + 256 * order * self.n_axes * vectors

    @property
    def widest_ball_bytes(self) -> int:
        """Of the candidates for the widest ball that the estimate of the whole cloud asks about."""
        screened = self.method.estimate and self.n_axes > MOST_CUT_AXES
        return 9 * self.n_axes * self._widest_count * screened

    @property
    def whole_bytes(self) -> int:
        """Of that estimate, beside the points that it holds if there is room."""
        order = min(self.n_axes, self._widest_count) * (self.widest_ball_bytes > 0)
        return self.widest_ball_bytes + max(256 * min(order, MOST_LANE_ROWS) ** 2, 48 * order**2)

    @property
    def _widest_count(self) -> int:
        return min(LARGEST_COUNT, self.n_rows // 4)

    @property
    def ground_bytes(self) -> int:
        """Of finding the ground about a tile, for a model. The cloud is no longer held by then."""
        has_heights = self.attributes is not None and self.n_axes == 3
        return min(PATCH_BYTES, _FEATURE_BYTES * self.n_rows) * has_heights

    @property
    def centre_seconds(self) -> float:
        """Roughly the time that one core spends on one centre."""
        method = self.method
        order = min(self.n_axes, self.largest_count)
        solving = 0.06 if self.n_axes <= 3 else (0.09 + 0.002 * order) * self.n_axes
        searching = 0.5
        if self.n_axes > MOST_CUT_AXES:
            solving = 0.08 * order + 4e-6 * order * self.largest_count * (self.n_axes + 2 * order)
            searching = 1e6 * self._search_seconds + 0.05 * self.largest_count
        # In 3-D an estimate takes about 7 plain runs, and linking measures each point twice more.
        estimate = 7 if self.n_axes <= 3 else 3
        runs = (estimate if method.estimate else 1) + 2 * estimate * self.linked
        labelling = 30 * method.segment + 4 * (self.model is not None)
        return 1e-6 * ((self._n_scales * solving + searching) * runs + labelling)

    @property
    def n_measured(self) -> int:
        """The centres, and the other points of their pools."""
        return max(self.n_centres, min(self.n_centres * POOL, self.n_rows) * self.pooled)

    def recall_advice(self, threads: int) -> str | None:
        """Name `recall` where an exact search would take over an hour."""
        seconds = self.n_measured * self._search_seconds * (1 + self.method.estimate) / threads
        if self.method.recall or self.n_axes <= MOST_CUT_AXES or seconds <= _LONG_SECONDS:
            return None
        return (
            f"Unless the points lie near a shape of few dimensions, an exact search takes about "
            f"{seconds / 3600:,.1f} hours on {threads} core{'s' * (threads > 1)}. --recall 0.95 "
            "allows an approximate one, which is far faster; --sample computes fewer points."
        )

    @property
    def _search_seconds(self) -> float:
        """To screen the cloud for one centre."""
        visited = self.n_rows if self.method.recall in (None, 1) else min(self.n_rows, _VISITED)
        return _PAIR_SECONDS * visited * self.n_axes

    @property
    def largest_count(self) -> int:
        """The most neighbours asked for, or a usual number where radii decide."""
        return (self.method.neighbors or LADDER_COUNTS)[-1]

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
        return len(self.method.scales) or LADDER_STEPS

    @cached_property
    def _column_bytes(self) -> list[list[int]]:
        """Of each other column in one row: of the cloud and, if they are others, the centres."""
        return [_column_bytes(inputs) for inputs in dict.fromkeys([self.cloud, self.centres])]


class _StoringWorkload(Workload):
    """Points that are stored without being measured."""

    value_bytes = solver_bytes = 0
    centre_seconds = 2e-7


def open_for_measuring(
    settings: Settings, margin: float = 0, client: Client | None = None
) -> Workload:
    """With `bounds`, points are needed up to `margin` from the box, or else up to a guess."""
    method, options, region = settings.method(), settings.read_options(), None
    if settings.bounds:
        cloud, region = open_region(settings, method, margin)
    else:
        cloud = _open(settings.input, options, client)
    centres = cloud
    method.check_cloud(sum(region.counts) if region else cloud.n_rows, len(cloud.axes))
    method = replace(method, viewpoint=cloud.locate(method.viewpoint))
    if settings.at is not None:
        centres = retrying(lambda: readers.open_centres(settings.at, cloud, options), "at")
    method.faces_stations(len(cloud.axes), STATION in centres.columns)
    n_centres = min(centres.n_rows, settings.sample or centres.n_rows)
    return Workload(cloud, centres, n_centres, method, region).with_model(settings)


def open_for_storing(
    settings: Settings, _margin: float = 0, client: Client | None = None
) -> Workload:
    options = replace(settings.read_options(), keep_withheld=True)
    cloud = _open(settings.input, options, client)
    return _StoringWorkload(cloud, cloud, cloud.n_rows, Method())


def _open(source: Any, options: ReadOptions, client: Client | None) -> Inputs:
    if not isinstance(source, list):
        return retrying(lambda: readers.open_inputs(source, options), "the input")
    files = retrying(lambda: readers.expand(source), "the input")
    executor = ClusterExecutor(client) if client else None
    task = partial(open_table, options=options)
    tables = without_errors(ask_each(executor, "open", task, files, is_url(files[0])))
    return retrying(lambda: Inputs(tables, options), "the input")


def _column_bytes(inputs: Inputs) -> list[int]:
    cells = {name: column.dtype.itemsize for name, column in inputs.columns.items()}
    if text := [name for name, column in inputs.columns.items() if column.dtype.kind == "T"]:
        cells |= retrying(lambda: _text_bytes(inputs, text), "the input")
    return [math.prod(inputs.columns[name].shape) * size for name, size in cells.items()]


def _text_bytes(inputs: Inputs, names: list[str]) -> dict[str, int]:
    """The memory for a cell of each of these columns, where in the input they are longest."""
    parts = inputs.parts(max(inputs.n_rows // _TEXT_PLACES, _TEXT_ROWS))
    sizes = dict.fromkeys(names, _LEAST_TEXT_BYTES)
    for part in parts[:: -(-len(parts) // _TEXT_PLACES)]:
        columns = next(part.batches(_TEXT_ROWS)).columns
        for name in names:
            cells = columns[name].ravel().tolist()
            # A task holds text three times: as it was read, as Python's strings, and in an array.
            sizes[name] = max(sizes[name], 3 * len("".join(cells).encode()) // max(len(cells), 1))
    return sizes


def _largest_chunk(inputs: Inputs, part_rows: int) -> int:
    ends = list(accumulate(source.n_rows for source in inputs.sources))
    return max(
        part.n_rows * (inputs.sources[bisect_right(ends, part.start)].format in _CHUNKED)
        for part in inputs.parts(part_rows)
    )
