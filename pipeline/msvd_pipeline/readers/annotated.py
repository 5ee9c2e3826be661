"""AnnData, as .h5ad or Zarr: the points are `X` or another matrix, and `obs` gives the columns."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import zarr

from msvd.errors import InputError
from msvd_pipeline.readers.access import open_file, parsing
from msvd_pipeline.readers.bundles import bundle_table
from msvd_pipeline.readers.files import suffixes
from msvd_pipeline.readers.sparse import StoredSparse
from msvd_pipeline.readers.table import (
    Column,
    Fields,
    Reader,
    ReadOptions,
    Table,
    carried_fields,
    distinct,
    import_extra,
)
from msvd_pipeline.readers.zarr_chunks import CheckedArray
from msvd_pipeline.readers.zarr_store import InputStore
from msvd_pipeline.storage.locations import redact

_FORMAT = "AnnData"
_HOMES = ("", "obsm/", "layers/")


@dataclass(kw_only=True)
class _AnnotatedTable(Table):
    points: Table
    obs: Fields

    def reader(self, start: int, stop: int) -> Reader:
        obs = {name: values[start:stop] for name, values in self.obs.items()}
        return functools.partial(_read, self.points.reader(start, stop), obs)


def _read(points: Reader, obs: Fields, rows: int) -> Iterator[Fields]:
    start = 0
    for fields in points(rows):
        span = slice(start, start := start + len(next(iter(fields.values()))))
        yield fields | {name: values[span] for name, values in obs.items()}


def open_table(location: str, options: ReadOptions) -> Table:
    label = redact(location)
    with _open_root(location) as root:
        path = _find_matrix(root, (options.variable or "X").strip("/"), label)
        obs = import_extra("anndata.io", "anndata", label).read_elem(root["obs"])
    name = path.rpartition("/")[2]
    opener = functools.partial(_open_matrix, path, options.accept_missing_chunks)
    chosen = dataclasses.replace(options, variable=name)
    points = bundle_table(location, _FORMAT, opener, chosen, splits=True)
    if len(obs) != points.n_rows:
        raise InputError(f"{label}: {path} has {points.n_rows} rows, but obs has {len(obs)}.")
    names = distinct([name, obs.index.name or "obs_name", *map(str, obs.columns)])[1:]
    columns = dict(zip(names, map(_plain, [obs.index, *(obs[n] for n in obs)]), strict=True))
    types = carried_fields(label, {n: Column(values.dtype) for n, values in columns.items()})
    return _AnnotatedTable(
        label=label,
        format=_FORMAT,
        n_rows=points.n_rows,
        fields=points.fields | types,
        matrix=name,
        starts=points.starts,
        points=points,
        obs={n: columns[n] for n in types},
    )


def _find_matrix(root: Any, wanted: str, label: str) -> str:
    for path in (home + wanted for home in _HOMES):
        kind = root[path].attrs.get("encoding-type", "array") if path in root else None
        if kind in ("array", "csr_matrix", "csc_matrix"):
            return path
    known = [home + name for home in _HOMES[1:] if home[:-1] in root for name in root[home[:-1]]]
    raise InputError(
        f"{label} has no matrix {wanted!r}. "
        f"Give --variable one of: {', '.join(['X'] * ('X' in root) + sorted(known))}."
    )


def _plain(values: pd.Series | pd.Index) -> np.ndarray:
    """Categories become their values, and gaps among numbers NaN."""
    plain = pd.Series(np.asarray(values, object if values.hasnans else None))
    if values.hasnans and pd.api.types.infer_dtype(plain) in ("integer", "floating", "boolean"):
        return plain.to_numpy(float, na_value=np.nan)
    return plain.to_numpy()


@contextmanager
def _open_root(location: str) -> Iterator[Any]:
    if suffixes(location)[0] == ".h5ad":
        h5py = import_extra("h5py", "anndata", redact(location))
        with open_file(location, _FORMAT) as file, h5py.File(file, "r") as root:
            yield root
    else:
        with parsing(location, _FORMAT, store := InputStore.at(location)):
            yield zarr.open_group(store, mode="r", use_consolidated=False)


@contextmanager
def _open_matrix(path: str, accept_missing: bool, location: str) -> Iterator[dict[str, Any]]:
    def checked(node: Any) -> Any:
        if not isinstance(node, zarr.Array):
            return node
        return CheckedArray(node, location, None if accept_missing else frozenset())

    # anndata itself hands on a dense matrix as this plain array. Its view of a sparse one reads a
    # lost chunk as zeros, loads CSC whole, and under pandas 3 and SciPy 1.17 cannot be sliced.
    with _open_root(location) as root:
        node = root[path]
        if hasattr(node, "shape"):
            matrix = checked(node)
        else:
            parts = (checked(node[name]) for name in ("data", "indices", "indptr"))
            by_columns = node.attrs["encoding-type"] == "csc_matrix"
            matrix = StoredSparse(tuple(map(int, node.attrs["shape"])), by_columns, *parts)
        yield {path.rpartition("/")[2]: matrix}
