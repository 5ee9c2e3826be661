"""Eigenvectors, normals and their signs."""

import numpy as np
import pytest

import msvd
from tests.core.clouds import UTM, grid, hard_clouds
from tests.reference import assert_exact

pytestmark = pytest.mark.filterwarnings("ignore::msvd.MsvdWarning")


def assert_eigenvectors(ds, points):
    want = assert_exact(ds, points)
    known = want["weight"] > 0
    assert np.isnan(ds.eigenvectors.values[~known]).all()
    vectors, values = ds.eigenvectors.values[known], ds.eigenvalues.values[known]
    products = vectors @ vectors.swapaxes(1, 2)
    assert np.abs(products - np.eye(vectors.shape[1])).max() < 1e-6
    residual = np.abs(vectors @ want["covariance"][known] - values[..., None] * vectors)
    assert (
        residual.max(axis=(1, 2)) <= 1e-6 * values[:, 0] + 1e-9 * want["radius"][known] ** 2
    ).all()
    last = (np.abs(vectors) > 1e-6).cumsum(axis=-1).argmax(axis=-1)
    assert (np.take_along_axis(vectors, last[..., None], axis=-1) > 0).all()


@pytest.mark.parametrize("name", hard_clouds())
def test_hard_clouds(name):
    points, radii = hard_clouds()[name]
    assert_eigenvectors(msvd.spectra(points, radii, vectors=True), points)


@pytest.mark.parametrize(
    ("n_axes", "n_components"), [(1, None), (2, None), (3, 2), (6, None), (20, None), (70, 5)]
)
@pytest.mark.parametrize("rank", [1, 100])
def test_any_dimension(n_axes, n_components, rank):
    rng = np.random.default_rng(n_axes)
    points = rng.standard_normal((120, rank)) @ rng.standard_normal((rank, n_axes))
    points[5] = np.nan
    ds = msvd.spectra(points, neighbors=[1, 3, 12, 100], vectors=True, n_components=n_components)
    assert_eigenvectors(ds, points)
    assert ds.sizes["component"] == (n_components or n_axes)


def test_n_components_keeps_the_total_variance():
    points = np.random.default_rng(0).random((200, 15))
    whole = msvd.spectra(points, neighbors=[8, 40])
    cut = msvd.spectra(points, neighbors=[8, 40], n_components=2)
    np.testing.assert_allclose(cut.total_variance, whole.eigenvalues.sum("component"), rtol=1e-5)


@pytest.mark.parametrize("flat_axis", [0, 1, 2])
def test_grids_have_the_missing_axis_as_normal(flat_axis):
    points = np.insert(grid(7, 7, step=0.01), flat_axis, 0, axis=1) + UTM
    normal = msvd.spectra(points, 0.025, normals=True).normal.values
    assert np.abs(normal - np.eye(3)[flat_axis]).max() < 1e-6


def test_a_tilted_plane_and_a_viewpoint():
    xy = np.random.default_rng(0).random((300, 2))
    points = np.c_[xy, xy @ [1, 2]]
    up = np.array([-1, -2, 1]) / 6**0.5
    for viewpoint, want in [(None, up), ([0, 0, -9], -up)]:
        ds = msvd.spectra(points, 0.5, vectors=True, normals=True, viewpoint=viewpoint)
        assert np.abs(ds.normal.values - want).max() < 1e-6
        np.testing.assert_array_equal(ds.normal, ds.eigenvectors.isel(component=2))


def test_a_point_or_a_line_has_no_normal():
    points = np.r_[np.outer(np.arange(5.0), [1, 2, 3]), [[50, 50, 50]]]
    assert msvd.spectra(points, 9, normals=True).normal.isnull().all()


@pytest.mark.parametrize("n_axes", [3, 12])
def test_signs_ignore_order_and_offset(n_axes):
    rng = np.random.default_rng(1)
    points, order = rng.random((300, n_axes)), rng.permutation(300)
    options = {"neighbors": [8, 30], "vectors": True, "n_components": 3}
    first = msvd.spectra(points, **options).eigenvectors.values
    second = msvd.spectra(points[order] + 1e5, **options).eigenvectors.values
    np.testing.assert_allclose(second, first[order], atol=1e-5)


def test_small_balls_among_thousands_of_axes_need_no_large_matrix():
    points = np.random.default_rng(2).standard_normal((40, 8192))
    ds = msvd.spectra(points, neighbors=[5, 40], vectors=True, n_components=2)
    _, singular, axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose(ds.eigenvalues[0, 1], singular[:2] ** 2 / 40, rtol=1e-6)
    np.testing.assert_allclose(
        np.abs(ds.eigenvectors[0, 1].values @ axes[:2].T), np.eye(2), atol=1e-5
    )
