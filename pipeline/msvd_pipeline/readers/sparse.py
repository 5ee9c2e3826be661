"""Sparse matrices in files, whose rows are read a block at a time however they are stored."""

from __future__ import annotations

import itertools
import pickle
import tempfile
import weakref
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any

import numpy as np
import scipy.sparse

from msvd.interface import spans

_BLOCK_VALUES = 1 << 20
_SPOOLED_BYTES = 16 << 20


@dataclass
class StoredSparse:
    """The arrays of a CSR matrix or, `by_columns`, of a CSC one. Its rows or columns are lines."""

    shape: tuple[int, ...]
    by_columns: bool
    data: Any
    indices: Any
    indptr: Any

    def __post_init__(self) -> None:
        if self.indptr.shape != (self.shape[self.by_columns] + 1,):
            raise ValueError(f"its sparse matrix does not have the shape {self.shape}")
        self._last_band: tuple[int, Any] = -1, None

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    def transpose(self) -> StoredSparse:
        return replace(self, shape=self.shape[::-1], by_columns=not self.by_columns)

    def __getitem__(self, rows: slice) -> Any:
        if not self.by_columns:
            return self._lines(rows.start, rows.stop)
        height, pieces = self._band_rows, []
        for first in range(rows.start - rows.start % height, rows.stop, height):
            band = self._band(first // height)
            pieces.append(band[max(rows.start - first, 0) : rows.stop - first])
        return scipy.sparse.vstack(pieces)

    def _lines(self, start: int, stop: int) -> Any:
        ends = self.indptr[start : stop + 1].astype(np.int64)
        span = slice(int(ends[0]), int(ends[-1]))
        parts = self.data[span], self.indices[span].astype(np.int64), ends - ends[0]
        shape = stop - start, self.shape[not self.by_columns]
        return checked(scipy.sparse.csr_array(parts, shape))

    @property
    def _band_rows(self) -> int:
        return 1 + self.shape[0] * _BLOCK_VALUES // max(self.data.shape[0], _BLOCK_VALUES)

    def _band(self, number: int) -> Any:
        if self._last_band[0] != number:
            (file, places), pieces = self._bands, []
            for place in places[:, number]:
                file.seek(place)
                pieces.append(pickle.load(file))
            self._last_band = number, scipy.sparse.hstack(pieces, "csr")
        return self._last_band[1]

    @cached_property
    def _bands(self) -> tuple[IO[bytes], np.ndarray]:
        """A temporary file of blocks of columns cut into bands of rows, and each piece's place.

        Without it, every block of rows would take a pass over all columns.
        """
        file, places = tempfile.SpooledTemporaryFile(_SPOOLED_BYTES), []  # noqa: SIM115
        weakref.finalize(self, file.close)
        firsts = np.unique(self.indptr[:-1] // _BLOCK_VALUES, return_index=True)[1]
        edges = sorted({0, *firsts.tolist(), self.shape[1]})
        for columns in itertools.pairwise(edges):
            block = self._lines(*columns).T.tocsr()
            for start, stop in spans(self.shape[0], self._band_rows):
                places.append(file.tell())
                pickle.dump(block[start:stop].tocoo(), file)
        return file, np.reshape(places, (len(edges) - 1, -1))


def checked(matrix: Any) -> Any:
    matrix.check_format()  # SciPy trusts the indices, and would write out of bounds
    return matrix
