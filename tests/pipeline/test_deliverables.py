"""Exports as they are handed on: a file for each input, filtered, classified or as rasters."""

import json
import logging
import re
import subprocess

import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import xarray as xr
from dask.utils import parse_bytes
from numpy.testing import assert_allclose, assert_array_equal

import msvd
from msvd.errors import InputError
from msvd_pipeline.export import export, rows, splitting
from msvd_pipeline.readers import join_origins, open_inputs
from tests.pipeline.clouds import survey, write_las
from tests.pipeline.runs import ingest
from tests.support import need

POINTS = survey()
ROWS = np.arange(len(POINTS))


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """Files that differ in format, grid and system, and an empty one."""
    folder = tmp_path_factory.mktemp("tiles")
    other_zone = np.transpose(pyproj.Transformer.from_crs(32632, 32633).transform(*POINTS.T))
    write_las(folder / "a.laz", POINTS[:100], 32632, 1, gps_time=ROWS[:100] + 0.5)
    laspy.create(point_format=1).write(folder / "b.las")
    write_las(folder / "c.las", POINTS[100:200] + 0.003, 32632, 7, 0.001, red=ROWS[100:200])
    write_las(folder / "d.laz", other_zone[200:], 32633, 6, tree=ROWS[200:] * 0.5)
    return folder


def assert_each_as_it_was(tiles, written, result):
    assert [path.rpartition("/")[2] for path in written] == ["a.laz", "c.laz", "d.laz"]
    planarity = result.msvd.features("planarity").planarity.values[:, 0]
    for i, (path, name) in enumerate(zip(written, ["a.laz", "c.las", "d.laz"], strict=True)):
        ours, theirs = laspy.read(path), laspy.read(tiles / name)
        for dimension in theirs.point_format.dimension_names:
            assert_array_equal(ours[dimension], theirs[dimension])
        extra = [*theirs.point_format.extra_dimension_names, "planarity_3"]
        assert list(ours.point_format.extra_dimension_names) == extra
        assert ours.point_format.id == theirs.point_format.id
        assert_array_equal(ours.header.offsets, theirs.header.offsets)
        assert ours.header.parse_crs() == theirs.header.parse_crs()
        assert_array_equal(ours.planarity_3, planarity[100 * i :][:100])


@pytest.mark.parametrize("order", ["input", "spatial"])
def test_each_input_gets_a_file_with_its_own_header(tiles, tmp_path, monkeypatch, order):
    monkeypatch.setattr(rows, "_BLOCK_BYTES", 9000)
    monkeypatch.setattr(splitting, "_HELD_BYTES", 5000)
    options = {"radii": [3], "to_crs": "EPSG:32632", "order": order, "tile_points": 64}
    result = msvd.run(tiles, tmp_path / "out.zarr", **options)
    written = export(tmp_path / "out.zarr", tmp_path / "new/{stem}.laz", "planarity")
    assert_each_as_it_was(tiles, written, result.isel(point=np.argsort(result.row.values)))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "out.zarr"]
    with pytest.raises(InputError, match="is an input"):
        export(result, tiles / "{stem}.laz", overwrite=True)
    with pytest.raises(InputError, match="--overwrite"):
        export(result, tmp_path / "new/{stem}.laz")


def test_results_that_were_joined_are_split_again(tiles, tmp_path):
    files = [tiles / name for name in ("a.laz", "c.las", "d.laz")]
    parts = [msvd.spectra(msvd.read(file, to_crs=32632), radii=[3]) for file in files]
    origin = join_origins([json.loads(part.attrs["origin"]) for part in parts])
    joined = xr.concat([part.drop_vars("point") for part in parts], "point", data_vars="all")
    joined = joined.assign_coords(source=("point", np.repeat([0, 1, 2], 100)))
    joined.attrs |= {"origin": json.dumps(origin), "inputs": json.dumps(list(map(str, files)))}
    assert_each_as_it_was(tiles, export(joined, tmp_path / "{stem}.laz", "planarity"), joined)
    with pytest.raises(InputError, match="has none"):
        export(parts[0], tmp_path / "{stem}.ply")


def test_the_origin_grows_by_a_few_bytes_a_tile(tmp_path):
    for i in range(60):
        write_las(tmp_path / f"{i}.laz", POINTS[:3] + np.array([50 * i, 0, i]), 32632, 6)
    few, many = (len(open_inputs(tmp_path / glob).origin) for glob in ("?.laz", "*.laz"))
    assert many - few < 50 * 30


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path = tmp_path_factory.mktemp("scan") / "scan.laz"
    write_las(path, POINTS, 32632, intensity=ROWS, classification=ROWS % 7)
    return msvd.spectra(msvd.read(path), radii=[1.5, 3], normals=True)


def test_a_filter_can_name_fields_that_are_not_exported(result, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_BYTES", 9000)
    where = "planarity_3 > 0.5 and classification != 2 and x < 500008 and n_neighbors_1p5 > 12"
    export(result, tmp_path / "a.ply", features="none", scales=[1.5], where=where)
    planar = result.msvd.features("planarity").planarity.values[:, 1] > 0.5
    expected = planar & (ROWS % 7 != 2) & (POINTS[:, 0] < 500_008) & (result.n_neighbors[:, 0] > 12)
    cloud = msvd.read(tmp_path / "a.ply")
    assert_array_equal(cloud.intensity, ROWS[expected])
    assert list(cloud.data_vars)[-2:] == ["blue", "input_row"]
    for where, cause in [("z > 1000", "No point"), ("planarity > 0", "no column 'planarity'")]:
        with pytest.raises(InputError, match=cause):
            export(result, tmp_path / "b.ply", where=where)


def test_variables_that_the_user_has_assigned(result, tmp_path):
    mine = result.assign(Score=("point", ROWS * 2), spread=result.eigenvalues.sum("component"))
    export(mine, tmp_path / "a.parquet", features=["Score", "spread"], where="Score < 20")
    table = pd.read_parquet(tmp_path / "a.parquet")
    assert_array_equal(table["Score"], ROWS[:10] * 2)
    assert_array_equal(table["spread_3"], mine.spread[:10, 1])


def test_columns_named_like_variables_that_the_result_lacks(tmp_path):
    frame = pd.DataFrame(POINTS, columns=list("xyz")).assign(segment="north", residual=0.5)
    export(msvd.spectra(msvd.read(frame), radii=[3]), tmp_path / "a.csv")
    table = pd.read_csv(tmp_path / "a.csv")
    assert [name for name in table if "segment" in name or "residual" in name] == list(frame)[3:]


@pytest.mark.parametrize(("highest", "point_format"), [(6, 3), (64, 7)])
def test_predicted_classes_fill_the_field_of_las(result, tmp_path, highest, point_format):
    classes = np.where(ROWS % 2, highest, 2.0)
    classes[1] = np.nan  # this point keeps its class of 1
    export(result.assign(predicted_class=("point", classes)), tmp_path / "a.laz", features="none")
    assert laspy.read(tmp_path / "a.laz").point_format.id == point_format
    subprocess.run([need("pdal"), "translate", tmp_path / "a.laz", tmp_path / "a.csv"], check=True)
    table = pd.read_csv(tmp_path / "a.csv")
    assert_array_equal(table["Classification"], np.nan_to_num(classes, nan=1))
    assert_array_equal(table["input_classification"], ROWS % 7)


@pytest.mark.parametrize("suffix", ["las", "ply", "csv"])
def test_an_export_says_its_size_first(result, tmp_path, caplog, suffix):
    with caplog.at_level(logging.INFO):
        export(result, tmp_path / f"a.{suffix}")
    said = parse_bytes(re.search(r"about ([\d.]+ ?\w+)", caplog.text)[1])
    assert said == pytest.approx((tmp_path / f"a.{suffix}").stat().st_size, rel=0.2)


@pytest.mark.parametrize("statistic", ["mean", "min", "max", "sum", "count"])
def test_a_geotiff_equals_the_raster_query(result, tmp_path, monkeypatch, statistic):
    monkeypatch.setattr(rows, "_BLOCK_BYTES", 9000)
    export(result, tmp_path / "a.tif", "z,intensity,planarity", cell=0.5, statistic=statistic)
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.descriptions == ("z", "intensity", "planarity_1p5", "planarity_3")
        assert (file.crs.to_epsg(), file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"]) == (32632, "COG")
        bands, corner = file.read(), file.xy(0, 0)
    for band, (name, scale) in zip(
        bands, [("z", None), ("intensity", None), ("planarity", 1.5), ("planarity", 3)], strict=True
    ):
        expected = result.msvd.raster(name, 0.5, scale=scale, statistic=statistic)
        assert_allclose(band, expected, rtol=1e-6)
    assert corner == (expected.x[0], expected.y[0])


def test_labels_come_from_the_top_point_and_gaps_are_filled_on_request(tmp_path):
    x, y = np.mgrid[0.5:20, 0.5:5].reshape(2, -1)
    ground = np.c_[x, y, 0.1 * x][(x < 4) | ((x > 5) & (x < 8)) | (x > 17)]
    points = np.r_[ground, [[0.5, 0.5, 9]]]
    frame = pd.DataFrame(points, columns=list("xyz")).assign(classification=[2] * len(ground) + [6])
    result = msvd.spectra(msvd.read(frame), radii=[1, 2])
    export(result, tmp_path / "a.tif", "z,classification", fill_gaps=2)
    export(result, tmp_path / "b.tif", where="classification == 2")
    with rasterio.open(tmp_path / "a.tif") as filled, rasterio.open(tmp_path / "b.tif") as plain:
        (height, classes), (terrain,) = filled.read(), plain.read()
    assert_array_equal(classes[-1], [6, *[2] * 9, *[np.nan] * 5, *[2] * 5])
    assert_allclose(height[2, 4], 0.45, atol=0.02)
    assert_allclose(terrain[-1, :5], [0.05, 0.15, 0.25, 0.35, np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cell": 1e-5}, "past the limit"),
        ({"cell": -1}, "positive"),
        ({"statistic": "median"}, "no statistic"),
        ({"features": "none"}, "--features"),
        ({"features": "heigth"}, "no feature"),
    ],
)
def test_impossible_rasters_are_refused(result, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        export(result, tmp_path / "a.tif", **options)
    assert not list(tmp_path.iterdir())


def test_an_ingested_store_is_one_input(tiles, tmp_path):
    ingest([tiles / "a.laz", tiles / "c.las"], tmp_path / "both.zarr")
    result = msvd.run(tmp_path / "both.zarr", tmp_path / "out.zarr", radii=[3])
    assert export(result, tmp_path / "{stem}.laz", "none") == [str(tmp_path / "both.laz")]
    assert_allclose(laspy.read(tmp_path / "both.laz").xyz, result.position, rtol=0, atol=1e-8)
