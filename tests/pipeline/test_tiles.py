"""Results through tiles equal the brute force, and those computed in memory."""

import dataclasses

import laspy
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import msvd
from msvd import interface, synthetic
from msvd.errors import MsvdWarning
from msvd.index import Index
from msvd_pipeline import store
from msvd_pipeline.events import StageFinished
from msvd_pipeline.run import resuming
from msvd_pipeline.tiles import shuffle, streaming, workfiles
from msvd_pipeline.tiles.catalogue import Tiles
from msvd_pipeline.tiles.cuts import choose_cuts
from msvd_pipeline.tiles.workfiles import count_rows
from tests.pipeline.runs import (
    assert_same_bits,
    compute,
    tasks_left,
    terrain,
    tiled,
    use_small_parts,
)
from tests.reference import assert_exact


def grid(side, step):
    x, y = np.meshgrid(np.arange(side), np.arange(side))
    return np.c_[x.ravel(), y.ravel(), np.zeros(side**2)] * step


def with_rows(points, rows):
    return np.random.default_rng(1).permutation(np.vstack([points, rows]))


def manifold(n, ambient):
    return synthetic.sample(synthetic.sphere(2), n, ambient=ambient, noise=0.01).points


CLOUDS = {
    "terrain": (terrain(500), [0.4, 1.5]),
    "radius over many tiles": (terrain(400), [0.5, 6, 30]),
    "ties at a UTM offset": (grid(20, 0.01) + np.array([5e5, 5e6, 0]), [0.01, 0.015, 0.05]),
    "tiny unit": (terrain(300) * 1e-12, [1e-12, 2e-12]),
    "far outliers": (with_rows(terrain(300), [[1e7, 0, 0], [5, 5, -300], [-1e5, 1e5, 3]]), [1, 2]),
    "many duplicates": (with_rows(terrain(200), np.tile([5.0, 5, -1], (300, 1))), [0.5, 2]),
    "all the same": (np.full((200, 3), 7.0), [1]),
    "uneven density": (with_rows(terrain(150), terrain(300, 1) / 50), [0.05, 1.5]),
    "line": (np.arange(300)[:, None] * np.array([0.1, 0.2, 0.2]), [0.3, 3]),
    "non-finite rows": (with_rows(terrain(300), [[np.nan, 1, 1], [1, np.inf, 1]] * 40), [1]),
    "1-D": (terrain(300)[:, :1], [0.1, 1]),
    "6-D": (manifold(300, 6), [0.3, 0.6]),
    "20-D": (manifold(400, 20) + 1e4, [0.3, 0.6]),
}


@pytest.fixture
def capacity(monkeypatch):
    """Sets how many points a task may hold, far below what any memory budget gives."""
    choose = resuming.choose_sizes

    def limit(points):
        def chosen(*arguments):
            return dataclasses.replace(choose(*arguments), capacity=points, batch_rows=70)

        monkeypatch.setattr(resuming, "choose_sizes", chosen)

    return limit


@pytest.fixture
def loads(monkeypatch):
    """The number of points in each set of cells that a run loads."""
    sizes, positions = [], Tiles.positions
    monkeypatch.setattr(
        Tiles, "positions", lambda t, cells: sizes.append(count_rows(cells)) or positions(t, cells)
    )
    return sizes


@pytest.mark.parametrize("streamed", [False, True], ids=["held", "streamed"])
@pytest.mark.parametrize("name", CLOUDS)
def test_hard_clouds_are_exact(name, streamed, capacity, tmp_path):
    points, radii = CLOUDS[name]
    if streamed:
        capacity(80)
    for scales in ({"radii": radii}, {"neighbors": [1, 4, 15]}):
        assert_exact(tiled(points, tmp_path, tile_points=60, **scales), points, **scales)


@pytest.mark.parametrize("ambient", [3, 20])
def test_balls_larger_than_the_capacity_are_summed_piece_by_piece(
    ambient, capacity, tmp_path, monkeypatch
):
    pieces, index = [], streaming.Index
    monkeypatch.setattr(streaming, "Index", lambda p, t: pieces.append(len(p)) or index(p, t))
    capacity(100)
    points = manifold(150, ambient)
    options = {"radii": [0.5, 3], "kernel": "biweight", "center": "point"}
    assert_exact(tiled(points, tmp_path, tile_points=50, **options), points, **options)
    assert 0 < max(pieces) <= 100


@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    tile_points=st.integers(8, 200),
    unit=st.sampled_from([1e-6, 1, 1e5]),
    shift=st.sampled_from([0, 1e4]),
    by_count=st.booleans(),
)
def test_tile_size_order_shift_rotation_and_unit_do_not_matter(
    tmp_path_factory, seed, tile_points, unit, shift, by_count
):
    random = np.random.default_rng(seed)
    points, order = terrain(150, seed), random.permutation(150)
    rotation = np.linalg.qr(random.normal(size=(3, 3)))[0]
    moved = (points[order] @ rotation + shift) * unit
    scales = {"neighbors": [3, 20]} if by_count else {"radii": np.array([1, 3]) * unit}
    ds = tiled(moved, tmp_path_factory.mktemp("run"), tile_points=tile_points, **scales)
    assert_exact(ds, moved, **scales)
    plain = msvd.spectra(points, **(scales if by_count else {"radii": [1, 3]})).isel(point=order)
    np.testing.assert_array_equal(ds.n_neighbors, plain.n_neighbors)
    np.testing.assert_allclose(ds.eigenvalues / unit**2, plain.eigenvalues, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("ambient", [3, 20])
@pytest.mark.parametrize("marker", [-3.4e38, 1.7e308])
def test_values_that_mark_missing_data_harm_no_other_point(ambient, marker, tmp_path):
    points = manifold(200, ambient)
    marked = np.vstack([points, np.full((2, ambient), marker)])
    ds = tiled(marked, tmp_path, radii=[0.5], tile_points=40)
    assert_exact(ds.isel(point=slice(200)), points)
    assert (ds.n_neighbors[200:] == 2).all()


def test_halos_reach_across_corners(tmp_path):
    points = np.array([[x, y, 0] for x in (-0.1, 0.1) for y in (-0.1, 0.1)])
    outcome = compute(points, tmp_path / "out.zarr", radii=[0.3], tile_points=1)
    assert outcome.record["tiles"] == 4
    assert (store.open_result(outcome.output).n_neighbors == 4).all()


def test_one_point_is_a_cloud(tmp_path):
    ds = tiled(np.ones((1, 3)), tmp_path, neighbors=[1])
    assert ds.eigenvalues.values.tolist() == [[[0, 0, 0]]]


def test_copies_are_not_read_again_for_each_batch(capacity, tmp_path, monkeypatch):
    capacity(200)
    sizes, measure = [], interface.measure
    monkeypatch.setattr(interface, "measure", lambda *a: sizes.append(len(a[1])) or measure(*a))
    points = with_rows(terrain(30), np.full((2000, 3), 5.0))
    assert_exact(tiled(points, tmp_path, neighbors=[8], tile_points=500), points)
    assert sum(sizes) < 70


@pytest.mark.parametrize("ambient", [3, 20])
def test_copies_are_not_read_again_for_each_of_their_tiles(ambient, loads, tmp_path):
    points = with_rows(manifold(40, ambient), np.full((4000, ambient), 5.0))
    options = {"neighbors": [8], "kernel": "biweight"}
    ds = tiled(points, tmp_path, tile_points=100, workers=1, **options)
    assert_exact(ds.isel(point=slice(300)), points, at=points[:300], **options)
    assert sum(loads) < 10 * len(points)  # and not once for each of 40 tiles


@pytest.mark.parametrize("center", ["mean", "point"])
def test_a_dense_cluster_is_summed_once(center, capacity, loads, tmp_path):
    capacity(400)
    # The rims of these balls pass through the cluster.
    rim = np.array([[1.0, 0, 0], [0, 2, 0], [0, 0, 1]]) + 0.005
    sparse = np.vstack([terrain(12) / 2 - 2, rim])
    points = with_rows(sparse, terrain(6000, 1) / 1000) + np.array([5e5, 5e6, 0])
    options = {"radii": [1, 2], "center": center}
    ds = tiled(points, tmp_path, tile_points=100, **options)
    rows = np.argsort(ds.n_neighbors.values[:, 0], kind="stable")[np.r_[:20, 20:6000:50]]
    assert_exact(ds.isel(point=rows), points, at=points[rows], **options)
    assert sum(loads) < 10 * len(points)  # and not once for each of 60 tiles


def test_every_point_can_be_a_neighbour(capacity, tmp_path):
    capacity(30)
    points = terrain(40)
    assert_exact(tiled(points, tmp_path, neighbors=[40], tile_points=10), points)


def test_tiles_are_balanced_even_among_copies():
    points = with_rows(terrain(5000) ** 3, np.ones((15000, 3)))
    serials = np.arange(len(points))
    counts = np.bincount(choose_cuts(points[::4], serials[::4], 11).assign(points, serials))
    assert len(counts) == 11
    assert counts.max() < 1.2 * counts.mean()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"radii": [0.8, 1.5], "kernel": "epanechnikov", "center": "point", "dtype": "float64"},
        {"neighbors": [6, 20], "vectors": True, "n_components": 2, "kernel": "biweight"},
        {"radii": [1.5], "normals": True, "viewpoint": [5, 5, -20]},
    ],
)
@pytest.mark.parametrize("streamed", [False, True], ids=["held", "streamed"])
def test_options_give_what_they_give_in_memory(options, streamed, capacity, tmp_path):
    points = with_rows(terrain(300), [[np.nan] * 3])
    if streamed:
        capacity(60)
    ds, want = tiled(points, tmp_path, tile_points=100, **options), msvd.spectra(points, **options)
    xr.testing.assert_allclose(ds, want, rtol=1e-5, atol=1e-6)
    assert want.attrs.items() <= ds.attrs.items()
    for name, variable in want.variables.items():
        assert (ds[name].dtype, ds[name].attrs) == (variable.dtype, variable.attrs)


@pytest.mark.parametrize(
    ("ambient", "options"),
    [(3, {}), (3, {"neighbors": [8, 16, 32, 64]}), (12, {"neighbors": [8, 16, 32, 64]})],
)
def test_estimates_are_those_made_in_memory(ambient, options, capacity, tmp_path):
    capacity(600)
    points = with_rows(manifold(700, ambient), [[np.nan] * ambient, [9] * ambient])
    options = options | {"estimate": True, "dtype": "float64"}
    ds = tiled(points, tmp_path, tile_points=200, **options)
    xr.testing.assert_allclose(ds, msvd.spectra(points, **options), rtol=1e-5, atol=1e-7)
    assert ds.cloud_dimension == 2


@pytest.mark.parametrize("own_centres", [True, False])
def test_tiles_share_the_spectra_of_their_pools(own_centres, tmp_path, monkeypatch):
    points = np.random.default_rng(0).normal(size=(600, 12))
    points[38:40] = points[40]
    at = None if own_centres else np.vstack([points[30:130], points[:100] + 0.1])
    options = {"neighbors": [17, 24, 33], "estimate": True, "dtype": "float64", "at": at}
    want, measured, spectra = msvd.spectra(points, **options), [], Index.spectra

    def counted(index, centres, method):
        measured.append(len(centres) * (method.neighbors == (17, 24, 33)))
        return spectra(index, centres, method)

    monkeypatch.setattr(Index, "spectra", counted)
    ds = tiled(points, tmp_path, tile_points=100, **options)
    xr.testing.assert_allclose(ds, want, rtol=1e-5, atol=1e-7)
    assert sum(measured) < 1.2 * len(points)


@pytest.mark.parametrize("scales", [{"radii": [0.7, 2]}, {"neighbors": [1, 12]}])
@pytest.mark.parametrize("order", ["input", "spatial"])
def test_core_points(scales, order, tmp_path):
    points = terrain(600)
    at = with_rows(terrain(150, 1) * [1.5, 1, 3], [[np.nan, 0, 0], [1e4, 0, 0], points[3]])
    ds = tiled(points, tmp_path, at=at, tile_points=70, order=order, **scales).sortby("row")
    np.testing.assert_array_equal(ds.position, at)
    assert_exact(ds, points, at=at, **scales)


def test_core_points_far_from_everything_are_unknown(tmp_path):
    ds = tiled(terrain(100), tmp_path, at=terrain(5) + 1000, radii=[2])
    assert (ds.n_neighbors == 0).all()
    assert ds.eigenvalues.isnull().all()


@pytest.mark.parametrize("centres", [{"at": terrain(3)}, {"sample": 3}])
def test_few_centres_do_not_cut_the_cloud_into_small_pieces(centres, tmp_path, monkeypatch):
    pieces, write = [], workfiles.write_keyed
    monkeypatch.setattr(
        workfiles, "write_keyed", lambda *a: pieces.append(np.count_nonzero(a[3])) or write(*a)
    )
    tiled(terrain(20_000), tmp_path, radii=[1], **centres)
    assert 0 < sum(pieces) < 200


def test_a_sample_depends_on_its_seed_alone(tmp_path):
    points = with_rows(terrain(500), np.full((100, 3), np.nan))
    files, runs = tmp_path / "in", tmp_path / "runs"
    files.mkdir(), runs.mkdir()
    for number, piece in enumerate(np.split(points, [7, 8, 290])):
        np.save(files / f"{number}.npy", piece)
    ds = tiled(files, runs, sample=90, radii=[1], tile_points=80)
    assert len(np.unique(ds.row)) == ds.sizes["point"] == 90
    assert np.isfinite(ds.position).all()
    assert_exact(ds, points, at=points[ds.row])
    np.testing.assert_array_equal(tiled(points, runs, sample=90, radii=[1]).row, ds.row)
    assert (tiled(points, runs, sample=90, seed=1, radii=[1]).row != ds.row).any()
    assert tiled(points, runs, sample=10**6, radii=[1]).sizes["point"] == 500


@pytest.mark.parametrize("order", ["input", "spatial"])
def test_columns_and_left_out_rows_travel_with_their_points(order, tmp_path):
    points = with_rows(terrain(400), np.full((9, 3), np.nan))
    n = len(points)
    times = np.datetime64("2020-01-01", "ns") + np.arange(n) * np.timedelta64(1, "s")
    times[5] = np.datetime64("NaT", "ns")
    columns = {
        "label": np.arange(n, dtype=np.uint8) % 3,
        "name": np.array([f"é{'x' * (i % 7)}" for i in range(n)], dtype=object),
        "seen": times,
        "flag": np.arange(n) % 2 == 0,
        "radius": np.arange(n) / 2,
    }
    cloud = xr.Dataset({name: ("point", values) for name, values in columns.items()})
    cloud["position"] = ("point", "axis"), points
    options = {"radii": [1], "where": "label != 1", "order": order, "tile_points": 90}
    outcome = compute(cloud, tmp_path / "out.zarr", **options)
    ds = store.open_result(outcome.output).load()
    assert (ds.row == np.arange(n)).all() == (order == "input")
    ds = ds.sortby("row")
    np.testing.assert_array_equal(ds.position, points)
    for name, values in columns.items():
        assert ds[name.replace("radius", "input_radius")].values.tolist() == values.tolist()
    kept = np.where(columns["label"][:, None] != 1, points, np.nan)
    assert_exact(ds, kept)
    counts = [outcome.record[key] for key in ("n_points", "n_filtered", "n_non_finite")]
    assert (counts[0], sum(counts), counts[2]) == (np.isfinite(kept[:, 0]).sum(), n, 9)


def test_a_shuffle_in_several_passes_gives_the_same(tmp_path, monkeypatch):
    use_small_parts(monkeypatch)
    points, events = terrain(600), []
    compute(points, tmp_path / "one.zarr", radii=[1], tile_points=30)
    monkeypatch.setattr(shuffle, "FAN_OUT", 3)
    compute(points, tmp_path / "many.zarr", None, events.append, radii=[1], tile_points=30)
    assert {"write-rows", "sort-2", "reorder-2.3"} <= tasks_left(events).keys()
    assert_exact(store.open_result(tmp_path / "many.zarr"), points)
    assert_same_bits(tmp_path / "many.zarr", tmp_path / "one.zarr")


@pytest.mark.parametrize(
    ("column", "options", "early"),
    [
        ("label", {"where": "label != 1"}, True),
        ("label", {"sample": 100}, True),
        ("label", {"at": terrain(90, 1)}, True),
        ("label", {"order": "spatial"}, False),
        ("plane_distance", {"normals": True}, False),
        ("source", {}, False),
    ],
)
def test_rows_written_first_give_the_same_store(tmp_path, monkeypatch, column, options, early):
    files, events = [tmp_path / "a.csv", tmp_path / "b.csv"], []
    for seed, file in enumerate(files):
        table = np.c_[terrain(150, seed), np.arange(150) % 3]
        np.savetxt(file, table, delimiter=",", header=f"x,y,z,{column}", comments="")
    compute(files, tmp_path / "late.zarr", radii=[2], **options)
    use_small_parts(monkeypatch)
    compute(files, tmp_path / "early.zarr", None, events.append, radii=[2], **options)
    assert ("write-rows" in tasks_left(events)) == early
    got, want = (store.open_result(tmp_path / f"{name}.zarr") for name in ("early", "late"))
    xr.testing.assert_allclose(*(ds.load().sortby("row").drop_vars("point") for ds in (got, want)))
    assert store.verify(tmp_path / "early.zarr") == []


@pytest.mark.parametrize(("n_radii", "fan_out"), [(1, 256), (8, 2)])
def test_working_data_are_smaller_than_the_result(tmp_path, monkeypatch, n_radii, fan_out):
    use_small_parts(monkeypatch, 8192)
    monkeypatch.setattr(shuffle, "FAN_OUT", fan_out)
    points, scratch, sizes = terrain(6 * 8192) * 50 + [5e5, 5e6, 0], tmp_path / "scratch", []

    def measure(event):
        if isinstance(event, StageFinished):
            sizes.append(sum(file.stat().st_size for file in scratch.rglob("*") if file.is_file()))

    options = {"radii": np.arange(4, 4 + n_radii), "tile_points": 16384, "work_dir": scratch}
    compute(points, tmp_path / "out.zarr", None, measure, **options)
    assert max(sizes) <= len(points) * (32 + 16 * n_radii)


def test_the_summary_counts_every_ball(tmp_path):
    points = with_rows(terrain(499), [[50, 50, 50], [np.nan] * 3])
    record = compute(points, tmp_path / "out.zarr", radii=[0.5, 2], tile_points=100).record
    counts = msvd.spectra(points, [0.5, 2]).n_neighbors.values[np.isfinite(points[:, 0])]
    assert [line["median_neighbors"] for line in record["summary"]] == list(np.median(counts, 0))
    assert [line["share_too_few"] for line in record["summary"]] == list(np.mean(counts < 3, 0))


def test_a_radius_in_the_wrong_unit_warns_of_the_spacing(tmp_path):
    with pytest.warns(MsvdWarning, match="spacing is about 100"):
        ds = tiled(grid(10, 100), tmp_path, radii=[0.5], tile_points=30)
    assert (ds.n_neighbors == 1).all()


def test_there_are_no_seams_between_files(data, tmp_path):
    files = sorted(data.glob("bcts_[12].laz"))
    scans = [laspy.read(file).xyz for file in files]
    gap = np.abs(np.clip(scans[0], scans[1].min(0), scans[1].max(0)) - scans[0]).max(axis=1)
    at = scans[0][np.argsort(gap)[:2000:100]]
    ds = tiled(files, tmp_path, at=at, radii=[1, 4])
    assert_exact(ds, np.vstack(scans), at=at)
    assert (ds.n_neighbors > tiled(files[0], tmp_path, at=at, radii=[1, 4]).n_neighbors).any()
