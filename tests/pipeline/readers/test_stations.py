"""Poses of scans, and the place from which each point was seen."""

import numpy as np
import pye57
import pyproj
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pye57 import libe57

import msvd
from msvd_pipeline.export import export
from msvd_pipeline.readers import STATION, open_inputs, read
from tests import command
from tests.pipeline.readers.samples import POINTS, WRITERS, write_e57

LOCAL = np.array([[1.0, 2, 3], [4, 5, 6]])
SHIFT = {"x": 10, "y": 20, "z": 30}


def write_posed(path, points=LOCAL, **pose):
    """An E57 file whose pose has just the given parts, with their numbers in the given order."""
    with pye57.E57(str(path), "w") as e57:
        image = e57.image_file
        scan, prototype, node = (libe57.StructureNode(image) for _ in range(3))
        scan.set("guid", libe57.StringNode(image, "scan"))
        for part, numbers in pose.items():
            child = libe57.StructureNode(image)
            for name, value in numbers.items():
                child.set(name, libe57.FloatNode(image, float(value)))
            node.set(part, child)
        if pose:
            scan.set("pose", node)
        buffers, axes = libe57.VectorSourceDestBuffer(), points.T.copy()
        for axis in "XYZ":
            prototype.set(f"cartesian{axis}", libe57.FloatNode(image, 0.0))
        vector = libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True))
        scan.set("points", vector)
        e57.data3d.append(scan)
        for axis, values in zip("XYZ", axes, strict=True):
            buffers.append(libe57.SourceDestBuffer(image, f"cartesian{axis}", values, len(values)))
        writer = vector.writer(buffers)
        writer.write(len(points))
        writer.close()
    return path


@pytest.mark.parametrize(
    ("pose", "signs"),
    [
        ({"rotation": {"w": 0, "x": 0, "y": 0, "z": 0}, "translation": SHIFT}, [1, 1, 1]),
        ({"translation": dict(reversed(SHIFT.items()))}, [1, 1, 1]),
        ({"rotation": {"x": 0, "y": 0, "z": 0, "w": 1}, "translation": SHIFT}, [1, 1, 1]),
        ({"rotation": {"z": 2, "y": 0, "x": 0, "w": 0}, "translation": SHIFT}, [-1, -1, 1]),
    ],
)
def test_an_e57_pose_is_read_by_name_and_may_be_unset(tmp_path, pose, signs):
    cloud = read(write_posed(tmp_path / "a.e57", **pose))
    assert_allclose(cloud.position, LOCAL * signs + [10, 20, 30])
    assert_array_equal(cloud[STATION], [[10, 20, 30]] * 2)


def test_merged_clouds_have_no_station(tmp_path):
    write_posed(tmp_path / "bare.e57")
    with pye57.E57(str(tmp_path / "map.e57"), "w") as e57:
        e57.write_scan_raw({f"cartesian{a}": POINTS[:, i].copy() for i, a in enumerate("XYZ")})
    WRITERS["binary.pcd"](tmp_path / "a.pcd")
    for path in tmp_path.iterdir():
        assert STATION not in open_inputs(path).columns


def write_seen_from(path, station):
    WRITERS[path.name](path)
    line = "VIEWPOINT {} {} {}".format(*station).encode()
    path.write_bytes(path.read_bytes().replace(b"VIEWPOINT 0.0 0.0 0.0", line))
    return path


@pytest.mark.parametrize("name", ["ascii.pcd", "binary.pcd", "compressed.pcd"])
def test_a_pcd_viewpoint_is_the_station_and_is_converted_with_the_points(tmp_path, name):
    path = write_seen_from(tmp_path / name, POINTS[7])
    assert_array_equal(read(path)[STATION], np.tile(POINTS[7], (len(POINTS), 1)))
    moved = pyproj.Transformer.from_crs(32632, 32633).transform(*POINTS[7])
    assert_allclose(read(path, crs=32632, to_crs=32633)[STATION][0], moved, rtol=1e-14)
    assert STATION not in read(path, columns="x,z")


def test_stations_survive_joining_and_ingesting_but_are_not_exported(tmp_path):
    write_e57(tmp_path / "1.e57")
    WRITERS["a.las"](tmp_path / "2.las")
    command.msvd("ingest", "1.e57", "2.las", "-o", "cloud.zarr", cwd=tmp_path)
    cloud = read(tmp_path / "cloud.zarr")
    assert_array_equal(cloud[STATION], np.repeat([POINTS[0], [np.nan] * 3], len(POINTS), axis=0))
    export(msvd.spectra(cloud, radii=[2]), tmp_path / "a.csv")
    assert STATION not in (tmp_path / "a.csv").read_text()
