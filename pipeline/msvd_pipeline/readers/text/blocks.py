"""A block's columns. Where Arrow cannot take it as it is, what is not a row is removed first."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from msvd.errors import InputError
from msvd_pipeline.readers.text import cells
from msvd_pipeline.readers.text.cells import MISSING, WHITESPACE, Dialect, Kind
from msvd_pipeline.readers.text.stream import count_lines

_COMMENT_LINE = re.compile(rb"(?<![^\r\n])[ \t]*+(#|//|%)")
_FIRST_COUNT = re.compile(rb"(\d{1,18})[ \t]*(\r\n|\r|\n)")


@dataclass
class Parsed:
    """A block's columns, each as wide a kind as its values need."""

    columns: list[pa.ChunkedArray] = field(default_factory=list)
    #: The sum of the lines that announce a number of rows.
    announced: int = 0
    #: For the columns that had to become text, the line and value that made them.
    faults: dict[int, str] = field(default_factory=dict)


def parse_block(
    label: str, block: bytes, line: int, dialect: Dialect, kinds: Sequence[Kind]
) -> Parsed:
    parsed = Parsed()
    if dialect.counted and (count := _FIRST_COUNT.match(block)):
        parsed.announced, block, line = int(count[1]), block[count.end() :], line + 1
    if (table := _clean_table(block, dialect, kinds)) is not None:
        parsed.columns = [_trimmed(column) for column in table.columns]
        return parsed
    rows = dict(_rows(block.decode(), line, dialect, parsed))
    for i, column in enumerate(_text_table(label, rows, dialect).columns):
        values, bad = _convert(_trimmed(column), kinds[i], dialect.decimal)
        parsed.columns.append(values)
        if bad is not None:
            parsed.faults[i] = f"line {list(rows)[bad]}: {values[bad].as_py()[:40]!r}"
    return parsed


def _clean_table(block: bytes, dialect: Dialect, kinds: Sequence[Kind]) -> pa.Table | None:
    """The table, unless the block may hold anything but rows of the expected kinds."""
    if kinds[0] == "string" and any(m in block for m in b"#/%") and _COMMENT_LINE.search(block):
        return None
    try:
        table = cells.parse(block, dialect.delimiter, kinds, dialect.decimal)
    except pa.ArrowInvalid:
        return None
    n_full = sum(column.type != pa.string() and not column.null_count for column in table.columns)
    may_have_blank_rows = n_full <= dialect.counted
    may_have_open_quote = b'"' in block and table.num_rows != count_lines(block)
    return None if may_have_blank_rows or may_have_open_quote else table


def _rows(text: str, number: int, dialect: Dialect, parsed: Parsed) -> Iterator[tuple[int, str]]:
    """Each line that is a row, after its number. Counts of rows are added to `parsed`."""
    blank = f' \t\r\n"{dialect.delimiter}'
    for record in cells.RECORD.findall(text):
        row = record.rstrip("\r\n")
        filled = row.rstrip(blank).lstrip(' \t"')
        is_heading = row.lstrip("\ufeff") in dialect.headings
        if dialect.counted and filled.isdecimal() and len(filled) < 30:
            parsed.announced += int(filled)
        elif filled and not is_heading and not cells.is_comment(row, dialect):
            yield number, cells.without_remark(row) if dialect.numeric[-1] else row
        number += count_lines(record.encode()) if '"' in record else 1


def _text_table(label: str, rows: dict[int, str], dialect: Dialect) -> pa.Table:
    """The rows' cells as text. Empty cells beyond the last column are dropped."""
    width, delimiter = len(dialect.numeric), dialect.delimiter
    lines = []
    for number, row in rows.items():
        found = cells.count_cells(row, delimiter)
        kept, *surplus = row.rsplit(delimiter, max(found - width, 0))
        is_padded = found > width and delimiter != WHITESPACE and not "".join(surplus).strip(' "')
        if found != width and not is_padded:
            raise InputError(
                f"{label}, line {number}: {found} values where the other rows have {width}: "
                f"{row[:80]!r}. If the file is not truncated, correct or remove that line."
            )
        lines.append(kept)
    with contextlib.suppress(pa.ArrowInvalid):
        table = cells.parse("\n".join(lines).encode(), delimiter, ["string"] * width)
        if table.num_rows == len(lines):
            return table
    quoted = [number for number, row in rows.items() if '"' in row]
    number = max(quoted or rows, key=lambda number: rows[number].count('"') % 2)
    raise InputError(
        f"{label}, line {number}: a quote is never closed, or is misplaced. Correct it."
    )


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(column) if column.type == pa.string() else column


def _convert(text: pa.ChunkedArray, kind: Kind, decimal: str) -> tuple[pa.ChunkedArray, int | None]:
    """The column in the narrowest kind from `kind` up, and the first cell that is no number."""
    if kind == "string":
        return text, None
    values = pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)
    if (bad := _first_unlike(values, cells.NUMBERS[decimal])) is not None:
        return text, bad
    if kind == "int64" and _first_unlike(values, cells.INTEGER) is None:
        try:
            return pc.ascii_ltrim(values, "+").cast(pa.int64()), None
        except pa.ArrowInvalid:  # floats would round them
            return text, int(pc.binary_length(text).to_numpy().argmax())
    spellings = {**dict.fromkeys(cells.GROUPING[decimal], ""), decimal: ".", "−": "-"}
    for written, plain in (spellings | {"d": "e", "D": "e"}).items():
        values = pc.replace_substring(values, written, plain)
    return values.cast(pa.float64()), None


def _first_unlike(values: pa.ChunkedArray, pattern: re.Pattern[str]) -> int | None:
    matches = pc.match_substring_regex(values, f"^(?:{pattern.pattern})$")
    first = pc.index(matches, False).as_py()
    return None if first < 0 else first
