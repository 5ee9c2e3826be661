import pickle

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import msvd
from msvd import synthetic
from tests import manifolds


def fit(points):
    return msvd.MultiscaleSVD().fit(points)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_accepts_it():
    assert "failed" not in {check["status"] for check in check_estimator(msvd.MultiscaleSVD())}


@pytest.mark.parametrize("seed", range(3))
def test_the_nine_sphere_in_a_hundred_axes(seed):
    cloud = synthetic.sample(synthetic.sphere(9), 1000, ambient=100, noise=0.1, seed=seed)
    found = fit(cloud.points)
    assert found.dimension_ == np.median(found.dimension_pw_) == 9
    assert found.noise_ == pytest.approx(0.1, rel=0.05)
    assert 0.1 * np.sqrt(2 * 100) < found.scale_range_[0] < found.scale_range_[1] < 2.5


@pytest.mark.parametrize("name", ["wire-through-sphere", "spheres-2-and-6"])
def test_every_point_has_an_orthonormal_basis_of_the_common_dimension(name):
    points = manifolds.mixture(name, 0.01)[0]
    found = fit(points)
    assert found.tangents_.shape == (*points.shape, found.dimension_)
    products = found.tangents_.swapaxes(1, 2) @ found.tangents_
    assert np.allclose(products, np.eye(found.dimension_))


def test_order_unit_offset_and_repeats_do_not_matter():
    points = manifolds.case("moebius", "low").points
    rows = np.random.default_rng(0).permutation(2 * len(points)) % len(points)
    expected, found = fit(points), fit(points[rows] * 1e-6 + 1)
    assert np.array_equal(found.dimension_pw_, expected.dimension_pw_[rows])
    assert found.noise_ == pytest.approx(expected.noise_ * 1e-6)
    assert found.scale_range_ == pytest.approx(np.multiply(expected.scale_range_, 1e-6))


@pytest.mark.parametrize("points", [np.ones((50, 3)), np.eye(4)])
def test_too_few_distinct_points_are_refused(points):
    with pytest.raises(msvd.InputError, match="at least 8"):
        fit(points)


def test_few_points_in_many_axes_give_nan_and_a_warning():
    with pytest.warns(msvd.MsvdWarning, match="too few"):
        found = fit(np.random.default_rng(0).normal(size=(30, 100)))
    assert np.isnan(found.dimension_)
    assert found.confidence_ == 0


def test_extreme_magnitudes_give_the_same_noise_or_a_clear_error():
    points = synthetic.sample(synthetic.sphere(), 1000, ambient=6, noise=0.01).points
    assert fit(points * 1e-100).noise_ * 1e100 == pytest.approx(fit(points).noise_)
    with pytest.raises(msvd.InputError, match="cannot square"):
        fit(np.vstack([points, np.full(6, 1e200)]))


def test_points_are_read_only_on_demand_and_a_new_fit_forgets_them(monkeypatch):
    circle, sphere = (synthetic.sample(synthetic.sphere(m), 400, ambient=5).points for m in (1, 2))
    with monkeypatch.context() as patch:
        patch.setattr("msvd.estimator.point_reader", None)
        found = fit(circle)
    circle[:] = 0  # the fit keeps points of its own
    assert np.median(pickle.loads(pickle.dumps(found)).dimension_pw_) == 1
    assert np.median(found.dimension_pw_) == 1
    assert np.median(found.fit(sphere).fractional_dimension_pw_) == pytest.approx(2, abs=0.05)
    assert not hasattr(msvd.MultiscaleSVD(), "dimension_pw_")


@pytest.mark.parametrize(("m", "ambient"), [(1, 3), (2, 3), (3, 10)])
def test_new_points_are_denoised_and_scored(m, ambient):
    cloud = synthetic.sample(synthetic.sphere(m), 2300, ambient=ambient, noise=0.02)
    found, new = fit(cloud.points[300:]), cloud.points[:300]

    def misfit(points):
        inside = points @ cloud.frame
        nearest = inside / np.linalg.norm(inside, axis=1, keepdims=True) @ cloud.frame.T
        return np.linalg.norm(points - nearest, axis=1).mean()

    assert misfit(found.transform(new)) < 0.5 * misfit(new)
    assert np.mean(found.score_samples(1.25 * new) < found.score_samples(new).min()) > 0.9


def test_each_part_of_a_mixed_cloud_is_denoised_in_its_own_dimension():
    clean, true = manifolds.mixture("wire-through-sphere", 0)
    noisy = manifolds.mixture("wire-through-sphere", 0.01)[0]
    before, after = (
        np.linalg.norm(points - clean, axis=1)
        for points in (noisy, msvd.MultiscaleSVD().fit_transform(noisy))
    )
    # What remains is the noise along the shape: on one axis of three, or on two.
    for m, share in [(1, 0.6), (2, 0.85)]:
        assert np.median(after[true == m]) < share * np.median(before[true == m])


def test_a_solid_is_left_alone_and_still_shows_its_outliers():
    points = np.random.default_rng(0).normal(size=(500, 5))
    found = fit(points)
    np.testing.assert_array_equal(found.transform(points), points)
    assert found.score_samples([[6] * 5]) < found.score_samples(points).min()
