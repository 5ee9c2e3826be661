"""Reading a LAS header without trusting its counts, and keeping it as JSON for exports."""

from __future__ import annotations

import base64
import copy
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

# Version, size of the header, start of the points, and number of variable-length records.
_START = struct.Struct("<4s20xBB68xHII")
# The head of a variable-length record: its owner, kind, length and description.
_RECORD, _EXTENDED_RECORD = struct.Struct("<2x16sHH32s"), struct.Struct("<2x16sHQ32s")
_EXTRA_BYTES, _WKT = (b"LASF_Spec", 4), (b"LASF_Projection", 2112)
_EXTRA_DIMENSION = struct.Struct("4s32s124s32s")  # the second is its name, the last its description
_DATE = slice(90, 94)

# These describe how one file is laid out, and would be false of another.
_LAYOUT_RECORDS = ("laszip encoded", "copc", "LAStools")
_MAX_RECORD_BYTES = 1 << 20
_MAX_COORDINATE = 1e100


def read_header(file: BinaryIO, with_extended: bool = False) -> laspy.LasHeader:
    """The header and its records. Extended records of over a megabyte are skipped."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(_START.size)
    if len(start) < _START.size or not start.startswith(b"LASF"):
        raise ValueError("it does not start with a LAS header")
    _, major, minor, header_size, offset, n_records = _START.unpack(start)
    if major != 1 or minor > 5:
        raise ValueError(f"its version is {major}.{minor}, and only 1.0 to 1.5 are known")
    if not _START.size < header_size <= offset <= size:
        raise ValueError(f"its points would start at byte {offset} of {size}")
    fixed = bytearray(start + file.read(header_size - len(start)))
    fixed[_DATE] = bytes(4)  # it is not used, and laspy fails on some
    records = b"".join(_records(file, _RECORD, n_records, offset))
    # laspy would load whatever lies between the records and the points.
    struct.pack_into("<I", fixed, 96, len(fixed) + len(records))
    header = laspy.LasHeader.read_from(io.BytesIO(fixed + records))
    header.offset_to_point_data = offset
    _check_grid(header)
    if with_extended and minor >= 4:
        header.evlrs = _extended_records(file, header, size)
    return header


def _check_grid(header: laspy.LasHeader) -> None:
    with np.errstate(all="ignore"):
        reach = np.abs(header.offsets) + np.abs(header.scales) * 2**31
        is_sound = (reach < _MAX_COORDINATE) & (header.offsets + header.scales != header.offsets)
    if header.point_count and not is_sound.all():
        raise ValueError(
            f"its scales {header.scales.tolist()} and offsets {header.offsets.tolist()} give no "
            "coordinates"
        )


def _extended_records(file: BinaryIO, header: laspy.LasHeader, size: int) -> VLRList:
    if not header.number_of_evlrs:
        return VLRList()
    if not header.offset_to_point_data <= header.start_of_first_evlr <= size:
        raise ValueError(
            f"its extended records would start at byte {header.start_of_first_evlr} of {size}"
        )
    file.seek(header.start_of_first_evlr)
    records = list(_records(file, _EXTENDED_RECORD, header.number_of_evlrs, size))
    return VLRList.read_from(io.BytesIO(b"".join(records)), len(records), extended=True)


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


def pack_header(header: laspy.LasHeader) -> dict[str, Any]:
    header = copy.deepcopy(header)
    extended = VLRList(r for r in header.evlrs or [] if r.user_id not in _LAYOUT_RECORDS)
    header.vlrs[:] = [record for record in header.vlrs if record.user_id not in _LAYOUT_RECORDS]
    header.version = Version(1, 4)  # that of exports; laspy does not write the oldest
    header.are_points_compressed = False
    header.number_of_evlrs = header.start_of_first_evlr = 0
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
            "scales": header.scales.tolist(),
            "offsets": header.offsets.tolist(),
            "time_type": int(header.global_encoding.gps_time_type) if has_time else None,
        },
    }


def unpack_header(packed: dict[str, Any]) -> laspy.LasHeader:
    stream = io.BytesIO(base64.b64decode(packed["header"]))
    header = laspy.LasHeader.read_from(stream, read_evlrs=False)
    stream.seek(header.offset_to_point_data)
    header.evlrs = VLRList.read_from(stream, packed["n_extended"], extended=True)
    return header
