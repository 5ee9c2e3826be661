"""Queries on real stores, in both orders, as `open_result` and plain xarray open them."""

import shutil

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import msvd

LOWER, UPPER = (20, 30), (45, 50)


@pytest.fixture(scope="module")
def points():
    points = np.random.default_rng(0).random((70_000, 3)) * [100, 100, 1]
    points[::1000] = np.nan
    return points


@pytest.fixture(scope="module")
def memory(points):
    return msvd.spectra(points, [1, 2])


@pytest.fixture(scope="module")
def stores(points, tmp_path_factory):
    paths = {order: tmp_path_factory.mktemp(order) / "out.zarr" for order in ("input", "spatial")}
    for order, path in paths.items():
        msvd.run(points, str(path), radii=[1, 2], order=order, crs="EPSG:32633")
    return paths


def rows_inside(points, lower, upper):
    return np.flatnonzero(((points[:, :2] >= lower) & (points[:, :2] <= upper)).all(axis=1))


@pytest.mark.parametrize("order", ["input", "spatial"])
@pytest.mark.parametrize("opener", [msvd.open_result, xr.open_zarr])
def test_queries_equal_those_in_memory(points, memory, stores, order, opener):
    ds = opener(stores[order])
    box = ds.msvd.within(LOWER, UPPER)
    assert box.eigenvalues.chunks is not None
    assert_array_equal(np.sort(box.row), rows_inside(points, LOWER, UPPER))
    expected = memory.msvd.features().planarity[box.row.values]
    assert_allclose(box.msvd.features().planarity, expected, atol=1e-5)

    inner = box.msvd.within((40, 0), (99, 35))
    assert_array_equal(np.sort(inner.row), rows_inside(points, (40, 30), (45, 35)))
    backwards = ds.isel(point=slice(None, None, -1))
    assert_array_equal(backwards.msvd.within(LOWER, UPPER).row, box.row[::-1])

    place = (61.3, 12.9, 5)
    assert ds.msvd.nearest(place).row == np.nanargmin(np.linalg.norm(points - place, axis=1))
    grid = ds.msvd.raster("planarity", 10, scale=2)
    assert_allclose(grid, memory.msvd.raster("planarity", 10, scale=2), atol=1e-5)
    assert "UTM zone 33N" in grid.spatial_ref.attrs["crs_wkt"]
    assert grid.x.attrs["units"] == "metre"


def test_a_box_and_its_features_can_be_saved(stores, tmp_path):
    box = msvd.open_result(stores["spatial"]).msvd.within((3, 3), (90, 90))
    assert len(box.chunksizes["point"]) > 1
    for number, ds in enumerate([box, box.msvd.features("planarity")]):
        ds.to_zarr(tmp_path / f"{number}.zarr", consolidated=False)
        xr.testing.assert_equal(xr.open_zarr(tmp_path / f"{number}.zarr", consolidated=False), ds)


def test_a_box_in_a_spatial_result_needs_only_its_own_chunks(points, stores, tmp_path):
    copy = shutil.copytree(stores["spatial"], tmp_path / "copy.zarr")
    ds = msvd.open_result(copy)
    last_hit = ds.msvd.within((0, 0), (5, 5)).point.values.max() // ds.position.chunks[0][0]
    far = [chunk for chunk in copy.glob("position/c/*") if int(chunk.name) > last_hit + 2]
    assert far
    for chunk in far:
        shutil.rmtree(chunk)
    box = ds.msvd.within((0, 0), (5, 5)).compute()
    assert_array_equal(np.sort(box.row), rows_inside(points, (0, 0), (5, 5)))
