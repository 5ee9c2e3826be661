"""Processors with and without AVX-512 take different paths in few axes. Both must be exact."""

import numpy as np
import pytest

import msvd
from msvd.kernels import prepared, workers
from tests.core.clouds import UTM, grid, hard_clouds
from tests.reference import assert_exact

pytestmark = pytest.mark.filterwarnings("ignore::msvd.MsvdWarning")
CLOUDS = hard_clouds()


@pytest.fixture(autouse=True, params=[False, True], ids=["wide", "narrow"])
def registers(request, monkeypatch):
    monkeypatch.setattr(workers, "NARROW_REGISTERS", request.param)


@pytest.mark.parametrize("name", CLOUDS)
def test_hard_clouds(name):
    points, radii = CLOUDS[name]
    assert_exact(msvd.spectra(points, radii), points)
    assert_exact(msvd.spectra(points, neighbors=[1, 2, 7, 40, 290]), points)


@pytest.mark.parametrize("n_axes", [2, 6])
def test_other_numbers_of_axes(n_axes):
    points = np.random.default_rng(0).random((900, n_axes)).round(2) + 1e4
    assert_exact(msvd.spectra(points, [0.05, 0.3, 0.6]), points, rows=np.arange(0, 900, 5))


@pytest.mark.parametrize("gap", [1e-5, 1e-7, 1e-9, 1e-12])
def test_points_nearer_to_a_rim_than_float32_can_tell(gap):
    rng = np.random.default_rng(1)
    directions = rng.standard_normal((600, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    points = np.r_[np.zeros((1, 3)), directions * (1 + gap * rng.standard_normal((600, 1)))]
    rows = np.arange(0, 600, 50)
    assert_exact(msvd.spectra(points, [0.5, 1]), points, rows=rows)
    assert_exact(msvd.spectra(points, neighbors=[2, 128, 300]), points, rows=rows)


@pytest.mark.parametrize("unit", [1e-140, 1e-30, 1e30, 1e140])
def test_units_beyond_float32(unit):
    points = CLOUDS["cube"][0] * unit
    rows = np.arange(0, len(points), 9)
    assert_exact(msvd.spectra(points, [0.1 * unit, unit], dtype="float64"), points, rows=rows)
    assert_exact(msvd.spectra(points, neighbors=[1, 30], dtype="float64"), points, rows=rows)


def test_radii_far_apart_and_points_far_away():
    points = np.r_[CLOUDS["cube"][0], np.full((3, 3), 1e25), [[1e200, 0, 0], [-1e308, 1e308, 0]]]
    ds = msvd.spectra(points, [1e-20, 0.2, 1e22], dtype="float64")
    with np.errstate(over="ignore"):
        assert_exact(ds, points, rows=np.r_[0:700:9, 700:705])


def test_single_points_and_lines_stay_exactly_so():
    rng = np.random.default_rng(2)
    lone = grid(8, 8, 8) + rng.random((512, 3)) / 4 + UTM
    ds = msvd.spectra(np.r_[lone, lone[::3] + 1e-4], [0.4, 2], normals=True).isel(scale=0)
    assert set(ds.n_neighbors.values) == {1, 2}
    assert (ds.eigenvalues[ds.n_neighbors == 1] == 0).all()
    assert ds.normal.isnull().all()


def test_a_line_beside_the_centre_spans_no_plane():
    line = np.outer(np.arange(-2, 3), [1, 2, 3]) / 64
    shape = np.r_[[[0.03125, 0, 0]], line]
    points = (grid(6, 6, 6, step=0.75)[:, None] + shape).reshape(-1, 3) * 1.1
    ds = msvd.spectra(points, [0.2, 2], normals=True).isel(scale=0, point=slice(0, None, 6))
    assert (ds.n_neighbors == 6).all()
    assert ds.normal.notnull().all()
    assert ds.leave_one_out_distance.isnull().all()


def test_more_leaves_on_a_rim_than_there_are_slots(monkeypatch):
    monkeypatch.setattr(prepared, "_MOST_SLOTS", 2 * prepared.BATCH)
    points = np.random.default_rng(3).random((40_003, 3))
    assert_exact(msvd.spectra(points, [0.1, 0.45], at=points[:40]), points, at=points[:40])
    assert_exact(msvd.spectra(points, [0.1, 0.45]), points, rows=np.arange(20))
