"""NumPy, Dask, pandas and xarray objects as input. Lazy ones stay lazy until a worker reads."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from msvd.errors import InputError
from msvd.interface import spans
from msvd_pipeline.readers import arrays
from msvd_pipeline.readers.table import Fields, Reader, ReadOptions, Table, distinct
from msvd_pipeline.readers.zarr_chunks import arrays_holding
from msvd_pipeline.readers.zarr_lazy import ChunkGuard

_MATRIX = "points"


@dataclass(kw_only=True)
class _ObjectTable(arrays.ArrayTable):
    variables: dict[str, xr.Variable]
    guard: ChunkGuard

    def reader(self, start: int, stop: int) -> Reader:
        edges = [start, stop]
        if not isinstance(self.starts, int):
            edges = [*(self.starts[i] for i in self.pieces(start, stop)), stop]
        blocks = [
            {name: self._block(name, *span) for name in self.variables}
            for span in itertools.pairwise(edges)
        ]
        return functools.partial(_read, blocks, self.packing)

    def require(self, names: Iterable[str]) -> None:
        self.guard.names |= arrays_holding(names, self.variables)

    def _block(self, name: str, start: int, stop: int) -> Any:
        """Some rows, without the data or the tasks of the others."""
        rows = self.variables[name][start:stop]
        if not rows.chunks:
            return self.guard.checked(name, rows)
        graph = rows.data.dask.cull(set(dask.core.flatten(rows.data.__dask_keys__())))
        tasks = self.guard.checked(name, dict(graph))
        return da.Array(tasks, rows.data.name, rows.chunks, meta=rows.data)


def _read(blocks: list[dict[str, Any]], packing: dict[str, Any], rows: int) -> Iterator[Fields]:
    for block in blocks:
        lazy = {name: values for name, values in block.items() if isinstance(values, da.Array)}
        block = block | _compute(lazy)
        for first, last in spans(len(next(iter(block.values()))), rows):
            fields: Fields = {}
            for name, values in block.items():
                fields |= arrays.as_fields(name, np.asarray(values[first:last]), packing[name])
            yield fields


def _compute(lazy: dict[str, da.Array]) -> dict[str, np.ndarray]:
    """Compute where we are, unless the data were persisted and so belong to the scheduler."""
    if not lazy:
        return {}
    from distributed import futures_of, get_worker, worker_client

    if not futures_of(list(lazy.values())):
        return dask.compute(lazy, scheduler="synchronous")[0]
    try:
        get_worker()
    except ValueError:
        return dask.compute(lazy)[0]
    with worker_client() as client:
        return client.compute(lazy).result()


def open_object(source: Any, options: ReadOptions) -> Table:
    label = f"<{type(source).__module__.partition('.')[0]}.{type(source).__name__}>".replace(
        "builtins.", ""
    )
    if isinstance(source, zarr.Array) and source.ndim and source.size:
        source = da.from_array(source, (source.chunks[0], *source.shape[1:]), name=False)
    if hasattr(source, "columns") and not isinstance(source, xr.Dataset | xr.DataArray):
        source = _frame_as_dataset(source, label)
    if not isinstance(source, xr.Dataset):
        source = _as_dataset(source, label)
        matrix = _MATRIX if source[_MATRIX].ndim == 2 else None
        options = dataclasses.replace(options, variable=matrix)
    return _dataset_table(source, label, options)


def _frame_as_dataset(frame: Any, label: str) -> xr.Dataset:
    if isinstance(frame, pd.DataFrame):
        columns = [column.to_numpy() for _, column in frame.items()]
    elif hasattr(frame, "map_partitions"):
        lengths = list(frame.map_partitions(len).compute())
        columns = [frame[name].to_dask_array(lengths) for name in frame.columns]
    else:
        raise InputError(f"{label} is not read. Pass a pandas or Dask DataFrame, or a file.")
    names = distinct(map(str, frame.columns))
    return xr.Dataset({name: ("row_", each) for name, each in zip(names, columns, strict=True)})


def _as_dataset(source: Any, label: str) -> xr.Dataset:
    if isinstance(source, da.Array) and np.isnan(source.shape).any():
        source = source.copy().compute_chunk_sizes()
    if not isinstance(source, xr.DataArray | da.Array | np.ndarray):
        try:
            source = da.from_array(source) if hasattr(source, "chunks") else np.asarray(source)
        except ValueError as error:
            raise InputError(f"{label} is not an array of points: {error}") from None
    is_matrix = source.ndim == 2 and source.shape[1] and source.dtype.kind in "biuf"
    if not is_matrix and not (source.ndim == 1 and source.dtype.names):
        raise InputError(
            f"{label} holds {source.dtype} in the shape {source.shape}. Pass a path, or real "
            "numbers in the shape (points, axes)."
        )
    array = source if isinstance(source, xr.DataArray) else xr.DataArray(source)
    return array.to_dataset(name=_MATRIX, promote_attrs=True)


def _dataset_table(dataset: xr.Dataset, label: str, options: ReadOptions) -> Table:
    if "point" in dataset.dims:
        dataset = dataset.transpose("point", ...)
    # An index that only counts the rows says nothing, and loading it would take 8 bytes a row.
    counters = [name for name, i in dataset.indexes.items() if isinstance(i, pd.RangeIndex)]
    stacked = [
        name for name in dataset.dims if isinstance(dataset.indexes.get(name), pd.MultiIndex)
    ]
    dataset = dataset.drop_vars(counters).reset_index(stacked)
    variables = {str(name): variable for name, variable in dataset.variables.items()}
    described = {
        name: arrays.Array(
            variable.shape,
            variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object),
            tuple(map(str, variable.dims)),
            variable.attrs,
        )
        for name, variable in variables.items()
    }
    paths = arrays.point_arrays(label, described, options)
    chosen = {name: variables[path].to_base_variable() for name, path in paths.items()}
    chunks = max(
        chosen.values(), key=lambda variable: (bool(variable.chunks), variable.size)
    ).chunks
    return _ObjectTable(
        **arrays.table_metadata(
            label, described, paths, dataset.attrs, options, variables.__getitem__
        ),
        format="array",
        starts=sorted({0, *itertools.accumulate(chunks[0][:-1])}) if chunks else 1,
        variables=chosen,
        guard=ChunkGuard(options.accept_missing_chunks),
    )
