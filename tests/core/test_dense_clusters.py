"""Dense clusters, which balls take whole from the summaries of the tree's nodes."""

import numpy as np
import pytest

import msvd
from msvd.kernels.summaries import summarise
from msvd.kernels.tree import build_tree, principal_frame
from tests.core.clouds import UTM, grid
from tests.reference import WEIGHTS, assert_exact

pytestmark = pytest.mark.filterwarnings("ignore::msvd.MsvdWarning")
RADII = np.array([0.02, 0.05, 0.2, 0.5])


def clustered(n_dense, n_axes, width=1e-3, n_sparse=600):
    """A sparse sheet, and two clusters on it that lie 0.1 apart."""
    rng = np.random.default_rng(n_axes)
    plane = np.linalg.qr(rng.standard_normal((n_axes, 2))).Q.T
    sheet = rng.random((n_sparse, 2)) @ plane
    middles = np.array([[0.5, 0.5], [0.5, 0.6]])[np.arange(n_dense) % 2] @ plane
    return np.r_[sheet, middles + rng.standard_normal((n_dense, n_axes)) * width / n_axes**0.5]


def check(points, radii, kernel, n_rows=60, **options):
    tree = build_tree(points, principal_frame(points), None, 1)
    power = list(WEIGHTS).index(kernel)
    assert len(summarise(tree, radii[-1], power, len(points), 1).counts), "no node is summarised"
    rows = np.r_[:n_rows, len(points) - n_rows // 3 : len(points)]
    ds = msvd.spectra(points, radii, kernel=kernel, dtype="float64", **options)
    want = assert_exact(ds, points, rows=rows, kernel=kernel, **options)
    if power:
        np.testing.assert_allclose(ds.weight[rows], want["weight"], rtol=1e-9)


@pytest.mark.parametrize("kernel", WEIGHTS)
@pytest.mark.parametrize("n_axes", [2, 3, 6, 7, 20])
def test_any_dimension(n_axes, kernel):
    check(clustered(9000 if n_axes < 20 else 18_000, n_axes), RADII, kernel)


@pytest.mark.parametrize("n_axes", [3, 9])
@pytest.mark.parametrize(("unit", "offset"), [(1e-40, 0), (1e40, 0), (1, 5e6)])
def test_any_unit_and_offset(n_axes, unit, offset):
    check(clustered(5000, n_axes) * unit + offset, RADII * unit, "biweight", center="point")


@pytest.mark.parametrize("n_axes", [3, 9])
def test_rims_that_cut_a_cluster(n_axes):
    check(clustered(6000, n_axes, width=0.01), [0.004, 0.02, 0.1, 0.5], "epanechnikov")


@pytest.mark.parametrize("n_axes", [3, 9])
def test_heaps_and_missing_rows_within_a_cluster(n_axes):
    points = clustered(5000, n_axes)
    points[1000:1400], points[2000::50], points[7] = points[-1], np.nan, -1e308
    check(points, RADII, "epanechnikov")


def test_ties_on_a_grid_get_no_weight():
    check(grid(150, 150, 1, step=0.01) + UTM, [0.05, 0.25, 0.5], "epanechnikov")


def test_small_balls_beside_a_cluster_in_many_axes():
    check(clustered(3000, 40), RADII, "uniform", n_rows=300)


@pytest.mark.parametrize(("n_axes", "kernel"), [(3, "biweight"), (10, "uniform")])
def test_half_a_million_points_within_one_radius(n_axes, kernel):
    check(clustered(500_000, n_axes), RADII[:2], kernel, n_rows=6)
