"""Parsing one block: by Arrow if it is clean, and otherwise line by line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from msvd.errors import InputError
from msvd_pipeline.readers.text import cells
from msvd_pipeline.readers.text.cells import INTEGER, MISSING, WHITESPACE, Dialect, Kind
from msvd_pipeline.readers.text.stream import count_lines, decode

_COMMENT_LINE = re.compile(rb"^[ \t]*(#|//|%)", re.MULTILINE)
_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass
class Parsed:
    """A block's columns, each as wide a kind as its values need."""

    columns: list[pa.ChunkedArray]
    #: The sum of the lines that announce a number of rows.
    announced: int = 0
    #: For the columns that had to become text, the line and value that made them.
    faults: dict[int, str] = field(default_factory=dict)


def parse_block(
    label: str, block: bytes, first_line: int, dialect: Dialect, kinds: Sequence[Kind]
) -> Parsed:
    if not block.isascii():
        block = decode(block).encode()
    announced = 0
    if dialect.counted and (count := re.match(rb"\s*(\d+)[ \t]*(\r\n|\r|\n)", block)):
        announced, block = int(count[1]), block[count.end() :]
        first_line += count_lines(count[0])
    columns = _parse_clean(block, dialect, kinds)
    if columns is None:
        parsed = _parse_lines(label, block.decode(), first_line, dialect, kinds)
    else:
        parsed = Parsed(columns)
    parsed.announced += announced
    return parsed


def _parse_clean(
    block: bytes, dialect: Dialect, kinds: Sequence[Kind]
) -> list[pa.ChunkedArray] | None:
    """The columns, or None if Arrow could read anything differently from `_parse_lines`."""
    has_text, has_quotes = "string" in kinds, b'"' in block
    if has_text and any(mark in block for mark in b"#/%") and _COMMENT_LINE.search(block):
        return None
    if dialect.delimiter == WHITESPACE and not has_quotes:
        block = _single_spaced(block)
    elif has_quotes and dialect.delimiter != WHITESPACE and b' "' in block:
        return None
    names = [str(i) for i in range(len(kinds))]
    try:
        table = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(column_names=names),
            csv.ParseOptions(delimiter=dialect.delimiter),
            csv.ConvertOptions(
                column_types=dict(zip(names, kinds, strict=True)),
                null_values=sorted(MISSING),
                decimal_point=dialect.decimal,
            ),
        )
    except pa.ArrowInvalid:
        return None
    gaps = [column.null_count for column in table.columns if column.type != pa.string()]
    is_padded = dialect.delimiter == WHITESPACE and has_quotes and any(gaps)
    may_be_blank = sum(count == 0 for count in gaps) <= dialect.counted
    if may_be_blank or is_padded or (has_quotes and table.num_rows != count_lines(block)):
        return None
    return [
        pc.utf8_trim_whitespace(column) if column.type == pa.string() else column
        for column in table.columns
    ]


def _single_spaced(block: bytes) -> bytes:
    """Columns aligned by runs of spaces and tabs, with one space between them and none around."""
    codes = np.frombuffer(block.replace(b"\t", b" ") if b"\t" in block else block, np.uint8)
    space, blank = codes == 32, codes <= 32
    drop = space & np.append(blank[1:], True)
    if not drop.any() and not (space & np.insert(blank[:-1], 0, True)).any():
        return codes.tobytes() if b"\t" in block else block
    codes = codes[~drop]
    return codes[(codes != 32) | np.insert(codes[:-1] > 32, 0, False)].tobytes()


def _parse_lines(
    label: str, text: str, first_line: int, dialect: Dialect, kinds: Sequence[Kind]
) -> Parsed:
    width, parsed = len(kinds), Parsed([])
    rows, numbers = [], []
    for number, line in _numbered_records(text, first_line):
        remarked = dialect.numeric[-1] and ("#" in line or "//" in line)
        row = cells.split(cells.without_remark(line) if remarked else line, dialect.delimiter)
        if not any(row) or cells.is_comment(line, row, dialect) or tuple(row) == dialect.header:
            continue
        if dialect.counted and row[0].isdecimal() and not any(row[1:]):
            parsed.announced += int(row[0])
            continue
        if len(row) < width or any(row[width:]):
            raise InputError(
                f"{label}, line {number}: {len(row)} values where the other rows have {width}: "
                f"{line[:80]!r}. If the file is not truncated, correct or remove that line."
            )
        rows.append(row[:width])
        numbers.append(number)
    for i, column in enumerate(zip(*rows, strict=True) if rows else [()] * width):
        values, bad = _convert(column, kinds[i], dialect.decimal)
        parsed.columns.append(pa.chunked_array([values]))
        if bad is not None:
            parsed.faults[i] = f"line {numbers[bad]}: {column[bad][:40]!r}"
    return parsed


def _numbered_records(text: str, number: int) -> Iterator[tuple[int, str]]:
    if '"' not in text:
        yield from enumerate(_LINE_END.split(text), number)
        return
    for record in cells.RECORD.findall(text):
        yield number, record.rstrip("\r\n")
        number += len(_LINE_END.findall(record))


def _convert(column: Sequence[str], kind: Kind, decimal: str) -> tuple[pa.Array, int | None]:
    """The column in the narrowest kind from `kind` up, and the first cell that is no number."""
    if kind == "string":
        return pa.array(column, pa.string()), None
    values = [None if cell in MISSING else cell for cell in column]
    if kind == "int64" and all(cell is None or INTEGER.fullmatch(cell) for cell in values):
        integers = [cell and int(cell) for cell in values]
        bad = next((i for i, n in enumerate(integers) if n and abs(n) >= 2**63), None)
        if bad is None:
            return pa.array(integers, pa.int64()), None
    else:
        bad = next((i for i, c in enumerate(values) if c and not cells.is_number(c, decimal)), None)
    if bad is not None:
        return pa.array(column, pa.string()), bad
    numbers = [cell and cells.to_number(cell, decimal) for cell in values]
    return pa.array(numbers, pa.float64()), None
