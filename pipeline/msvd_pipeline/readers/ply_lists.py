"""PLY elements with list properties, such as the views of a vertex. The lists are skipped."""

from __future__ import annotations

import functools
import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from msvd_pipeline.readers.blocks import (
    BLOCK_BYTES,
    BlockTable,
    RowBlock,
    line_blocks,
    parse_numbers,
)
from msvd_pipeline.readers.records import miscount, record_fields
from msvd_pipeline.readers.table import Column, Fields, Table, carried_fields


class ListProperty(NamedTuple):
    """A list, and the plain properties between it and the list before."""

    values_before: int
    bytes_before: int
    length: np.dtype
    item_bytes: int


Lists = Sequence[ListProperty]


def skip(file: BinaryIO, count: int, record: np.dtype, lists: Lists) -> None:
    """Move past a binary element."""
    if not lists:
        file.seek(count * record.itemsize, os.SEEK_CUR)
    elif sum(block.n_rows for block in _binary_blocks(file, count, record, lists)) < count:
        raise EOFError("it ends before its vertices")


def binary_table(
    location: str,
    file: BinaryIO,
    record: np.dtype,
    lists: Lists,
    ends_file: bool,
    facts: dict[str, Any],
) -> Table:
    """`facts` are arguments of the Table. `ends_file` says that no other element follows."""
    blocks = list(_binary_blocks(file, facts["n_rows"], record, lists))
    _check_count(facts["n_rows"], blocks, ends_file and bool(file.read(64).strip(b"\0\r\n")))
    fields = carried_fields(facts["label"], record_fields(record))
    return BlockTable(fields=fields, location=location, blocks=blocks, **facts)


def text_table(
    location: str,
    file: BinaryIO,
    line: int,
    record: np.dtype,
    lists: Lists,
    ends_file: bool,
    facts: dict[str, Any],
) -> Table:
    """As `binary_table`, for rows that start at this line. Floats keep every printed digit."""
    types = {n: np.dtype("f8") if record[n].kind == "f" else record[n] for n in record.names or ()}
    parse = functools.partial(_parse_text, types, lists, f"below line {line - 1}")
    blocks = [
        RowBlock(at, len(data), n, parse) for at, data, n in line_blocks(file, facts["n_rows"])
    ]
    _check_count(facts["n_rows"], blocks, ends_file and bool(file.read(64).strip(b"\0\r\n\t ")))
    fields = {name: Column(dtype) for name, dtype in types.items()}
    return BlockTable(fields=fields, location=location, blocks=blocks, **facts)


def _check_count(declared: int, blocks: list[RowBlock], has_more: bool) -> None:
    held = sum(block.n_rows for block in blocks)
    if held < declared or has_more:
        raise ValueError(miscount(declared, "more" if has_more and held == declared else held))


def _binary_blocks(
    file: BinaryIO, count: int, record: np.dtype, lists: Lists
) -> Iterator[RowBlock]:
    """Blocks of `count` records in all, or of fewer if the file ends."""
    parse = functools.partial(_parse_binary, record, lists)
    while count:
        offset = file.tell()
        edges = _walk(file.read(BLOCK_BYTES), count, record, lists)
        if not len(edges):
            return
        yield RowBlock(offset, int(edges[-1, -1]), len(edges), parse)
        file.seek(offset + int(edges[-1, -1]))
        count -= len(edges)


def _walk(data: bytes, most: int, record: np.dtype, lists: Lists) -> np.ndarray:
    """For each whole record in `data`: where each of its lists starts and ends, and its own end."""
    steps = [
        (each.bytes_before, _length_reader(each.length), each.length.itemsize, each.item_bytes)
        for each in lists
    ]
    bytes_after = record.itemsize - sum(each.bytes_before for each in lists)
    edges: list[int] = []
    at = 0
    try:
        for _ in range(most):
            for bytes_before, read_length, length_bytes, item_bytes in steps:
                start = at + bytes_before
                at = start + length_bytes + item_bytes * read_length(data, start)[0]
                edges += (start, at)
            at += bytes_after
            if at > len(data):
                break
            edges.append(at)
    except struct.error:  # the data end within a record
        pass
    width = 2 * len(lists) + 1
    return np.array(edges[: len(edges) // width * width], np.int64).reshape(-1, width)


def _length_reader(length: np.dtype) -> Any:
    """Lengths are read without sign, so that a damaged one cannot lead backwards."""
    code = {1: "B", 2: "H", 4: "I", 8: "Q"}[length.itemsize]
    return struct.Struct((">" if length.byteorder == ">" else "<") + code).unpack_from


def _parse_binary(record: np.dtype, lists: Lists, data: bytes) -> Fields:
    edges = _walk(data, len(data), record, lists)
    sizes = np.diff(edges.ravel(), prepend=0)
    is_plain = np.tile(np.arange(edges.shape[1]) % 2 == 0, len(edges))
    records = np.frombuffer(data, np.uint8)[np.repeat(is_plain, sizes)].view(record)
    return {name: records[name] for name in record.names or ()}


def _parse_text(types: dict[str, np.dtype], lists: Lists, place: str, data: bytes) -> Fields:
    rows = [_without_lists(line, lists) for line in data.splitlines() if line.strip()]
    fields = {}
    for (name, dtype), values in zip(
        types.items(), parse_numbers(rows, len(types), place).T, strict=True
    ):
        with np.errstate(invalid="ignore"):
            fields[name] = values.astype(dtype)
        if not np.array_equal(fields[name], values, equal_nan=True):
            raise ValueError(f"the property {name!r} holds values that its type {dtype} cannot")
    return fields


def _without_lists(line: bytes, lists: Lists) -> bytes:
    words, at = line.split(), 0
    for each in lists:
        at += each.values_before
        if at >= len(words) or not words[at].isdigit() or at + int(words[at]) >= len(words):
            shown = line[:80].decode(errors="replace")
            raise ValueError(f"a list in the row {shown!r} does not have the length that it gives")
        del words[at : at + 1 + int(words[at])]
    return b" ".join(words)
