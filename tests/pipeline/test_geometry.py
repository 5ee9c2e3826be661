"""Best normals, orientation and segments are the same through tiles as in memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import msvd
from msvd.errors import InputError
from tests.pipeline.runs import tiled
from tests.scenes import box_mesh, scan_mesh, scan_sphere

FLOATS = ["best_normal", "normal", "plane_distance", "mean_curvature", "gaussian_curvature"]
FLOATS += ["tangents", "denoised", "residual", "outlier_score", "singularity"]
OPTIONS = {"neighbors": [16, 64], "normals": True, "denoise": True, "segment": True}


@pytest.fixture(scope="module")
def scene():
    """A closed box and a long strip, with a wire, copies, strays and a missing row."""
    rng = np.random.default_rng(0)
    # Far longer than the reach of any link, so that no tile sees it all.
    strip = rng.uniform([2, 0, 0], [62, 0.4, 0.004], (14_000, 3))
    wire = rng.normal(0, 0.001, (300, 3)) + rng.random((300, 1)) * [0, 0, 2] + [20, 0.2, -1]
    box = scan_mesh(box_mesh(), 4000, 0.001).points
    odd = [strip[:200], np.tile(strip[0], (150, 1)), rng.random((10, 3)) * 3, [[np.nan, 0, 0]]]
    return rng.permutation(np.vstack([strip, wire, box, *odd]))


def assert_same(found, expected):
    assert set(found.data_vars) == set(expected.data_vars)
    assert_array_equal(found.segment, expected.segment)
    for name in set(FLOATS) & set(expected.data_vars):
        assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


def test_tiles_and_row_order_change_nothing(scene, tmp_path):
    expected = msvd.spectra(scene, orient="surface", **OPTIONS)
    assert int(expected.segment.max()) + 1 == 8
    found = tiled(scene[::-1], tmp_path, tile_points=3200, orient="surface", **OPTIONS)
    assert found.attrs["segment"] == 1
    assert_same(found.isel(point=slice(None, None, -1)), expected)


def test_other_centres_take_after_the_nearest_point(tmp_path):
    box = scan_mesh(box_mesh(), 3000, 0.001)
    centres = np.vstack([box.points[:200] + 0.002 * box.normals[:200], box.points[:5]])
    options = OPTIONS | {"orient": "surface"}
    expected = msvd.spectra(box.points, at=centres, **options)
    assert_same(tiled(box.points, tmp_path, at=centres, tile_points=1500, **options), expected)
    assert np.mean((expected.normal[:200, 0] * box.normals[:200]).sum("axis") > 0) > 0.98
    assert_allclose(expected.leave_one_out_distance[:200], abs(expected.plane_distance[:200]))


def test_segments_in_many_axes(tmp_path):
    rng = np.random.default_rng(1)
    parts = [np.pad(scan_sphere(900, 0).points, ((0, 0), (s, 6 - s))) + 3 * s for s in (0, 5)]
    points = np.vstack(parts) + rng.normal(0, 0.003, (1800, 9))
    options = {"neighbors": [16, 32, 64], "denoise": True, "segment": True}
    expected = msvd.spectra(points, **options)
    assert np.bincount(expected.segment).tolist() == [900, 900]
    assert_same(tiled(points, tmp_path, tile_points=700, **options), expected)


def write_room(path):
    """Two stations in a closed room, each of which sees half of it."""
    room = scan_mesh(box_mesh((6, 4, 3)), 3000, 0.002)
    with path.open("w") as file:
        for x, seen in zip((-1, 1), np.split(room.points, 2), strict=True):
            pose = np.eye(4)
            pose[3, 0] = x
            file.write(f"{len(seen)}\n1\n{x} 0 0\n1 0 0\n0 1 0\n0 0 1\n")
            np.savetxt(file, pose)
            np.savetxt(file, np.column_stack([seen - [x, 0, 0], np.full(len(seen), 0.5)]))
    return room.normals


def test_normals_face_their_own_station_by_default(tmp_path):
    outward = write_room(tmp_path / "room.ptx")
    options = {"neighbors": [16], "normals": True, "estimate": True}
    found = tiled(tmp_path / "room.ptx", tmp_path, tile_points=1500, **options)
    cloud = msvd.read(tmp_path / "room.ptx")
    for ds in (found, msvd.spectra(cloud, **options)):
        towards = cloud.scanner_position.values - cloud.position.values
        assert ((ds.normal[:, 0] * towards).sum("axis") >= 0).all()
        assert np.mean((ds.best_normal * outward).sum("axis") < 0) > 0.99
    assert (msvd.spectra(cloud, orient="up", **options).best_normal[:, 2] > -1e-6).all()


def test_stations_that_are_not_there_are_refused(tmp_path):
    with pytest.raises(InputError, match="needs each point's station"):
        tiled(np.eye(3), tmp_path, radii=[1], normals=True, orient="scanner")
