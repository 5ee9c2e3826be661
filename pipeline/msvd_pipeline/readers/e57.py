"""E57 files, through libE57Format: every scan, placed by its pose."""

from __future__ import annotations

import functools
import itertools
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.table import (
    STATION,
    XYZ,
    Column,
    Fields,
    Reader,
    ReadOptions,
    Table,
    import_extra,
)
from msvd_pipeline.storage.locations import is_url, redact

_FORMAT = "E57"
_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_STATES = ("cartesianInvalidState", "sphericalInvalidState")
_NORMALS = ("nor:normalX", "nor:normalY", "nor:normalZ")
_NAMES = {"colorRed": "red", "colorGreen": "green", "colorBlue": "blue"} | dict(
    zip(_NORMALS, ("nx", "ny", "nz"), strict=True)
)

# No scanner reaches further, in metres.
_MAX_RANGE = 10_000


class _Pose(NamedTuple):
    rotation: np.ndarray
    translation: np.ndarray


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
        has_stations = any(np.isfinite(_station(scan, _pose(scan))).all() for scan in scans)
        has_crs = e57.root.isDefined("coordinateMetadata")
        crs = e57.root["coordinateMetadata"].value() if has_crs else ""
    fields = dict.fromkeys("xyz", Column(np.dtype(np.float64)))
    for name in dict.fromkeys(itertools.chain(*found)):
        dtype = np.result_type(*(attributes.get(name, np.float32) for attributes in found))
        fields[_NAMES.get(name, name)] = Column(dtype)
    if len(scans) > 1:
        fields["scan"] = Column(np.dtype(np.int32))
    if has_stations:
        fields[STATION] = XYZ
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


def _numbers(scan: Any, path: str, names: Iterable[str]) -> np.ndarray:
    """Numbers in a scan's header, by name, since writers order them freely. 0 if absent."""
    from pye57.utils import get_node

    def number(name: str) -> float:
        if not scan.node.isDefined(name):
            return 0.0
        node = get_node(scan.node, name)
        return node.scaledValue() if hasattr(node, "scaledValue") else node.value()

    return np.array([number(f"{path}/{name}") for name in names], np.float64)


def _pose(scan: Any) -> _Pose:
    from scipy.spatial.transform import Rotation

    quaternion = _numbers(scan, "pose/rotation", "xyzw")
    translation = _numbers(scan, "pose/translation", "xyz")
    if not np.isfinite([*quaternion, *translation]).all():
        raise ValueError("the pose of a scan is not finite")
    # Writers leave a rotation that they do not use at zero.
    rotation = Rotation.from_quat(quaternion).as_matrix() if quaternion.any() else np.eye(3)
    return _Pose(rotation, translation)


def _station(scan: Any, pose: _Pose) -> np.ndarray:
    """The origin of the scan's own coordinates, or NaN where that is not where a scanner stood.

    Merged clouds are saved without a pose, or with one that leaves them at map coordinates.
    """
    is_raw = bool({_SPHERICAL[0], "rowIndex"} & set(scan.point_fields))
    low, high = (
        _numbers(scan, "cartesianBounds", [axis + end for axis in "xyz"])
        for end in ("Minimum", "Maximum")
    )
    # Writers give the bounds before or after the pose.
    origins = np.array([np.zeros(3), pose.translation])
    in_reach = np.abs(np.clip(origins, low, high) - origins).max(axis=1).min() < _MAX_RANGE
    return pose.translation if in_reach and (is_raw or scan.has_pose()) else np.full(3, np.nan)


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
            pose = _pose(scan)
            station = _station(scan, pose)
            for raw in _raw_batches(e57, scan, rows):
                position = _position(raw, pose)
                if _NORMALS[0] in raw:
                    normals = pose.rotation @ [raw[name] for name in _NORMALS]
                    raw |= dict(zip(_NORMALS, normals, strict=True))
                found = {_NAMES.get(name, name): values for name, values in raw.items()}
                found["scan"] = np.broadcast_to(index, position.shape[1])
                gap = np.broadcast_to(np.nan, position.shape[1])
                fields = dict(zip("xyz", position, strict=True))
                fields[STATION] = np.broadcast_to(station, position.T.shape)
                others = types.keys() - fields.keys()
                yield fields | {n: found.get(n, gap).astype(types[n].dtype) for n in others}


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


def _position(raw: Fields, pose: _Pose) -> np.ndarray:
    """Coordinates (axis, point). A point without a return keeps its row, as NaN."""
    from pye57.utils import convert_spherical_to_cartesian

    is_cartesian = _CARTESIAN[0] in raw
    position = np.array([raw[name] for name in (_CARTESIAN if is_cartesian else _SPHERICAL)])
    if not is_cartesian:
        position = convert_spherical_to_cartesian(position.T).T
    position = pose.rotation @ position
    position += pose.translation[:, None]
    if (state := _STATES[not is_cartesian]) in raw:
        position[:, raw[state] != 0] = np.nan
    return position
