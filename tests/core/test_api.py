"""The result's form, chosen radii, and refusals."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import msvd
from tests.core.clouds import grid
from tests.reference import assert_exact

POINTS = np.random.default_rng(0).random((300, 3))


def test_the_form_of_a_result():
    ds = msvd.spectra(POINTS, [0.4, 0.2, 0.4])
    assert ds.eigenvalues.dims == ("point", "scale", "component")
    assert ds.eigenvalues.dtype == np.float32
    assert ds.scale.values.tolist() == [0.2, 0.4]
    np.testing.assert_array_equal(ds.position, POINTS)
    assert ds.isel(point=slice(5, None)).sel(point=7).row == 7
    assert msvd.spectra(POINTS, 0.2, dtype=np.float64).eigenvalues.dtype == np.float64


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.float32,
        np.ndarray.tolist,
        pd.DataFrame,
        lambda x: (x * 9).astype(np.uint8),
        lambda x: x.astype(">f8"),
        lambda x: xr.DataArray(x, dims=("point", "axis")).chunk(100),
    ],
)
def test_any_array_will_do(convert):
    points = convert(POINTS)
    assert_exact(msvd.spectra(points, neighbors=9), np.asarray(points, dtype=float))


def test_the_callers_array_is_neither_changed_nor_shared():
    points = POINTS.copy()
    ds = msvd.spectra(points, 0.3)
    np.testing.assert_array_equal(points, POINTS)
    assert points.flags.writeable
    assert not np.shares_memory(ds.position.values, points)


def test_masked_and_non_finite_rows_are_counted_and_disturb_nothing():
    points = np.ma.masked_array(np.r_[POINTS, [[0.5] * 3, [np.nan] * 3]])
    points[300, 1] = np.ma.masked
    ds = msvd.spectra(points, 0.3)
    assert ds.attrs["n_non_finite"] == 2
    assert ds.eigenvalues[300:].isnull().all()
    assert_exact(ds.isel(point=slice(300)), POINTS)


@pytest.mark.parametrize("n_axes", [1, 3, 60])
def test_chosen_radii_hold_about_8_to_512_points(n_axes):
    ds = msvd.spectra(np.random.default_rng(0).random((3000, n_axes)), n_components=1)
    medians = ds.n_neighbors.median("point").values
    np.testing.assert_allclose(medians, np.geomspace(8, 512, 8), rtol=0.35)
    assert all(float(f"{radius:.3g}") == radius for radius in ds.scale.values)


@pytest.mark.parametrize(
    "points",
    [
        POINTS[:1],
        POINTS[:2],
        POINTS[:9],
        np.ones((50, 2)),
        np.repeat(POINTS[:5], 600, 0),
        grid(40, 40),
    ],
    ids=["one", "two", "nine", "constant", "heaps", "grid"],
)
def test_odd_clouds_get_eight_radii(points):
    radii = msvd.spectra(points).scale.values
    assert len(radii) == 8
    assert (np.diff(radii, prepend=0) > 0).all()


def test_a_radius_in_the_wrong_unit_warns_with_the_spacing():
    with pytest.warns(msvd.MsvdWarning, match="spacing is about 250"):
        ds = msvd.spectra(grid(5, 5, 1, step=250), 0.5)
    assert (ds.n_neighbors == 1).all()


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (np.empty((0, 3)), {}, "empty"),
        (np.full((4, 3), np.nan), {}, "empty"),
        (np.arange(5.0), {}, "shape"),
        (np.zeros((2, 2, 2)), {}, "shape"),
        ([[1, 2], [3]], {}, "real numbers"),
        (POINTS * 1j, {}, "real numbers"),
        ("scan.laz", {}, "msvd.read"),
        *[(POINTS, {"radii": [1, r]}, "positive and finite") for r in (0, -1, np.nan, np.inf)],
        (POINTS, {"radii": []}, "list of numbers"),
        (POINTS, {"radii": "1,2"}, "list of numbers"),
        (POINTS, {"radii": np.arange(1, 2000)}, "at most 1024"),
        (POINTS, {"radii": 1, "neighbors": 4}, "one of them"),
        (POINTS, {"neighbors": 301}, "300 usable"),
        (POINTS, {"neighbors": 2.5}, "whole numbers"),
        (POINTS, {"at": np.zeros((2, 2))}, "2 axes"),
        (POINTS, {"kernel": "gauss"}, "epanechnikov"),
        (POINTS, {"center": "centre"}, "mean, point"),
        (POINTS, {"dtype": "int8"}, "float32, float64"),
        (POINTS, {"dtype": None}, "float32, float64"),
        (POINTS, {"n_components": 4}, "at most 3"),
        (POINTS, {"threads": 0}, "at least 1"),
        (POINTS, {"viewpoint": [0, 0, 1]}, "Ask for normals"),
        (POINTS[:, :2], {"normals": True}, "3 axes"),
        (POINTS * 1e-25, {}, "too small for float32"),
        (POINTS * 1e25, {}, "too large for float32"),
        (np.r_[POINTS, [[1e300] * 3]], {"neighbors": 4}, "missing data"),
    ],
)
def test_refusals_name_the_cause(points, options, message):
    with pytest.raises(msvd.InputError, match=message):
        msvd.spectra(points, **options)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_float64_holds_any_unit(unit):
    assert_exact(msvd.spectra(POINTS * unit, dtype="float64"), POINTS * unit)


def test_a_cloud_that_was_read_hands_on_its_rows_columns_and_system():
    frame = pd.DataFrame(POINTS, columns=["easting", "northing", "z"]).assign(noise=np.arange(300))
    ds = msvd.spectra(msvd.read(frame, where="noise >= 100", crs="EPSG:32632"), 0.3)
    np.testing.assert_array_equal(ds.row, np.arange(100, 300))
    np.testing.assert_array_equal(ds.input_noise, ds.row)
    assert ds.attrs["axes"] == ["x", "y", "z"]
    assert ds.eigenvalues.attrs["units"] == "metre^2"
    assert "UTM zone 32N" in ds.spatial_ref.attrs["crs_wkt"]
