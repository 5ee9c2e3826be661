"""The laws that docs/method.md states."""

import numpy as np
import pytest

import msvd
from msvd import synthetic
from tests.manifolds import sampling_error, tangent_errors

RADII = np.geomspace(0.06, 1.6, 16)


def mean_spectra(cloud, radii, **options):
    ds = msvd.spectra(cloud.points, radii, at=cloud.points[:200], **options)
    return ds.eigenvalues.mean("point").values


def sphere(n, noise, ambient=10):
    return synthetic.sample(synthetic.sphere(), n, ambient=ambient, noise=noise)


def test_tangents_grow_as_r2_and_curvature_as_r4():
    radii, cloud = np.array([0.15, 0.3, 0.6]), sphere(100_000, 0, ambient=3)
    values = mean_spectra(cloud, radii)
    assert values[:, :2].mean(axis=1) == pytest.approx(radii**2 / 4 - radii**4 / 24, rel=0.01)
    assert values[:, 2] == pytest.approx(radii**4 / 48, rel=0.02)
    assert mean_spectra(cloud, radii, center="point")[:, 2] == pytest.approx(
        radii**4 / 12, rel=0.02
    )


@pytest.mark.parametrize("n", [10_000, 100_000])
def test_the_noise_floor_is_sigma_squared_however_many_points(n):
    floor = mean_spectra(sphere(n, 0.02), [0.5, 0.8])[:, 3:].mean(axis=1)
    assert floor == pytest.approx(0.02**2, rel=0.04)


def test_tangent_error_is_u_shaped_and_its_minimum_moves():
    def best_radius(n, noise):
        cloud = synthetic.sample(synthetic.ripples(), n, ambient=10, noise=noise)
        errors = tangent_errors(cloud, radii=RADII)
        assert errors.min() < min(errors[0], errors[-1]) / 2
        return RADII[errors.argmin()]

    assert best_radius(5000, 0.04) > best_radius(5000, 0.01) > best_radius(100_000, 0.01)


@pytest.mark.parametrize("m", [2, 3])
def test_sampling_error_falls_as_the_root_of_the_count(m):
    def scaled_error(n, radius):
        return sampling_error(m, n, radius) * np.sqrt(n * radius**m)

    base = scaled_error(50_000, 0.06)
    assert scaled_error(200_000, 0.06) == pytest.approx(base, rel=0.15)
    assert scaled_error(50_000, 0.1) == pytest.approx(base, rel=0.15)


@pytest.mark.parametrize("n", [30_000, 300_000])
def test_no_sample_makes_a_ball_smaller_than_the_noise_useful(n):
    cloud = sphere(n, 0.1, ambient=3)
    small, large = tangent_errors(cloud, radii=[0.05, 0.6])
    assert small > 30
    assert large < 10


def test_the_textbook_matrix_can_be_recovered():
    points, radius = sphere(2000, 0.01, ambient=3).points, 0.5
    ds = msvd.spectra(points, radius, at=points[:1], kernel="epanechnikov", center="point")
    y = points - points[0]
    kernel = np.maximum(1 - (y**2).sum(axis=1) / radius**2, 0)
    textbook = (y.T * kernel) @ y / (len(points) * radius**2)
    recovered = ds.eigenvalues * ds.weight / (len(points) * radius**2)
    assert recovered.values[0, 0] == pytest.approx(np.linalg.eigvalsh(textbook)[::-1], rel=1e-5)
