"""The bytes of a chunk: blosc with LZ4, then a CRC-32C.

Tasks call the two codecs themselves. Through a Zarr array, each chunk costs a millisecond under
the interpreter lock and two more copies. Zarr names them in the metadata, and does the reading.
"""

from typing import Any

import google_crc32c
import numpy as np

_LEVEL = 5


def codecs(dtype: np.dtype) -> list[Any]:
    """How the metadata name what `encode` does."""
    from zarr.codecs import BloscCodec, Crc32cCodec

    typesize = 1 if dtype.kind == "T" else dtype.itemsize
    blosc = BloscCodec(cname="lz4", clevel=_LEVEL, shuffle="shuffle", typesize=typesize)
    return [blosc, Crc32cCodec()]


def chunk_key(name: str, number: int, ndim: int) -> str:
    """Arrays are chunked along their first dimension alone."""
    return "/".join([name, "c", *[str(number), *"0" * ndim][:ndim]])


def encode(values: np.ndarray) -> list[bytes]:
    """A whole chunk, as its data and its checksum."""
    from numcodecs import Blosc, VLenUTF8

    if values.dtype.kind in "OTU":
        plain = VLenUTF8().encode(values.astype(object).ravel())
    else:
        plain = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    data = Blosc("lz4", _LEVEL, Blosc.SHUFFLE).encode(plain)
    return [data, google_crc32c.value(data).to_bytes(4, "little")]


def decode(chunk: np.ndarray) -> bytes:
    """The bytes of the values in a sound chunk."""
    from numcodecs import Blosc

    return bytes(Blosc().decode(chunk[:-4]))


def checksum_of(chunk: bytes | np.ndarray) -> int:
    """The checksum that a chunk ends with."""
    return int.from_bytes(bytes(chunk[-4:]), "little")


def is_sound(chunk: np.ndarray) -> bool:
    """Whether a chunk's bytes match their checksum."""
    return len(chunk) > 4 and checksum_of(chunk) == google_crc32c.value(chunk[:-4])
