"""Real processes and servers die, and the run still ends with the uninterrupted run's bits."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pytest
import xarray as xr

from msvd.errors import InputError
from msvd_pipeline import store
from msvd_pipeline.events import TaskFinished
from msvd_pipeline.run import executors
from msvd_pipeline.storage.folder import Folder
from tests.command import MSVD, msvd, start, wait_for
from tests.pipeline.chaos import Chaos
from tests.pipeline.runs import assert_same_bits, compute, tasks_left, terrain
from tests.reference import assert_exact
from tests.servers import Relay, TlsCluster
from tests.support import need

DISTURBED = [sys.executable, str(Path(__file__).with_name("disturbed.py"))]
STAGES = ["read", "cut", "sort", "tile", "choose-radii", "compute", "summarise", "write"]
OPTIONS = {"tile_points": 250, "dtype": "float64"}
FLAGS = ["--tile-points", "250", "--dtype", "float64", "--log-format", "json"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for number, points in enumerate(np.split(terrain(3000), 4)):
        np.save(folder / f"{number}.npy", points)
    return folder


@pytest.fixture(scope="module")
def expected(inputs, tmp_path_factory):
    output = tmp_path_factory.mktemp("expected") / "out.zarr"
    compute(inputs, output, **OPTIONS)
    assert_exact(store.open_result(output), terrain(3000), rows=np.arange(0, 3000, 50))
    return output


def disturbed(stage, action, inputs, folder):
    command = [*DISTURBED, stage, action, "run", str(inputs), "-o", "out.zarr", *FLAGS]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    return done.returncode, [json.loads(line) for line in done.stderr.splitlines()]


def in_own_mounts(script):
    """A command that runs a shell script whose mounts no other process sees."""
    command = [need("unshare"), "--map-root-user", "--mount", "sh", "-ec"]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mount namespaces are not allowed")
    return [*command, script]


def on_first_computed_tile(action, events):
    def listener(event):
        events.append(event)
        if isinstance(event, TaskFinished) and (event.stage, event.done) == ("compute", 1):
            action()

    return listener


def test_sigkill_in_every_stage_loses_no_finished_task(inputs, expected, tmp_path):
    for number, stage in enumerate(STAGES):
        status, log = disturbed(stage, "SIGKILL", inputs, tmp_path)
        assert status == -signal.SIGKILL
        started = {line["stage"]: line for line in log if line["event"] == "stage_started"}
        if number:
            assert started[STAGES[number - 1]]["done"] >= 1
        assert all(started[s]["done"] == started[s]["total"] for s in STAGES[: max(number - 1, 0)])
        with pytest.raises(FileNotFoundError):
            xr.open_zarr(tmp_path / "out.zarr")
    msvd("run", inputs, "-o", "out.zarr", *FLAGS, cwd=tmp_path)
    assert_same_bits(tmp_path / "out.zarr", expected)
    assert [path.name for path in tmp_path.iterdir()] == ["out.zarr"]
    assert not list(tmp_path.rglob("*.partial"))


def test_ctrl_c_leaves_the_run_resumable(inputs, expected, tmp_path):
    status, log = disturbed("compute", "SIGINT", inputs, tmp_path)
    assert status == 1
    assert "resume" in log[-1]["message"]
    events = []
    assert compute(inputs, tmp_path / "out.zarr", None, events.append, **OPTIONS).record["resumed"]
    assert tasks_left(events)["tile"] == 0
    assert tasks_left(events)["compute"] < 12
    assert_same_bits(tmp_path / "out.zarr", expected)


@pytest.mark.parametrize("stage", ["cut", "summarise"])
def test_a_full_disk_is_named_and_a_rerun_finishes(inputs, expected, tmp_path, stage):
    arguments = ["run", str(inputs), "-o", "out.zarr", *FLAGS]
    script = f"""
        mkdir disk && mount -t tmpfs -o size=8m none disk && cd disk
        {shlex.join([*DISTURBED, stage, "fill", *arguments])} 2> ../first || echo $? > ../status
        rm ballast
        {shlex.join([MSVD, *arguments])} 2> ../second
        cp -r out.zarr ..
    """
    subprocess.run(in_own_mounts(script), cwd=tmp_path, check=True, timeout=300)
    assert (tmp_path / "status").read_text().strip() == "1"
    assert "no space is left" in (tmp_path / "first").read_text()
    assert "Resuming" in (tmp_path / "second").read_text()
    assert_same_bits(tmp_path / "out.zarr", expected)


def test_the_command_runs_on_a_tls_cluster(inputs, expected, tls_cluster, tmp_path):
    msvd("run", inputs, "-o", "out.zarr", *FLAGS, *tls_cluster.flags, cwd=tmp_path)
    assert_same_bits(tmp_path / "out.zarr", expected)


def test_tasks_in_batches_give_the_same(inputs, expected, tls_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "_THREADS_PER_ITEM", 0.25)
    monkeypatch.setattr(executors, "_LEAST_AHEAD", 1)
    assert max(stop - start for start, stop in executors.in_batches(12, 2)) > 1
    with tls_cluster.client() as client:
        compute(inputs, tmp_path / "out.zarr", client, **OPTIONS)
    assert_same_bits(tmp_path / "out.zarr", expected)


@pytest.mark.parametrize(("n_items", "threads"), [(0, 2), (5, 0), (499, 500), (72_192, 500)])
def test_batches_hold_every_item_once_and_are_few(n_items, threads):
    batches = list(executors.in_batches(n_items, threads))
    assert [item for start, stop in batches for item in range(start, stop)] == list(range(n_items))
    assert len(batches) <= 2500


def test_a_dask_array_is_computed_on_the_workers(tls_cluster, tmp_path):
    import dask.array as da

    def block(points):
        assert os.getpid() != client_pid or not len(points)
        return points

    client_pid = os.getpid()
    chunked = da.from_array(terrain(3000), chunks=(750, 3))
    lazy = chunked.map_blocks(block, meta=np.empty((0, 3)))
    with tls_cluster.client() as client:
        compute(lazy, tmp_path / "out.zarr", client, **OPTIONS)
    compute(chunked, tmp_path / "local.zarr", **OPTIONS)
    assert_exact(
        store.open_result(tmp_path / "out.zarr"), terrain(3000), rows=np.arange(0, 3000, 50)
    )
    assert_same_bits(tmp_path / "out.zarr", tmp_path / "local.zarr")


def test_a_killed_worker_costs_nothing_but_time(inputs, expected, tls_cluster, tmp_path, caplog):
    caplog.set_level("INFO", "msvd_pipeline")
    victim, events = tls_cluster.add_worker(), []
    with tls_cluster.client() as client:
        listener = on_first_computed_tile(victim.kill, events)
        outcome = compute(inputs, tmp_path / "out.zarr", client, listener, **OPTIONS)
    victim.wait()
    assert_same_bits(tmp_path / "out.zarr", expected)
    assert outcome.record["retries"] == 1
    assert "Lost the worker" in caplog.text


def test_a_path_that_a_worker_cannot_see_is_named_first(inputs, tls_cluster, tmp_path):
    hidden, shared = tmp_path / "hidden", tmp_path / "shared"
    hidden.mkdir(), shared.mkdir()
    np.save(hidden / "a.npy", terrain(100))
    script = f'mount -t tmpfs none {shlex.quote(str(hidden))}; exec "$0" "$@"'
    blind = tls_cluster.add_worker(in_own_mounts(script))
    cases = [
        (hidden / "a.npy", shared / "out.zarr", None),
        (inputs, hidden / "out.zarr", None),
        (inputs, hidden / "out.zarr", shared),
        (inputs, shared / "out.zarr", hidden),
    ]
    try:
        with tls_cluster.client() as client:
            for source, output, work_dir in cases:
                events = []
                with pytest.raises(InputError, match=f"cannot see .*{hidden}"):
                    compute(source, output, client, events.append, work_dir=work_dir)
                assert not events
    finally:
        blind.kill()
        blind.wait()
    assert [path.name for path in tmp_path.glob("*/*")] == ["a.npy"]


@pytest.fixture
def bucket(s3, inputs):
    """A new folder on S3 with the inputs in `in`."""
    url = f"{s3.url}/{uuid.uuid4().hex}"
    for path in inputs.iterdir():
        fsspec.filesystem("s3").pipe_file(f"{url}/in/{path.name}", path.read_bytes())
    return url


def objects(url):
    fs = fsspec.filesystem("s3", use_listings_cache=False)
    return {f"s3://{path}".removeprefix(url).split("/")[1] for path in fs.find(url)}


def test_input_working_data_and_output_on_s3(bucket, expected, tmp_path):
    output = f"{bucket}/out.zarr"
    assert compute(f"{bucket}/in", output, radii=[1], work_dir=tmp_path).computed
    assert not compute(f"{bucket}/in", output, radii=[1]).computed
    msvd("run", f"{bucket}/in/*.npy", "-o", output, "--overwrite", *FLAGS, cwd=tmp_path)
    assert_same_bits(output, expected)
    assert xr.open_zarr(output).sizes["scale"] == 8
    assert objects(bucket) == {"in", "out.zarr"}
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="never overwritten"):
        compute(terrain(50), f"{bucket}/in", overwrite=True)


def test_s3_goes_away_and_comes_back(s3, bucket, expected, monkeypatch):
    relay, kind = Relay(s3.port), fsspec.get_filesystem_class("s3")
    relay.start()
    back = threading.Timer(1, relay.start)

    def outage():
        relay.stop()
        back.start()

    with monkeypatch.context() as patch:
        # The client's own tries would outlast so short an outage.
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        patch.setattr(kind, "retries", 1)
        patch.setenv("AWS_ENDPOINT_URL", relay.url)
        patch.setattr(kind, "_cache", {})
        listener = on_first_computed_tile(outage, [])
        outcome = compute(f"{bucket}/in", f"{bucket}/out.zarr", None, listener, **OPTIONS)
    relay.stop()
    assert outcome.record["retries"]
    assert_same_bits(f"{bucket}/out.zarr", expected)
    assert objects(bucket) == {"in", "out.zarr"}


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_kills_stalls_and_overlaps_at_random_moments(place, request, tmp_path):
    folder = tmp_path if place == "disk" else f"{request.getfixturevalue('s3').url}/chaos"
    trials = Chaos(Folder(str(folder)))
    kinds = {trials.play(seed)[0] for seed in range(6 if place == "disk" else 3)}
    assert kinds == {"kill", "stall", "overlap"}


def test_a_scheduler_that_dies_is_named(inputs, expected, tmp_path_factory, tmp_path):
    cluster = TlsCluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        cluster.add_worker()
        with start("run", inputs, "-o", "out.zarr", *FLAGS, *cluster.flags, cwd=tmp_path) as run:
            wait_for(run, "sort: finished")
            cluster.scheduler.kill()
            last = json.loads(run.stderr.readlines()[-1])
    finally:
        cluster.close()
    assert (run.returncode, last["status"]) == (1, 1)
    assert "run the same command again" in last["message"]
    assert compute(inputs, tmp_path / "out.zarr", **OPTIONS).record["resumed"]
    assert_same_bits(tmp_path / "out.zarr", expected)
