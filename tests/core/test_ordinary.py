"""Dimension on data that are no tidy manifold, and what the answer says about itself."""

import numpy as np
import pytest

import msvd
from msvd import synthetic
from msvd.dimension.by_scale import describe_scales
from tests import ordinary


def fit(points):
    return msvd.MultiscaleSVD().fit(points)


@pytest.mark.parametrize("name", ordinary.GENERATED)
def test_generated_data(name):
    points, least, most = ordinary.generated(name)
    found = fit(points)
    assert least <= found.dimension_ <= most
    assert abs(found.fractional_dimension_ - found.dimension_) <= 0.5
    assert found.dimension_error_ > 0


@pytest.mark.parametrize("name", ordinary.BUNDLED)
def test_real_data(name):
    points, least, most = ordinary.real(name)
    assert least <= fit(points).dimension_ <= most


@pytest.mark.parametrize("name", ordinary.IN_FILES)
def test_public_data(cases, name):
    points, least, most = ordinary.real(name, cases)
    assert least <= fit(points).dimension_ <= most


@pytest.mark.parametrize(
    "name", ["blobs-near", "factor-5", "lognormal", "student-lifted", "few-solid", "few-torus"]
)
def test_most_single_points_are_right_too(name):
    points, least, most = ordinary.generated(name)
    found = fit(points).dimension_pw_
    assert np.mean((least <= found) & (found <= most)) > 2 / 3


@pytest.mark.parametrize(
    ("name", "evidence"), [("blobs-lifted", "gap"), ("power-law", "distances"), ("student", "full")]
)
def test_only_a_gap_vouches_for_noise(name, evidence):
    found = fit(ordinary.generated(name)[0])
    assert found.evidence_ == evidence
    assert np.isfinite([found.noise_, *found.scale_range_]).tolist() == [evidence == "gap"] * 3


def test_no_point_of_a_digit_has_a_noise(cases):
    found = fit(ordinary.real("mnist-1", cases)[0][:150])
    assert np.isnan(found.noise_pw_).all()


def test_a_fractal_has_a_fractional_dimension():
    corners = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
    choices = np.random.default_rng(0).integers(3, size=(3000, 25))
    found = fit(corners[choices].swapaxes(1, 2) @ 0.5 ** np.arange(1, 26))
    assert abs(found.fractional_dimension_ - np.log2(3)) < 2 * found.dimension_error_ < 0.2


def test_a_thick_ring_is_a_volume_and_then_a_curve():
    points = synthetic.sample(synthetic.sphere(1), 4000, ambient=3, noise=0.1).points
    by_scale = fit(points).dimension_by_scale_
    assert (by_scale[by_scale.radius < 0.1] == 3).all()
    assert (by_scale[by_scale.radius > 0.4] == 1).all()
    stored = msvd.spectra(points, 0.1, at=points[:1], estimate=True).msvd.dimension_by_scale()
    np.testing.assert_array_equal(stored.neighbors, by_scale.neighbors)
    np.testing.assert_allclose(stored.radius, by_scale.radius, rtol=0.1)


def test_a_canopy_is_no_noise(data):
    forest = msvd.read(data / "Megaplot.laz")
    ds = msvd.spectra(forest, 4, at=forest.isel(point=[0]), estimate=True)
    assert (ds.cloud_dimension, ds.cloud_evidence) == (3, "full")
    assert ds.cloud_noise.isnull()
    by_scale = ds.msvd.dimension_by_scale()
    assert (by_scale[by_scale.radius < 13] == 3).all()
    assert (by_scale[by_scale.radius > 22] == 2).all()


@pytest.mark.parametrize(
    ("dimensions", "text"),
    [
        ([2, 2, 2, None, np.nan], ""),
        ([3, 1.8, 1, 1, 2], "is 3 up to a radius of 1, 1 from 3, and 2 from 5."),
        ([13, 11, 9, 8, 7], "goes from 13 at a radius of 1 to 7 at 5."),
    ],
)
def test_scales_in_words(dimensions, text):
    words = describe_scales(dimensions, [1, 2, 3, 4, 5], str)
    assert words.removeprefix("By scale, the dimension ") == text


def test_a_dense_ring_shows_its_curve_beyond_the_widest_balls():
    points = synthetic.sample(synthetic.sphere(1), 400_000, ambient=3, noise=0.1).points
    found = fit(points)
    assert found.dimension_ == 3
    assert found.dimension_by_scale_[[0, -1]].values.tolist() == [3, 1]
    assert found.dimension_by_scale_.radius.diff("neighbors").min() > 0
