"""MATLAB's .mat files: up to version 7 through SciPy, and 7.3, which is HDF5, through h5py."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import scipy.io
import scipy.sparse

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.bundles import bundle_table
from msvd_pipeline.readers.sparse import StoredSparse, checked
from msvd_pipeline.readers.table import ReadOptions, Table, import_extra
from msvd_pipeline.storage.locations import redact

_FORMAT = "MATLAB"
_TRANSPOSED = ".T"
_NUMBERS = (b"double", b"single", b"logical", b"int", b"uint")


@dataclasses.dataclass(frozen=True)
class _Stored:
    """A matrix in HDF5, where MATLAB's rows are columns."""

    node: Any
    is_turned: bool = True

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.node.shape[::-1] if self.is_turned else self.node.shape
        return tuple(size for size in shape if size != 1)

    def transpose(self) -> _Stored:
        return _Stored(self.node, not self.is_turned)

    def __getitem__(self, rows: slice) -> np.ndarray:
        if len(self.shape) == 1:
            return (self.node[0, rows] if self.node.shape[0] == 1 else self.node[rows, 0]).ravel()
        return self.node[..., rows].T if self.is_turned else self.node[rows]


def open_table(location: str, options: ReadOptions) -> Table:
    label, variable = redact(location), options.variable or ""
    is_transposed = variable.endswith(_TRANSPOSED)
    options = dataclasses.replace(options, variable=variable.removesuffix(_TRANSPOSED) or None)
    with open_file(location, f"a {_FORMAT} file") as file:
        is_hdf5 = _is_hdf5(file)
    opener = functools.partial(_open, is_transposed=is_transposed)
    table = bundle_table(location, _FORMAT, opener, options, splits=is_hdf5)
    matrices = {name: each.shape[0] for name, each in table.fields.items() if len(each.shape) == 1}
    name = table.matrix or next(iter(matrices), "")
    if name and not is_transposed and len(table.fields) == 1:
        with opener(location) as opened:
            is_shared = sum(matrices[name] in each.shape for each in opened.values()) > 1
        # MATLAB's users put points in columns as often as in rows.
        if is_shared or matrices[name] > table.n_rows:
            doubt = f"{label}: {name} is {table.n_rows} × {matrices[name]}, and its points may be"
            remedy = f"--variable {variable or name}{_TRANSPOSED}"
            if not variable:
                raise InputError(f"{doubt} rows (--variable {name}) or columns ({remedy}). Choose.")
            warnings.warn(f"{doubt} columns. If so, pass {remedy}.", MsvdWarning, stacklevel=2)
    return table


def _is_hdf5(file: BinaryIO) -> bool:
    return scipy.io.matlab.matfile_version(file)[0] == 2


@contextmanager
def _open(location: str, is_transposed: bool) -> Iterator[dict[str, Any]]:
    """Vectors are one-dimensional, and the fields of a structure have paths such as `s/x`."""

    def oriented(found: Iterator[tuple[str, Any]]) -> dict[str, Any]:
        turned = ((path, each.transpose() if is_transposed else each) for path, each in found)
        return {
            path: each.tocsr() if scipy.sparse.issparse(each) else each for path, each in turned
        }

    with open_file(location, f"a {_FORMAT} file") as file:
        if _is_hdf5(file):
            with import_extra("h5py", "hdf5", redact(location)).File(file, "r") as root:
                yield oriented(_stored(root, ""))
        else:  # SciPy can only load a variable whole, and these versions limit one to 2 GB
            yield oriented(_loaded(scipy.io.loadmat(file, simplify_cells=True, spmatrix=False), ""))


def _loaded(variables: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _loaded(value, f"{prefix}{name}/")
        elif scipy.sparse.issparse(value):
            yield prefix + name, checked(value.tocsc())
        elif isinstance(value, np.ndarray) and not name.startswith("__") and _is_plain(value):
            yield prefix + name, value


def _is_plain(values: np.ndarray) -> bool:
    """Numbers, or a cell array of text."""
    return values.dtype.kind != "O" or all(isinstance(each, str) for each in values.flat)


def _stored(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, node in group.items():
        kind = node.attrs.get("MATLAB_class", b"")
        if "MATLAB_empty" in node.attrs:
            continue
        if "MATLAB_sparse" in node.attrs and "data" in node:
            shape = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
            yield prefix + name, StoredSparse(shape, True, node["data"], node["ir"], node["jc"])
        elif kind == b"struct" and hasattr(node, "items"):
            yield from _stored(node, f"{prefix}{name}/")
        elif kind.startswith(_NUMBERS) and hasattr(node, "dtype") and not node.dtype.names:
            yield prefix + name, _Stored(node)
