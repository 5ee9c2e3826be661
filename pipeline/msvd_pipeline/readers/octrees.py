"""Which nodes of an octree, as in COPC and EPT, a box may reach."""

from __future__ import annotations

import struct
from typing import BinaryIO

import numpy as np

_COPC_INFO_OFFSET = 375 + 54  # after the header, and the head of the first record
#: The cube's centre and half side, the spacing, and the offset and size of the first page.
_COPC_INFO = struct.Struct("<5d2Q")
#: A count of -1 says that the entry points at another page.
_COPC_ENTRY = np.dtype([("key", "<i4", 4), ("offset", "<u8"), ("size", "<i4"), ("count", "<i4")])


def overlap(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Which closed boxes (..., 2, 3) may meet another (2, 3). A NaN rules nothing out."""
    return ~((boxes[..., 0, :] > box[1]) | (boxes[..., 1, :] < box[0])).any(axis=-1)


def node_boxes(cube: np.ndarray, keys: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """The boxes (node, 2, 3) of the nodes whose keys are (depth, x, y, z).

    Writers assign points before they round them, so each box is widened by `margin`.
    """
    sides = np.ldexp(cube[1] - cube[0], -keys[:, :1].astype(np.int32))
    lower = cube[0] + keys[:, 1:] * sides
    return np.stack([lower - margin, lower + sides + margin], axis=1)


def copc_offsets(file: BinaryIO, box: np.ndarray) -> set[int] | None:
    """Where the chunks start that may hold points in the box. None if the file is not COPC."""
    from msvd_pipeline.readers.las_header import read_header

    header, _ = read_header(file)
    if not header.vlrs or (header.vlrs[0].user_id, header.vlrs[0].record_id) != ("copc", 1):
        return None
    file.seek(_COPC_INFO_OFFSET)
    *centre, half, _, offset, size = _COPC_INFO.unpack(file.read(_COPC_INFO.size))
    cube, margin = np.add([[-half], [half]], centre), 2 * np.abs(header.scales)
    if not ((cube[0] - margin <= header.mins) & (header.maxs <= cube[1] + margin)).all():
        return None  # a program has moved the points, and kept the old index
    pages, found, unread = [(offset, size)], set(), file.seek(0, 2)
    for offset, size in pages:
        if size <= 0 or (unread := unread - size) < 0:
            raise ValueError("the pages of its COPC index are not as it describes them")
        file.seek(offset)
        entries = np.frombuffer(file.read(size), _COPC_ENTRY)
        near = entries[overlap(node_boxes(cube, entries["key"], margin), box)]
        pages += near[near["count"] == -1][["offset", "size"]].tolist()
        found.update(near["offset"][near["count"] > 0].tolist())
    return found
