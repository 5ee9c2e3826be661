import csv

import laspy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import msvd
from msvd.errors import InputError
from msvd_pipeline.readers import ReadOptions, describe, open_inputs, read
from tests.reference import assert_exact
from tests.support import DATA

MANIFEST = DATA / "MANIFEST.tsv"
ENTRIES = (
    list(csv.DictReader(MANIFEST.read_text().splitlines(), delimiter="\t"))
    if MANIFEST.exists()
    else []
)
REFUSED = {"no-points.las": "no points", "digits.csv.gz": "--columns"}
# This file claims to be geocentric, and holds map coordinates.
REFUSED["lone-star.copc.laz"] = "not geocentric"
AS_THEY_ARE = ReadOptions(crs="none")
US_FOOT = 1200 / 3937


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["file"])
def test_count_and_bounds_match_the_manifest(data, entry):
    name = entry["file"]
    if name in REFUSED:
        with pytest.raises(InputError, match=REFUSED[name]):
            read(data / name)
        facts = describe(data / name)
        assert facts["points"] == int(entry["points"])
        assert REFUSED[name] in facts["problem"]
    if name in REFUSED and name != "lone-star.copc.laz":
        return
    position = read(data / name, crs="none").position.values
    assert len(position) == int(entry["points"])
    assert_allclose(np.nanmin(position, axis=0), np.array(entry["min"].split(), float), rtol=1e-11)
    assert_allclose(np.nanmax(position, axis=0), np.array(entry["max"].split(), float), rtol=1e-11)


@pytest.mark.parametrize("name", ["lone-star.copc.laz", "autzen_trim.laz", "extrabytes.las"])
def test_parts_start_at_the_right_point(data, name):
    whole, parts = laspy.read(data / name), open_inputs(data / name, AS_THEY_ARE).parts(500)
    assert len(parts) > 2
    for part in parts:
        batches = list(part.batches(30_000))
        rows = slice(part.start, part.start + part.n_rows)
        assert_array_equal(np.concatenate([b.position[:, 1] for b in batches]), whole.y[rows])
        assert_array_equal(
            np.concatenate([b.columns["intensity"] for b in batches]), whole.intensity[rows]
        )


def test_digits_with_a_range_of_columns(data):
    cloud = read(data / "digits.csv.gz", columns="0-63")
    assert cloud.position.shape == (1797, 64)
    assert (cloud.position.min(), cloud.position.max()) == (0, 16)
    assert set(cloud.column_64.values) == set(range(10))


def test_degrees_are_reprojected(data):
    cloud = read(data / "epsg_4326.las")
    assert "UTM zone 15N (EPSG:32615)" in describe(data / "epsg_4326.las")["reprojection"]
    assert cloud.position.attrs["units"] == "metre"
    assert_allclose(np.ptp(cloud.position.values, axis=0), [2181, 1198, 39], atol=1)
    assert_array_equal(cloud.original_x, laspy.read(data / "epsg_4326.las").x)


def test_mixed_units_become_the_horizontal_one(data):
    cloud = read(data / "autzen-bmx-2010.las")
    assert cloud.position.attrs["units"] == "metre"
    assert_allclose(cloud.position[:, 2], cloud.original_z * US_FOOT, rtol=1e-14)


def test_columns_travel(data):
    cloud = read(data / "extrabytes.las")
    assert cloud["Colors"].shape == (1065, 3)
    assert (cloud["Intensity"].dtype, cloud["intensity"].dtype) == (np.uint32, np.uint16)
    bunny = read(data / "trimesh_bunny.ply")
    assert {name.removeprefix("input_") for name in bunny.data_vars} == {"confidence", "intensity"}


def test_a_column_named_like_an_output_is_kept_beside_it(data, tmp_path):
    bunny = data / "trimesh_bunny.ply"
    ds = msvd.run(bunny, tmp_path / "out.zarr", neighbors=[16, 32], estimate=True)
    rows = bunny.read_text().partition("end_header\n")[2].splitlines()
    assert_allclose(ds.input_confidence, np.loadtxt(rows[:8171])[:, 3], rtol=1e-7)
    assert not np.array_equal(ds.confidence, ds.input_confidence)


def test_four_tiles_are_one_cloud_at_every_seam(data, tmp_path):
    points = np.vstack([laspy.read(data / f"bcts_{i}.laz").xyz for i in range(1, 5)])
    at = points[[np.abs(points[:, 1] - seam).argmin() for seam in (629_400, 629_700, 630_000)]]
    ds = msvd.run(data / "bcts_*.laz", tmp_path / "out.zarr", at=at, radii=[1, 4])
    assert_exact(ds, points, at=at, radii=[1, 4])


def test_old_las_and_laz(cases, data):
    assert_array_equal(read(cases / "las_1.0.las").position, laspy.read(cases / "las_1.0.las").xyz)
    old, same = read(cases / "laszip_1.2r0.laz"), laspy.read(data / "extrabytes.las")
    assert_allclose(old.position, same.xyz, rtol=0, atol=1e-6)
    assert_array_equal(old.gps_time, same.gps_time)


def test_two_ptx_scans_of_the_same_points_agree(cases):
    cloud = read(cases / "two_scans.ptx")
    assert_allclose(cloud.position[:4], cloud.position[4:], rtol=0, atol=1e-6)
    assert_array_equal(cloud.scanner_position[0], [600_000, 800_000, 400])


@pytest.mark.parametrize(("name", "count"), [("spot", 2930), ("fandisk", 6475)])
def test_obj_meshes(cases, name, count):
    position = read(cases / f"{name}.obj").position.values
    assert position.shape == (count, 3)
    assert np.isfinite(position).all()


def test_geoarrow_from_pdal(cases, data):
    cloud = read(cases / "autzen-utm.feather")
    assert "UTM zone 10N" in cloud.spatial_ref.attrs["crs_wkt"]
    same = read(data / "autzen-utm.pcd").position.values
    assert_allclose(np.sort(cloud.position, axis=0), np.sort(same, axis=0), rtol=0, atol=1e-6)


def test_describe(data):
    facts = describe(data / "table_scene_mug_stereo_textured.pcd")
    assert (facts["points"], facts["non_finite_points"]) == (307_200, 97_920)
    colours = dict.fromkeys(["red", "green", "blue"], "uint8")
    assert facts["columns"] == colours | {"scanner_position": "float64 [3]"}
    assert describe(data / "Megaplot.laz")["crs"] == "NAD83 / UTM zone 17N (EPSG:26917)"
