import numpy as np
import pytest
import xarray as xr

import msvd
from msvd import synthetic
from tests import manifolds

PER_POINT = ["dimension", "fractional_dimension", "confidence", "noise", "curvature", "gamma"]
PER_POINT += ["noise_limited", "scale_min", "scale_max", "best_scale"]
COUNTS = (8, 16, 32, 64, 128, 256)
POOLED_OR_NOT = pytest.mark.parametrize("ambient", [3, 8])


def estimate(points, **options):
    return msvd.spectra(points, estimate=True, **options)


def sphere(ambient, n=1500, noise=0.02):
    return synthetic.sample(synthetic.sphere(), n, ambient=ambient, noise=noise).points


def assert_same(found, expected, names=(*PER_POINT, "tangents")):
    for name in names:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, atol=1e-4, err_msg=name)


def share(ds, dimension):
    return float((ds.dimension == dimension).mean())


@pytest.mark.parametrize("level", manifolds.LEVELS)
@pytest.mark.parametrize(
    "name", ["helix", "sphere-2", "swiss-roll", "flat-torus-3", "sphere-7", "cube-8"]
)
def test_dimension_and_noise_of_one_shape(name, level):
    cloud = manifolds.case(name, level)
    ds = estimate(cloud.points)
    assert ds.cloud_dimension == cloud.dimension
    assert share(ds, cloud.dimension) > 0.85
    if cloud.noise:
        assert [ds.cloud_noise, ds.noise.median()] == pytest.approx([cloud.noise] * 2, rel=0.1)


@pytest.mark.parametrize("name", [name for name in manifolds.CASES if name.startswith("full")])
def test_solids_have_full_dimension_and_no_good_range(name):
    cloud = manifolds.case(name, "none")
    ds = estimate(cloud.points)
    assert ds.cloud_dimension == ds.dimension.median() == cloud.dimension
    assert ds.cloud_evidence == "full"
    assert ds.cloud_noise.isnull()
    full = ds.isel(point=ds.dimension == cloud.dimension)
    assert full.noise.isnull().all()
    assert full.scale_min.isnull().all()


@pytest.mark.parametrize("scales", [{}, {"neighbors": COUNTS}])
@pytest.mark.parametrize("name", manifolds.MIXTURES)
def test_each_part_of_a_mixed_cloud_has_its_own_dimension(name, scales):
    points, true = manifolds.mixture(name, 0.01)
    found = estimate(points, **scales).dimension.values
    assert np.mean(found == true) > 0.95
    assert all(np.mean(found[true == m] == m) > 0.85 for m in set(true))


@pytest.mark.parametrize("name", ["helix", "torus", "sphere-4"])
def test_tangents_are_as_good_as_those_of_any_scale(name):
    cloud = manifolds.case(name, "low")
    m, ds = cloud.dimension, estimate(cloud.points, neighbors=COUNTS)
    error = manifolds.tangent_error(ds.tangents[:200, :, :m].values, cloud.tangents()[:200])
    assert error < 1.25 * manifolds.tangent_errors(cloud, neighbors=COUNTS).min()
    ds = ds.isel(point=ds.dimension == m)
    assert ((ds.scale_min <= ds.best_scale) & (ds.best_scale <= ds.scale_max)).all()
    assert ds.tangents[..., m:].isnull().all()


@pytest.mark.parametrize("m", [1, 2, 4])
def test_curvature_is_one_over_the_radius(m):
    points = 5 * synthetic.sample(synthetic.sphere(m), 6000, ambient=8, noise=1e-4).points
    assert estimate(points).curvature.median() == pytest.approx(1 / 5, rel=0.12)


def test_gamma_tells_noise_from_curvature():
    radii = [0.2, 0.3, 0.4]
    smooth, rough = (estimate(sphere(8, 5000, noise), radii=radii) for noise in (0.002, 0.04))
    assert smooth.noise_limited.mean() < 0.05
    assert rough.noise_limited.mean() > 0.95
    np.testing.assert_allclose(
        smooth.gamma, smooth.noise / (smooth.curvature * smooth.best_scale**2), rtol=1e-5
    )


@POOLED_OR_NOT
def test_confidence_is_low_where_noise_hides_the_shape(ambient):
    assert estimate(sphere(ambient)).confidence.median() > 0.9
    assert estimate(sphere(ambient, noise=0.6)).confidence.quantile(0.95) < 0.1


def test_the_whole_cloud_climbs_past_noise_that_fills_the_usual_balls():
    ds = estimate(synthetic.sample(synthetic.sphere(1), 30_000, ambient=3, noise=0.1).points)
    assert ds.cloud_dimension == 1
    assert ds.cloud_noise == pytest.approx(0.1, rel=0.1)


def test_distances_find_a_shape_too_curved_for_a_gap():
    ds = estimate(synthetic.sample(synthetic.flat_torus(5), 2000).points, neighbors=COUNTS)
    assert ds.cloud_dimension == ds.dimension.median() == 5


@pytest.mark.parametrize(("axes", "clusters"), [(3, 3), (5, 2), (10, 8), (5, 20)])
def test_separate_solid_clusters_are_no_line(axes, clusters):
    random = np.random.default_rng(0)
    centres = random.normal(0, 100, (clusters, axes)).repeat(1000 // clusters, axis=0)
    points = random.normal(centres)
    fit = msvd.MultiscaleSVD().fit(points)
    assert fit.dimension_ == axes
    assert np.mean(fit.dimension_pw_ == axes) > 0.9


def test_a_rough_shell_is_told_from_a_solid_ball():
    shell = synthetic.sample(synthetic.sphere(16), 2000, noise=0.07).points
    solid = synthetic.sample(synthetic.ball(8), 2000).points
    assert estimate(shell, neighbors=8).cloud_dimension == 16
    assert estimate(solid, neighbors=8).cloud_dimension == 8


def test_scan_lines_read_as_the_surface_they_sample():
    x, y = np.meshgrid(np.arange(0, 30, 0.1), np.arange(0, 30, 1.0))
    points = np.random.default_rng(0).normal(np.c_[x.ravel(), y.ravel(), 0 * x.ravel()], 0.01)
    ds = estimate(points)
    assert share(ds, 2) > 0.95
    assert ds.cloud_dimension == 2


def test_ground_is_a_surface_in_an_airborne_scan(data):
    ds = estimate(msvd.read(data / "autzen_trim.laz"))
    assert share(ds.isel(point=ds.classification == 2), 2) > 0.97
    assert ds.cloud_dimension == 2


def test_data_without_a_gap_get_no_confident_dimension(data):
    ds = estimate(np.loadtxt(data / "digits.csv.gz", delimiter=",")[:, :64])
    assert ds.confidence.max() < 0.5
    assert 6 <= ds.cloud_dimension <= 12


@POOLED_OR_NOT
def test_order_unit_and_offset_do_not_matter(ambient):
    points = sphere(ambient)
    expected = estimate(points, neighbors=COUNTS)
    found = estimate(points[::-1] * 1e-3 + 5e3, neighbors=COUNTS).isel(point=slice(None, None, -1))
    found = found.assign(noise=found.noise * 1e3, curvature=found.curvature / 1e3)
    if ambient > 3:
        assert_same(found, expected)
        return
    # In 3-D, surface patches sit on points chosen by a hash, which moves them within their noise.
    assert_same(found, expected, [name for name in PER_POINT if name != "curvature"])
    assert np.isclose(found.curvature, expected.curvature, rtol=1e-3).mean() > 0.99
    assert manifolds.tangent_error(*(ds.tangents.values[..., :2] for ds in (found, expected))) < 1


@POOLED_OR_NOT
def test_core_points_get_what_they_would_as_part_of_the_cloud(ambient):
    points = sphere(ambient)
    assert_same(estimate(points, at=points[:40]), estimate(points).isel(point=slice(40)))
    assert share(estimate(points, at=points[:40] * 1.01), 2) == 1


@POOLED_OR_NOT
@pytest.mark.parametrize(
    "options", [{"kernel": "biweight"}, {"center": "point"}, {"n_components": 2}]
)
def test_how_spectra_are_stored_does_not_change_the_estimate(ambient, options):
    found = estimate(sphere(ambient), **options)
    assert_same(found, estimate(sphere(ambient)).isel(tangent=slice(found.sizes["tangent"])))
    xr.testing.assert_equal(found.eigenvalues, msvd.spectra(sphere(ambient), **options).eigenvalues)
    assert "eigenvectors" not in found


def test_tangents_stay_small_in_many_axes():
    points = synthetic.sample(synthetic.cube(3), 200, ambient=768, noise=0.001).points
    ds = estimate(points, neighbors=[16, 32])
    assert ds.tangents.shape == (200, 768, 16)
    assert share(ds, 3) > 0.95


@POOLED_OR_NOT
@pytest.mark.parametrize("scales", [{}, {"neighbors": COUNTS}])
def test_outliers_and_missing_rows_are_unknown_and_harm_no_one(ambient, scales):
    points = sphere(ambient)
    points[0], points[1] = 1e9, np.nan
    ds = estimate(points, **scales)
    assert ds.dimension[:2].isnull().all()
    assert ds.tangents[:2].isnull().all()
    assert (ds.confidence[:2] == 0).all()
    assert share(ds, 2) > 0.99
    assert ds.cloud_noise == pytest.approx(0.02, rel=0.1)


@POOLED_OR_NOT
@pytest.mark.parametrize("copies", [3, 10, 70])
def test_repeated_points_are_not_evidence(ambient, copies):
    solid = synthetic.sample(synthetic.gaussian(3), 300, ambient=ambient).points
    ds = estimate(np.repeat(solid, copies, axis=0))
    assert ((ds.dimension != 3) & (ds.confidence > 0.5)).mean() < 0.02
    assert ds.cloud_dimension == 3


@POOLED_OR_NOT
@pytest.mark.parametrize("n", [1, 2, 7, None])
def test_too_few_or_constant_points_are_unknown(ambient, n):
    ds = estimate(sphere(ambient)[:n] if n else np.ones((100, ambient)))
    assert ds.dimension.isnull().all()
    assert ds.cloud_dimension.isnull()
    assert ds.confidence.max() == ds.cloud_confidence == 0


def test_a_few_points_of_a_sphere_are_not_confidently_its_span():
    ds = estimate(synthetic.sample(synthetic.sphere(4), 60, ambient=30).points)
    assert max(ds.confidence.max(), ds.cloud_confidence) < 0.5


def test_one_axis_is_full_dimensional():
    ds = estimate(synthetic.sample(synthetic.cube(1), 200).points)
    assert share(ds, 1) == ds.cloud_dimension == 1


@pytest.mark.parametrize("scales", [{}, {"neighbors": COUNTS}])
def test_noise_holds_at_single_points(scales):
    random = np.random.default_rng(0)
    ds = estimate(np.c_[35 * random.random((10_000, 2)), random.normal(0, 0.02, 10_000)], **scales)
    assert (abs(ds.noise / 0.02 - 1) < 0.25).mean() > 0.95
    assert ds.noise.min() > 0
    assert ds.curvature.median() < 0.01


def test_real_ground_is_nowhere_free_of_noise(data):
    ds = estimate(msvd.read(data / "autzen_trim.laz", where="classification == 2"))
    assert (ds.noise == 0).mean() < 0.001


@pytest.mark.parametrize("n", [3000, 15_000])
def test_curvature_holds_at_single_points(n):
    ds = estimate(0.1 * sphere(3, n))
    assert (abs(ds.curvature / 10 - 1) < 0.2).mean() > 0.9
    assert ds.curvature.min() > 0


def test_curvature_that_noise_hides_is_unknown():
    ds = estimate(sphere(4, 20_000), neighbors=[16, 32, 64])
    assert (ds.dimension == 2).mean() > 0.5
    assert ds.curvature.isnull().mean() > 0.8


def test_an_input_column_keeps_the_name_of_a_variable_that_is_not_computed():
    points = sphere(3, 300)
    columns = {name: ("point", np.arange(300)) for name in ("fractional_dimension", "noise")}
    cloud = xr.Dataset(columns, {"position": (("point", "axis"), points)})
    plain, estimated = msvd.spectra(cloud), estimate(cloud)
    assert plain.fractional_dimension[7] == plain.input_noise[7] == 7
    assert estimated.input_fractional_dimension[7] == 7
    assert estimated.fractional_dimension.median() == pytest.approx(2, abs=0.1)


@POOLED_OR_NOT
def test_far_points_do_not_change_the_reading_in_a_large_cloud(ambient):
    points = sphere(ambient, 4200)
    found, expected = (
        estimate(cloud, neighbors=COUNTS[:4], at=points[:50])
        for cloud in (np.vstack([points, points + 100]), points)
    )
    xr.testing.assert_allclose(found[PER_POINT], expected[PER_POINT], rtol=1e-6)
