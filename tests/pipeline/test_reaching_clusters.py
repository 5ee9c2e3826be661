import socket
import threading

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import msvd
from tests import command
from tests.command import tree, write_cloud
from tests.pipeline.clouds import write_las
from tests.pipeline.runs import terrain
from tests.reference import assert_exact


@pytest.fixture
def job(tmp_path):
    write_cloud(tmp_path / "a.npy")
    return {"input": tmp_path / "a.npy", "output": tmp_path / "out.zarr", "radii": [1]}


@pytest.fixture
def nobody():
    """The address of a port that is ours, and at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{reserved.getsockname()[1]}"


def test_files_one_by_one_on_a_tls_cluster(tmp_path, tls_cluster):
    clouds = {name: write_cloud(tmp_path / f"in/{name}.npy", seed=ord(name)) for name in "ab"}
    flags = ["-o", "{stem}.zarr", "--each", "--radii", "1", *tls_cluster.flags]
    command.msvd("run", "in", *flags, cwd=tmp_path)
    for name, points in clouds.items():
        assert_exact(msvd.open_result(tmp_path / f"{name}.zarr"), points)


def test_another_version_on_a_worker_is_named_before_any_work(tmp_path, job, tls_cluster):
    metadata = tmp_path / "site/msvd-0.0.1.dist-info/METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: msvd\nVersion: 0.0.1\n")
    before = tree(tmp_path)
    worker = tls_cluster.add_worker(prefix=["env", f"PYTHONPATH={tmp_path / 'site'}"])
    try:
        with tls_cluster.client() as client, pytest.raises(msvd.InputError, match=r"msvd 0\.0\.1"):
            msvd.run(**job, client=client)
    finally:
        worker.kill()
        worker.wait()
    assert tree(tmp_path) == before


def test_an_adaptive_cluster_with_no_worker_yet(job):
    options = {"processes": False, "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **options) as local, Client(local) as client:
        local.adapt(maximum=1, interval="100ms", wait_count=100)
        assert_exact(msvd.run(**job, client=client), np.load(job["input"]))


def test_a_tls_scheduler_needs_its_files(tmp_path, job, tls_cluster):
    run = ["run", "a.npy", "-o", "out.zarr", "--scheduler", tls_cluster.settings["scheduler"]]
    assert "tls_cert" in command.msvd(*run, cwd=tmp_path, status=2).stderr
    with pytest.raises(msvd.InputError, match=r"absent\.pem"):
        msvd.run(**job, **tls_cluster.settings | {"tls_key": "absent.pem"})


def test_an_unreachable_scheduler_is_named_once_for_all_files(tmp_path, nobody):
    for name in "ab":
        write_cloud(tmp_path / f"{name}.npy")
    flags = ["-o", "{stem}.zarr", "--each", "--radii", "1", "--scheduler", nobody]
    log = command.msvd("run", "*.npy", *flags, cwd=tmp_path, status=1).stderr
    assert log.count(f"Cannot reach the scheduler at {nobody}") == 1
    assert sorted(tree(tmp_path)) == ["a.npy", "b.npy"]


def test_a_job_with_nothing_to_do_needs_no_cluster(job, nobody):
    first = msvd.run(**job)
    assert msvd.run(**job, scheduler=nobody).identical(first)
    with pytest.raises(msvd.InputError, match="radii was"):
        msvd.run(**job | {"radii": [2]}, scheduler=nobody)


def test_a_client_that_fails_to_start_is_closed_at_once(job, nobody):
    before = set(threading.enumerate())
    with pytest.raises(msvd.InputError, match="tls_cert"):
        msvd.run(**job, scheduler=nobody.replace("tcp", "tls"))
    assert "IO loop" not in {thread.name for thread in set(threading.enumerate()) - before}


def test_many_files_are_opened_on_the_workers(tmp_path, tls_cluster):
    clouds, files = [np.round(terrain(6, seed), 2) for seed in range(70)], []
    for number, points in enumerate(clouds):
        suffix = ["npy", "laz", "csv", "parquet"][number % 4]
        files.append(path := tmp_path / f"{number:02}.{suffix}")
        table = pd.DataFrame(points, columns=list("xyz"))
        if suffix in ("npy", "laz"):
            np.save(path, points) if suffix == "npy" else write_las(path, points)
        else:
            getattr(table, f"to_{suffix}")(path, index=False)
    ds = msvd.run(files, tmp_path / "out.zarr", radii=[1.005], **tls_cluster.settings)
    assert_exact(ds, np.vstack(clouds))
