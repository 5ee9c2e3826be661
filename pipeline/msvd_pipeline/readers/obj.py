"""The vertices of a Wavefront OBJ mesh, with their colours if they have any."""

from __future__ import annotations

import re
from functools import partial

import numpy as np

from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.blocks import (
    BlockTable,
    RowBlock,
    line_blocks,
    parse_numbers,
    skip_byte_order_mark,
)
from msvd_pipeline.readers.table import Column, Fields, ReadOptions, Table
from msvd_pipeline.storage.locations import redact

_FORMAT = "OBJ"
_VERTEX = re.compile(rb"(?:^|\r)[ \t]*v[ \t]+([^#\r\n]*)", re.MULTILINE)
_NAMES = ("x", "y", "z", "red", "green", "blue")


def open_table(location: str, options: ReadOptions) -> Table:
    spans, has_colours = [], False
    with open_file(location, _FORMAT) as file:
        skip_byte_order_mark(file)
        for offset, data, _ in line_blocks(file):
            vertices = _VERTEX.findall(data)
            spans.append((offset, len(data), len(vertices)))
            has_colours |= any(len(vertex.split()) >= len(_NAMES) for vertex in vertices)
    names = _NAMES if has_colours else _NAMES[:3]
    return BlockTable(
        label=redact(location),
        format=_FORMAT,
        n_rows=sum(n_rows for _, _, n_rows in spans),
        fields=dict.fromkeys(names, Column(np.dtype(np.float64))),
        fixed_axes=_NAMES[:3],
        location=location,
        blocks=[RowBlock(*span, partial(_parse, names)) for span in spans],
    )


def _parse(names: tuple[str, ...], data: bytes) -> Fields:
    rows = [_padded(vertex.split(), len(names)) for vertex in _VERTEX.findall(data)]
    return dict(zip(names, parse_numbers(rows, len(names), "among the vertices").T, strict=True))


def _padded(words: list[bytes], width: int) -> bytes:
    """A fourth number weights the vertex in curves, and a seventh is its opacity."""
    if len(words) in (3, 4):
        words = words[:3] + [b"nan"] * (width - 3)
    return b" ".join(words[:width] if len(words) == 7 else words) or b"v"
