"""LAS and LAZ 1.4, with our fields as extra dimensions."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator

import laspy
import numpy as np

from msvd.errors import MsvdWarning
from msvd.interface import available_cores
from msvd_pipeline.export.contents import Contents
from msvd_pipeline.export.las_plan import LasPlan, plan_las
from msvd_pipeline.export.naming import flatten
from msvd_pipeline.readers.laz_chunks import USUAL_CHUNK
from msvd_pipeline.readers.table import Fields

_COMPRESSED_AT_ONCE = 128 << 20  # bytes


def write_las(contents: Contents, path: str, compress: bool = False) -> None:
    plan = plan_las(contents)
    with laspy.open(
        path, "w", header=plan.header, do_compress=compress, encoding_errors="replace"
    ) as writer:
        blocks = (_points(block, plan) for block in contents.blocks())
        for points in _in_whole_chunks(blocks, plan.header.point_format) if compress else blocks:
            writer.write_points(points)
        if plan.header.evlrs:
            writer.write_evlrs(plan.header.evlrs)
        if plan.header.global_encoding.waveform_data_packets_internal:
            writer.header.start_of_waveform_data_packet_record = writer.header.start_of_first_evlr
        n_dropped = contents.n_rows - writer.header.point_count
    if n_dropped:
        warnings.warn(
            f"LAS cannot hold a point without finite coordinates, so {n_dropped:,} are left out. "
            "The field `row` tells which rows remain.",
            MsvdWarning,
            stacklevel=2,
        )


def write_laz(contents: Contents, path: str) -> None:
    write_las(contents, path, compress=True)


def _in_whole_chunks(
    blocks: Iterable[laspy.PackedPointRecord], point_format: laspy.PointFormat
) -> Iterator[laspy.PackedPointRecord]:
    """The same points, a chunk for each core at a time: only those are compressed in parallel."""
    chunk = USUAL_CHUNK * point_format.size
    size = chunk * max(min(available_cores(), _COMPRESSED_AT_ONCE // chunk), 1)
    held = bytearray()
    for points in blocks:
        held += points.memoryview()
        if whole := len(held) // size * size:
            yield laspy.PackedPointRecord.from_buffer(
                held, point_format, whole // point_format.size
            )
            held = held[whole:]
    yield laspy.PackedPointRecord.from_buffer(held, point_format)


def _points(block: Fields, plan: LasPlan) -> laspy.PackedPointRecord:
    header = plan.header
    finite = np.all([np.isfinite(block[name]) for name in plan.xyz], axis=0)
    if not finite.all():
        block = {name: values[finite] for name, values in block.items()}
    points = laspy.PackedPointRecord.zeros(int(finite.sum()), header.point_format)
    if not len(points):
        return points
    for axis, name in enumerate(plan.xyz):
        points["XYZ"[axis]] = np.rint((block[name] - header.offsets[axis]) / header.scales[axis])
    # A point whose source knew no returns is the only return of its pulse.
    points["return_number"] = points["number_of_returns"] = np.ones(len(points), np.uint8)
    for name, dimension in plan.own.items():
        values = block[name] * float(plan.gains[name]) if name in plan.gains else block[name]
        _assign(points, dimension, values)
    for name, values in flatten({name: block[name] for name in plan.added}).items():
        points.array[plan.added_names[name]] = values
    return points


def _assign(points: laspy.PackedPointRecord, name: str, values: np.ndarray) -> None:
    dimension = points.point_format.dimension_by_name(name)
    if dimension.is_scaled:
        values = (values - dimension.offsets) / dimension.scales
    if dimension.kind != laspy.DimensionKind.FloatingPoint and values.dtype.kind in "bf":
        values = np.rint(np.nan_to_num(values.astype(np.float64))).astype(np.int64)
    (points if dimension.is_standard else points.array)[name] = values
