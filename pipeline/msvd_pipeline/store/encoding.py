"""The bytes of a chunk: blosc with LZ4, then a CRC-32C.

Tasks call the two codecs themselves. Through a Zarr array, each chunk costs a millisecond under
the interpreter lock and two more copies. Zarr does the reading, so a run need not import it.
"""

from typing import Any

import google_crc32c
import numpy as np

_LEVEL = 5
_FILL_VALUES = {"b": False, "i": 0, "u": 0, "f": "NaN", "T": ""}


def metadata_of(dtype: np.dtype) -> dict[str, Any]:
    """What Zarr writes about any array of this type that is stored as `encode` does it."""
    is_text = dtype.kind == "T"
    size = 1 if is_text else dtype.itemsize
    plain: dict[str, Any] = {"name": "bytes"}
    if is_text:
        plain = {"name": "vlen-utf8", "configuration": {}}
    elif size > 1:
        plain["configuration"] = {"endian": "little"}
    blosc = {"typesize": size, "cname": "lz4", "clevel": _LEVEL, "shuffle": "shuffle"}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "data_type": "string" if is_text else dtype.name,
        "fill_value": _FILL_VALUES[dtype.kind],
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [
            plain,
            {"name": "blosc", "configuration": blosc | {"blocksize": 0}},
            {"name": "crc32c"},
        ],
        "storage_transformers": [],
    }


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
