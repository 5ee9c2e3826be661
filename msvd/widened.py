"""A float64 array for xarray that is kept as float32 until its values are read."""

from __future__ import annotations

from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from msvd.points import Points


class _Widening(BackendArray):
    def __init__(self, points: Points) -> None:
        self._points, self.shape, self.dtype = points, points.shape, np.dtype(np.float64)

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: Any) -> Any:
        return np.asarray(self._points[key], np.float64)


def widened_when_read(points: Points) -> Any:
    """Data for a variable, which then acts like one that `xarray.open_dataset` has not loaded."""
    if isinstance(points, np.ndarray) and points.dtype == np.float64:
        return points
    lazy: Any = indexing.LazilyIndexedArray(_Widening(points))
    return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy))
