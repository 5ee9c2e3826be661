"""`spectra` against the brute force."""

import laspy
import numpy as np
import pytest

import msvd
from tests.core.clouds import UTM, grid, hard_clouds
from tests.reference import assert_exact

pytestmark = pytest.mark.filterwarnings("ignore::msvd.MsvdWarning")
CLOUDS = hard_clouds()
OPTIONS = [{"kernel": "epanechnikov"}, {"kernel": "biweight", "center": "point"}]


def embedded(n, n_axes, seed=0):
    """A noisy, curved surface in many dimensions, far from the origin."""
    rng = np.random.default_rng(seed)
    flat = np.sin(rng.random((n, 2)) @ rng.standard_normal((2, n_axes)))
    return flat + 0.01 * rng.standard_normal((n, n_axes)) + 1e4


def radii_for(points):
    distances = np.sort(np.linalg.norm(points - points[0], axis=1))
    return distances[[3, 20, len(points) // 2]] * 1.001


@pytest.mark.parametrize("name", ["utm grid", "far outliers", "heaps", "non-finite rows", "line"])
def test_hard_clouds_among_many_axes(name):
    points, radii = CLOUDS[name]
    points = np.c_[np.zeros((len(points), 9)), points]
    rows = np.arange(0, len(points), 5)
    assert_exact(msvd.spectra(points, radii), points, rows=rows)
    assert_exact(msvd.spectra(points, neighbors=[1, 5, 40]), points, rows=rows)


@pytest.mark.parametrize("n_axes", [1, 2, 3, 6, 7, 9, 33, 100])
@pytest.mark.parametrize("options", [{}, *OPTIONS], ids=["uniform", "epanechnikov", "biweight"])
def test_any_dimension(n_axes, options):
    points = embedded(300, n_axes)
    rows = np.arange(0, 300, 7)
    for scales in ({"radii": radii_for(points)}, {"neighbors": [2, 9, 50, 300]}):
        ds = msvd.spectra(points, **scales, **options)
        want = assert_exact(ds, points, rows=rows, **options)
        if options:
            np.testing.assert_allclose(ds.weight[rows], want["weight"], rtol=1e-6)


@pytest.mark.parametrize("n", [1, 2, 7, 8, 9, 63, 64, 65, 513])
def test_any_number_of_points(n):
    points = np.random.default_rng(n).random((n, 3))
    assert_exact(msvd.spectra(points, [0.2, 5]), points)
    assert_exact(msvd.spectra(points, neighbors=[1, n]), points)


@pytest.mark.parametrize("n_axes", [3, 12])
@pytest.mark.parametrize("options", [{}, *OPTIONS], ids=["uniform", "epanechnikov", "biweight"])
def test_core_points(n_axes, options):
    points = embedded(500, n_axes)
    at = np.r_[points[:20] + 0.01, points[:3] + 50, np.full((1, n_axes), np.nan), points[:2]]
    for scales in ({"radii": radii_for(points)}, {"neighbors": [1, 3, 30]}):
        ds = msvd.spectra(points, at=at, **scales, **options)
        assert_exact(ds, points, at=at, **options)
        np.testing.assert_array_equal(ds.position, at)


@pytest.mark.parametrize("n_axes", [3, 7])
def test_balls_larger_than_the_first_workspace(n_axes):
    points = np.random.default_rng(1).random((40_000, n_axes))
    at = points[::4000]
    assert_exact(msvd.spectra(points, [0.1, 0.6, 3], at=at), points, at=at)
    assert_exact(msvd.spectra(points, neighbors=[10, 9000], at=at), points, at=at)


def test_a_million_copies():
    points = np.r_[np.zeros((1_000_000, 3)), np.random.default_rng(2).random((50, 3))]
    rows = [0, 1_000_000, 1_000_049]
    assert_exact(msvd.spectra(points, [0.5, 1]), points, rows=rows)
    assert_exact(msvd.spectra(points, neighbors=[8, 64]), points, rows=rows)


def test_a_shell_of_ties_is_kept_whole():
    angles = np.linspace(0, 2 * np.pi, 3000, endpoint=False)
    ring = np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    assert msvd.spectra(ring, neighbors=3, at=[[0, 0, 0]]).n_neighbors.item() == 3000


@pytest.mark.parametrize("n_axes", [3, 12])
def test_a_sentinel_for_missing_data_disturbs_nothing(n_axes):
    points = np.r_[embedded(200, n_axes), np.full((1, n_axes), -np.finfo(float).max / 2)]
    assert_exact(msvd.spectra(points, radii_for(points[:-1])), points)


def test_the_rim_is_eight_roundings_wide():
    centre = 1024.0
    ulp = np.spacing(centre + 1)
    points = [[centre], [centre + 1 + 8 * ulp], [centre - 1 - 9 * ulp]]
    assert msvd.spectra(points, 1).n_neighbors[0, 0] == 2


def test_no_cancellation_far_from_the_origin():
    points = grid(5, 5, 1, step=0.01) + UTM
    centre = msvd.spectra(points, 0.015).isel(point=12, scale=0)
    assert centre.n_neighbors == 9
    np.testing.assert_allclose(centre.eigenvalues, [2e-4 / 3, 2e-4 / 3, 0], rtol=1e-6, atol=1e-13)


@pytest.mark.parametrize("n_axes", [2, 3, 12])
def test_one_point_gives_zeros_and_none_gives_nan(n_axes):
    points = np.eye(n_axes) * 7.3
    ds = msvd.spectra(points, 1, at=[points[0] + 0.1, points[0] + 50])
    assert ds.n_neighbors.values.tolist() == [[1], [0]]
    assert (ds.eigenvalues[0] == 0).all()
    assert ds.eigenvalues[1].isnull().all()


def test_the_sphere_has_its_known_spectrum():
    points = np.random.default_rng(3).standard_normal((400_000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    r = 0.2
    for center, normal in {"mean": r**4 / 48, "point": r**4 / 12}.items():
        ds = msvd.spectra(points, r, at=points[:200], center=center)
        mean = ds.eigenvalues.mean("point").values[0]
        np.testing.assert_allclose(mean, [r**2 / 4, r**2 / 4, normal], rtol=0.04)


@pytest.mark.parametrize("name", ["Megaplot.laz", "test_0.02_seconde.las"])
def test_real_scans(data, name):
    points = laspy.read(data / name).xyz
    rows = np.arange(0, len(points), len(points) // 40)
    assert_exact(msvd.spectra(points), points, rows=rows)
    assert_exact(msvd.spectra(points, neighbors=[8, 32, 128]), points, rows=rows)


def test_copies_that_differ_by_a_rounding():
    latitude, longitude = (grid(21, 90) * [np.pi / 20, np.pi / 45]).T
    ring = np.sin(latitude)
    globe = np.c_[ring * np.cos(longitude), ring * np.sin(longitude), np.cos(latitude)]
    assert_exact(msvd.spectra(globe, neighbors=[2, 120]), globe)


@pytest.mark.parametrize("options", [{}, OPTIONS[1]], ids=["uniform", "biweight"])
def test_clouds_that_fill_many_dimensions(options):
    """The tree rules little out here, so the points are screened."""
    rng = np.random.default_rng(4)
    points = rng.standard_normal((30_000, 24)) * rng.uniform(0.7, 1.1, (30_000, 1))
    points[:2000] = 20 + 1e-3 * points[:2000, :1]  # a line, where the tree does prune
    points[2000:2100], points[2100::97] = points[-1], np.nan
    at = np.r_[points[1900:2200:3], points[-50:] + 0.1]
    for scales in ({"radii": [3, 4, 5.5]}, {"neighbors": [1, 20, 300]}):
        assert_exact(msvd.spectra(points, at=at, **scales, **options), points, at=at, **options)


@pytest.mark.parametrize("k", [15, 16, 17, 33, 64, 100, 257, 600, 2100])
def test_every_size_of_sorting_network(k):
    points = np.random.default_rng(k).random((5000, 2)).round(2)
    counts = np.unique(np.linspace(1, k, 12).astype(int))
    assert_exact(msvd.spectra(points, neighbors=counts), points, rows=np.arange(0, 5000, 125))


def test_counts_about_centres_far_from_the_cloud():
    points = np.random.default_rng(5).random((60_000, 3)) * [1, 1, 0]
    at = np.random.default_rng(6).standard_normal((40, 3)) * 3
    assert_exact(msvd.spectra(points, neighbors=[3, 50], at=at), points, at=at)
