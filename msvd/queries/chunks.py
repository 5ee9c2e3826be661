"""Walking the rows of a result chunk by chunk, whether it is lazy or in memory."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from msvd.chunk_bounds import chunk_boxes
from msvd.errors import InputError
from msvd.features.datasets import AXES

_ROWS_IN_MEMORY = 1 << 18
# Answers are gathered for about this many rows at a time, which bounds their memory.
_ROWS_AT_ONCE = 1 << 22


class Chunks:
    """The positions of a result, cut into runs of rows, with a box around each."""

    def __init__(self, ds: xr.Dataset) -> None:
        position = _position(ds)
        self.position = position.transpose("point", "axis")
        self.units = {key: value for key, value in position.attrs.items() if key == "units"}
        n_points, self.n_axes = self.position.shape
        if self.position.chunks is None:
            self._edges = np.append(np.arange(0, n_points, _ROWS_IN_MEMORY), n_points)
        else:
            self._edges = np.cumsum((0, *self.position.chunks[0]))
        self.lower, self.upper = chunk_boxes(position, len(self._edges) - 1)

    def map[T](
        self, task: Callable[..., T], wanted: Sequence[int] | np.ndarray, *others: xr.Variable
    ) -> Iterator[tuple[int, T]]:
        """For each wanted chunk, its first row and `task(positions, *others' rows)`."""
        variables = [self.position, *(other.transpose("point", ...) for other in others)]
        if all(variable.chunks is None for variable in variables):
            for chunk in wanted:
                start, stop = self._edges[chunk : chunk + 2]
                yield int(start), task(*(variable[start:stop].values for variable in variables))
        elif len(wanted):
            yield from self._map_lazily(task, np.asarray(wanted), variables)

    def _map_lazily[T](
        self, task: Callable[..., T], wanted: np.ndarray, variables: list[xr.Variable]
    ) -> Iterator[tuple[int, T]]:
        import dask.array as da

        sizes = np.diff(self._edges)
        rows: dict[Any, Any] = {"point": tuple(sizes.tolist())}
        arrays = [v.chunk(dict.fromkeys(v.dims, -1) | rows).data for v in variables]
        batch = np.cumsum(sizes[wanted]) // _ROWS_AT_ONCE
        cuts = [0, *(np.flatnonzero(np.diff(batch)) + 1), len(wanted)]
        # One answer per chunk, boxed so that Dask can treat the answers as an array.
        indexed = [(a, (0, *range(10 * i + 1, 10 * i + a.ndim))) for i, a in enumerate(arrays)]
        answers = da.blockwise(
            _boxed,
            (0,),
            *(task, None),
            *(item for pair in indexed for item in pair),
            concatenate=True,
            adjust_chunks={0: 1},
            meta=np.empty(0, object),
        )
        for first, last in pairwise(cuts):
            chunks = wanted[first:last]
            yield from zip(
                self._edges[chunks].tolist(), answers.blocks[chunks].compute(), strict=True
            )


def _position(ds: xr.Dataset) -> xr.Variable:
    position = ds.variables.get("position")
    # Features carry their positions as x, y and z.
    if position is None and (columns := [ds.variables[name] for name in AXES if name in ds.coords]):
        position = xr.Variable.concat(columns, "axis")
    if position is None or set(position.dims) != {"point", "axis"}:
        raise InputError(
            "Spatial queries need the coordinate position(point, axis) of a result. To keep it, "
            "select points with a list or a slice, and name it when selecting variables."
        )
    return position


def _boxed(task: Callable[..., Any], *blocks: np.ndarray) -> np.ndarray:
    box = np.empty(1, object)
    box[0] = task(*blocks)
    return box
