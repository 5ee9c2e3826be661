"""E57 files, through libE57Format: every scan, placed by its pose."""

from __future__ import annotations

import functools
import itertools
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.table import Column, Fields, Reader, ReadOptions, Table, import_extra
from msvd_pipeline.storage.locations import is_url, redact

_FORMAT = "E57"
_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_STATES = ("cartesianInvalidState", "sphericalInvalidState")
_NORMALS = ("nor:normalX", "nor:normalY", "nor:normalZ")
_NAMES = {"colorRed": "red", "colorGreen": "green", "colorBlue": "blue"} | dict(
    zip(_NORMALS, ("nx", "ny", "nz"), strict=True)
)


@dataclass(kw_only=True)
class _E57Table(Table):
    location: str

    def reader(self, start: int, stop: int) -> Reader:
        return functools.partial(_read, self.location, self.pieces(start, stop), self.fields)


@contextmanager
def _open(location: str) -> Iterator[Any]:
    pye57 = import_extra("pye57", "e57", redact(location))
    with open_file(location, _FORMAT) as file, tempfile.NamedTemporaryFile() as copy:
        if is_url(location):  # the library only opens local paths
            shutil.copyfileobj(file, copy)
            copy.flush()
        with pye57.E57(copy.name if is_url(location) else location) as e57:
            yield e57


def open_table(location: str, options: ReadOptions) -> Table:
    with _open(location) as e57:
        scans = [e57.get_header(i) for i in range(e57.scan_count)]
        counts = [scan.point_count for scan in scans]
        found = [_attributes(scan) for scan in scans]
        has_crs = e57.root.isDefined("coordinateMetadata")
        crs = e57.root["coordinateMetadata"].value() if has_crs else ""
    fields = dict.fromkeys("xyz", Column(np.dtype(np.float64)))
    for name in dict.fromkeys(itertools.chain(*found)):
        dtype = np.result_type(*(attributes.get(name, np.float32) for attributes in found))
        fields[_NAMES.get(name, name)] = Column(dtype)
    if len(scans) > 1:
        fields["scan"] = Column(np.dtype(np.int32))
    return _E57Table(
        label=redact(location),
        format=_FORMAT,
        n_rows=sum(counts),
        fields=fields,
        # Scanners also put free text here.
        crs=crs if "[" in crs or crs.upper().startswith("EPSG:") else None,
        fixed_axes=("x", "y", "z"),
        units=dict.fromkeys("xyz", "metre"),
        starts=[0, *itertools.accumulate(counts[:-1])],
        location=location,
    )


def _attributes(scan: Any) -> dict[str, np.dtype]:
    """A scan's numeric fields other than its coordinates, in types that hold their range."""
    from pye57 import libe57

    prototype, found = libe57.StructureNode(scan.points.prototype()), {}
    for name in scan.point_fields:
        node = prototype[name]
        if name in (*_CARTESIAN, *_SPHERICAL, *_STATES):
            continue
        if isinstance(node, libe57.IntegerNode):
            fits = (
                t
                for t in "BHi"
                if np.iinfo(t).min <= node.minimum() <= node.maximum() <= np.iinfo(t).max
            )
            found[name] = np.dtype(next(fits, "q"))
        elif isinstance(node, libe57.FloatNode):
            found[name] = np.dtype("f" if node.precision() == libe57.E57_SINGLE else "d")
        elif isinstance(node, libe57.ScaledIntegerNode):
            found[name] = np.dtype("d")
    return found


def _read(location: str, scans: range, types: dict[str, Column], rows: int) -> Iterator[Fields]:
    with _open(location) as e57:
        for index in scans:
            scan = e57.get_header(index)
            for raw in _raw_batches(e57, scan, rows):
                position = _position(raw, scan)
                if _NORMALS[0] in raw:
                    normals = scan.rotation_matrix @ [raw[name] for name in _NORMALS]
                    raw |= dict(zip(_NORMALS, normals, strict=True))
                found = {_NAMES.get(name, name): values for name, values in raw.items()}
                found |= dict(zip("xyz", position, strict=True))
                found["scan"] = np.full(position.shape[1], index)
                gap = np.full(position.shape[1], np.nan)
                yield {n: found.get(n, gap).astype(each.dtype) for n, each in types.items()}


def _raw_batches(e57: Any, scan: Any, rows: int) -> Iterator[Fields]:
    """Views of buffers that the next batch overwrites."""
    from pye57 import libe57

    if not scan.point_count:
        return
    rows = min(rows, scan.point_count)
    known = (*_CARTESIAN, *_SPHERICAL, *_STATES, *_attributes(scan))
    arrays = {name: np.empty(rows) for name in scan.point_fields if name in known}
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        buffers.append(libe57.SourceDestBuffer(e57.image_file, name, array, rows, True, True))
    reader = scan.points.reader(buffers)
    try:
        while count := reader.read():
            yield {name: array[:count] for name, array in arrays.items()}
    finally:
        reader.close()


def _position(raw: Fields, scan: Any) -> np.ndarray:
    """Coordinates (axis, point). A point without a return keeps its row, as NaN."""
    from pye57.utils import convert_spherical_to_cartesian

    is_cartesian = _CARTESIAN[0] in raw
    position = np.array([raw[name] for name in (_CARTESIAN if is_cartesian else _SPHERICAL)])
    if not is_cartesian:
        position = convert_spherical_to_cartesian(position.T).T
    if scan.has_pose():
        position = scan.rotation_matrix @ position + scan.translation[:, None]
    if (state := _STATES[not is_cartesian]) in raw:
        position[:, raw[state] != 0] = np.nan
    return position
