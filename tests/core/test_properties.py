"""Symmetries that every result has."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msvd
from tests.reference import assert_exact

pytestmark = pytest.mark.filterwarnings("ignore::msvd.MsvdWarning")
RADII = np.array([1.0, 2.5, 6.1])


@st.composite
def clouds(draw):
    """Points on a coarse grid, which has many ties and copies, or anywhere."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.integers(9, 200)), draw(st.sampled_from([2, 3, 3, 7, 10]))
    points = rng.random(shape) * 12 / shape[1] ** 0.5
    return (points.round() if draw(st.booleans()) else points), rng


def assert_same(moved, points, factor=1.0, order=slice(None)):
    for scales in ({"radii": RADII}, {"neighbors": [3, 9]}):
        want = msvd.spectra(points, **scales).isel(point=order)
        got = msvd.spectra(
            moved, **{k: v * factor if k == "radii" else v for k, v in scales.items()}
        )
        np.testing.assert_array_equal(got.n_neighbors, want.n_neighbors)
        np.testing.assert_allclose(got.eigenvalues / factor**2, want.eigenvalues, 1e-5, 1e-7)


@given(clouds(), st.sampled_from(["uniform", "biweight"]), st.sampled_from(["mean", "point"]))
def test_exact(cloud, kernel, center):
    points, options = cloud[0], {"kernel": kernel, "center": center}
    assert_exact(msvd.spectra(points, RADII, **options), points, **options)
    assert_exact(msvd.spectra(points, neighbors=[2, 9], **options), points, **options)


@given(clouds(), st.floats(-1e7, 1e7))
def test_shift(cloud, offset):
    assert_same(cloud[0] + offset, cloud[0])


@given(clouds())
def test_rotation(cloud):
    points, rng = cloud
    points = points + rng.normal(0, 0.01, points.shape)
    assert_same(points @ np.linalg.qr(rng.standard_normal([points.shape[1]] * 2)).Q, points)


@given(clouds(), st.integers(-12, 12))
def test_scaling(cloud, exponent):
    assert_same(cloud[0] * 10.0**exponent, cloud[0], factor=10.0**exponent)


@given(clouds())
def test_order(cloud):
    points, rng = cloud
    order = rng.permutation(len(points))
    assert_same(points[order], points, order=order)
    np.testing.assert_array_equal(msvd.spectra(points[order]).scale, msvd.spectra(points).scale)


@pytest.mark.parametrize("scales", [{"radii": [0.02, 0.05]}, {"neighbors": [8, 20]}])
def test_threads_change_no_bit(scales):
    points = np.random.default_rng(0).random((70_000, 3))
    one, three = (msvd.spectra(points, **scales, dtype="float64", threads=n) for n in (1, 3))
    assert one.identical(three)
