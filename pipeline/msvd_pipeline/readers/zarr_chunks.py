"""Reading Zarr arrays so that a missing or damaged chunk is named instead of read as fill."""

from __future__ import annotations

import dataclasses
import itertools
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest
from zarr.core.sync import sync
from zarr.storage import MemoryStore, StorePath

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.storage.locations import join, redact

#: A chunk's number along each dimension.
ChunkIndex = tuple[int, ...]
#: Columns of chunks: their numbers along each dimension but the first.
Columns = frozenset[ChunkIndex]


class MissingChunkError(InputError):
    """A chunk was never written, or has been deleted."""


class DamagedChunkError(InputError):
    """A chunk is there but cannot be decoded."""


@dataclass(frozen=True)
class CheckedArray:
    """Is indexed like the array, whose store is at `location`. Failures of the storage pass."""

    array: zarr.Array
    location: str
    #: The columns whose chunks may be missing, or None if all may.
    optional: Columns | None
    #: The attribute of the array that does the indexing, if not the array itself.
    indexer: str = ""

    def __getattr__(self, name: str) -> Any:
        if name in ("oindex", "vindex"):
            return dataclasses.replace(self, indexer=name)
        if name in ("shape", "ndim", "dtype", "chunks"):
            return getattr(self.array, name)
        raise AttributeError(name)

    def __getitem__(self, selection: Any) -> np.ndarray:
        if self.optional is None and not self.array.shards:
            return _decode(self.array, selection, self.location, self.indexer)
        # With a fill value that data seldom hold, one read shows that no chunk is missing.
        marker = _marker(self.array.dtype)
        values = _decode(_with_fill(self.array, marker), selection, self.location, self.indexer)
        if not np.any(values == marker):
            return values
        for index in _chunks(self.array, selection):
            if _is_stored(self.array, index, self.location):
                continue
            if self.optional is not None and index[1:] not in self.optional:
                raise MissingChunkError(
                    f"{_describe(self.array, index, self.location)} is missing. Restore it or, if "
                    "its writer left it out because it holds only the fill value "
                    f"{self.array.fill_value or 0}, pass --accept-missing-chunks."
                )
        return _decode(self.array, selection, self.location, self.indexer)


def arrays_holding(fields: Iterable[str], arrays: Collection[str]) -> set[str]:
    """The arrays behind some fields. For a member of a compound type, any array may be."""
    wanted = set(fields)
    return wanted if wanted.issubset(arrays) else set(arrays)


def constant_columns(
    arrays: Mapping[str, zarr.Array], location: str, *, alone: bool
) -> dict[str, Columns]:
    """For each array, the columns without any stored chunk. Zarr writes a constant z like that.

    If the arrays `alone` give the coordinates, they cannot all be constant: the data are lost.
    """
    columns = {
        name: list(itertools.product(*map(range, array.cdata_shape[1:])))
        for name, array in arrays.items()
    }
    total = sum(map(len, columns.values()))
    nothing: dict[str, Columns] = dict.fromkeys(arrays, frozenset())
    if alone and total == 1:
        return nothing
    found = {
        name: frozenset(each for each in columns[name] if _is_constant(array, each, location))
        for name, array in arrays.items()
    }
    if alone and sum(map(len, found.values())) == total:
        return nothing
    for name, array in arrays.items():
        if found[name]:
            what = array.path or "the array"
            if len(columns[name]) > 1:
                what = f"{len(found[name])} of the {len(columns[name])} columns of chunks in {what}"
            warnings.warn(
                f"{redact(location)}: nothing is stored for {what}, so every row reads as "
                f"{array.fill_value or 0} there.",
                MsvdWarning,
                stacklevel=2,
            )
    return found


def _is_constant(array: zarr.Array, column: ChunkIndex, location: str) -> bool:
    return (
        array.fill_value == array.fill_value  # a column that is all NaN is no coordinate
        and array.size > 0
        and not any(_is_stored(array, (i, *column), location) for i in range(array.cdata_shape[0]))
    )


def _chunks(array: zarr.Array, selection: Any) -> Iterator[ChunkIndex]:
    """The chunks that a selection touches."""
    given = [each for each in np.index_exp[selection] if each is not Ellipsis]
    given += [slice(None)] * (array.ndim - len(given))
    numbers = []
    for chosen, length, size in zip(given, array.shape, array.chunks, strict=True):
        places = chosen
        if isinstance(chosen, slice):  # a place in each chunk is enough
            every = range(length)[chosen]
            places = np.array([*every[:: max(size // abs(every.step), 1)], *every[-1:]], int)
        numbers.append(np.unique(np.mod(places, length or 1) // size).tolist())
    return itertools.product(*numbers)


def _marker(dtype: np.dtype) -> Any:
    """An arbitrary value other than zero."""
    if dtype.kind in "bOSTU" or dtype.hasobject:
        return np.full((), "q", object).astype(dtype)[()]
    return np.frombuffer(b"q" * dtype.itemsize, dtype)[0]


def _with_fill(array: zarr.Array, fill: Any) -> zarr.Array:
    metadata: Any = dataclasses.replace(array.metadata, fill_value=fill)
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))


def _is_stored(array: zarr.Array, index: ChunkIndex, location: str) -> bool:
    # Not `exists`, which answers no when a web server fails.
    start = sync((array.store_path / _key(array, index)).get(byte_range=RangeByteRequest(0, 1)))
    if start is None or not array.shards:
        return start is not None
    if not len(start):  # Zarr would take it for a shard that was never written
        raise DamagedChunkError(f"{_describe(array, index, location)} is damaged (no bytes).")
    # Inside a shard, only a missing chunk changes with the fill value.
    return any(
        np.all(_decode(_with_fill(array, fill), _corner(array, index), location) != fill)
        for fill in (_marker(array.dtype), np.zeros((), array.dtype)[()])
    )


def _decode(array: zarr.Array, selection: Any, location: str, indexer: str = "") -> np.ndarray:
    indexed: Any = getattr(array, indexer) if indexer else array
    try:
        return np.asarray(indexed[selection])
    except MemoryError:
        raise
    except Exception:
        for index in _chunks(array, selection):
            _check_decodes(array, index, location)
        raise


def _check_decodes(array: zarr.Array, index: ChunkIndex, location: str) -> None:
    """Decode a chunk from a copy in memory, where the storage cannot be to blame."""
    key = _key(array, index)
    if (stored := sync((array.store_path / key).get())) is None:
        return
    copy: Any = zarr.AsyncArray(array.metadata, StorePath(MemoryStore({key: stored})))
    try:
        zarr.Array(copy)[_corner(array, index)]
    except Exception as error:
        raise DamagedChunkError(
            redact(f"{_describe(array, index, location)} is damaged ({error}). Restore it.")
        ) from error


def _corner(array: zarr.Array, index: ChunkIndex) -> tuple[slice, ...]:
    return tuple(slice(i * size, i * size + 1) for i, size in zip(index, array.chunks, strict=True))


def _key(array: zarr.Array, index: ChunkIndex) -> str:
    sizes = array.shards or array.chunks
    return array.metadata.encode_chunk_key(
        tuple(cut.start // size for cut, size in zip(_corner(array, index), sizes, strict=True))
    )


def _describe(array: zarr.Array, index: ChunkIndex, location: str) -> str:
    path = redact(join(location, *filter(None, [array.path, _key(array, index)])))
    what = "A chunk of the shard" if array.shards else "The chunk"
    first = index[0] * array.chunks[0]
    return f"{what} {path} (rows {first} to {min(first + array.chunks[0], array.shape[0]) - 1})"
