import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import msvd
from msvd.features import CONVENTIONS, available
from tests.reference import brute_force, plane_distances

RADII = [0.12, 0.2, 0.4]
NORMAL = ["normal_x", "normal_y", "normal_z"]
DENSITIES = ["density", "surface_density"]


@pytest.fixture(scope="module")
def points():
    return np.random.default_rng(0).random((600, 3)) * [1, 1, 0.3]


@pytest.fixture(scope="module")
def result(points):
    return msvd.spectra(points, RADII, vectors=True)


def grid(first, second):
    """A 7 × 7 lattice spanned by two vectors. Row 24 is its middle."""
    u, v = np.mgrid[-3:4, -3:4].reshape(2, -1, 1)
    return u * np.array(first, float) + v * np.array(second, float)


def normals(ds):
    return ds.msvd.features("normals").to_dataarray().transpose(..., "variable").values


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("lazy data was computed")


def test_every_feature_follows_its_formula(points, result):
    want = brute_force(points, RADII)
    full = want["n_neighbors"] >= 4
    n, r, values = (want[name][full] for name in ("n_neighbors", "radius", "eigenvalues"))
    (a, b, c), total = values.T, values.sum(axis=1)
    normal = np.linalg.eigh(want["covariance"][full])[1][..., 0]
    normal *= np.sign(normal[:, 2:])
    shares = values / total[:, None]
    expected = {
        "linearity": (a - b) / a,
        "planarity": (b - c) / a,
        "sphericity": c / a,
        "anisotropy": (a - c) / a,
        "omnivariance": np.cbrt(a * b * c),
        "eigenentropy": -(shares * np.log(shares)).sum(axis=1),
        "eigenvalue_sum": total,
        "surface_variation": c / total,
        "pca1": a / total,
        "pca2": b / total,
        "verticality": 1 - normal[:, 2],
        **dict(zip(NORMAL, normal.T, strict=True)),
        "density": n / (4 / 3 * np.pi * r**3),
        "surface_density": n / (np.pi * r**2),
        "dimensionality_1d": (a - b) / total,
        "dimensionality_2d": 2 * (b - c) / total,
        "dimensionality_3d": 3 * c / total,
    }
    found = result.msvd.features()
    assert list(found) == list(expected) == available(result)
    for name, values in expected.items():
        assert (found[name].dims, found[name].dtype) == (("point", "scale"), np.float32)
        assert_allclose(found[name].values[full], values, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("stored", ["normals", "vectors"])
@pytest.mark.parametrize(
    ("first", "second", "normal"),
    [
        ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
        ((1, 0, 0), (0, 0, 1), (0, 1, 0)),
        ((0, 1, 0), (0, 0, 1), (1, 0, 0)),
    ],
)
def test_exact_grids_have_their_normal_despite_repeated_eigenvalues(first, second, normal, stored):
    ds = msvd.spectra(grid(first, second), [1.5], **{stored: True})
    assert_allclose(normals(ds)[:, 0], np.tile(normal, (49, 1)), atol=1e-6)
    middle = ds.msvd.features().isel(point=24, scale=0)
    assert_allclose(middle.eigenentropy, np.log(2), atol=1e-6)
    assert_allclose([middle.planarity, middle.verticality], [1, 1 - normal[2]], atol=1e-6)


@pytest.mark.parametrize("stored", ["normals", "vectors"])
def test_a_tilted_plane_has_its_normal(stored):
    ds = msvd.spectra(grid((1, 0, 1), (0, 1, 2)), [4], **{stored: True})
    assert_allclose(normals(ds)[:, 0], np.tile([-1, -2, 1], (49, 1)) / np.sqrt(6), atol=1e-6)


def test_metres_and_millimetres_give_the_same_ratios_and_normals(data):
    bunny = msvd.read(data / "trimesh_bunny.ply").position.values
    metres, millimetres = (
        msvd.spectra(bunny * unit, [0.00731 * unit], normals=True).msvd.features()
        for unit in (1, 1000)
    )
    ratios = [name for name in metres if metres[name].attrs.get("units") == "1"]
    assert {"eigenentropy", "planarity", *NORMAL} <= set(ratios)
    for name in ratios:
        assert_allclose(metres[name], millimetres[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_omnivariance_survives_extreme_units(points, result, unit):
    scaled = msvd.spectra(points * unit, [0.4 * unit]).msvd.features("omnivariance")
    expected = result.msvd.features().omnivariance[:, 2] * unit**2
    assert_allclose(scaled.omnivariance[:, 0], expected, rtol=1e-5)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("convention", CONVENTIONS)
def test_balls_without_a_shape_give_nan(convention):
    plane = grid((1, 0, 0), (0, 1, 0))
    odd = [[50, 50, 50], [np.nan, 0, 0], *[[20.1, 30.7, 0.3]] * 70]
    ds = msvd.spectra(np.vstack([plane, odd]), [1.5], vectors=True)
    found = ds.msvd.features(convention=convention).isel(scale=0)
    assert_array_equal(ds.n_neighbors[49:52, 0], [1, 0, 70])
    assert found.drop_vars(DENSITIES).isel(point=slice(49, None)).to_dataarray().isnull().all()
    assert_allclose(found.surface_density[49:51], [1 / (np.pi * 1.5**2), np.nan], rtol=1e-6)
    assert found.isel(point=slice(49)).to_dataarray().notnull().all()


def test_a_line_has_no_normal():
    line = np.arange(20)[:, None] * [0.1, 0.2, 0.3] + [5e5, 5e6, 0]
    found = msvd.spectra(line, [1], normals=True).msvd.features()
    assert_allclose(found.linearity, 1, atol=1e-6)
    assert found[["verticality", *NORMAL]].to_dataarray().isnull().all()


def test_density_of_neighbour_counts_uses_each_ball_s_radius(points):
    ds = msvd.spectra(np.vstack([points, np.full((9, 3), 7.0)]), neighbors=[8])
    density = ds.msvd.features("density").density.values[:, 0]
    radius = brute_force(points, neighbors=[8])["radius"][:, 0]
    assert_allclose(density[:600], 8 / (4 / 3 * np.pi * radius**3), rtol=1e-5)
    assert np.isnan(density[600:]).all()


def test_other_dimensions_get_the_features_that_apply():
    cloud = np.random.default_rng(1).normal(size=(200, 6))
    whole = msvd.spectra(cloud, neighbors=[30]).msvd.features()
    leading = msvd.spectra(cloud, neighbors=[30], n_components=2).msvd.features()
    values = brute_force(cloud, neighbors=[30])["eigenvalues"]
    shares = values / values.sum(axis=-1, keepdims=True)
    assert_allclose(whole.eigenentropy, -(shares * np.log(shares)).sum(axis=-1), rtol=1e-5)
    assert list(leading) == ["linearity", "eigenvalue_sum", "pca1", "pca2"]
    assert_allclose(leading.pca2, shares[..., 1], rtol=1e-5)
    line = msvd.spectra(cloud[:, :1], neighbors=[30])
    assert available(line) == ["eigenentropy", "eigenvalue_sum", "pca1", "density"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"names": ["verticality"]}, "--normals"),
        ({"names": "verticality", "convention": "pdal"}, "--vectors"),
        ({"names": ["flatness"]}, "no feature 'flatness'.*planarity"),
        ({"names": []}, "at least one"),
        ({"convention": "pcl"}, "cloudcompare"),
    ],
)
def test_a_refusal_names_the_remedy(result, arguments, message):
    plain = result.drop_vars("eigenvectors")
    assert "verticality" not in plain.msvd.features()
    with pytest.raises(msvd.InputError, match=message):
        plain.msvd.features(**arguments)


def test_features_of_a_selection_are_the_selection_of_the_features(result):
    for choice in [{"scale": 0.2}, {"point": 5}, {"point": [9, 2], "scale": [0.4, 0.12]}]:
        xr.testing.assert_equal(
            result.sel(choice).msvd.features(), result.msvd.features().sel(choice)
        )


def test_features_flatten_to_one_row_per_point_with_its_place(points, result):
    frame = result.sel(scale=0.2).msvd.features().to_dataframe()
    assert_array_equal(frame[["x", "y", "z"]], points)


@pytest.mark.parametrize("method", ["features", "optimal", "table"])
def test_lazy_data_stays_lazy(result, method):
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = getattr(result.chunk(point=250, scale=2).msvd, method)()
    xr.testing.assert_allclose(lazy.compute(), getattr(result.msvd, method)())


def test_the_optimal_scale_has_least_entropy_among_full_balls(points):
    ds = msvd.spectra(np.vstack([points, [9, 9, 9]]), RADII, normals=True)
    every, best = ds.msvd.features(), ds.msvd.optimal()
    entropy = every.eigenentropy.where(ds.n_neighbors >= 8)[:600]
    assert_array_equal(best.optimal_scale[:600], entropy.idxmin("scale"))
    assert len(np.unique(best.optimal_scale[:600])) == len(RADII)
    there = every.isel(point=slice(600)).sel(scale=best.optimal_scale[:600])
    for name in every:
        assert_allclose(best[name][:600], there[name], rtol=1e-6, err_msg=name)
    assert best.isel(point=600).to_dataarray().isnull().all()


@pytest.mark.parametrize(
    ("radii", "names"),
    [([0.1 * 3, 2**0.5], ["0p3", "1p41421"]), ([1, 1.0000001], ["1", "1p0000001"])],
)
def test_columns_have_short_and_distinct_names(radii, names):
    ds = msvd.spectra(np.random.default_rng(0).random((200, 3)), radii=radii)
    assert list(ds.msvd.table("pca1").feature.values) == [f"pca1_{name}" for name in names]


def test_the_table_trains_a_classifier():
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import cross_val_score

    rng = np.random.default_rng(2)
    sheet, blob = rng.random((300, 3)) * [1, 1, 0.01], rng.random((300, 3)) + 2
    ds = msvd.spectra(np.vstack([sheet, blob]), [0.25, 0.5])
    table = ds.msvd.table(["Planarity", "sphericity"])
    assert list(table.to_pandas()) == list(table.feature.values)
    assert_array_equal(table.sel(feature="sphericity_0p25"), ds.msvd.features().sphericity[:, 0])
    forest = RandomForestClassifier(5, random_state=0)
    assert cross_val_score(forest, table, np.repeat([0, 1], 300), cv=2).min() > 0.95


@pytest.mark.parametrize("kernel", ["uniform", "biweight"])
def test_roughness_is_the_distance_from_the_plane(kernel):
    points = np.random.default_rng(5).random((400, 3)) * [4, 4, 0.3] + 1e6
    ds = msvd.spectra(points, 0.8, normals=True, kernel=kernel).isel(scale=0)
    own, others = np.transpose([plane_distances(points, p, 0.8, kernel) for p in points])
    assert_allclose(ds.plane_distance, own, atol=1e-7)
    assert_allclose(ds.msvd.features("roughness").roughness, abs(own), atol=1e-7)
    assert_allclose(ds.msvd.features("roughness", "cloudcompare").roughness, abs(others), atol=1e-7)

    below = msvd.spectra(points, 0.8, normals=True, kernel=kernel, viewpoint=[1e6, 1e6, 0])
    assert_allclose(below.plane_distance[:, 0], -own, atol=1e-7)
