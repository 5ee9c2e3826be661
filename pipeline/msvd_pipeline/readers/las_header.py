"""Reading a LAS header without trusting its counts, and keeping it as JSON for exports."""

from __future__ import annotations

import base64
import copy
import functools
import io
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import laspy
import numpy as np
from laspy.header import Version
from laspy.vlrs.vlr import VLR
from laspy.vlrs.vlrlist import VLRList

from msvd_pipeline.readers.las_crs import declared_crs
from msvd_pipeline.readers.las_points import PointLayout

# Version, size of the header, start of the points, and number of variable-length records.
_START = struct.Struct("<4s20xBB68xHII")
# The head of a variable-length record: its owner, kind, length and description.
_RECORD, _EXTENDED_RECORD = struct.Struct("<2x16sHH32s"), struct.Struct("<2x16sHQ32s")
_EXTRA_BYTES, _WKT = (b"LASF_Spec", 4), (b"LASF_Projection", 2112)
_EXTRA_DIMENSION = struct.Struct("4s32s124s32s")  # the second is its name, the last its description
_DATE = slice(90, 94)
# The counts, grid, bounds and offsets of one file, under laspy's names, by minor version.
_NUMBERS_AT = 107
_GRID = [("scales", "<3f8"), ("offsets", "<3f8"), ("bounds", "<(3,2)f8")]
_OLD = [("point_count", "<u4"), ("number_of_points_by_return", "<5u4"), *_GRID]
_WAVEFORMS = ("start_of_waveform_data_packet_record", "<u8")
_NEW = [("legacy_counts", "<6u4"), *_GRID, _WAVEFORMS]
_NEW += [("start_of_first_evlr", "<u8"), ("number_of_evlrs", "<u4")]
_NEW += [("point_count", "<u8"), ("number_of_points_by_return", "<15u8")]
_NUMBERS = {2: np.dtype(_OLD), 3: np.dtype([*_OLD, _WAVEFORMS]), 4: np.dtype(_NEW)}

# These describe how one file is laid out, and would be false of another.
_LAYOUT_RECORDS = ("laszip encoded", "copc", "LAStools")
_MAX_RECORD_BYTES = 1 << 20
_MAX_COORDINATE = 1e100


class LasForm:
    """A header without the numbers that differ between the tiles of a survey, parsed once."""

    def __init__(self, start: bytes, extended: tuple[bytes, ...]) -> None:
        self.header = laspy.LasHeader.read_from(io.BytesIO(start))
        stream = io.BytesIO(b"".join(extended))
        self.header.evlrs = VLRList.read_from(stream, len(extended), extended=True)

    @functools.cached_property
    def crs(self) -> str | None:
        return declared_crs(self.header)

    @functools.cached_property
    def layout(self) -> PointLayout:
        return PointLayout.of(self.header.point_format)

    @functools.cached_property
    def packed(self) -> dict[str, Any]:
        return _pack(self.header)


_parsed_form = functools.lru_cache(maxsize=32)(LasForm)


def read_header(file: BinaryIO, with_extended: bool = False) -> tuple[laspy.LasHeader, LasForm]:
    """The header, whose records must not be changed. Those of over a megabyte are skipped."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(_START.size)
    if len(start) < _START.size or not start.startswith(b"LASF"):
        raise ValueError("it does not start with a LAS header")
    _, major, minor, header_size, offset, n_records = _START.unpack(start)
    if major != 1 or minor > 5:
        raise ValueError(f"its version is {major}.{minor}, and only 1.0 to 1.5 are known")
    layout = _NUMBERS[min(max(minor, 2), 4)]
    if not _NUMBERS_AT + layout.itemsize <= header_size <= offset <= size:
        raise ValueError(
            f"its header ends at byte {header_size}, and its points start at {offset} of {size}"
        )
    fixed = bytearray(start + file.read(header_size - len(start)))
    values = np.frombuffer(bytes(fixed), layout, 1, _NUMBERS_AT).item()
    numbers: dict[str, Any] = dict(zip(layout.names or (), values, strict=True))
    fixed[_NUMBERS_AT : _NUMBERS_AT + layout.itemsize] = bytes(layout.itemsize)
    fixed[_DATE] = bytes(4)  # it is not used, and laspy fails on some
    records = b"".join(_records(file, _RECORD, n_records, offset))
    # laspy would load whatever lies between the records and the points.
    struct.pack_into("<I", fixed, 96, len(fixed) + len(records))
    extended: tuple[bytes, ...] = ()
    if with_extended and minor >= 4 and numbers["number_of_evlrs"]:
        at, count = numbers["start_of_first_evlr"], numbers["number_of_evlrs"]
        if not offset <= at <= size:
            raise ValueError(f"its extended records would start at byte {at} of {size}")
        file.seek(at)
        extended = tuple(_records(file, _EXTENDED_RECORD, count, size))
    form = _parsed_form(bytes(fixed) + records, extended)
    header = copy.copy(form.header)
    header.offset_to_point_data = offset
    header.maxs, header.mins = numbers["bounds"].T
    for name in numbers.keys() - {"bounds", "legacy_counts"}:
        setattr(header, name, numbers[name])
    _check_grid(header)
    return header, form


def _check_grid(header: laspy.LasHeader) -> None:
    scales, offsets = header.scales.tolist(), header.offsets.tolist()
    is_sound = all(
        abs(offset) + abs(scale) * 2**31 < _MAX_COORDINATE and offset + scale != offset
        for scale, offset in zip(scales, offsets, strict=True)
    )
    if header.point_count and not is_sound:
        raise ValueError(f"its scales {scales} and offsets {offsets} give no coordinates")


def _records(file: BinaryIO, head: struct.Struct, count: int, end: int) -> Iterator[bytes]:
    """The variable-length records up to the byte `end`, with text that laspy can decode."""
    if count * head.size > end - file.tell():
        raise ValueError(
            f"its header declares {count} variable-length records in {end - file.tell()} bytes"
        )
    for index in range(count):
        fits = file.tell() + head.size <= end
        owner, kind, length, description = head.unpack(file.read(head.size).ljust(head.size))
        if not fits or file.tell() + length > end:
            raise ValueError(f"variable-length record {index + 1} of {count} runs past its place")
        if length > _MAX_RECORD_BYTES:
            file.seek(length, os.SEEK_CUR)
            continue
        owner, data = _ascii(owner)[:15], file.read(length)
        if (owner, kind) == _EXTRA_BYTES and not length % _EXTRA_DIMENSION.size:
            data = b"".join(
                _EXTRA_DIMENSION.pack(kinds, _utf8(name, 32), numbers, _utf8(about, 32))
                for kinds, name, numbers, about in _EXTRA_DIMENSION.iter_unpack(data)
            )
        elif (owner, kind) == _WKT:
            data = _utf8(data, 2**16 - 2) + b"\0"
        yield head.pack(owner, kind, len(data), _ascii(description)) + data


def _ascii(text: bytes) -> bytes:
    return text.partition(b"\0")[0].decode("latin-1").encode("ascii", "replace")


def _utf8(text: bytes, most: int) -> bytes:
    """LAS asks for ASCII. Anything that is not UTF-8 either is taken for Latin-1."""
    text = text.partition(b"\0")[0]
    try:
        decoded = text.decode()
    except UnicodeDecodeError:
        decoded = text.decode("latin-1")
    return decoded.encode()[:most].decode(errors="ignore").encode()


def is_waveform_data(record: VLR) -> bool:
    return (record.user_id, record.record_id) == ("LASF_Spec", 65535)


def pack_header(header: laspy.LasHeader, form: LasForm) -> dict[str, Any]:
    """What an export needs of a header, as JSON."""
    grid = {"scales": header.scales.tolist(), "offsets": header.offsets.tolist()}
    return form.packed | {"grid": form.packed["grid"] | grid}


def _pack(header: laspy.LasHeader) -> dict[str, Any]:
    header = copy.deepcopy(header)
    extended = VLRList(r for r in header.evlrs or [] if r.user_id not in _LAYOUT_RECORDS)
    header.vlrs[:] = [record for record in header.vlrs if record.user_id not in _LAYOUT_RECORDS]
    header.version = Version(1, 4)  # that of exports; laspy does not write the oldest
    header.are_points_compressed = False
    stream = io.BytesIO()
    header.write_to(stream, encoding_errors="replace")
    extended.write_to(stream, as_extended=True, encoding_errors="replace")
    has_time = "gps_time" in header.point_format.dimension_names
    return {
        "header": base64.b64encode(stream.getvalue()).decode(),
        "n_extended": len(extended),
        "grid": {
            "point_format": header.point_format.id,
            "extra": [str(dimension) for dimension in header.point_format.extra_dimensions],
            "time_type": int(header.global_encoding.gps_time_type) if has_time else None,
        },
    }


def unpack_header(packed: dict[str, Any]) -> laspy.LasHeader:
    stream = io.BytesIO(base64.b64decode(packed["header"]))
    header = laspy.LasHeader.read_from(stream, read_evlrs=False)
    stream.seek(header.offset_to_point_data)
    header.evlrs = VLRList.read_from(stream, packed["n_extended"], extended=True)
    return header
