"""The box around each chunk of a lazy result, which lets a query pass over most chunks."""

from typing import NamedTuple

import numpy as np
import xarray as xr


class _Bounds(NamedTuple):
    array: str  # the name of the Dask array that they describe
    lower: np.ndarray
    upper: np.ndarray


def with_chunk_bounds(ds: xr.Dataset, lower: np.ndarray, upper: np.ndarray) -> xr.Dataset:
    """Note the box (chunk, axis) around the finite positions of each Dask chunk.

    Encodings outlive selecting and sorting. A Dask array's name does not, so it marks the
    bounds as stale as soon as they are.
    """
    ds = ds.copy()
    position = ds.variables["position"]
    position.encoding["chunk_bounds"] = _Bounds(position.data.name, lower, upper)
    return ds


def chunk_boxes(position: xr.Variable, n_chunks: int) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper corners (chunk, axis). They are infinite unless they were noted."""
    shape = (n_chunks, position.sizes["axis"])
    bounds = position.encoding.get("chunk_bounds")
    lazy = position.chunks is not None
    if bounds and lazy and bounds.array == position.data.name and bounds.lower.shape == shape:
        return bounds.lower, bounds.upper
    return np.broadcast_to(-np.inf, shape), np.broadcast_to(np.inf, shape)
