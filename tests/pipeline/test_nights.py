"""Three nights of one scheduled job, with real processes."""

import json
import signal

import pandas as pd
import xarray as xr

import msvd
from tests import command
from tests.command import start, tree, wait_for, write_cloud

JOB = """
input = "inbox/*.npy"
each = true
output = "results/{date}/{stem}.zarr"
exports = "results/{date}/{stem}.csv"
features = ["planarity"]
radii = [0.3, 0.6]
tile_points = 500
log_format = "json"
"""


def night(folder, date, status=0):
    """Run the job, and return the run record of each output that it computed."""
    done = command.msvd("run", "job.toml", "--date", date, cwd=folder, status=status)
    [summary] = [e for e in map(json.loads, done.stderr.splitlines()) if e["event"] == "result"]
    return {r["output"]: r["record"] for r in summary["results"] if r["computed"]}


def test_three_nights(tmp_path):
    inbox, results = tmp_path / "inbox", tmp_path / "results"
    (tmp_path / "job.toml").write_text(JOB)

    # Three files arrive, one of them only in part.
    for seed, name in enumerate("abc"):
        write_cloud(inbox / f"{name}.npy", n=2000, seed=seed)
    whole = (inbox / "b.npy").read_bytes()
    (inbox / "b.npy").write_bytes(whole[:9000])
    computed = night(tmp_path, "2030-01-01", status=2)
    assert list(computed) == ["results/2030-01-01/a.zarr", "results/2030-01-01/c.zarr"]
    assert json.loads((results / "latest.json").read_text())["failed"] == ["b"]
    untouched = tree(results / "2030-01-01/a.zarr")

    # That one arrives whole, one is replaced, and the run is killed within a new one.
    (inbox / "b.npy").write_bytes(whole)
    write_cloud(inbox / "c.npy", n=2500, seed=3)
    write_cloud(inbox / "d.npy", n=40_000, seed=4)
    with start("run", "job.toml", "--date", "2030-01-02", cwd=tmp_path) as killed:
        wait_for(killed, "d.npy ->")
        wait_for(killed, "read: finished")
        killed.kill()
    assert "d" not in json.loads((results / "latest.json").read_text())["outputs"]

    # One more arrives, and two runs overlap. The first is paused so that they surely do.
    write_cloud(inbox / "e.npy", n=2000, seed=5)
    with start("run", "job.toml", "--date", "2030-01-03", cwd=tmp_path) as first:
        wait_for(first, "d.npy ->")
        first.send_signal(signal.SIGSTOP)
        try:
            command.msvd("run", "job.toml", "--date", "2030-01-04", cwd=tmp_path, status=75)
        finally:
            first.send_signal(signal.SIGCONT)
        summary = json.loads(first.stderr.readlines()[-1])
    assert first.returncode == 0
    computed = {r["output"]: r["record"]["resumed"] for r in summary["results"] if r["computed"]}
    assert computed == {"results/2030-01-02/d.zarr": True, "results/2030-01-03/e.zarr": False}

    before = tree(tmp_path)
    assert night(tmp_path, "2030-01-04") == {}
    assert tree(tmp_path) == before
    assert tree(results / "2030-01-01/a.zarr") == untouched

    latest = json.loads((results / "latest.json").read_text())
    assert (list(latest["outputs"]), latest["failed"]) == (list("abcde"), [])
    assert len(list(results.glob("*/*.zarr*"))) == 5
    for name, output in latest["outputs"].items():
        fresh = msvd.run(
            inbox / f"{name}.npy", tmp_path / f"{name}.zarr", radii=[0.3, 0.6], tile_points=500
        )
        xr.testing.assert_equal(msvd.open_result(results / output), fresh)
        assert len(pd.read_csv((results / output).with_suffix(".csv"))) == fresh.sizes["point"]
