"""Each file's result has the values of the whole cloud, and a change costs only what it reaches."""

import json
import os
import uuid
from collections import Counter
from pathlib import Path

import fsspec
import laspy
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import msvd
from msvd_pipeline import jobs, store
from msvd_pipeline.config import make_settings
from msvd_pipeline.events import Notice, TaskFinished
from msvd_pipeline.jobs.jobfile import load_job
from msvd_pipeline.readers import Part, fingerprint, npy
from msvd_pipeline.run import per_file
from msvd_pipeline.storage.folder import Folder
from tests import command
from tests.pipeline.clouds import write_las
from tests.reference import assert_exact

SIDE = 10
OFFSET = np.array([500_000, 5_000_000, 0])


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()


def tile(column, row, seed=0, n=300):
    x, y = (np.random.default_rng([column, row, seed]).random((n, 2)) + np.array([column, row])).T
    return np.round(np.c_[x, y, np.sin(3 * x) / 9] * SIDE + OFFSET, 3)


def fly(columns, rows, n=300):
    for column, row in np.ndindex(columns, rows):
        np.save(f"in/{column}_{row}.npy", tile(column, row, n=n))


def run(on_event=None, **values):
    defaults = {"input": "in", "output": "out/{stem}.zarr", "each": True, "seamless": True}
    return jobs.run_job(make_settings(**defaults | values), on_event=on_event)


def computed(outcome):
    return {file.rpartition("/")[2][:-4] for file, r in outcome.results.items() if r.computed}


def assert_as_whole(outcome, **method):
    clouds = {file: msvd.read(file).position.values for file in outcome.results}
    whole = msvd.spectra(np.vstack(list(clouds.values())), **method)
    start = 0
    for file, points in clouds.items():
        ds = msvd.open_result(outcome.results[file].output).load()
        np.testing.assert_array_equal(ds.row, np.arange(len(points)))
        np.testing.assert_array_equal(ds.position, points)
        want = whole.isel(point=slice(start, start := start + len(points)))
        for name in [name for name in want.data_vars if "point" in want[name].dims]:
            np.testing.assert_allclose(ds[name], want[name], rtol=1e-5, atol=1e-7, err_msg=name)
        assert store.verify(outcome.results[file].output) == []


@pytest.fixture
def reads(monkeypatch):
    """How often the points of each file are read."""
    counts, batches = Counter(), Part.batches

    def counted(part, rows):
        counts[part.assembler.conversion.label.rpartition("/")[2]] += 1
        return batches(part, rows)

    monkeypatch.setattr(Part, "batches", counted)
    return counts


@pytest.mark.parametrize("method", [{"radii": [1, 2]}, {"neighbors": [4, 16], "normals": True}])
def test_a_changed_tile_costs_itself_and_those_around_it(method, reads):
    fly(7, 5)
    assert len(computed(run(**method))) == 35
    assert set(reads.values()) == {1}
    assert not computed(run(**method))
    np.save("in/2_2.npy", tile(2, 2, seed=1, n=400))
    reads.clear()
    outcome = run(**method)
    assert computed(outcome) == {f"{c}_{r}" for c in (1, 2, 3) for r in (1, 2, 3)}
    assert (len(reads), set(reads.values())) == (25, {1})
    assert_as_whole(outcome, **method)


def test_estimates_are_those_of_the_whole_cloud():
    method = {"radii": [0.5, 1, 2], "estimate": True, "dtype": "float64"}
    fly(6, 1, n=1500)
    run(**method)
    np.save("in/0_0.npy", tile(0, 0, seed=1, n=1500))
    outcome = run(**method, report="out/{stem}.html", exports=[], input=["in/0_0.npy", "in/[1-5]*"])
    assert "5_0" not in computed(outcome)
    assert_as_whole(outcome, **method)


def test_a_ball_that_reaches_past_the_files_read_has_more_read():
    fly(7, 1)
    run(neighbors=[8])
    # A point far above the first tile has its nearest neighbours above the last.
    np.save("in/0_0.npy", np.vstack([tile(0, 0), OFFSET + np.array([5, 5, 1000])]))
    np.save("in/6_0.npy", np.vstack([tile(6, 0), tile(6, 0, n=30) + np.array([0, 0, 990])]))
    run(neighbors=[8], input=["in/[1-6]*"])
    events = []
    outcome = run(events.append, neighbors=[8])
    assert any(isinstance(event, Notice) and "unread" in event.message for event in events)
    assert_as_whole(outcome, neighbors=[8])


def test_each_result_has_its_own_columns_header_and_summary():
    write_las("in/a.las", tile(0, 0), "EPSG:32632", scale=0.001, height=np.arange(300.0))
    write_las("in/b.las", tile(1, 0, n=70), "EPSG:32632", point_format=1, scale=0.01)
    write_las("in/c.las", tile(2, 0), "EPSG:32633")
    outcome = run(radii=[2], exports="out/{stem}.laz", features="planarity")
    assert "EPSG:32633" in str(*outcome.failures.values())
    a, b = (msvd.open_result(f"out/{name}.zarr") for name in "ab")
    assert ("height" in a, "height" in b, "red" in b) == (True, False, False)
    assert store.describe("out/b.zarr")["summary"][0]["median_neighbors"] == np.median(
        b.n_neighbors
    )
    for name in "ab":
        ours, theirs = laspy.read(f"out/{name}.laz"), laspy.read(f"in/{name}.las")
        np.testing.assert_array_equal(ours.X, theirs.X)
    assert_as_whole(outcome, radii=[2])


def test_heights_in_exports_are_those_of_the_whole_cloud_and_follow_far_files():
    def check(*written):
        outcome = run(radii=[1], exports="out/{stem}.parquet", features=heights)
        assert [r.output[-8:-5] for r in outcome.results.values() if r.written] == list(written)
        whole = msvd.spectra(msvd.read("in").position.values, radii=[1]).msvd.features(heights)
        table = pd.concat(map(pd.read_parquet, sorted(Path("out").glob("*.parquet"))))
        for name in heights:
            np.testing.assert_allclose(table[name], whole[name], atol=1e-5)
        return computed(outcome)

    heights = ["height_above_ground", "height_above_lowest_20"]
    for column in (0, 1, 2):
        np.save(f"in/{column}_0.npy", tile(column, 0) + np.array([0, 0, 9 * (column == 0)]))
    np.save("in/9_9.npy", tile(30, 0))
    check("0_0", "1_0", "2_0", "9_9")
    np.save("in/2_0.npy", tile(2, 0) - np.array([0, 0, 5]))
    assert check("0_0", "1_0", "2_0") == {"1_0", "2_0"}
    with pytest.warns(msvd.MsvdWarning, match="one file of a survey"):
        msvd.open_result("out/0_0.zarr").msvd.features(heights)


def test_a_file_that_nothing_has_touched_is_not_read(monkeypatch):
    fly(2, 1)
    run(radii=[1])
    read, pieces = [], fingerprint._pieces
    monkeypatch.setattr(fingerprint, "_pieces", lambda *a: read.append(a[0][-7:]) or pieces(*a))
    monkeypatch.setattr(fingerprint, "_TICK_SECONDS", -60)
    assert (computed(run(radii=[1])), read) == (set(), [])
    status = Path("in/1_0.npy").stat()
    np.save("in/1_0.npy", tile(1, 0, seed=1))
    os.utime("in/1_0.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (computed(run(radii=[1])), set(read)) == ({"0_0", "1_0"}, {"1_0.npy"})


def test_five_nights(tmp_path):
    job = {"output": "out/{date}/{stem}.zarr", "exports": "out/{date}/{stem}.csv", "radii": [1.5]}
    job |= {"features": "planarity", "tile_points": 500}

    def night(number, failing=()):
        outcome = run(date=f"2030-01-0{number}", **job)
        assert [file[-7:-4] for file in outcome.failures] == list(failing)
        assert_as_whole(outcome, radii=[1.5])
        latest = json.loads((tmp_path / "out/latest.json").read_text())
        assert latest["failed"] == list(failing)
        for result in outcome.results.values():
            table = pd.read_csv(result.output.replace(".zarr", ".csv"))
            want = msvd.open_result(result.output).msvd.features("planarity").planarity[:, 0]
            np.testing.assert_allclose(table.iloc[:, -1], want, atol=1e-6)
        return computed(outcome)

    fly(5, 1)
    assert len(night(1)) == 5
    # One is new, and one arrives only in part.
    np.save("in/5_0.npy", tile(5, 0))
    whole = (tmp_path / "in/0_0.npy").read_bytes()
    (tmp_path / "in/0_0.npy").write_bytes(whole[:999])
    assert night(2, failing=["0_0"]) == {"1_0", "4_0", "5_0"}
    # That one arrives whole, another goes, and the run is killed.
    (tmp_path / "in/0_0.npy").write_bytes(whole)
    (tmp_path / "in/4_0.npy").unlink()
    flags = [
        f"--{name.replace('_', '-')}={value}" for name, value in job.items() if name != "radii"
    ]
    arguments = "run", "in", "--each", "--seamless", "--radii=1.5", "--date=2030-01-03", *flags
    with command.start(*arguments, cwd=tmp_path) as killed:
        command.wait_for(killed, "read: finished")
        killed.kill()
    assert night(4) <= {"1_0", "3_0", "5_0"}
    np.save("in/2_0.npy", tile(2, 0, seed=1))
    assert night(5) == {"1_0", "2_0", "3_0"}
    assert night(6) == set()
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "2030-01-01",
        "2030-01-02",
        "latest.json",
    ]


def test_a_run_that_stops_while_it_publishes_is_completed():
    def stop(event):
        if isinstance(event, TaskFinished) and event.stage == "publish":
            raise KeyboardInterrupt

    fly(12, 1, n=50)
    run(radii=[3])
    for column in range(0, 12, 2):
        np.save(f"in/{column}_0.npy", tile(column, 0, seed=1, n=50))
    with pytest.raises(KeyboardInterrupt):
        run(stop, radii=[3], workers=1)
    assert_as_whole(run(radii=[3]), radii=[3])


def test_a_file_that_is_damaged_past_its_header_fails_alone(tmp_path):
    for column in range(3):
        write_las(f"in/{column}_0.laz", tile(column, 0), scale=0.001)
    data = bytearray((tmp_path / "in/1_0.laz").read_bytes())
    data[-900:-100] = bytes([255]) * 800
    (tmp_path / "in/1_0.laz").write_bytes(data)
    outcome = run(radii=[2])
    assert [file[-7:] for file in outcome.failures] == ["1_0.laz"]
    assert_as_whole(outcome, radii=[2])


@pytest.mark.parametrize("seamless", [False, True])
def test_small_files_on_s3_take_few_requests_and_none_that_grows(s3, seamless, monkeypatch):
    fly(10, 1, n=60)
    folder, kind = Folder(f"{s3.url}/{uuid.uuid4().hex}"), fsspec.get_filesystem_class("s3")
    folder.write_many({f"in/{p.name}": [p.read_bytes()] for p in Path("in").iterdir()})
    job = {"input": f"{folder}/in", "output": f"{folder}/out/{{stem}}.zarr", "radii": [3]}
    requests, call = [], kind._call_s3

    async def counted(self, method, *arguments, **options):
        requests.append((method, options.get("Prefix", "")))
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(kind, "_call_s3", counted)
    outcome = run(**job, seamless=seamless)
    assert sum(method == "copy_object" for method, _ in requests) == 10
    assert sum(prefix.endswith("/out/") for _, prefix in requests) == 1
    assert (len(computed(outcome)), computed(run(**job, seamless=seamless))) == (10, set())
    if seamless:
        assert_as_whole(outcome, radii=[3])
    else:
        assert_exact(msvd.open_result(f"{folder}/out/7_0.zarr"), tile(7, 0, n=60))


@pytest.mark.parametrize("seamless", [False, True])
def test_workers_open_and_compute_the_files(tls_cluster, seamless, monkeypatch):
    def noting(function):
        return lambda path, *more: here.add(path[-7:-4]) or function(path, *more)

    fly(10, 1, n=60)
    Path("in/9_0.npy").write_bytes(b"half")
    np.save("in/8_1.npy", tile(8, 1, n=60))
    here = set()
    monkeypatch.setattr(per_file, "FILES_PER_TASK", 2)
    monkeypatch.setattr(npy, "open_table", noting(npy.open_table))
    monkeypatch.setattr(fingerprint, "_pieces", noting(fingerprint._pieces))
    outcome = run(radii=[3], seamless=seamless, exports="{stem}.csv", **tls_cluster.settings)
    assert len(list(Path().glob("*.csv"))) == 10
    assert here == {"0_0", "1_0", "9_0"}
    assert (len(computed(outcome)), len(outcome.failures)) == (10, 1)
    if seamless:
        assert_as_whole(outcome, radii=[3])
    else:
        assert_exact(msvd.open_result("out/7_0.zarr"), tile(7, 0, n=60))


@pytest.mark.parametrize("setting", [{"sample": 5}, {"order": "spatial"}, {"each": False}])
def test_what_cannot_be_seamless_is_refused(setting):
    with pytest.raises(msvd.InputError, match="seamless"):
        run(**setting)


@pytest.mark.parametrize(("step", "seamless"), [(1, True), (0, False), (3, False)])
def test_init_chooses_seamless_for_tiles_that_abut(tmp_path, step, seamless):
    for number in range(2):
        np.save(f"in/{number}.npy", tile(number * step, 0, seed=number))
    command.msvd("init", "in", "--each", cwd=tmp_path)
    assert load_job("job.toml").seamless == seamless


def test_one_cloud_knows_the_file_of_each_row_and_keeps_its_root_small(tmp_path):
    fly(20, 10, n=5)
    ds = msvd.run("in", "all.zarr", radii=[9], order="spatial", exports="parts/{stem}.csv")
    files = json.loads(ds.attrs["inputs"])
    np.testing.assert_array_equal(ds.source, ds.row // 5)
    assert len(files) == len(store.describe("all.zarr")["inputs"]) == 200
    assert len(json.loads(xr.open_zarr("all.zarr").attrs["inputs"])) < 100
    np.testing.assert_array_equal(pd.read_csv("parts/3_7.csv")[["x", "y", "z"]], tile(3, 7, n=5))
    again = run(each=False, seamless=False, output="all.zarr", radii=[9], order="spatial")
    assert not again.results[""].computed
