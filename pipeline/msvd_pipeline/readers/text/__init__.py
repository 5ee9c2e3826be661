"""Delimited text as people save it: XYZ, PTS, CSV, TSV.

`stream` cuts the file into blocks of lines, `sniffing` reads the dialect and header from the first,
`blocks` parses each, and `scanning` goes through them all once to count rows and settle types.
"""

from __future__ import annotations

import itertools
import re

from msvd.errors import InputError
from msvd_pipeline.readers.access import parsing
from msvd_pipeline.readers.files import suffixes
from msvd_pipeline.readers.names import role
from msvd_pipeline.readers.table import ReadOptions, Table, distinct
from msvd_pipeline.readers.text import cells
from msvd_pipeline.readers.text.scanning import Scan, TextTable
from msvd_pipeline.readers.text.sniffing import Preamble, sniff
from msvd_pipeline.readers.text.stream import Bookmark, TextFile
from msvd_pipeline.storage.locations import redact

_HEAD_BYTES, _HEAD_RECORDS, _HEAD_RECORDS_WITH_COMMENTS = 1 << 20, 500, 10_000
_MAX_COLUMNS = 65_536
_SEPARATORS = re.compile(r"\s*+[,;|]\s*+|\s++")
_XYZ_FIRST = (".xyz", ".xyzi", ".xyzn", ".xyzrgb", ".pts", ".asc")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


def open_table(location: str, options: ReadOptions) -> Table:
    label = redact(location)
    suffix, compression = suffixes(location)
    file = TextFile(location, compression)
    preamble, start = _read_preamble(label, file)
    dialect = preamble.dialect
    scan = Scan(file, dialect, _first_kinds(preamble), [start], options.in_memory).run()
    _check_complete(label, scan)
    header = preamble.header or [""] * len(dialect.numeric)
    names = distinct(name or f"column_{i}" for i, name in enumerate(header))
    # A separator at the end of each row makes a column without a name or a value.
    places = {n: i for i, n in enumerate(names) if header[i] or scan.gaps.get(i) != scan.n_rows}
    return TextTable(
        label=label,
        format="text",
        n_rows=scan.n_rows,
        fields={name: scan.column(i) for name, i in places.items()},
        named=bool(preamble.header),
        leads_with_xyz=suffix in _XYZ_FIRST or dialect.counted,
        units=dict(zip(names, preamble.units, strict=False)),
        faults={
            names[i]: at for i, at in scan.faults.items() if dialect.numeric[i] or role(names[i])
        },
        scan=scan,
        places=dict(places),
    )


def _read_preamble(label: str, file: TextFile) -> tuple[Preamble, Bookmark]:
    """What stands above the rows, and where they begin."""
    block, _ = next(file.blocks(Bookmark()), (b"", None))
    text = block[: block.find(b"\n", _HEAD_BYTES) + 1 or None].decode()
    if text[:5].lower() == "ncols":
        raise InputError(f"{label} is a raster. List its cells first, as `gdal2xyz` does.")
    records, budget = [], _HEAD_RECORDS
    for match in itertools.islice(cells.RECORD.finditer(text), _HEAD_RECORDS_WITH_COMMENTS):
        if len(match[0]) > _MAX_COLUMNS and len(_SEPARATORS.findall(match[0])) >= _MAX_COLUMNS:
            raise InputError(f"{label} has over {_MAX_COLUMNS:,} columns. Save it as .npy.")
        records.append(match[0])
        budget -= bool(match[0].strip()) and not cells.COMMENT.match(match[0])
        if not budget:
            break
    with parsing(file.location, "text"):
        preamble = sniff(label, records)
    above = "".join(records[: preamble.n_records]).encode()
    return preamble, Bookmark(line=len(above.splitlines()) + 1, skipped=len(above))


def _first_kinds(preamble: Preamble) -> list[cells.Kind]:
    """A guess from the sample, which the scan widens."""
    dialect = preamble.dialect
    names = preamble.header or [""] * len(dialect.numeric)
    columns = zip(names, zip(*preamble.sample, strict=True), dialect.numeric, strict=True)
    return [_first_kind(*column, dialect.decimal) for column in columns]


def _first_kind(name: str, sample: tuple[str, ...], numeric: bool, decimal: str) -> cells.Kind:
    if any(cells.is_number(cell, decimal) and not cells.INTEGER.fullmatch(cell) for cell in sample):
        return "float64"
    has_words = not numeric and not cells.MISSING.issuperset(sample)
    has_padded_ids = name and any(re.fullmatch(r"0\d+", cell) for cell in sample)
    return "string" if (has_words or has_padded_ids) and not role(name) else "int64"


def _check_complete(label: str, scan: Scan) -> None:
    if scan.dialect.counted and scan.announced != scan.n_rows:
        raise InputError(
            f"{label}, line {scan.bookmarks[0].line}: the file announces {scan.announced} "
            f"points, but holds {scan.n_rows}. If it is not truncated, correct or remove the count."
        )
    words = [cell for cell in scan.last_row if isinstance(cell, str) and cell]
    if words and _TOTAL.fullmatch(words[0]):
        raise InputError(
            f"{label}: the last row is named {words[0]!r}, so it seems to be a summary and not a "
            "point. Remove or rename it."
        )
