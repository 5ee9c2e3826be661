"""A radius is a true length and z is up, whatever system the input is in."""

import itertools
import json
import struct

import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import msvd
from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.config import make_settings
from msvd_pipeline.export import export
from msvd_pipeline.jobs import run_job
from msvd_pipeline.readers import ReadOptions, describe, open_centres, open_inputs, read
from tests import command
from tests.pipeline.clouds import survey, write_las
from tests.pipeline.runs import ingest

# A roof that rises by 45° to the north-east, in metres east, north and up.
FLAT = np.random.default_rng(0).uniform(-10, 10, (400, 2))
ROOF = np.c_[FLAT, FLAT.sum(axis=1) / np.sqrt(2)]
NORMAL = np.array([-0.5, -0.5, np.sqrt(0.5)])
PLACES = {"north": (10, 60), "south": (-70.5, -53), "date line": (180, -17)}
SCALES = {4326: [1e-10, 1e-10, 1e-5], 4978: 1e-5, 3857: 1e-5}


def geocentric(local, lon, lat):
    pipeline = f"+proj=topocentric +ellps=WGS84 +lon_0={lon} +lat_0={lat} +h_0=100"
    move = pyproj.Transformer.from_pipeline(pipeline)
    return np.transpose(move.transform(*local.T, direction="INVERSE"))


def placed(local, lon, lat, crs):
    """Local coordinates in a system, with ellipsoidal heights in its horizontal unit."""
    points, system = geocentric(local, lon, lat), pyproj.CRS(crs)
    if system.is_geocentric:
        return points
    degrees = pyproj.Transformer.from_crs(4978, 4979, always_xy=True).transform(*points.T)
    flat = pyproj.Transformer.from_crs(4326, system, always_xy=True).transform(*degrees[:2])
    unit = system.axis_info[0].unit_conversion_factor if system.is_projected else 1
    return np.c_[*flat, degrees[2] / unit]


def write_placed(path, points, crs, **columns):
    scale = np.maximum(SCALES.get(crs, 1e-5), np.ptp(points, axis=0) / 2e9)
    return write_las(path, points, crs, 6, scale, points.min(axis=0), **columns)


def assert_true_roof(cloud, tolerance=2e-3):
    metres = pyproj.CRS(cloud.spatial_ref.attrs["crs_wkt"]).axis_info[0].unit_conversion_factor
    position = cloud.position.values * metres
    assert_allclose(pdist(position), pdist(ROOF), rtol=tolerance, atol=1e-4)
    assert_allclose(position[:, 2] - 100, ROOF[:, 2], atol=1e-3)


@pytest.mark.parametrize(
    ("crs", "place"),
    [
        *itertools.product([3857, 4326, 4979, 4978, 4087, 6933, 3395, "ESRI:54009"], PLACES),
        (4807, "north"),  # in grads from Paris
    ],
)
def test_lengths_are_true_and_z_is_up(crs, place):
    cloud = read(placed(ROOF, *PLACES[place], crs), crs=crs)
    assert_true_roof(cloud)
    assert "UTM zone" in cloud.attrs["reprojection"]


@pytest.mark.parametrize("crs", [4326, 4978, 3031, 3976])
def test_around_a_pole(crs):
    assert_true_roof(read(placed(ROOF, 0, -90, crs), crs=crs))


@pytest.mark.parametrize(
    ("crs", "place", "unit"),
    [
        (32632, (24, 5), "metre"),
        ("+proj=merc +datum=WGS84 +units=us-ft", (-100, 40), "US survey foot"),
        ("+proj=sinu +R=6371007.181", (100, 40), "metre"),
    ],
)
def test_other_stretched_maps_keep_their_unit(crs, place, unit):
    cloud = read(placed(ROOF, *place, crs), crs=crs)
    assert_true_roof(cloud, 4e-3)  # the last has a sphere for its Earth
    assert cloud.attrs["units"] == unit


@pytest.mark.parametrize(("crs", "place"), [(32632, (15, 60)), (3857, (9, 1)), (2154, (2, 47))])
def test_a_true_map_is_left_alone(crs, place):
    points = placed(ROOF, *place, crs)
    cloud = read(points, crs=crs)
    assert_array_equal(cloud.position, points)
    assert "reprojection" not in cloud.attrs


def test_longitudes_from_0_to_360():
    for lon in (180, 0, -100):
        points = placed(ROOF, lon, 40, 4326)
        points[:, 0] %= 360
        assert_true_roof(read(points, crs=4326))


@pytest.mark.parametrize("crs", [3857, 4326, 4978])
@pytest.mark.parametrize("place", ["north", "south", "date line"])
def test_features_agree_and_exports_have_the_input_s_integers(tmp_path, crs, place):
    # Across the date line, 32 bits hold a position only to a few centimetres.
    is_coarse = place == "date line" and crs != 4978
    scan = write_placed(tmp_path / "in.laz", placed(ROOF, *PLACES[place], crs), crs)
    result = msvd.run(scan, tmp_path / "out.zarr", radii=[4], normals=True)
    plain = msvd.spectra(ROOF, radii=[4], normals=True)
    assert_allclose(result.normal[..., 2], np.sqrt(0.5), atol=1e-2 if is_coarse else 1e-3)
    assert np.abs(result.n_neighbors.values - plain.n_neighbors.values).mean() < 0.3
    export(tmp_path / "out.zarr", tmp_path / "out.laz")
    ours, theirs = laspy.read(tmp_path / "out.laz"), laspy.read(scan)
    for axis in "XYZ":
        assert_array_equal(ours[axis], theirs[axis])
    assert ours.header.parse_crs().to_epsg() == crs
    normal = NORMAL
    if crs == 4978:
        normal = np.diff(geocentric(np.array([[0, 0, 0], NORMAL]), *PLACES[place]), axis=0)[0]
    found = np.c_[ours.NormalX, ours.NormalY, ours.NormalZ]
    assert_allclose(found, np.tile(normal, (len(ROOF), 1)), atol=1e-2 if is_coarse else 1e-3)


def test_neither_the_order_of_rows_nor_wrong_bounds_change_the_choice(tmp_path):
    # The southern roof alone would do in Web Mercator, and each is in another zone.
    points = np.concatenate([placed(ROOF, 5.9, 2, 3857), placed(ROOF, 8, 7, 3857)])
    first = read(points, crs=3857)
    assert_array_equal(read(points[::-1], crs=3857).position[::-1], first.position)
    scan = write_placed(tmp_path / "a.las", points, 3857)
    content = bytearray(scan.read_bytes())
    struct.pack_into("<6d", content, 179, *[0] * 6)
    scan.write_bytes(content)
    assert_allclose(read(scan).position, first.position, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "corners",
    [[(-5, 40), (15, 55)], [(-120, 44), (-70, 46)], [(-70, -50), (-71, 10)], [(0, 82), (170, 82)]],
)
def test_a_wide_cloud_gets_a_system_that_fits_all_of_it(corners):
    cloud = read(np.concatenate([placed(ROOF, *corner, 4326) for corner in corners]), crs=4326)
    for half in (slice(len(ROOF)), slice(len(ROOF), None)):
        assert_true_roof(cloud.isel(point=half), 1e-2)


def test_a_cloud_too_wide_is_refused_unless_a_filter_narrows_it():
    points = np.concatenate([placed(ROOF, *p, 4326) for p in ((0, 50), (100, 20), (-60, -30))])
    with pytest.raises(InputError, match="too wide"):
        read(points, crs=4326)
    assert_true_roof(read(points, crs=4326, where="y > 45"))


@pytest.mark.parametrize(("crs", "lon"), [(2154, 2), (3857, -95), (4326, -95), (4978, -95)])
def test_a_lost_fix_at_the_origin_changes_nothing(crs, lon):
    points = placed(ROOF, lon, 47, crs)
    cloud = read(np.r_[points, np.zeros((30, 3))], crs=crs)
    assert_array_equal(cloud.position[: len(ROOF)], read(points, crs=crs).position)


@pytest.mark.parametrize(
    ("points", "crs", "cause"),
    [
        (survey(), 4326, "not a longitude and a latitude"),
        (survey(), 4978, "km below ground"),
        (survey() * 1000, 32632, "off that map"),
        (ROOF, 2154, "far outside the area"),
        (placed(ROOF, 9, 45, 4326), 32632, "look like degrees"),
        (placed(ROOF, 120, 45, 4326)[:, [1, 0, 2]], 4326, "latitude comes first"),
        (placed(ROOF, -80, 35, 4326)[:, [1, 0, 2]], 4269, "latitude comes first"),
        (np.r_[placed(ROOF, 9, 45, 4326), [[9, 95, 0]]], 4326, "not a longitude and a latitude"),
    ],
)
def test_coordinates_that_their_system_cannot_have_are_refused(points, crs, cause):
    with pytest.raises(InputError, match=f"{cause}.*--crs"):
        read(points, crs=crs)
    assert_array_equal(read(points, crs="none").position, points)


def test_to_crs_overrides_the_rule_with_a_warning():
    points = placed(ROOF, 10, 60, 3857)
    with pytest.warns(MsvdWarning, match=r"99\.\d% off"):
        assert_array_equal(read(points, crs=3857, to_crs=3857).position, points)


def test_a_given_local_system_must_fit():
    points = placed(ROOF, 10, 60, 3857)
    assert "EPSG:32633" in read(points, crs=3857, local_crs=32633).attrs["reprojection"]
    with pytest.raises(InputError, match="--local-crs"):
        read(points, crs=3857, local_crs=32640)


def test_heights_keep_their_datum_and_further_axes_their_values():
    points = placed(ROOF, -100, 40, 4326)
    cloud = read(np.c_[points, FLAT], crs="EPSG:4269+6360")
    assert_allclose(cloud.position[:, 2:], np.c_[points[:, 2] * 1200 / 3937, FLAT], rtol=1e-14)
    assert "Vertical Datum 1988" in cloud.spatial_ref.attrs["crs_wkt"]


def test_other_columns_are_not_taken_for_a_place(tmp_path):
    scan = write_placed(tmp_path / "a.las", placed(ROOF, 9, 45, 4326), 4326, intensity=[7] * 400)
    assert_array_equal(read(scan, columns="intensity,user_data").position, [[7, 0]] * 400)
    with pytest.raises(InputError, match="--columns"):
        read(scan, columns="x,z")


@pytest.mark.parametrize("crs", [3857, 4326, 4978])
@pytest.mark.parametrize("ingested", [False, True])
def test_centres_and_viewpoints_come_in_the_input_s_system_or_the_local_one(crs, ingested):
    points = placed(ROOF, 10, 60, crs)
    cloud = read(points, crs=crs)
    options = ReadOptions() if ingested else ReadOptions(crs=crs)
    inputs = open_inputs(cloud if ingested else points, options)
    local = cloud.position.values
    for at in (points[:5], local[:5], cloud.isel(point=slice(5))):
        centres = open_centres(at, inputs, options)
        (batch,) = centres.parts(10)[0].batches(10)
        assert_allclose(batch.position, local[:5], rtol=0, atol=1e-6)
    for viewpoint in (points[3], local[3]):
        assert_allclose(inputs.locate(viewpoint), local[3], rtol=0, atol=1e-6)


def test_a_filter_sees_the_input_s_coordinates():
    points = placed(ROOF, 10, 60, 3857)
    cloud = read(points, crs=3857, where=f"x > {points[0, 0]}")
    assert_array_equal(cloud.row, np.flatnonzero(points[:, 0] > points[0, 0]))


def test_every_way_in_gives_the_same_frame(tmp_path):
    frame = pd.DataFrame(placed(ROOF, 10, 60, 4326), columns=["lon", "lat", "alt"])
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=50)
    frame.to_csv(tmp_path / "a.csv", index=False)
    cloud = read(frame)
    for source in (tmp_path / "a.parquet", tmp_path / "a.csv", cloud):
        assert_allclose(read(source).position, cloud.position, rtol=0, atol=1e-6)
        assert describe(source)["reprojection"] == cloud.attrs["reprojection"]
    assert json.loads(cloud.attrs["origin"])["local"]["reason"] == cloud.attrs["reprojection"]


def test_an_ingested_scan_is_exported_in_its_own_system(tmp_path):
    scan = write_placed(tmp_path / "a.las", placed(ROOF, 10, 60, 3857), 3857)
    ingest(scan, tmp_path / "cloud.zarr")
    result = msvd.run(tmp_path / "cloud.zarr", tmp_path / "out.zarr", radii=[4], normals=True)
    assert_array_equal(result.position, read(scan).position)
    export(result, tmp_path / "b.las")
    ours = laspy.read(tmp_path / "b.las")
    assert_array_equal(ours.X, laspy.read(scan).X)
    assert_allclose(ours.NormalX, NORMAL[0], atol=1e-3)


def test_one_system_serves_a_job_s_files_on_all_nights(tmp_path):
    def night(**places):
        for name, place in places.items():
            write_placed(tmp_path / f"{name}.las", placed(ROOF, *place, 3857), 3857)
        settings = {"input": str(tmp_path / "*.las"), "output": str(tmp_path / "{stem}.zarr")}
        outcome = run_job(make_settings(**settings, each=True, radii=[4]))
        assert not outcome.failures
        computed = [result.output for result in outcome.results.values() if result.computed]
        assert len(computed) == len(places)
        results = [msvd.open_result(output) for output in computed]
        for result in results:
            assert_true_roof(result, 1e-2)
        return [pyproj.CRS(result.spatial_ref.attrs["crs_wkt"]).to_epsg() for result in results]

    # Alone, these would get zones 31 and 32, then 33, and then no local system.
    assert night(b=(5.9, 45), c=(8, 45)) == [32632, 32632]
    assert night(a=(12.5, 45), d=(9, 1)) == [32632, 32632]
    # No system serves another continent too.
    assert night(e=(-75, 45)) == [32618]
    assert night() == []


def test_a_run_says_its_system_and_turns_normals_to_the_viewpoint(tmp_path):
    points = placed(ROOF, 10, 60, 4326)
    write_placed(tmp_path / "a.las", points, 4326)
    below = ",".join(map(str, placed(-50 * NORMAL[None], 10, 60, 4326)[0]))
    options = ["--radii", "4", "--normals", "--viewpoint", below]
    done = command.msvd("run", "a.las", "-o", "a.zarr", *options, cwd=tmp_path)
    result = msvd.open_result(tmp_path / "a.zarr")
    assert result.attrs["reprojection"] in done.stderr
    assert_allclose(result.normal[..., 2], -np.sqrt(0.5), atol=1e-3)
