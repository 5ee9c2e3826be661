"""Height features of a dataset's points: at once in memory, and as a task graph if it is lazy."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from msvd.chunk_bounds import chunk_boxes
from msvd.cloud import Floats
from msvd.errors import InputError, MsvdWarning
from msvd.heights.cells import extremes, merge_extremes
from msvd.heights.named import Height, describe_cells, measure_heights
from msvd.heights.relief import PATCH_BYTES, Relief, held_in_memory, map_relief
from msvd.kernels.parallel import available_cores, spans
from msvd.memory import workers_that_fit
from msvd.units import metres_in

Graph = dict[Any, tuple[Any, ...]]

_CLASSES = "classification"
_ROWS_AT_ONCE = 1 << 18
# Chunks share one relief up to this many rows, as each relief needs a wide margin.
_ROWS_PER_RELIEF = 1 << 21
_MERGED_TOGETHER = 16


def height_variables(
    ds: xr.Dataset, heights: dict[str, Height], n_rows: int | None = None
) -> dict[str, xr.Variable]:
    """One variable (point) for each feature, measured among the points of `ds`.

    With `n_rows`, only so many leading rows get values, and the others are their surroundings.
    """
    position = ds.variables.get("position")
    if position is None or position.sizes.get("axis") != 3 or "point" not in position.dims:
        raise InputError(
            "Heights need the positions of a 3-D cloud. Ask the whole result for them, and "
            "select points afterwards."
        )
    if n_rows is None:
        _warn_of_absent_points(ds)
    unit = {key: value for key, value in position.attrs.items() if key == "units"}
    cell = _cell_in(unit.get("units"))
    dtype = ds["eigenvalues"].dtype if "eigenvalues" in ds else np.dtype("float32")
    variables = {}
    for only_class in {height.only_class for height in heights.values()}:
        chosen = {name: h for name, h in heights.items() if h.only_class == only_class}
        measuring = _Measuring(list(chosen.values()), cell, dtype, n_rows)
        counted = None if only_class is None else _of_class(ds, only_class)
        compute = measuring.now if position.chunks is None else measuring.lazily
        values = compute(position, counted)[:n_rows]
        for i, (name, height) in enumerate(chosen.items()):
            attrs = {"long_name": height.long_name} | unit
            variables[name] = xr.Variable("point", values[:, i], attrs)
    return variables


def reach_in(units: str | None, heights: Iterable[Height]) -> float:
    """No point that is farther off along x or y bears on these heights."""
    return max((height.reach + 1 for height in heights), default=0) * _cell_in(units)


def _cell_in(units: str | None) -> float:
    return 1 / (metres_in(units) or 1)


def holds_core_points(ds: xr.Dataset) -> bool:
    """Whether a result was computed with `at` or `sample`, and so lacks most of its cloud."""
    record = json.loads(ds.attrs.get("msvd_run", "{}"))
    return bool(record.get("at") or record.get("settings", {}).get("sample"))


def _warn_of_absent_points(ds: xr.Dataset) -> None:
    record = json.loads(ds.attrs.get("msvd_run", "{}"))
    if holds_core_points(ds):
        held, remedy = "core points or a sample", "use a result of all its points"
    elif record.get("settings", {}).get("bounds"):
        held, remedy = "the points inside its bounds", "widen those by 120 m"
    elif "seams" in record and "n_results" not in record:
        held, remedy = "one file of a survey", "use the folder of results, or the job's own exports"
    else:
        return
    warnings.warn(
        f"This result holds only {held}, and heights are measured among those points. "
        f"For heights in the whole cloud, {remedy}.",
        MsvdWarning,
        stacklevel=5,
    )


def _of_class(ds: xr.Dataset, number: int) -> xr.Variable:
    if _CLASSES not in ds.variables:
        raise InputError(
            f"height_above_class_{number} needs the column {_CLASSES!r}, and the data has none. "
            "Use height_above_ground, which needs no classes."
        )
    return ds.variables[_CLASSES] == number


@dataclass(frozen=True)
class _Measuring:
    """The steps from positions to features. `cell` is in the unit of the positions."""

    heights: list[Height]
    cell: float
    dtype: np.dtype
    n_rows: int | None

    @property
    def reach(self) -> int:
        return max(height.reach for height in self.heights)

    def extremes(self, position: Floats, counted: np.ndarray | slice = slice(None)) -> Floats:
        return extremes(position[counted] / self.cell)

    def relief(self, own: Floats, around: Floats, threads: int = 1) -> Relief:
        describe = partial(describe_cells, self.heights)
        return map_relief(own, held_in_memory(around), self.reach, describe, threads)

    def features(self, position: Floats, relief: Relief) -> np.ndarray:
        points = position / self.cell
        values = measure_heights(self.heights, relief.at(points), points)
        return (self.cell * values).astype(self.dtype)

    def now(self, position: xr.Variable, counted: xr.Variable | None) -> np.ndarray:
        points = position.transpose("point", "axis").values
        parts = [slice(*span) for span in spans(len(points), _ROWS_AT_ONCE)] or [slice(0)]
        own = around = merge_extremes(self.extremes(points[part]) for part in parts)
        if counted is not None:
            around = self.extremes(points, counted.values)
        threads = workers_that_fit(available_cores(), 2 * PATCH_BYTES)
        relief = self.relief(own, around, threads)
        return np.concatenate([self.features(points[part], relief) for part in parts])

    def lazily(self, position: xr.Variable, counted: xr.Variable | None) -> Any:
        import dask.array as da
        from dask.base import tokenize
        from dask.highlevelgraph import HighLevelGraph

        array = position.transpose("point", "axis").data.rechunk({1: -1})
        sizes = array.chunks[0]
        masks = [] if counted is None else [da.asarray(counted.data).rechunk((sizes,))]
        described = [height.long_name for height in self.heights], self.cell, self.dtype
        name = f"heights-{tokenize(array, masks, described, self.n_rows)}"
        chunks = range(len(sizes))
        own = around = f"extremes-{name}"
        graph: Graph = {(own, i): (self.extremes, (array.name, i, 0)) for i in chunks}
        for mask in masks:
            around = f"class-{own}"
            graph |= {(around, i): (*graph[own, i], (mask.name, i)) for i in chunks}
        boxes, margin = chunk_boxes(position, len(sizes)), (self.reach + 1) * self.cell
        if self.n_rows is not None:
            sizes = sizes[: np.cumsum(sizes).searchsorted(self.n_rows) + 1]
        for number, (near, group) in enumerate(_sharing_a_relief(sizes, *boxes, margin).items()):
            parts = [(own, i) for i in group], [(around, i) for i in near]
            relief = (f"relief-{name}", number)
            graph[relief] = (self.relief, *(_add_merging(graph, keys) for keys in parts))
            graph |= {(name, i, 0): (self.features, (array.name, i, 0), relief) for i in group}
        layers = HighLevelGraph.from_collections(name, graph, [array, *masks])
        return da.Array(layers, name, (sizes, (len(self.heights),)), self.dtype)


def _sharing_a_relief(
    sizes: tuple[int, ...], lower: Floats, upper: Floats, margin: float
) -> dict[tuple[int, ...], list[int]]:
    """Groups of chunks, each under the chunks whose boxes come within `margin` of it in plan."""
    groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
    numbers = np.cumsum(sizes) // _ROWS_PER_RELIEF
    lower, upper = lower[:, :2], upper[:, :2]
    for chunks in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(numbers)) + 1):
        starts, stops = lower[chunks, None] - margin, upper[chunks, None] + margin
        near = np.nonzero(((lower <= stops) & (upper >= starts)).all(axis=2))[1]
        groups[tuple(np.union1d(near, chunks).tolist())] += chunks.tolist()
    return groups


def _add_merging(graph: Graph, keys: list[Any]) -> Any:
    """Add tasks that merge the extremes under these keys, and return the key of the last."""
    from dask.base import tokenize

    while len(keys) > 1:
        parts = [keys[start:stop] for start, stop in spans(len(keys), _MERGED_TOGETHER)]
        keys = [f"merge-{tokenize(part)}" for part in parts]
        graph |= {key: (merge_extremes, part) for key, part in zip(keys, parts, strict=True)}
    return keys[0]
