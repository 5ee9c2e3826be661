"""Leica's PTX: scans in text, each a grid of returns below a header with its pose."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import numpy as np

from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.blocks import (
    BlockTable,
    RowBlock,
    line_blocks,
    parse_numbers,
    skip_byte_order_mark,
)
from msvd_pipeline.readers.records import miscount
from msvd_pipeline.readers.table import COLOURS, STATION, XYZ, Column, Fields, ReadOptions, Table
from msvd_pipeline.storage.locations import redact

_FORMAT = "PTX"
#: What follows x, y and z in a row of each width.
_ATTRIBUTES = {3: (), 4: ("intensity",), 6: COLOURS, 7: ("intensity", *COLOURS)}
_HEADER_LINES = 10


@dataclass(frozen=True)
class _PtxScan:
    index: int
    n_rows: int
    width: int
    station: np.ndarray
    #: Multiplies the row (x, y, z, 1) from the right.
    pose: np.ndarray


def open_table(location: str, options: ReadOptions) -> Table:
    scans: list[_PtxScan] = []
    blocks: list[RowBlock] = []
    fields = dict.fromkeys("xyz", Column(np.dtype(np.float64)))  # the blocks see it completed
    with open_file(location, _FORMAT) as file:
        skip_byte_order_mark(file)
        while scan := _read_header(file, len(scans)):
            parse = partial(_parse, scan, fields)
            found = [RowBlock(at, len(b), n, parse) for at, b, n in line_blocks(file, scan.n_rows)]
            if (held := sum(block.n_rows for block in found)) < scan.n_rows:
                raise ValueError(f"in scan {scan.index + 1}, {miscount(scan.n_rows, held)}")
            scans.append(scan)
            blocks += found
    attributes = [_ATTRIBUTES[scan.width] for scan in scans if scan.n_rows]
    for name in dict.fromkeys(itertools.chain(*attributes)):
        is_byte = name in COLOURS and all(name in each for each in attributes)
        fields[name] = Column(np.dtype(np.uint8 if is_byte else np.float32))
    if len(scans) > 1:
        fields["scan"] = Column(np.dtype(np.int32))
    fields[STATION] = XYZ
    return BlockTable(
        label=redact(location),
        format=_FORMAT,
        n_rows=sum(scan.n_rows for scan in scans),
        fields=fields,
        fixed_axes=("x", "y", "z"),
        location=location,
        blocks=blocks,
    )


def _filled_lines(file: BinaryIO, count: int) -> list[bytes]:
    lines = iter(partial(file.readline, 1 << 12), b"")
    return list(itertools.islice(filter(bytes.strip, lines), count))


def _read_header(file: BinaryIO, index: int) -> _PtxScan | None:
    """The next scan, with the file left at its first row. None at the end of the file."""
    if not (lines := _filled_lines(file, _HEADER_LINES)):
        return None
    if b"\r" in lines[0].strip():
        raise ValueError("its lines end in a bare carriage return, and need a line feed")
    place = f"in the header of scan {index + 1}"
    if len(lines) < _HEADER_LINES or not all(line.strip().isdigit() for line in lines[:2]):
        raise ValueError(
            f"scan {index + 1} does not start with its numbers of columns and rows and its pose"
            + (", or the scan before has more points than it declares" if index else "")
        )
    n_rows = int(lines[0]) * int(lines[1])
    station, pose = parse_numbers(lines[2:6], 3, place)[0], parse_numbers(lines[6:], 4, place)
    is_finite = np.isfinite(station).all() and np.isfinite(pose).all()
    if not is_finite or np.linalg.matrix_rank(pose[:3, :3]) < 3:
        raise ValueError(f"{place}, the pose is not finite or would flatten the scan")
    if np.abs(pose[:3, 3]).max() > 1e-6:
        raise ValueError(f"{place}, the pose has its translation in the last column, not row")
    start = file.tell()
    # Rays without a return may lack a colour, so the first true return tells the width.
    rows = (
        line.split() for line in itertools.islice(filter(bytes.strip, file), min(n_rows, 2**62))
    )
    width = 3
    for words in rows:
        width = len(words)
        if not _is_missing(words):
            break
    file.seek(start)
    if width not in _ATTRIBUTES:
        raise ValueError(f"the rows of scan {index + 1} have {width} values, not 3, 4, 6 or 7")
    # The position is the station even where the points are already registered, but may be unset.
    return _PtxScan(index, n_rows, width, station if station.any() else pose[3, :3], pose[:, :3])


def _parse(scan: _PtxScan, types: dict[str, Column], data: bytes) -> Fields:
    place = f"in scan {scan.index + 1}"
    values = _rows(data.splitlines(), scan.width, place)
    local = values[:, :3]
    with np.errstate(all="ignore"):
        position = local @ scan.pose[:3] + scan.pose[3]
    position[~local.any(axis=1)] = np.nan  # a ray without a return
    found = dict(zip("xyz", position.T, strict=True))
    found |= zip(_ATTRIBUTES[scan.width], values[:, 3:].T, strict=True)
    if not all(((found[n] >= 0) & (found[n] <= 255)).all() for n in COLOURS if n in found):
        raise ValueError(f"{place}, a colour is not between 0 and 255")
    found["scan"] = np.full(len(values), scan.index)
    found[STATION] = np.broadcast_to(scan.station, position.shape)
    gap = np.full(len(values), np.nan)
    return {name: found.get(name, gap).astype(each.dtype, "C") for name, each in types.items()}


def _rows(lines: list[bytes], width: int, place: str) -> np.ndarray:
    try:
        return parse_numbers(lines, width, place)
    except ValueError:
        rows = [line.split() for line in lines if line.strip()]
        rows = [(row + [b"0"] * width)[:width] if _is_missing(row) else row for row in rows]
        return parse_numbers([b" ".join(row) for row in rows], width, place)


def _is_missing(words: list[bytes]) -> bool:
    return not any(word.strip(b"+-.0") for word in words[:3])
