"""The bytes of a chunk: blosc with LZ4, then a CRC-32C.

Tasks encode their own chunks, which takes no thread but theirs and half the copies that going
through a Zarr array would. Zarr writes the metadata, and does all reading.
"""

from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from msvd_pipeline.storage.folder import Folder

_LEVEL = 5


class Stored(NamedTuple):
    """An array of the store with one row for each point, and the records' field that fills it."""

    name: str
    field: str
    dtype: np.dtype
    shape: tuple[int, ...]

    def key(self, chunk: int) -> str:
        return chunk_key(self.name, (chunk, *[0] * len(self.shape)))


def codecs(dtype: np.dtype) -> list[Any]:
    """How the metadata name what `write_chunk` does."""
    from zarr.codecs import BloscCodec, Crc32cCodec

    typesize = 1 if dtype.kind == "T" else dtype.itemsize
    blosc = BloscCodec(cname="lz4", clevel=_LEVEL, shuffle="shuffle", typesize=typesize)
    return [blosc, Crc32cCodec()]


def chunk_key(name: str, index: tuple[int, ...]) -> str:
    return "/".join([name, "c", *map(str, index)])


def write_chunk(folder: Folder, key: str, values: np.ndarray) -> None:
    from numcodecs import Blosc, VLenUTF8

    if values.dtype.kind == "T":
        plain = VLenUTF8().encode(values.astype(object))
    else:
        plain = values.astype(values.dtype.newbyteorder("<"), copy=False)
    data = Blosc("lz4", _LEVEL, Blosc.SHUFFLE).encode(plain)
    folder.write(key, [data, _checksum(data)])


def chunk_problem(folder: Folder, key: str) -> str:
    """What is wrong with a stored chunk, or "" if nothing is."""
    try:
        data = folder.read(key)
    except FileNotFoundError:
        return f"the chunk {key} is missing"
    return "" if is_sound(np.frombuffer(data, np.uint8)) else f"the chunk {key} is damaged"


def is_sound(data: np.ndarray) -> bool:
    """Whether a chunk's bytes end with their checksum."""
    return len(data) > 4 and data[-4:].tobytes() == _checksum(data[:-4])


def _checksum(data: bytes | np.ndarray) -> bytes:
    return google_crc32c.value(data).to_bytes(4, "little")
