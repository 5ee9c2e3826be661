"""The search in many axes, against the brute force and against the tree."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import msvd
from msvd import synthetic
from msvd.index import Index
from msvd.measure import measure
from msvd.method import Method
from msvd.screening import focused, open_cloud
from msvd.screening.sources import ArraySource
from tests.embeddings import clustered
from tests.reference import assert_exact

pytestmark = pytest.mark.filterwarnings("ignore::msvd.MsvdWarning")


def hard_clouds():
    random = np.random.default_rng(0)
    blob = random.standard_normal((900, 37))
    holes = blob.copy()
    holes[::7, 1], holes[3], holes[5, 2] = np.nan, np.inf, -np.inf
    return {
        "blob": blob,
        "huge offset": blob + 1e11,
        "tiny unit": blob * 1e-120,
        "huge unit": blob * 1e120,
        "ties": random.integers(2, size=blob.shape) * 0.1,
        "all equally far": np.eye(300, 310),
        "copies": np.r_[blob[:400], np.repeat(blob[:2], 300, axis=0)],
        "one position": np.full((100, 37), 0.1),
        "near copies first": np.r_[9 + 1e-9 * blob, blob],
        "far apart": np.r_[blob[:450], blob[450:] + 1e7],
        "outliers": np.r_[blob, blob[:9] * 1e12, blob[:2] * 1e100],
        "non-finite rows": holes,
    }


CLOUDS = hard_clouds()


def screened(points):
    return replace(open_cloud(points), costs=None)


def labelled(arrays):
    dims = ("point", "scale", "component")
    return xr.Dataset({name: (dims[: a.ndim], a) for name, a in arrays.items()})


@pytest.mark.parametrize("name", CLOUDS)
def test_spectra_are_exact(name):
    points = CLOUDS[name]
    centres, cloud = np.r_[points[::41], points[-3:]], screened(points)
    distances = np.sort(np.linalg.norm(points - points[-20], axis=1))[[5, 30, 90]]
    radii = tuple(np.unique(distances[distances > 0])) or (1,)
    for scales in ({"neighbors": (1, 7, 30, 90)}, {"radii": radii}):
        found = cloud.spectra(centres, Method(**scales, dtype="float64"))
        assert_exact(labelled(found), points, **scales, at=centres)


@pytest.mark.parametrize("name", CLOUDS)
def test_nearest_points_are_those_of_the_tree_to_the_bit(name):
    points = CLOUDS[name]
    centres = points[np.isfinite(points).all(axis=1)][::-23]
    got, want = screened(points).nearest(centres, 100), Index(points).nearest(centres, 100)
    np.testing.assert_array_equal(got.distances, want.distances)
    np.testing.assert_array_equal(points[got.indices], points[want.indices])
    np.testing.assert_array_equal(got.points[got.indices], points[got.indices])
    np.testing.assert_array_equal(screened(points).distances(centres, 100), want.distances)


def test_differences_below_float32_decide():
    directions = np.random.default_rng(1).standard_normal((60, 300))
    lengths = 1 + 1e-12 * np.random.default_rng(2).permutation(60)
    points = directions * (lengths / np.linalg.norm(directions, axis=1))[:, None]
    near = screened(points).nearest(np.zeros((1, 300)), 10)
    np.testing.assert_array_equal(near.points[near.indices[0]], points[np.argsort(lengths)[:10]])


def test_balls_too_large_to_list_go_to_the_tree():
    points = np.random.default_rng(3).standard_normal((20_000, 9))
    centres, radii = np.r_[points[:2], np.full((1, 9), 3.0), np.full((1, 9), 30.0)], (1, 9)
    found = screened(points).spectra(centres, Method(radii=radii))
    assert_exact(labelled(found), points, radii, at=centres)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_narrow_floats_are_exact_and_not_copied_to_float64(dtype):
    points = clustered(6000, 300).astype(dtype)
    options = {"neighbors": [8, 40], "at": points[:16], "kernel": "biweight", "threads": 1}
    assert_exact(msvd.spectra(points, **options), points, at=points[:16], kernel="biweight")
    tracemalloc.start()
    msvd.spectra(points, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (7 if dtype == "float16" else 3) * points.size + 8_000_000


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_result_keeps_float32_until_its_position_is_read(metric):
    points = clustered(8000, 600)
    options = {"neighbors": [8], "n_components": 1, "metric": metric}
    want = msvd.spectra(points.astype(float), at=points[:20].astype(float), **options)
    msvd.spectra(points, at=points[:20], **options)
    tracemalloc.start()
    ds = msvd.spectra(points, threads=1, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * points.nbytes
    points[:] = 0
    assert ds.position.dtype == np.float64
    xr.testing.assert_equal(ds.position[:20], want.position)
    xr.testing.assert_equal(ds.position[[3, 1], 5], want.position[[3, 1], 5])
    np.testing.assert_array_equal(ds.radius[:20], want.radius)
    np.testing.assert_allclose(ds.eigenvalues[:20], want.eigenvalues, rtol=1e-6)
    ds.position.values[0] = 7
    assert pickle.loads(pickle.dumps(ds)).position[0, 0] == 7


def test_multiples_of_a_row_are_copies_under_cosine():
    counts = np.random.default_rng(7).integers(9, size=(40, 30))
    points = (counts * np.arange(1, 51)[:, None, None]).reshape(-1, 30).astype(np.float32)
    ds = msvd.spectra(points, neighbors=[2, 60], metric="cosine", at=points[::37])
    np.testing.assert_array_equal(ds.radius[:, 0], 0)
    units = np.tile(counts / np.linalg.norm(counts, axis=1, keepdims=True), (50, 1))
    assert_exact(ds, units, at=units[::37])


@pytest.mark.parametrize(
    "options", [{"neighbors": [5, 30, 100]}, {"radii": [1, 7, 8.5], "kernel": "biweight"}]
)
@pytest.mark.parametrize("center", ["mean", "point"])
def test_large_balls_through_lapack_are_as_in_lanes(monkeypatch, options, center):
    points = np.r_[CLOUDS["copies"][:440], np.full((25, 37), 0.3), np.full((1, 37), np.nan)] + 50
    method = Method(**options, center=center, vectors=True, dtype="float64")
    centres = np.r_[points[::-23], points[-2:-1], points[:1] + 3]
    lanes = screened(points).spectra(centres, method)
    monkeypatch.setattr("msvd.kernels.list_worker.MOST_LANE_ROWS", 10)
    for vectors in (False, True):
        found = screened(points).spectra(centres, replace(method, vectors=vectors))
        for name in found.keys() - {"eigenvectors"}:
            np.testing.assert_allclose(found[name], lanes[name], atol=1e-12, err_msg=name)
    bases = found["eigenvectors"][found["n_neighbors"] > 0]
    np.testing.assert_allclose(bases @ bases.mT - np.eye(37), 0, atol=1e-9)
    distinct = lanes["eigenvalues"] > 1e-6
    np.testing.assert_allclose(*(f["eigenvectors"][distinct] for f in (found, lanes)), atol=1e-6)


@pytest.mark.parametrize("name", CLOUDS)
def test_a_focused_cloud_answers_alike(monkeypatch, name):
    monkeypatch.setattr("msvd.screening.cloud._ESTIMATE_COUNT", 5)
    points = CLOUDS[name]
    centres, cloud = np.r_[points[::41], points[-3:]], screened(points)
    finite = centres[np.isfinite(centres).all(axis=1)]
    ready = focused(cloud, centres[:15], Method(neighbors=(6,), estimate=True))
    assert ready.rankings is not None or name == "one position"
    for k in (3, 14, 20):
        np.testing.assert_array_equal(ready.distances(finite, k), cloud.distances(finite, k))
        radius = np.median(cloud.distances(finite, k)[:, -1]) or 1
        for scales in ({"neighbors": (2, k)}, {"radii": (radius,)}):
            found = ready.spectra(centres, Method(**scales, dtype="float64"))
            assert_exact(labelled(found), points, **scales, at=centres)


def test_an_estimate_searches_once_for_its_centres_and_once_for_their_pools(monkeypatch):
    points, searched, read = clustered(9000, 40, dimension=6), [], ArraySource.read
    monkeypatch.setattr(ArraySource, "read", lambda *given: searched.append(1) or read(*given))
    method = Method(neighbors=(16, 32, 64), estimate=True)
    cloud, centres = screened(points), points[:2].astype(float)
    found = measure(focused(cloud, centres, method), centres, method)
    assert len(searched) == 2
    monkeypatch.setattr("msvd.screening.cloud._WORTH_RANKING", np.inf)
    for name, values in measure(cloud, centres, method).items():
        np.testing.assert_allclose(found[name], values, rtol=1e-5, atol=1e-9, err_msg=name)


def test_cosine_takes_rows_at_length_one_and_zero_rows_as_missing():
    points = clustered(400, 20).astype(float)
    units = points / np.linalg.norm(points, axis=1, keepdims=True)
    points *= np.geomspace(1e-200, 1e200, 400)[:, None]
    points[7], units[7] = 0, np.nan
    ds = msvd.spectra(points, neighbors=[5, 50], metric="cosine")
    assert_exact(ds, units, rows=np.arange(0, 400, 7))
    assert (ds.attrs["metric"], ds.attrs["n_non_finite"]) == ("cosine", 1)
    at = msvd.spectra(points, neighbors=[5, 50], metric="cosine", at=4 * points[:9])
    xr.testing.assert_allclose(at.eigenvalues, ds.eigenvalues[:9])


@pytest.mark.parametrize(
    "scales", [{"neighbors": range(2, 13)}, {"radii": [3.6]}], ids=["count", "radius"]
)
def test_recall_is_met_measured_and_repeatable(scales):
    points = np.random.default_rng(4).standard_normal((40_000, 20))
    options = {"at": points[:3000], "n_components": 1, **scales}
    ds, exact = msvd.spectra(points, recall=0.9, **options), msvd.spectra(points, **options)
    assert 0.9 <= ds.attrs["measured_recall"] < 1
    assert "measured_recall" not in exact.attrs
    if "radii" in scales:
        share = (ds.n_neighbors - 1).sum() / (exact.n_neighbors - 1).sum()
    else:
        share = (ds.radius.values <= exact.radius.values[:, -1:]).mean()
    assert share == pytest.approx(ds.attrs["measured_recall"], abs=0.01)
    xr.testing.assert_identical(ds, msvd.spectra(points, recall=0.9, threads=1, **options))


def test_a_small_cloud_is_searched_exactly_whatever_the_recall():
    points = clustered(300, 20)
    ds = msvd.spectra(points, neighbors=10, recall=0.5)
    assert ds.attrs["measured_recall"] == 1
    assert_exact(ds, points, rows=np.arange(20))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": 95}, "at most 1"),
        ({"recall": 0}, "above 0"),
        ({"recall": "high"}, "such as 0.95"),
        ({"metric": "manhattan"}, "euclidean, cosine"),
        ({"metric": "cosine"}, "not all 0"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(msvd.InputError, match=message):
        msvd.spectra(np.zeros((20, 12)), neighbors=3, **options)


def test_an_estimate_widens_the_search_until_dimensions_agree():
    points = np.random.default_rng(5).standard_normal((40_000, 20))
    options = {"neighbors": [16, 32], "at": points[:100], "estimate": True}
    found, exact = (msvd.spectra(points, recall=each, **options) for each in (0.9, None))
    assert found.attrs["measured_recall"] > 0.98
    assert np.isclose(found.dimension, exact.dimension, equal_nan=True).mean() >= 0.9


def test_the_estimator_under_cosine():
    sphere = msvd.synthetic.sample(msvd.synthetic.sphere(3), 600, ambient=12, noise=0.005).points
    X = sphere * np.random.default_rng(6).uniform(1, 9, (600, 1))
    X[[4, 9]] = 0
    fit = msvd.MultiscaleSVD(metric="cosine").fit(X.astype(np.float32))
    assert (msvd.MultiscaleSVD().fit(X).dimension_, fit.dimension_) == (4, 3)
    for values in (fit.dimension_pw_, fit.tangents_[:, 0, 0], fit.score_samples(X[:20])):
        assert np.flatnonzero(np.isnan(values)).tolist() == [4, 9]
    np.testing.assert_allclose(fit.transform(X[:3]), fit.transform(8 * X[:3]))
    with pytest.raises(msvd.InputError, match="euclidean, cosine"):
        msvd.MultiscaleSVD(metric="angular").fit(X)


@pytest.mark.parametrize("copies", [0, 20_000, 39_999])
def test_copies_do_not_turn_a_sheet_away_from_the_tree(copies):
    points = synthetic.sample(synthetic.cube(2), 40_000, ambient=10, noise=0.0005).points
    points[len(points) - copies :] = points[0]
    assert not open_cloud(points).screens(128, 0, len(points))
