"""Files whose rows vary in length: one pass finds blocks of rows, which are then read alone."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import numpy as np

from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.table import Fields, Reader, Table

BLOCK_BYTES = 4 << 20
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class RowBlock(NamedTuple):
    """Whole rows in a file, and a picklable function that turns their bytes into fields."""

    offset: int
    n_bytes: int
    n_rows: int
    parse: Callable[[bytes], Fields]


@dataclass(kw_only=True)
class BlockTable(Table):
    location: str
    blocks: list[RowBlock]

    def __post_init__(self) -> None:
        self.blocks = [block for block in self.blocks if block.n_rows]
        self.starts = [0, *itertools.accumulate(block.n_rows for block in self.blocks[:-1])]

    def reader(self, start: int, stop: int) -> Reader:
        blocks = [self.blocks[i] for i in self.pieces(start, stop)]
        return functools.partial(_read, self.location, self.format, blocks)


def _read(location: str, format: str, blocks: list[RowBlock], rows: int) -> Iterator[Fields]:
    with open_file(location, format) as file:
        for block in blocks:
            file.seek(block.offset)
            yield block.parse(file.read(block.n_bytes))


def skip_byte_order_mark(file: BinaryIO) -> None:
    start = file.read(len(_BYTE_ORDER_MARK))
    if start[:2] in (b"\xff\xfe", b"\xfe\xff"):
        raise ValueError("it is saved as UTF-16, and the format is plain ASCII")
    file.seek(len(start) if start == _BYTE_ORDER_MARK else 0)


def line_blocks(file: BinaryIO, n_rows: int | None = None) -> Iterator[tuple[int, bytes, int]]:
    """The offset, bytes and filled lines of blocks of whole lines, up to `n_rows` filled ones."""
    # Little is read beyond the last row, as a file may hold many short runs of rows.
    while n_rows != 0:
        offset = file.tell()
        if not (lines := file.readlines(min(BLOCK_BYTES, 64 * (n_rows or BLOCK_BYTES)))):
            return
        filled = np.flatnonzero(~np.fromiter(map(bytes.isspace, lines), bool))[:n_rows]
        if len(filled) == n_rows:
            lines = lines[: filled[-1] + 1]
        data = b"".join(lines)
        file.seek(offset + len(data))
        yield offset, data, len(filled)
        n_rows = n_rows and n_rows - len(filled)


def parse_numbers(lines: Sequence[bytes], width: int, place: str) -> np.ndarray:
    """Lines of `width` numbers, as an array. `place` says where they are, for messages."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of lines that are all empty
            values = np.loadtxt(lines, comments=None, ndmin=2, encoding="latin-1")
        if values.shape[1] == width:
            return values
    except ValueError:
        pass
    wrong = next((line for line in lines if line.strip() and not _is_row(line, width)), b"")
    shown = wrong.strip()[:80].decode(errors="replace")
    raise ValueError(f"{place}, the row {shown!r} is not {width} plain numbers")


def _is_row(line: bytes, width: int) -> bool:
    try:
        return len([float(word) for word in line.split()]) == width
    except ValueError:
        return False
