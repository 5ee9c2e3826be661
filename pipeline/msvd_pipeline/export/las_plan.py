"""The header of a LAS export, and the dimension that each field goes to."""

from __future__ import annotations

import datetime
import functools
import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import laspy
import numpy as np
from laspy.header import GpsTimeType, Version
from laspy.vlrs.known import WktCoordinateSystemVlr

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.export.contents import Contents, spatial_fields
from msvd_pipeline.export.naming import flatten, free_name
from msvd_pipeline.readers.crs import adds_only_heights, parse_crs, same_crs
from msvd_pipeline.readers.las_crs import declared_crs
from msvd_pipeline.readers.las_header import is_waveform_data, unpack_header
from msvd_pipeline.readers.origins import las_headers
from msvd_pipeline.readers.table import COLOURS

_MAX_EXTRA_DIMENSIONS = 341  # as many 192-byte descriptions as fit in one record
_MAX_NAME_BYTES = 32
_MAX_STEPS = 2**31 - 2
_NEW_FORMATS = (6, 7, 8)
_CRS_RECORDS = ("LASF_Projection", "liblas")
_COARSE = 1e-3
_WEEK_SECONDS = 604_800


@dataclass
class LasPlan:
    header: laspy.LasHeader
    xyz: list[str]
    #: The fields that have a dimension already, and its name.
    own: dict[str, str]
    #: The other fields, and the name of the extra dimension for each of their flattened values.
    added: list[str]
    added_names: dict[str, str]
    #: What brings each colour to the 16 bits that LAS asks for.
    gains: dict[str, int]


@dataclass
class _Range:
    """Of a field's finite values."""

    low: float = math.inf
    high: float = -math.inf
    whole: bool = True
    has_gaps: bool = False

    def add(self, values: np.ndarray) -> None:
        finite = values[np.isfinite(values)].astype(np.float64)
        self.low = finite.min(initial=self.low)
        self.high = finite.max(initial=self.high)
        self.whole &= bool(np.all(finite == np.rint(finite)))
        self.has_gaps |= finite.size < values.size


def plan_las(contents: Contents) -> LasPlan:
    xyz, others = spatial_fields(contents, "LAS")
    sources = las_headers(contents.origin)
    grids = [source["grid"] for source in sources] if contents.origin.get("all_las") else []
    header = unpack_header(sources[0]) if sources else laspy.LasHeader()
    header.version = Version(1, 4)
    header.generating_software, header.creation_date = "msvd", datetime.date.today()
    columns = [name for name in others if name in {*contents.columns, *contents.axes}]
    keeps_format = len({(grid["point_format"], *grid["extra"]) for grid in grids}) == 1
    if keeps_format and header.point_format.id < 6 and "input_classification" in columns:
        # Predicted classes may need more than the five bits of the older formats.
        keeps_format = _find_ranges(contents, [], ["classification"])["classification"].high < 32
    candidates = [] if keeps_format else [name for name in columns if _could_be_standard(name)]
    ranges = _find_ranges(contents, xyz, candidates)
    if any(ranges[name].has_gaps for name in xyz) and "row" not in contents.fields:
        contents.add_rows()
        others.append("row")
    gains: dict[str, int] = {}
    if keeps_format:
        own = {n: n for n in header.point_format.dimension_names if n in columns}
    else:
        formats = list({source["grid"]["point_format"] for source in sources})
        found = {name: ranges[name] for name in candidates}
        if not any("red" in laspy.PointFormat(number).dimension_names for number in formats):
            gains = _colour_gains(contents, found)
        found |= {name: replace(found[name], whole=True) for name in gains}
        own = _choose_format(header, found, formats)
    added = [name for name in others if name not in own]
    names = _set_dimensions(header, own, flatten({name: contents.fields[name] for name in added}))
    _set_grid(header, [ranges[name] for name in xyz], [] if contents.is_denoised else grids)
    _set_time_type(header, sources, [ranges.get(n) for n in own if own[n] == "gps_time"])
    _set_waveforms(header)
    _set_crs(header, contents.crs)
    return LasPlan(header, xyz, own, added, names, gains)


def _key(name: str) -> str:
    """GpsTime, as PDAL spells it, is gps_time."""
    return name.lower().replace("_", "")


@functools.cache
def _could_be_standard(name: str) -> bool:
    return any(
        _key(name) == _key(dimension)
        for number in laspy.supported_point_formats()
        for dimension in laspy.PointFormat(number).dimension_names
    )


def _find_ranges(contents: Contents, xyz: list[str], candidates: list[str]) -> dict[str, _Range]:
    ranges = {name: _Range() for name in [*xyz, *candidates]}
    for block in contents.skim([name for name in ranges if name not in contents.axes]):
        for name, found in ranges.items():
            found.add(block[name])
            found.whole &= block[name].ndim == 1
    return ranges


def _colour_gains(contents: Contents, ranges: dict[str, _Range]) -> dict[str, int]:
    """Colours outside LAS run to 255 or, as floats, to 1. Those of 16 bits stay as they are."""
    colours = {name: found for name, found in ranges.items() if _key(name) in COLOURS}
    kinds = {contents.fields[name].dtype for name in colours}
    if not colours or np.dtype(np.uint16) in kinds or min(c.low for c in colours.values()) < 0:
        return {}
    highest = max(found.high for found in colours.values())
    if highest <= 1 and all(dtype.kind == "f" for dtype in kinds):
        return dict.fromkeys(colours, 65535)
    is_whole = all(found.whole for found in colours.values())
    return dict.fromkeys(colours, 257) if is_whole and highest <= 255 else {}


def _choose_format(
    header: laspy.LasHeader, ranges: dict[str, _Range], source_formats: list[int]
) -> dict[str, str]:
    """Give the header the smallest point format that takes the classes and the most columns."""

    def fits(found: _Range, dimension: Any) -> bool:
        if dimension.kind == laspy.DimensionKind.FloatingPoint:
            return True
        # Among LAS files, 0 is what a point has for a dimension that its file lacked.
        complete = bool(source_formats) or not found.has_gaps
        return (
            complete and found.whole and dimension.min <= found.low and found.high <= dimension.max
        )

    def placed(number: int) -> dict[str, str]:
        free = {_key(d.name): d for d in laspy.PointFormat(number).dimensions[3:]}
        return {
            name: free.pop(_key(name)).name
            for name, found in ranges.items()
            if _key(name) in free and fits(found, free[_key(name)])
        }

    formats = sorted(laspy.supported_point_formats()) if source_formats else _NEW_FORMATS
    best = max(formats, key=lambda n: ("classification" in placed(n).values(), len(placed(n))))
    header.point_format = laspy.PointFormat(best)
    return placed(best)


def _set_dimensions(
    header: laspy.LasHeader, own: dict[str, str], fields: dict[str, np.ndarray]
) -> dict[str, str]:
    """Keep the input's extra dimensions that still have a field, and add one for each of these."""
    described = {
        struct.format_name(): struct
        for record in header.vlrs.get("ExtraBytesVlr")
        for struct in record.extra_bytes_structs
        if struct.format_name() in own
    }
    header.remove_extra_dims([n for n in header.point_format.extra_dimension_names if n not in own])
    count = len(list(header.point_format.extra_dimensions)) + len(fields)
    if count > _MAX_EXTRA_DIMENSIONS:
        raise InputError(
            f"LAS holds at most {_MAX_EXTRA_DIMENSIONS} extra dimensions, and this export has "
            f"{count}. Choose fewer with --features or --scales, or export to .parquet."
        )
    taken = {*header.point_format.dimension_names, *header.point_format.dtype().names, *"xyz"}
    names = {name: free_name(name, taken) for name in fields}
    for name in names.values():
        if len(name.encode()) > _MAX_NAME_BYTES:
            raise InputError(
                f"LAS allows a name at most {_MAX_NAME_BYTES} characters, and {name!r} is longer. "
                "Rename that column or leave that feature out, or export to .parquet."
            )
    header.add_extra_dims(
        [
            laspy.ExtraBytesParams(names[name], np.uint8 if values.dtype == bool else values.dtype)
            for name, values in fields.items()
        ]
    )
    for record in header.vlrs.get("ExtraBytesVlr"):
        # laspy forgets the input's no-data values, and takes ranges from each block's first point.
        record.extra_bytes_structs = [
            described.get(s.format_name(), s) for s in record.extra_bytes_structs
        ]
        for struct in record.extra_bytes_structs:
            if struct.data_type:
                struct.options &= ~(struct.MIN_BIT_MASK | struct.MAX_BIT_MASK)
    return names


def _set_grid(header: laspy.LasHeader, ranges: list[_Range], grids: list[dict[str, Any]]) -> None:
    scales, offsets = [0.001] * 3, [0.0] * 3
    for axis, found in enumerate(ranges):
        if found.low <= found.high:
            given = [(grid["scales"][axis], grid["offsets"][axis]) for grid in grids]
            scales[axis], offsets[axis] = _common_grid(found, given) or _finest_grid(found)
    header.scales, header.offsets = np.array(scales), np.array(offsets)


def _common_grid(found: _Range, grids: list[tuple[float, float]]) -> tuple[float, float] | None:
    """The finest of the inputs' grids, if every point lies on it and within its reach."""
    if not grids:
        return None
    scale, offset = min(grids, key=lambda grid: grid[0])
    steps = np.array([(other / scale, (start - offset) / scale) for other, start in grids])
    reach = max(found.high - offset, offset - found.low) / scale
    on_grid = np.allclose(steps, np.rint(steps), rtol=0, atol=1e-4)
    return (scale, offset) if on_grid and reach <= _MAX_STEPS + 1.5 else None


def _finest_grid(found: _Range) -> tuple[float, float]:
    """The smallest power of ten in which 32-bit integers span the range."""
    size = max(found.high - found.low, 1e-6 * max(abs(found.low), abs(found.high))) or 1.0
    exponent = math.ceil(math.log10(size / _MAX_STEPS))
    scale = float(f"1e{exponent}")
    if scale > _COARSE:
        warnings.warn(
            f"The points span {size:g}, so LAS rounds their coordinates to {scale:g}. "
            "PLY, Parquet and CSV keep them exact.",
            MsvdWarning,
            stacklevel=2,
        )
    return scale, float(round((found.low + found.high) / 2, -exponent - 8))


def _set_time_type(
    header: laspy.LasHeader, sources: list[dict[str, Any]], times: list[_Range | None]
) -> None:
    """One flag says whether all times count from the start of a week or from a fixed date."""
    types = {source["grid"].get("time_type") for source in sources} - {None}
    if times and len(types) > 1:
        raise InputError(
            "Some inputs give gps_time in seconds of the week and others as standard GPS time, "
            "and a LAS file holds one kind. Export to .parquet or .ply, or run them with --each."
        )
    if types:
        header.global_encoding.gps_time_type = GpsTimeType(types.pop())
    elif not sources and any(t and (t.low < 0 or t.high > 2 * _WEEK_SECONDS) for t in times):
        header.global_encoding.gps_time_type = GpsTimeType.STANDARD


def _set_waveforms(header: laspy.LasHeader) -> None:
    """Waveforms are seldom kept, as they are large or in a file of the input's name."""
    if header.evlrs:
        header.evlrs.sort(key=is_waveform_data, reverse=True)  # `write_las` points to the first
    is_kept = any(map(is_waveform_data, header.evlrs or []))
    header.global_encoding.waveform_data_packets_internal = is_kept
    header.global_encoding.waveform_data_packets_external = False
    header.start_of_waveform_data_packet_record = 0


def _set_crs(header: laspy.LasHeader, crs: str | None) -> None:
    """Keep the input's own records while they are true, and valid for the point format."""
    try:
        declared = declared_crs(header)
        unchanged = same_crs(declared, crs) or adds_only_heights(declared, crs)
    except InputError:
        unchanged = False
    has_wkt = any(
        isinstance(r, WktCoordinateSystemVlr) for r in [*header.vlrs, *(header.evlrs or [])]
    )
    if unchanged and (header.point_format.id < 6 or has_wkt):
        header.global_encoding.wkt |= header.point_format.id >= 6
        return
    for records in (header.vlrs, header.evlrs or []):
        records[:] = [record for record in records if record.user_id not in _CRS_RECORDS]
    header.global_encoding.wkt = True
    if crs:
        header.vlrs.append(WktCoordinateSystemVlr(_wkt(crs)))


def _wkt(crs: str) -> str:
    """LAS 1.4 asks for the first version of WKT, which cannot express every system."""
    from pyproj.exceptions import CRSError

    try:
        return parse_crs(crs).to_wkt("WKT1_GDAL")
    except CRSError:
        return parse_crs(crs).to_wkt()
