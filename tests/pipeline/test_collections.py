"""Several results, opened as one."""

import json
import pickle
import shutil

import laspy
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import msvd
from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.export import export
from msvd_pipeline.report import write_report
from msvd_pipeline.store.collection import describe, is_msvd_store, open_result, verify
from tests.pipeline.clouds import survey, write_las

TILES = [survey(300)[: 300 - 40 * i] + np.array([1000 * i, 0, 0]) for i in range(3)]
POINTS = np.concatenate(TILES)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    for i, tile in enumerate(TILES):
        write_las(folder / f"t{i}.laz", tile, 32632, intensity=np.arange(len(tile), dtype="u2"))
    output = folder / "results/{date}/{stem}.zarr"
    msvd.run(folder / "*.laz", output, each=True, radii=[2, 4], date="2024-05-31", order="spatial")
    return folder


@pytest.fixture
def results(job, tmp_path):
    return shutil.copytree(job / "results/2024-05-31", tmp_path / "results")


@pytest.mark.parametrize("dask", [True, False])
def test_results_follow_each_other_as_if_their_files_were_one_cloud(job, results, dask):
    paths = sorted(results.glob("*.zarr"))
    expected = np.concatenate([open_result(path).eigenvalues for path in paths])
    for given in (results, results / "t?.zarr", paths, job / "results", job / "results/*/*.zarr"):
        ds = pickle.loads(pickle.dumps(open_result(given, dask=dask)))
        assert_array_equal(ds.eigenvalues, expected)
    assert_array_equal(ds.position, msvd.read(job / "*.laz").position.values[ds.row])
    assert_array_equal(ds.source, np.repeat([0, 1, 2], [300, 260, 220]))
    assert json.loads(ds.attrs["inputs"]) == [str(job / f"t{i}.laz") for i in range(3)]
    for rows in (299, -1, [700, 3, 3, 300], slice(290, 600, 7), slice(None, None, -50), []):
        assert_array_equal(ds.eigenvalues[rows, [1, 0]], expected[rows][..., [1, 0], :])


def test_queries_read_only_the_results_that_matter(results):
    loaded = open_result(results).compute()
    ds = open_result(results)
    for name in ("t0", "t2"):
        shutil.rmtree(results / f"{name}.zarr/position/c")
    lower, upper = TILES[1].min(axis=0), TILES[1].mean(axis=0)
    xr.testing.assert_equal(ds.msvd.within(lower, upper), loaded.msvd.within(lower, upper))
    assert ds.msvd.nearest(TILES[1][5]).row == 305
    grids = [each.msvd.within(lower, upper).msvd.raster("planarity", 2) for each in (ds, loaded)]
    xr.testing.assert_equal(*grids)
    with pytest.raises(InputError, match=r"position/c/0/0 of .*t[02]\.zarr"):
        ds.position.load()
    assert len(verify(results)) == 2


def test_results_export_and_report_as_one(job, results, tmp_path):
    export(open_result(results, dask=False).sortby("row"), tmp_path / "all.laz")
    written, read = laspy.read(tmp_path / "all.laz"), msvd.read(job / "*.laz")
    np.testing.assert_allclose(written.xyz, read.position, rtol=0, atol=1e-6)
    assert_array_equal(written.intensity, read.intensity)
    assert written.header.parse_crs().to_epsg() == 32632
    write_report(open_result(results), tmp_path / "all.html")
    assert "t2.laz (220 rows)" in (tmp_path / "all.html").read_text("utf-8")
    assert (describe(results)["n_rows"], describe(results)["n_results"]) == (780, 3)


def test_a_column_that_some_results_lack_is_unknown_there(tmp_path):
    for i, columns in enumerate([{"kind": 2, "source": "lidar"}, {}]):
        frame = pd.DataFrame(TILES[i], columns=list("xyz")).assign(**columns)
        frame.to_csv(tmp_path / f"{i}.csv", index=False)
        msvd.run(tmp_path / f"{i}.csv", tmp_path / f"{i}.zarr", radii=[2])
    ds = open_result(tmp_path).isel(point=[0, -1])
    assert_array_equal(ds["kind"], [2, np.nan])
    assert ds["input_source"].values.tolist() == ["lidar", ""]
    assert not is_msvd_store(tmp_path)  # `info` describes the inputs that lie there
    assert is_msvd_store(tmp_path / "*.zarr")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"radii": [3]}, "differ in their radii"),
        ({"crs": "EPSG:32633"}, "differ in their coordinate system"),
        ({}, r"both hold the points of .*t0\.laz"),
    ],
)
def test_results_that_are_not_one_are_refused_by_cause(job, results, options, cause):
    msvd.run(job / "t0.laz", results / "other.zarr", **{"radii": [2, 4]} | options)
    with pytest.raises(InputError, match=cause):
        open_result(results)


def test_a_result_that_is_replaced_or_failed_is_not_passed_over(job, results):
    ds = open_result(results)
    msvd.run(job / "t1.laz", results / "t1.zarr", radii=[5, 6], overwrite=True)
    with pytest.raises(InputError, match=r"t1\.zarr has been replaced"):
        ds.eigenvalues.load()
    pointer = {"outputs": {"t0": "t0.zarr", "t2": "t2.zarr"}, "failed": ["t1"]}
    (results / "latest.json").write_text(json.dumps(pointer))
    with pytest.warns(MsvdWarning, match="no result for t1"):
        assert open_result(results).sizes["point"] == 520


def test_results_of_arrays_are_not_taken_for_one_file(tmp_path):
    for i in range(2):
        msvd.run(TILES[i], tmp_path / f"{i}.zarr", radii=[2])
    assert_array_equal(open_result(tmp_path).row, np.arange(560))


def test_public_tiles_that_spell_their_system_differently(cases, tmp_path):
    tiles = [cases / "ign_77050_627760.laz", cases / "ign_77055_627760.laz"]
    msvd.run(tiles, tmp_path / "{stem}.zarr", each=True, radii=[0.5])
    export(open_result(tmp_path, dask=False), tmp_path / "all.laz", features=["planarity"])
    assert_array_equal(msvd.read(tmp_path / "all.laz").position, msvd.read(tiles).position)
