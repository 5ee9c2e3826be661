"""The grammar of a line: its cells, and which of them are numbers, gaps or comments."""

from __future__ import annotations

import contextlib
import csv
import re
from dataclasses import dataclass
from typing import Literal

WHITESPACE = " "
#: A spreadsheet's #DIV/0! or #N/A is a cell, not a comment.
COMMENT = re.compile(r"\s*(?!#[A-Z/0]+[!?]|#N/A)(#+|//|%)")
#: A line with its end. Line ends inside a quoted cell do not count.
RECORD = re.compile(r'(?:(?<![^\s,;|])"(?:[^"]|"")*+"(?![^\s,;|])|[^\r\n])*+(?:\r\n|\r|\n|$)')
MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NULL", "null", "None", "-nan(ind)", "1.#QNAN"]
)
INTEGER = re.compile(r"[-+]?\d+")
#: Anything that a person could have meant as a number.
NUMBER_LIKE = re.compile(
    r"[-+−(]?[\d.,'\s]*\d[\d.,]*([eE][-+]?\d+)?[-)]?|(?i:[-+]?(nan|inf(inity)?))"
)
#: For each decimal mark, those that group thousands. Only decimals after them leave no doubt.
_GROUPING = {".": ",'\xa0\u202f", ",": ".'\xa0\u202f"}
_NUMBERS = {
    mark: re.compile(
        rf"[-+−]?(\d+[{mark}]?\d*|[{mark}]\d+)(e[-+]?\d+)?|[-+]?(nan|inf(inity)?)"
        rf"|[-+−]?[1-9]\d?\d?([{grouping}]\d{{3}})+[{mark}]\d+",
        re.IGNORECASE,
    )
    for mark, grouping in _GROUPING.items()
}
_PLAIN = {mark: str.maketrans(f"{mark}−", ".-", grouping) for mark, grouping in _GROUPING.items()}

Kind = Literal["int64", "float64", "string"]


@dataclass(frozen=True)
class Dialect:
    """How a table is written, as far as its first lines tell."""

    delimiter: str
    decimal: str
    #: For each column, whether it holds numbers.
    numeric: tuple[bool, ...]
    header: tuple[str, ...] = ()
    #: Whether a line with one integer announces the rows that follow, as in PTS.
    counted: bool = False


def split(line: str, delimiter: str) -> list[str]:
    if '"' in line:
        line = line.strip().replace("\t", " ") if delimiter == WHITESPACE else line
        with contextlib.suppress(csv.Error):  # the quotes are not this delimiter's
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            return [cell.strip() for cell in cells]
    return [cell.strip() for cell in line.split(None if delimiter == WHITESPACE else delimiter)]


def is_number(cell: str, decimal: str) -> bool:
    return _NUMBERS[decimal].fullmatch(cell) is not None


def to_number(cell: str, decimal: str) -> float:
    return float(cell.translate(_PLAIN[decimal]))


def is_comment(line: str, cells: list[str], dialect: Dialect) -> bool:
    """A line that starts like a comment is still a row if that is its name, as in #12 or #f00."""
    mark = COMMENT.match(line)
    if mark is None:
        return False
    if dialect.numeric[0] or len(cells) != len(dialect.numeric) or line[mark.end() :][:1] == " ":
        return True
    return not all(
        cell in MISSING or is_number(cell, dialect.decimal)
        for cell, numeric in zip(cells, dialect.numeric, strict=True)
        if numeric
    )


def without_remark(line: str) -> str:
    """The line without a comment that follows its last number."""
    return re.sub(r"(?<=[\d.])\s+(#|//)(\s.*|[^\s,;]*\s*)$", "", line) if '"' not in line else line
