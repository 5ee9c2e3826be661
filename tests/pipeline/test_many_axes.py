"""Clouds in many axes through tiles, where every halo is the whole cloud."""

import json
from collections import Counter

import numpy as np
import pytest

import msvd
from msvd_pipeline.config import make_settings
from msvd_pipeline.events import Notice
from msvd_pipeline.run import planning
from msvd_pipeline.run.sizing import workload
from msvd_pipeline.run.sizing.budget import find_budget
from msvd_pipeline.run.sizing.sizes import choose_sizes
from msvd_pipeline.tiles.packed import PackedTiles
from tests.command import msvd as command
from tests.embeddings import clustered
from tests.pipeline.runs import compute, tiled
from tests.reference import assert_exact


def assert_as_in_memory(ds, points, **options):
    want = msvd.spectra(points, **options)
    for name in want.data_vars:
        if name != "tangents" and want[name].dtype.kind != "U":
            np.testing.assert_allclose(ds[name], want[name], rtol=1e-4, atol=1e-9, err_msg=name)


@pytest.fixture
def passes(monkeypatch):
    """The passes over packed tiles."""
    made, read = [], PackedTiles._records
    monkeypatch.setattr(PackedTiles, "_records", lambda *a: made.append(a[1]) or read(*a))
    return made


@pytest.mark.parametrize("scales", [{"neighbors": [4, 30, 70]}, {"radii": [4.5, 6.5]}])
def test_exact_when_neighbours_must_be_fetched_in_parts(tmp_path, monkeypatch, passes, scales):
    monkeypatch.setattr("msvd_pipeline.tiles.packed._FOR_POINTS", 0.008)
    points = clustered(1500, 40, n_clusters=4)
    points[:200], points[300] = points[-1], np.nan
    ds = tiled(points, tmp_path, tile_points=400, **scales)
    assert len(passes) > 20
    assert_exact(ds, points, rows=np.arange(0, 1500, 25))
    assert_as_in_memory(ds, points, **scales)


def test_cosine_and_estimates_are_as_in_memory(tmp_path, passes):
    points = clustered(900, 24, n_clusters=3, dimension=5) * np.arange(900)[:, None]
    options = {"neighbors": [16, 32, 64], "metric": "cosine", "estimate": True}
    ds = tiled(points, tmp_path, tile_points=200, **options)
    assert ds.attrs["metric"] == "cosine"
    assert ds.n_neighbors[0].sum() == 0
    assert_as_in_memory(ds, points, **options)


def test_cosine_keeps_float32_rows_in_packed_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr("msvd_pipeline.tiles.packed._FOR_POINTS", 0.008)
    held, hold = [], PackedTiles.hold
    monkeypatch.setattr(PackedTiles, "hold", lambda *a: held.append(hold(*a)) or held[-1])
    points, options = clustered(1200, 40, n_clusters=4), {"neighbors": [4, 30], "metric": "cosine"}
    points[5], points[6] = 0, 3 * points[7]
    assert_as_in_memory(tiled(points, tmp_path, tile_points=300, **options), points, **options)
    assert {each.points.values.dtype.name for each in held} == {"float32"}

    # One row that float32 cannot hold leaves its tile in float64.
    points = np.r_[points, [np.full(40, 0.1) + np.arange(40) / 3]]
    assert_as_in_memory(tiled(points, tmp_path, tile_points=300, **options), points, **options)
    assert held[-1].points.dtype == np.float64


def test_a_sample_takes_a_few_passes(tmp_path, passes):
    points = clustered(4000, 64)
    ds = tiled(points, tmp_path, tile_points=500, sample=200, neighbors=[16, 64])
    assert 0 < sum(len(cells) > 1 for cells in passes) <= 2
    assert_exact(ds, points, at=ds.position.values, rows=np.arange(0, 200, 10))


def test_the_estimate_of_a_sample_takes_a_few_passes(tmp_path, monkeypatch):
    events, searches, read = [], Counter(), PackedTiles.read
    monkeypatch.setattr(
        PackedTiles, "read", lambda *a: searches.update([events[-1].stage]) or read(*a)
    )
    points, options = clustered(9000, 40, dimension=6), {"neighbors": [16, 32], "estimate": True}
    ds = tiled(points, tmp_path, sample=30, on_event=events.append, **options)
    assert searches["compute"] == 2  # for the centres, and for their pools
    assert searches.total() < 10
    assert_as_in_memory(ds, points, at=ds.position.values, **options)


@pytest.mark.parametrize("memory", ["700MB", "2GB"])
def test_little_memory_leaves_the_tiles_and_batches_of_a_sample_large(memory):
    points = np.broadcast_to(np.float32(1), (100_000, 768))
    options = {"neighbors": [16, 128], "sample": 200, "estimate": True, "memory": memory}
    load = workload.open_for_measuring(settings := make_settings(input=points, **options))
    sizes = choose_sizes(load, find_budget(settings, load, None), settings)
    assert sizes.tile_points > 4000
    assert sizes.batch_rows > 16


@pytest.mark.parametrize(
    "options", [{}, {"metric": "cosine"}, {"recall": 0.9}], ids=["exact", "cosine", "recall"]
)
def test_a_cluster_gives_what_threads_do(tmp_path, tls_cluster, options):
    points = clustered(16_000 if "recall" in options else 3000, 32, dimension=20)
    np.save(source := tmp_path / "points.npy", points)
    options = options | {"neighbors": [4, 12], "n_components": 2, "tile_points": len(points) // 3}
    with tls_cluster.client() as client:
        compute(source, tmp_path / "cluster.zarr", client, memory="600MB", **options)
    ds, here = msvd.open_result(tmp_path / "cluster.zarr"), tiled(source, tmp_path, **options)
    np.testing.assert_allclose(ds.eigenvalues, here.eigenvalues, rtol=1e-6)
    if "recall" in options:
        assert 0.9 <= ds.attrs["measured_recall"] == here.attrs["measured_recall"]
    else:
        assert_exact(ds, ds.position.values, rows=np.arange(0, 3000, 300))


def test_recall_is_met_and_recorded(tmp_path):
    points = np.random.default_rng(0).standard_normal((40_000, 20))
    options = {"radii": 3.6, "n_components": 1}
    ds = tiled(points, tmp_path, recall=0.9, sample=2000, tile_points=10_000, **options)
    exact = msvd.spectra(points, at=ds.position.values, **options)
    share = (ds.n_neighbors.values - 1).sum() / (exact.n_neighbors.values - 1).sum()
    assert 0.9 <= ds.attrs["measured_recall"] < 1
    assert share == pytest.approx(ds.attrs["measured_recall"], abs=0.01)


def test_plan_and_run_name_recall_before_a_long_search(tmp_path, monkeypatch):
    def advice(**options):
        points, events, output = clustered(200, 16), [], tmp_path / f"{len(options)}.zarr"
        notes = planning.plan(make_settings(input=points, neighbors=8, **options)).notes
        compute(points, output, on_event=events.append, neighbors=8, **options)
        notices = [str(event) for event in events if isinstance(event, Notice)]
        return ["--recall" in " ".join(texts) for texts in (notes, notices)]

    assert advice() == [False, False]
    monkeypatch.setattr(workload, "_PAIR_SECONDS", 10)
    assert advice(workers=1) == [True, True]
    assert advice(workers=1, recall=0.9) == [False, False]


def test_the_dimension_of_a_file_under_cosine(tmp_path):
    sphere = msvd.synthetic.sample(msvd.synthetic.sphere(3), 600, ambient=12, noise=0.005).points
    np.save(tmp_path / "rays.npy", sphere * (np.arange(600) % 200)[:, None])
    answer = command("dimension", "rays.npy", "--metric=cosine", "--json", cwd=tmp_path).stdout
    assert (json.loads(answer)["dimension"], json.loads(answer)["points"]) == (3, 597)
