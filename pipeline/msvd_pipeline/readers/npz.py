"""NumPy's .npz archives, also those of SciPy's sparse matrices.

`numpy.load` and `scipy.sparse.load_npz` can only load an array whole: they map no member of an
archive. So NumPy reads each array's header, and the rows are streamed from the archive.
"""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np

from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.bundles import bundle_table
from msvd_pipeline.readers.table import ReadOptions, Table

_FORMAT = "NumPy archive"
_SPARSE_MEMBERS = {"format", "shape", "data"}


class _ZippedArray:
    """An array whose rows are asked for in order."""

    def __init__(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        self._file, npy = archive.open(entry), np.lib.format
        is_first = npy.read_magic(self._file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        self.shape, self._column_major, self.dtype = read_header(self._file)
        if self.dtype.hasobject:  # a pickle, which could run any code, so it is left out
            self.dtype = np.dtype("V1")
        elif math.prod(self.shape) * self.dtype.itemsize != entry.file_size - self._file.tell():
            raise ValueError(f"{entry.filename} does not hold the shape {self.shape}")

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._column_major:
            return self.whole[rows]
        shape = (rows.stop - rows.start, *self.shape[1:])
        data = self._file.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(shape)

    @cached_property
    def whole(self) -> np.ndarray:
        return np.frombuffer(self._file.read(), self.dtype).reshape(self.shape, order="F")


@contextmanager
def _open(location: str) -> Iterator[dict[str, Any]]:
    with open_file(location, f"a {_FORMAT}") as file, zipfile.ZipFile(file) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
        arrays = {entry.filename[:-4]: _ZippedArray(archive, entry) for entry in entries}
        yield {"points": _sparse(file, arrays)} if _SPARSE_MEMBERS.issubset(arrays) else arrays


def _sparse(file: BinaryIO, arrays: dict[str, _ZippedArray]) -> Any:
    from scipy.sparse import load_npz

    from msvd_pipeline.readers.sparse import StoredSparse, checked

    if (format := arrays["format"].whole.astype(str).item()) not in ("csr", "csc"):
        file.seek(0)  # the other formats keep their values in any order
        return checked(load_npz(file).tocsr())
    shape, indptr = tuple(arrays["shape"].whole.tolist()), arrays["indptr"].whole
    return StoredSparse(shape, format == "csc", arrays["data"], arrays["indices"], indptr)


def open_table(location: str, options: ReadOptions) -> Table:
    return bundle_table(location, _FORMAT, _open, options, splits=False)
