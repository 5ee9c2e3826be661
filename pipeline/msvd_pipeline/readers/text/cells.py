"""The cells of a line, as Arrow parses them, and which of them are numbers, gaps or comments."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from pyarrow import csv

WHITESPACE = " "
#: A spreadsheet's #DIV/0! or #N/A is a cell, not a comment.
COMMENT = re.compile(r"\s*+(?!#[A-Z/0]+[!?]|#N/A)(#+|//|%)")
MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NULL", "null", "None", "-nan(ind)", "1.#QNAN"]
)
INTEGER = re.compile(r"[-+]?\d+")
#: Anything that a person could have meant as a number.
NUMBER_LIKE = re.compile(
    r"[-+−(]?[.,'\s]*+\d[\d.,'\s]*+([eE][-+]?\d+|[dD][-+]\d+)?[-)]?|(?i:[-+]?(nan|inf(inity)?))"
)
#: For each decimal mark, those that group thousands. Only decimals after them leave no doubt.
GROUPING = {".": ",'\xa0\u202f", ",": ".'\xa0\u202f"}
#: Fortran's exponent D needs its sign, because 12D3 is more often a name.
NUMBERS = {
    mark: re.compile(
        rf"(?i:[-+−]?(\d+([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+|d[-+]\d+)?|[-+]?(nan|inf(inity)?)"
        rf"|[-+−]?[1-9]\d?\d?([{grouping}]\d{{3}})+[{mark}]\d+)"
    )
    for mark, grouping in GROUPING.items()
}
_QUOTED = r'(?<![^\s,;|])"[^"]*+(?:""[^"]*+)*+"(?![^\s,;|])'
#: A line with its end. Line ends inside a quoted cell do not count.
RECORD = re.compile(rf'(?:[^"\r\n]++|{_QUOTED}|")*+(?:\r\n|\r|\n|$)')

Kind = Literal["int64", "float64", "string"]


@dataclass(frozen=True)
class Dialect:
    """How a table is written, as far as its first lines tell."""

    delimiter: str
    decimal: str
    #: For each column, whether it holds numbers.
    numeric: tuple[bool, ...]
    #: The lines of names and units, which files that were joined repeat among their rows.
    headings: frozenset[str] = frozenset()
    #: Whether a line with one integer announces the rows that follow, as in PTS.
    counted: bool = False


def parse(text: bytes, delimiter: str, kinds: Sequence[Kind], decimal: str = ".") -> pa.Table:
    """The one parser of rows. Raises ArrowInvalid where they do not fit the kinds."""
    names = [str(i) for i in range(len(kinds))]
    text = _without_padding(text, delimiter)
    return csv.read_csv(
        pa.BufferReader(text or b"\n"),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
        csv.ParseOptions(delimiter=delimiter),
        csv.ConvertOptions(
            column_types=dict(zip(names, kinds, strict=True)),
            null_values=sorted(MISSING),
            decimal_point=decimal,
        ),
    )


def count_cells(line: str, delimiter: str) -> int:
    bare = re.sub(_QUOTED, "_", line) if '"' in line else line
    return len(bare.split()) if delimiter == WHITESPACE else bare.count(delimiter) + 1


def split(line: str, delimiter: str) -> list[str]:
    """The cells of a line, however many it has."""
    cells = line.split(None if delimiter == WHITESPACE else delimiter)
    if '"' in line:
        with contextlib.suppress(pa.ArrowInvalid):  # the quotes are not this delimiter's
            table = parse(line.encode(), delimiter, ["string"] * count_cells(line, delimiter))
            cells = [column[0].as_py() for column in table.columns]
    return [cell.strip() for cell in cells]


def _without_padding(text: bytes, delimiter: str) -> bytes:
    """Arrow knows neither runs of spaces as one delimiter, nor spaces before a quoted cell."""
    if delimiter != WHITESPACE:
        if b'"' not in text or b' "' not in text:
            return text
        return re.sub(rf'({_QUOTED})|(?<![^{delimiter}\r\n]) +(?=")'.encode(), rb"\1", text)
    if b'"' in text:
        padding = r"(?<![^\r\n])[ \t]+|[ \t]+(?![^ \t\r\n])"
        text = re.sub(rf"({_QUOTED})|{padding}".encode(), rb"\1", text)
        return text.replace(b"\t", b" ")
    codes = np.frombuffer(text.replace(b"\t", b" "), np.uint8)
    repeats = (codes == 32) & np.append(codes[1:] <= 32, True)
    codes = codes[~repeats] if repeats.any() else codes
    indents = (codes == 32) & np.append(True, codes[:-1] <= 32)
    return (codes[~indents] if indents.any() else codes).tobytes()


def is_number(cell: str, decimal: str) -> bool:
    return NUMBERS[decimal].fullmatch(cell) is not None


def is_comment(line: str, dialect: Dialect) -> bool:
    """A line that starts like a comment is still a row if that is its name, as in #12 or #f00."""
    mark = COMMENT.match(line)
    if mark is None:
        return False
    if dialect.numeric[0] or line[mark.end() :][:1] == " ":
        return True
    cells = split(line, dialect.delimiter)
    return len(cells) != len(dialect.numeric) or not all(
        cell in MISSING or is_number(cell, dialect.decimal)
        for cell, numeric in zip(cells, dialect.numeric, strict=True)
        if numeric
    )


def without_remark(line: str) -> str:
    """The line without a comment that follows its last number."""
    if '"' in line or not ("#" in line or "//" in line):
        return line
    return re.sub(r"(?<=[\d.])\s++(#|//)(\s.*|[^\s,;]*+\s*+)$", "", line)
