"""Several results as one lazy dataset. Each is opened only when some of its rows are read."""

from __future__ import annotations

import functools
import hashlib
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numcodecs import Blosc
from xarray.backends import BackendArray
from xarray.core import indexing

from msvd.errors import MsvdWarning
from msvd.interface import with_point_index
from msvd.queries import with_chunk_bounds
from msvd_pipeline.readers.zarr_chunks import DamagedChunkError
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store import reading
from msvd_pipeline.store.encoding import chunk_key, is_sound
from msvd_pipeline.store.finding import side_by_side
from msvd_pipeline.store.merging import Results, merged_attributes
from msvd_pipeline.store.metadata import BOUNDS, RECORD, Root

_SOURCE_ATTRIBUTES = {"long_name": "number of the row's file in the attribute inputs", "units": "1"}


class _JoinedResult(NamedTuple):
    url: str
    #: Tells this result from one that replaces it.
    version: str
    #: For each of its files: the number, and the first row here and in the whole.
    files: np.ndarray

    def read(self, name: str, key: tuple[Any, ...]) -> np.ndarray | None:
        ds = _opened(self.url, self.version)
        if name not in ("row", "source"):
            stored = ds.variables.get(_stored_names(ds).get(name, ""))
            return None if stored is None else stored[key].values
        rows = ds.variables["row"][key].values
        number, own, whole = self.files[np.searchsorted(self.files[:, 1], rows, "right") - 1].T
        return number if name == "source" else rows - own + whole


@dataclass(eq=False)
class _Joined(BackendArray):
    """One variable of all members. Where a member lacks it, its values are unknown."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    members: list[_JoinedResult]
    edges: np.ndarray

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        chosen, *rest = key
        is_run = isinstance(chosen, slice)
        rows = np.arange(*chosen.indices(self.shape[0])) if is_run else np.atleast_1d(chosen)
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        cuts = np.searchsorted(rows, self.edges)  # xarray asks for ascending rows
        for i in np.flatnonzero(np.diff(cuts)):
            own = rows[cuts[i] : cuts[i + 1]] - self.edges[i]
            found = self.members[i].read(
                self.name, (slice(own[0], own[-1] + 1, chosen.step) if is_run else own,)
            )
            unknown = {"T": "", "O": "", "M": "NaT", "m": "NaT"}.get(self.dtype.kind, np.nan)
            values[cuts[i] : cuts[i + 1]] = unknown if found is None else found
        first = slice(None) if is_run or np.ndim(chosen) else 0
        dims = [f"d{i}" for i in range(values.ndim)]
        return xr.Variable(dims, values)[(first, *rest)].values


def join(
    results: Results, record: dict[str, Any], numbers: list[list[int]], dask: bool
) -> xr.Dataset:
    """`numbers` are, for each result, those of its files among the record's inputs."""
    counts = np.array([file["rows"] for file in record["inputs"]])
    firsts = np.cumsum(counts) - counts
    members = [
        _JoinedResult(
            folder.url,
            _version(root.attributes),
            np.column_stack([own, np.cumsum(counts[own]) - counts[own], firsts[own]]),
        )
        for (folder, root), own in zip(results, numbers, strict=True)
    ]
    edges = np.cumsum([0, *(root.members["row"]["shape"][0] for _, root in results)])
    # Results with the same arrays need only one of them opened, to learn types and attributes.
    layouts = {_layout(root): member for (_, root), member in zip(results, members, strict=True)}
    models = [_opened(member.url, member.version) for member in layouts.values()]
    variables = {}
    for name, model in _point_variables(models).items():
        lazy = _Joined(name, (int(edges[-1]), *model.shape[1:]), model.dtype, members, edges)
        data = indexing.LazilyIndexedArray(lazy)
        variables[name] = xr.Variable(model.dims, data, model.attrs)
    fixed = {n: c.variable for n, c in models[0].coords.items() if "point" not in c.dims}
    used = {dim for variable in variables.values() for dim in variable.dims}
    coords = {name: each for name, each in fixed.items() if used.issuperset(each.dims)}
    ds = xr.Dataset(variables, coords, merged_attributes(results, record, numbers))
    ds = with_point_index(ds.set_coords(["position", "row", "source"]))
    if not dask:
        return ds
    sizes = [_chunk_sizes(root) for _, root in results]
    token = _version({RECORD: repr([(member.url, member.version) for member in members])})
    ds = ds.chunk({"point": tuple(size for own in sizes for size in own)}, token=token)
    boxes = side_by_side(lambda pair: _chunk_boxes(pair[0], pair[1], ds.sizes["axis"]), results)
    return with_chunk_bounds(ds, *np.concatenate(boxes, axis=1))


def _version(attributes: dict[Any, Any]) -> str:
    return hashlib.sha256(attributes.get(RECORD, "").encode()).hexdigest()[:32]


@functools.lru_cache(maxsize=32)
def _opened(url: str, version: str) -> xr.Dataset:
    ds = reading.open_result(url, dask=False)
    if _version(ds.attrs) != version:
        raise DamagedChunkError(
            f"{Folder(url)} has been replaced since it was opened. Open it again."
        )
    return ds


def _stored_names(ds: xr.Dataset) -> dict[str, str]:
    """The variables with a value for each point. An input's own `source` makes way for ours."""
    return {
        "input_source" if name == "source" and "input_column" in each.attrs else str(name): str(
            name
        )
        for name, each in ds.variables.items()
        if each.dims[:1] == ("point",) and name != "point"
    }


def _layout(root: Root) -> str:
    arrays = {name: each for name, each in root.members.items() if "dimension_names" in each}
    return repr(
        [
            (name, each["data_type"], each["shape"][1:])
            for name, each in sorted(arrays.items())
            if (each["dimension_names"] or [])[:1] == ["point"]
        ]
    )


def _point_variables(models: list[xr.Dataset]) -> dict[str, xr.Variable]:
    """Each without rows, in a type that holds the values of all results and marks their gaps."""
    found: dict[str, list[xr.Variable]] = {}
    for ds in models:
        for name, stored in _stored_names(ds).items():
            found.setdefault(name, []).append(ds.variables[stored])
    variables = {}
    for name, (first, *others) in found.items():
        dtypes = {each.dtype for each in (first, *others)}
        is_numeric = all(dtype.kind in "biuf" for dtype in dtypes)
        if any(each.shape[1:] != first.shape[1:] for each in others) or (
            len(dtypes) > 1 and not is_numeric
        ):
            message = f"Left out {name}, whose shape or kind differs between the results."
            warnings.warn(message, MsvdWarning, stacklevel=2)
            continue
        gaps = [np.float32] if is_numeric and 1 + len(others) < len(models) else []
        empty = np.empty((0, *first.shape[1:]), np.result_type(*dtypes, *gaps))
        variables[name] = xr.Variable(first.dims, empty, first.attrs)
    return variables | {"source": xr.Variable("point", np.empty(0, np.int32), _SOURCE_ATTRIBUTES)}


def _chunk_sizes(root: Root) -> list[int]:
    position = root.members["position"]
    n_rows, size = position["shape"][0], position["chunk_grid"]["configuration"]["chunk_shape"][0]
    return [min(size, n_rows - start) for start in range(0, n_rows, size)]


def _chunk_boxes(folder: Folder, root: Root, n_axes: int) -> np.ndarray:
    """(corner, chunk, axis). An axis that the store does not bound is left open."""
    shape = root.members[BOUNDS]["shape"]
    boxes = np.empty((2, shape[1], n_axes))
    boxes[0], boxes[1] = -np.inf, np.inf
    try:
        stored = np.frombuffer(folder.read(chunk_key(BOUNDS, 0, 3)), np.uint8)
    except FileNotFoundError:
        return boxes
    if is_sound(stored):
        known = np.frombuffer(Blosc().decode(stored[:-4]), "<f8").reshape(shape)
        boxes[..., : shape[2]] = np.where(known[0] <= known[1], known, np.nan)
    return boxes
