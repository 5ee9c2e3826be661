import itertools

import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pyproj.transformer import TransformerGroup

from msvd.errors import InputError
from msvd_pipeline.readers import ReadOptions, open_centres, open_inputs, read
from tests.pipeline.clouds import survey, write_las

POINTS = survey(20)
NEW_YORK = POINTS + np.array([500_000, -4_800_000, 0])  # in feet
FOOT, US_FOOT = 0.3048, 1200 / 3937


def crs_of(cloud):
    return pyproj.CRS(cloud.spatial_ref.attrs["crs_wkt"])


def test_differing_systems_are_refused_or_reprojected(tmp_path):
    moved = np.c_[*pyproj.Transformer.from_crs(32632, 32633).transform(*POINTS.T)]
    write_las(tmp_path / "a.las", POINTS, 32632)
    write_las(tmp_path / "b.las", moved, 32633, scale=1e-4)
    with pytest.raises(InputError, match=r"zone 32N.*zone 33N.*--to-crs"):
        read(tmp_path)
    cloud = read(tmp_path, to_crs="EPSG:32632")
    assert_allclose(cloud.position, np.r_[POINTS, POINTS], rtol=0, atol=1e-3)
    assert crs_of(cloud).to_epsg() == 32632


def test_a_missing_or_wrong_system_is_overridden(tmp_path):
    write_las(tmp_path / "a.las", POINTS, 4326)
    write_las(tmp_path / "b.las", POINTS)
    with pytest.raises(InputError, match="cannot be reprojected"):
        read(tmp_path / "a.las", to_crs=32632)
    with pytest.raises(InputError, match="no coordinate system to reproject from"):
        read(tmp_path / "b.las", to_crs=32632)
    cloud = read(tmp_path, crs=32632)
    assert_array_equal(cloud.position[:20], cloud.position[20:])
    assert crs_of(cloud).to_epsg() == 32632


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"crs": "EPSG:0"}, "not a known coordinate system"),
        ({"crs": "EPSG:5703"}, "only describes heights"),
        ({"crs": 32632, "to_crs": 4326}, "in degrees"),
    ],
)
def test_unusable_systems_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        read(POINTS, **options)


def test_an_override_replaces_the_unit_too():
    cloud = read(read(NEW_YORK, crs=32632), crs=2263)
    assert_array_equal(cloud.position, NEW_YORK)
    assert cloud.position.attrs["units"] == "US survey foot"


@pytest.mark.parametrize(
    ("x", "y"),
    [
        *(
            ({"units": f"{stem}{east}"}, {"units": f"{stem}{north}"})
            for stem in ("degree", "degrees")
            for east, north in (("_east", "_north"), ("_E", "_N"), ("E", "N"), ("", ""))
        ),
        ({"units": "degrees_east"}, {}),
        ({"standard_name": "longitude"}, {"standard_name": "latitude"}),
    ],
)
def test_cf_degrees_under_any_name(x, y):
    dataset = xr.Dataset({"x": ("n", [9.0], x), "y": ("n", [0.0], y)})
    assert_allclose(read(dataset).position, [[500_000, 0]], atol=1e-6)


def test_degrees_north_in_x_are_a_latitude():
    x, y = ("n", [0.0], {"units": "degrees_north"}), ("n", [9.0], {"units": "degrees_east"})
    assert_allclose(read(xr.Dataset({"x": x, "y": y})).position, [[500_000, 0]], atol=1e-6)


def test_degrees_in_the_names_of_columns(tmp_path):
    (tmp_path / "a.csv").write_text("x (deg),y (deg),z (ft)\n9,0,10\n")
    assert_allclose(read(tmp_path / "a.csv").position, [[500_000, 0, 3.048]], atol=1e-6)


@pytest.mark.filterwarnings("ignore:Best transformation")
def test_a_missing_geoid_grid_is_named():
    point = [[9.0, 48, 500]]
    if TransformerGroup("EPSG:4979", "EPSG:4326+5773").best_available:
        assert abs(read(point, crs=4979, to_crs="EPSG:32632+5773").position[0, 2] - 452) < 2
    else:
        with pytest.raises(InputError, match=r"us_nga_egm96_15\.tif"):
            read(point, crs=4979, to_crs="EPSG:32632+5773")
    assert read(point, crs=4979, to_crs=32632).position[0, 2] == 500


def test_a_vertical_system_in_keys_is_kept_and_serves_files_without_one(tmp_path):
    write_las(tmp_path / "a.las", POINTS, keys=[(1024, 1), (3072, 26910)])
    write_las(tmp_path / "b.las", POINTS, keys=[(1024, 1), (3072, 26910), (4096, 5703)])
    for source in (tmp_path / "b.las", tmp_path):
        assert [part.to_epsg() for part in crs_of(read(source)).sub_crs_list] == [26910, 5703]


def test_depths_become_heights():
    cloud = read(POINTS, crs="EPSG:25832+5715", where="z > 0")
    assert_array_equal(cloud.position, POINTS * [1, 1, -1])
    assert crs_of(cloud).axis_info[2].direction == "up"
    assert_array_equal(read(cloud).position, cloud.position)
    dataset = xr.Dataset({axis: ("n", [5.0], {"positive": "down"}) for axis in "xyz"})
    assert_array_equal(read(dataset).position, [[5, 5, -5]])


def test_latitude_and_longitude_in_text_are_degrees(tmp_path):
    (tmp_path / "a.csv").write_text("lat,lon,alt\n0,9,5\n")
    assert_allclose(read(tmp_path / "a.csv").position, [[500_000, 0, 5]], atol=1e-6)
    assert_allclose(read(tmp_path / "a.csv", to_crs=32632).position, [[500_000, 0, 5]], atol=1e-6)
    by_hand = read(tmp_path / "a.csv", columns="lat,lon,alt", to_crs=32632)
    assert_allclose(by_hand.position, [[500_000, 0, 5]], atol=1e-6)


@pytest.mark.parametrize(
    ("declaration", "units", "height_factor"),
    [
        ({"crs": "EPSG:26910+6360", "point_format": 6}, "metre", US_FOOT),
        ({"crs": "EPSG:2263+5703", "point_format": 6}, "US survey foot", 1 / US_FOOT),
        ({"crs": "EPSG:2263"}, "US survey foot", 1),
        ({"keys": [(1024, 1), (3072, 26910), (4099, 9002)]}, "metre", FOOT),
        ({"keys": [(1024, 1), (3072, 26910), (4096, 6360)]}, "metre", US_FOOT),
        ({"keys": [(1024, 1), (3072, 26910), (3076, 9002), (4099, 9001)]}, "foot", 1 / FOOT),
        ({"keys": [(1024, 1), (2048, 4269), (3072, 32767), (3076, 9002)]}, "foot", 1),
    ],
)
def test_heights_are_brought_to_the_horizontal_unit(tmp_path, declaration, units, height_factor):
    points = POINTS if units == "metre" else NEW_YORK
    cloud = read(write_las(tmp_path / "a.las", points, **declaration))
    assert_allclose(cloud.position, points * [1, 1, height_factor], rtol=1e-14)
    assert cloud.position.attrs["units"] == units
    assert {axis.unit_name for axis in crs_of(cloud).axis_info} == {units}
    assert_allclose(read(cloud).position, cloud.position, rtol=1e-14)


@pytest.mark.parametrize("header", ["x (m),y (m),z (ft)\n", "x,y,z\nm,m,ft\n"])
def test_units_in_a_header(tmp_path, header):
    (tmp_path / "a.csv").write_text(header + "1,2,10\n")
    assert_allclose(read(tmp_path / "a.csv").position, [[1, 2, 3.048]])


@pytest.mark.parametrize(
    ("source", "target"),
    [
        *itertools.product(["EPSG:2263", "EPSG:2263+6360"], ["EPSG:26918", "EPSG:26918+6360"]),
        ("EPSG:2263", "EPSG:4978"),
    ],
)
@pytest.mark.filterwarnings("ignore:--to-crs .* z is not up")
def test_reprojection_keeps_lengths_on_every_axis(source, target):
    corner = [1e6, 2e5, 50] + np.r_[np.zeros((1, 3)), 100 * np.eye(3)]
    position = read(corner, crs=source, to_crs=target).position.values
    assert_allclose(np.linalg.norm(position[1:] - position[0], axis=1), 100 * US_FOOT, rtol=1e-3)


@pytest.mark.parametrize("to_crs", [None, "EPSG:26911"])
def test_centres_without_a_system_share_the_cloud_s(tmp_path, to_crs):
    path = write_las(tmp_path / "a.las", POINTS, "EPSG:26910+6360", point_format=6)
    options = ReadOptions(where="classification == 2", to_crs=to_crs)
    centres = open_centres(POINTS[:5], open_inputs(path, options), options)
    (batch,) = centres.parts(10)[0].batches(10)
    assert_allclose(batch.position, read(path, to_crs=to_crs).position[:5], rtol=1e-14)
    assert batch.keep is None


def test_centres_in_another_system_are_refused(tmp_path):
    cloud = open_inputs(write_las(tmp_path / "a.las", POINTS, 32632))
    with pytest.raises(InputError, match="--to-crs"):
        open_centres(write_las(tmp_path / "b.las", POINTS, 32633), cloud, ReadOptions())
