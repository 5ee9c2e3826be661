"""Working out from its first lines how a table is written, and where its rows begin."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from dataclasses import dataclass

from msvd.errors import InputError
from msvd_pipeline.readers.crs import unit_named
from msvd_pipeline.readers.names import names_axes
from msvd_pipeline.readers.text import cells
from msvd_pipeline.readers.text.cells import INTEGER, MISSING, NUMBER_LIKE, WHITESPACE, Dialect

_SAMPLE_LINES = 50
_DELIMITERS = ("\t", ";", "|", ",")
_GLUED = re.compile(r"[-+\d.,eE]++(?<=\d)([ \t;|]++[-+.]?\d[-+\d.,eE]*+)++")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_DEGREES = ("deg", "degree", "degrees", "°", "degrees_east", "degrees_north")

Row = list[str]


@dataclass(frozen=True)
class Preamble:
    """What stands above the rows."""

    dialect: Dialect
    n_records: int
    header: Row
    units: Row
    sample: list[Row]


def sniff(label: str, records: list[str]) -> Preamble:
    lines = [cells.without_remark(record.rstrip("\r\n")) for record in records]
    filled = [line for line in lines if line.strip(" \t,;|")]
    plain = [line for line in filled if not cells.COMMENT.match(line)]
    candidates = (plain if any(re.search(r"\d", line) for line in plain[1:]) else filled) or [""]
    candidates = candidates[-min(_SAMPLE_LINES, 2 + 200_000 // (len(candidates[-1]) + 1)) :]
    delimiter = _delimiter(candidates)
    body = _body([cells.split(line, delimiter) for line in candidates])
    if not body:
        raise InputError(f"{label} holds no points: no row of numbers is found in it.")
    columns = list(zip(*body, strict=True))
    numeric = tuple(any(map(NUMBER_LIKE.fullmatch, column)) for column in columns)
    dialect = Dialect(delimiter, _decimal_mark(columns, delimiter), numeric)
    rows = [cells.split(line, delimiter) for line in lines]
    start, header = _header(lines, rows, dialect)
    if header and len(header) != len(numeric):
        header = _fit(label, header, lines, start, dialect, _is_index(columns[0]))
    units: Row = []
    headings = lines[start - 1 : start] if header else []
    counted = False
    while start < len(rows):
        if header and not units and _is_units(rows[start], dialect):
            units = rows[start]
            headings.append(lines[start])
        elif not _is_ruler(rows[start]) and not cells.is_comment(lines[start], dialect):
            counted = _is_count(rows[start], dialect)
            break
        start += 1
    worded = frozenset(line for line in headings if any(map(str.isalpha, line)))
    dialect = dataclasses.replace(dialect, headings=worded, counted=counted)
    return Preamble(dialect, start, header, units, body)


def _delimiter(lines: list[str]) -> str:
    def score(delimiter: str) -> float:
        """Numbers in a row, less cells that are several numbers which it failed to part."""
        body = _body([cells.split(line, delimiter) for line in lines])
        found = [cell for row in body for cell in row]
        glued = sum(_GLUED.fullmatch(cell) is not None for cell in found)
        numbers = sum(cells.is_number(cell, ".") or cells.is_number(cell, ",") for cell in found)
        if not body or len(body[0]) < 2 or (glued and delimiter == "\t"):
            return 0
        return (numbers - glued) / len(lines)

    scores = {d: score(d) for d in _DELIMITERS if any(d in line for line in lines)}
    best = max(scores, key=scores.__getitem__, default=WHITESPACE)
    # Spaces also part the words of a name, so a real delimiter that works at all is preferred.
    return best if scores.get(best, 0) >= min(2, score(WHITESPACE) or 1e-9) else WHITESPACE


def _body(rows: list[Row]) -> list[Row]:
    """The rows of the width that holds the most numbers."""
    counts = [sum(NUMBER_LIKE.fullmatch(cell) is not None for cell in row) for row in rows]
    votes: Counter[int] = Counter()
    for row, count in zip(rows, counts, strict=True):
        votes[len(row)] += count
    width = max(votes, key=lambda width: (votes[width], width))
    fitting = [(row, n) for row, n in zip(rows, counts, strict=True) if len(row) == width and n]
    most = max((n for _, n in fitting), default=0)
    return [row for row, n in fitting if 2 * n >= most]


def _decimal_mark(columns: list[tuple[str, ...]], delimiter: str) -> str:
    """A comma only where it cannot be one that groups thousands."""
    commas = [[c for c in column if "," in c and cells.is_number(c, ",")] for column in columns]
    points = sum("." in c and cells.is_number(c, ".") for column in columns for c in column)
    if sum(map(len, commas)) <= points:
        return "."
    if delimiter == ";" or not all(_THOUSANDS.fullmatch(c) for each in commas for c in each):
        return ","
    with_integers = any(
        each and any(map(INTEGER.fullmatch, column))
        for each, column in zip(commas, columns, strict=True)
    )
    return "." if delimiter == "," or with_integers else ","


def _header(lines: list[str], rows: list[Row], dialect: Dialect) -> tuple[int, Row]:
    """The line after the header and the header or, without one, the first line of the rows."""
    first = next((i for i, line in enumerate(lines) if _is_data(line, rows[i], dialect)), len(rows))
    for i in reversed(range(min(first + 3, len(rows)))):
        for names in _readings(lines[i], dialect):
            fits = abs(len(names) - len(dialect.numeric)) <= 1 or not cells.COMMENT.match(lines[i])
            above_rows = i < first or not any(_is_full(row, dialect) for row in rows[first : i + 1])
            if fits and above_rows and _is_axis_header(names, dialect):
                return i + 1, names
    if first < len(rows) and _is_numbering(rows[first], rows[first + 1 :], dialect):
        return first + 1, rows[first]
    for i in reversed(range(first)):
        names = _readings(lines[i], dialect)[0]
        if _is_other_header(lines[i], names, dialect):
            return i + 1, names
    return first, []


def _is_other_header(line: str, names: Row, dialect: Dialect) -> bool:
    """A name for every column of numbers, rather than a title, prose or a row commented out."""
    if cells.COMMENT.match(line) and (
        dialect.delimiter == WHITESPACE or any(map(NUMBER_LIKE.fullmatch, names))
    ):
        return False
    width = len(dialect.numeric)
    fits = len(names) == width or (len(names) == width - 1 and line.startswith('"'))
    filled = all(name for name, n in zip(names[1:], dialect.numeric[1:], strict=False) if n)
    return fits and filled and any(names) and not _is_units(names, dialect)


def _readings(line: str, dialect: Dialect) -> list[Row]:
    """The names that a line may give. A comment need not use the table's delimiter."""
    mark = cells.COMMENT.match(line)
    if mark is None:
        return [cells.split(line, dialect.delimiter)]
    bare = re.sub(r"^\s*\w+:\s", "", line[mark.end() :])
    return [cells.split(bare, delimiter) for delimiter in (dialect.delimiter, WHITESPACE, ",")]


def _is_axis_header(names: Row, dialect: Dialect) -> bool:
    """Names of axes over columns of numbers, rather than in a title that mentions x and y."""
    if dialect.delimiter == WHITESPACE and len(_join_units(names)) > len(dialect.numeric) + 1:
        return False
    return names_axes(names)


def _join_units(names: Row) -> Row:
    """Undo the split of `X (m)` into two names."""
    joined: Row = []
    for name in names:
        if joined and name[:1] in ("(", "["):
            joined[-1] += f" {name}"
        else:
            joined.append(name)
    return joined


def _is_index(column: tuple[str, ...]) -> bool:
    first = int(column[0]) if column[0].isdecimal() else 0
    return len(column) > 2 and all(cell == str(i) for i, cell in enumerate(column, first))


def _fit(
    label: str, header: Row, lines: list[str], start: int, dialect: Dialect, indexed: bool
) -> Row:
    """A header as wide as the rows, where it differs in a known way."""
    width, header = len(dialect.numeric), _join_units(header)
    while len(header) > width and not header[-1]:
        header.pop()
    following = next((line for line in lines[start:] if line.strip()), "")
    # After a comma, the value too many may be the decimals of another.
    has_row_names = following.startswith('"') or (indexed and dialect.delimiter != ",")
    if len(header) == width - 1 and has_row_names:
        return ["", *header]  # R and pandas name no column for them
    if len(header) <= width and not any(cells.split(following, dialect.delimiter)[len(header) :]):
        return header + [""] * (width - len(header))
    raise InputError(
        f"{label}, line {start}: the header names {len(header)} columns, but the rows have "
        f"{width} values. Name every column, and quote values that hold the delimiter, such as "
        "decimal commas."
    )


def _is_full(row: Row, dialect: Dialect) -> bool:
    return len(row) == len(dialect.numeric) and all(
        NUMBER_LIKE.fullmatch(cell) for cell, n in zip(row, dialect.numeric, strict=True) if n
    )


def _is_ruler(row: Row) -> bool:
    """An empty row, or the line under a header."""
    return all(re.fullmatch(r"[-=_ ]*", cell) for cell in row)


def _is_count(row: Row, dialect: Dialect) -> bool:
    return len(dialect.numeric) > 1 and row[0].isdecimal() and not any(row[1:])


def _is_data(line: str, row: Row, dialect: Dialect) -> bool:
    """Generous, because a bad row that is taken for data is reported, and one skipped is lost."""
    if not any(row) or cells.is_comment(line, dialect):
        return False
    values = [bool(cell) and (cell in MISSING or bool(NUMBER_LIKE.fullmatch(cell))) for cell in row]
    if len(row) != len(dialect.numeric):
        return all(value or not cell for value, cell in zip(values, row, strict=True))
    expected = [
        (value, cell) for value, cell, n in zip(values, row, dialect.numeric, strict=True) if n
    ]
    found = sum(value for value, _ in expected)
    return (
        2 * found >= len(expected)
        or (found > 0 and all(cell for _, cell in expected))
        or _is_count(row, dialect)
    )


def _is_numbering(row: Row, below: list[Row], dialect: Dialect) -> bool:
    """Whether the first row of numbers is a header: pandas's 0, 1, 2, or `id` and wavelengths."""
    numbered = [i for i, cell in enumerate(row) if cell.isdecimal()]
    numbers = [int(row[i]) for i in numbered]
    below = [other for other in below[:_SAMPLE_LINES] if len(other) == len(row)]
    if len(numbers) < 2 or not below or any("." in cell for cell in row):
        return False
    if numbers == list(range(len(numbers))):
        fractions = not any(INTEGER.fullmatch(other[i]) for other in below for i in numbered)
        if dialect.delimiter == WHITESPACE:  # seldom from pandas, so it takes more to tell
            return fractions and len(numbers) * len(below) >= 30
        if len(numbers) > 4 or not row[0] or fractions:
            return True
    named_first = row[0] not in MISSING and not NUMBER_LIKE.fullmatch(row[0])
    counts_below = all(other[0].isdecimal() for other in below)
    return named_first and counts_below and len(numbers) > 3 and numbers == sorted(set(numbers))


def _is_units(row: Row, dialect: Dialect) -> bool:
    if len(row) != len(dialect.numeric) or names_axes(row):
        return False
    units = [cell for cell, numeric in zip(row, dialect.numeric, strict=True) if numeric]
    known = sum(
        bool(unit_named(cell)) or cell[:1] in ("(", "[") or cell in _DEGREES for cell in units
    )
    return (
        known >= 2
        and not any(map(NUMBER_LIKE.fullmatch, units))
        and not any(unit_named(cell) and re.search(r"\d", cell) for cell in units)
    )
