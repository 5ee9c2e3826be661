"""Reading Zarr arrays so that a missing or damaged chunk is named instead of read as fill."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync

from msvd.errors import InputError
from msvd_pipeline.storage.locations import join, redact

Region = tuple[slice, ...]


class MissingChunkError(InputError):
    """A chunk was never written, or has been deleted."""


class DamagedChunkError(InputError):
    """A chunk is there but cannot be decoded."""


def read_rows(
    array: zarr.Array, start: int, stop: int, location: str, *, accept_missing: bool = False
) -> np.ndarray:
    """Rows of an array, whose store is at `location`. Failures of the storage pass unchanged."""
    region = (slice(start, stop), *(slice(0, size) for size in array.shape[1:]))
    try:
        values = np.asarray(array[region])
    except MemoryError:
        raise
    except Exception:
        for chunk in _chunks(array, region):
            _check_decodes(array, chunk, location)
        raise
    for chunk in _chunks(array, region):
        within = tuple(
            slice(cut.start - whole.start, cut.stop - whole.start)
            for cut, whole in zip(chunk, region, strict=True)
        )
        if not _is_fill(values[within], array):
            continue
        if array.shards and _is_empty_file(array, chunk):
            raise DamagedChunkError(f"{_describe(array, chunk, location)} is damaged (no bytes).")
        if not accept_missing and _is_missing(array, chunk):
            raise MissingChunkError(
                f"{_describe(array, chunk, location)} is missing. Restore it or, if its writer "
                f"left it out because it holds only the fill value {array.fill_value or 0}, pass "
                "--accept-missing-chunks."
            )
    return values


def _chunks(array: zarr.Array, region: Region) -> Iterator[Region]:
    """The share of the region in each chunk."""
    return itertools.product(
        *(
            [
                slice(max(edge, cut.start), min(edge + size, cut.stop))
                for edge in range(cut.start // size * size, cut.stop, size)
                if cut.stop > cut.start
            ]
            for cut, size in zip(region, array.chunks, strict=True)
        )
    )


def _is_fill(values: np.ndarray, array: zarr.Array) -> bool:
    fill: Any = np.zeros((), array.dtype) if array.fill_value is None else array.fill_value
    return all(
        np.all(sample != sample if fill != fill else sample == fill)
        for sample in (values[:1], values)
    )


def _is_missing(array: zarr.Array, chunk: Region) -> bool:
    """Only a missing chunk changes with the fill value. This holds inside shards too."""
    other: Any = np.zeros((), array.dtype) if array.fill_value == 1 else np.ones((), array.dtype)
    metadata: Any = dataclasses.replace(array.metadata, fill_value=other[()])
    probe = zarr.Array(zarr.AsyncArray(metadata, array.store_path))
    return bool(np.all(probe[tuple(slice(cut.start, cut.start + 1) for cut in chunk)] == other))


def _is_empty_file(array: zarr.Array, chunk: Region) -> bool:
    """Zarr takes a shard that was cut to nothing for one that was never written."""
    try:
        return sync(array.store.getsize((array.store_path / _key(array, chunk)).path)) == 0
    except FileNotFoundError:
        return False


def _check_decodes(array: zarr.Array, chunk: Region, location: str) -> None:
    try:
        array[chunk]
    except Exception:
        # If the bytes can be fetched and still do not decode, the storage is not to blame.
        sync((array.store_path / _key(array, chunk)).get())
        try:
            array[chunk]
        except Exception as error:
            raise DamagedChunkError(
                redact(f"{_describe(array, chunk, location)} is damaged ({error}). Restore it.")
            ) from error


def _key(array: zarr.Array, chunk: Region) -> str:
    sizes = array.shards or array.chunks
    return array.metadata.encode_chunk_key(
        tuple(cut.start // size for cut, size in zip(chunk, sizes, strict=True))
    )


def _describe(array: zarr.Array, chunk: Region, location: str) -> str:
    path = redact(join(location, *filter(None, [array.path, _key(array, chunk)])))
    what = "A chunk of the shard" if array.shards else "The chunk"
    first = chunk[0].start // array.chunks[0] * array.chunks[0]
    return f"{what} {path} (rows {first} to {min(first + array.chunks[0], array.shape[0]) - 1})"
