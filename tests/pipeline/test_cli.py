import json
import os
import pty
import signal
import subprocess
import sys

import laspy
import numpy as np
import pytest

from msvd import __version__, open_result
from tests.command import MSVD, msvd, start, tree, wait_for, write_cloud
from tests.reference import assert_exact

RUN = ("run", "a.npy", "-o", "out.zarr", "--radii", "0.5,1")


@pytest.fixture
def points(tmp_path):
    return write_cloud(tmp_path / "a.npy")


def imports_of(arguments, folder):
    done = msvd(*arguments, cwd=folder, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["--help"], "export"), (["run", "--help"], "--radii"), (["--version"], __version__)],
)
def test_help_loads_nothing_heavy(tmp_path, arguments, expected):
    printed, imported = imports_of(arguments, tmp_path)
    assert expected in printed
    assert "click" in imported
    assert not imported & {"msvd", "numpy", "dask"}


def test_a_local_run_loads_only_what_it_needs(tmp_path, points):
    _, imported = imports_of(RUN, tmp_path)
    assert "numba" in imported
    assert not imported & {"xarray", "pandas", "zarr", "distributed", "laspy", "scipy.spatial"}


@pytest.mark.parametrize("imports", ["msvd, xarray", "xarray, msvd", "msvd.features, xarray"])
def test_the_accessor_is_there_in_any_order_of_imports(imports):
    code = f"import {imports}; xarray.Dataset().msvd.features"
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)


def test_a_day_at_the_command_line(tmp_path, points):
    assert "400" in msvd("info", "a.npy", cwd=tmp_path).stdout
    assert json.loads(msvd("plan", *RUN[1:], "--json", cwd=tmp_path).stdout)["n_rows"] == 400
    assert "radius (metre)" in msvd("plan", "a.npy", "--crs", "EPSG:32632", cwd=tmp_path).stdout
    assert list(tree(tmp_path)) == ["a.npy"]

    assert "median neighbours" in msvd(*RUN, cwd=tmp_path).stdout
    assert_exact(open_result(tmp_path / "out.zarr"), points, radii=[0.5, 1])
    before = tree(tmp_path)
    assert "up to date" in msvd(*RUN, "--overwrite", cwd=tmp_path).stdout
    assert "radii" in msvd(*RUN[:-1], "2", cwd=tmp_path, status=2).stderr
    assert tree(tmp_path) == before

    record = msvd("info", "out.zarr", "--verify", cwd=tmp_path).stdout
    assert all(word in record for word in ["a.npy", "compute", "retries", __version__, "sound"])
    msvd("export", "out.zarr", "a.csv", "--features", "planarity", "--scales", "1", cwd=tmp_path)
    assert (tmp_path / "a.csv").read_text().count("planarity") == 1
    (tmp_path / "out.html").write_text("My notes")
    assert "--overwrite" in msvd("report", "out.zarr", cwd=tmp_path, status=2).stderr
    msvd("report", "out.zarr", "--overwrite", cwd=tmp_path)
    msvd("report", "out.zarr", cwd=tmp_path)
    assert "<html" in (tmp_path / "out.html").read_text()

    next(p for p in (tmp_path / "out.zarr/eigenvalues/c").rglob("*") if p.is_file()).unlink()
    assert "eigenvalues" in msvd("info", "out.zarr", "--verify", cwd=tmp_path, status=2).stdout


def test_ingest_init_and_run_from_another_folder(tmp_path, points):
    msvd("ingest", "a.npy", "-o", "cloud.zarr", cwd=tmp_path)
    msvd("init", "cloud.zarr", "jobs/job.toml", "--normals", cwd=tmp_path)
    assert "exists" in msvd("init", "a.npy", "jobs/job.toml", cwd=tmp_path, status=2).stderr
    msvd("run", tmp_path / "jobs/job.toml", cwd=tmp_path.parent)
    result = open_result(tmp_path / "jobs/cloud-msvd.zarr")
    assert "normal" in result
    assert_exact(result, points)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*RUN, "--radius", "1"), "--radii"),
        ((*RUN[:-1], "-1"), "greater than 0"),
        ((*RUN, "2"), "without spaces"),
        (("run", "a.npy"), "-o out.zarr"),
        (("run", "absent.toml"), "absent.toml"),
    ],
)
@pytest.mark.usefixtures("points")
def test_bad_settings_exit_2(tmp_path, arguments, message):
    assert message in msvd(*arguments, cwd=tmp_path, status=2).stderr
    assert "radius (metre)" in msvd("plan", "a.npy", "--crs", "EPSG:32632", cwd=tmp_path).stdout
    assert list(tree(tmp_path)) == ["a.npy"]


@pytest.mark.usefixtures("points")
def test_a_json_log_is_json_throughout_warnings_included(tmp_path):
    done = msvd(*RUN[:-1], "0.0001", "--log-format", "json", cwd=tmp_path)
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert {"stage_started", "stage_finished", "result"} <= {line["event"] for line in lines}
    assert any(line["level"] == "warning" and "spacing" in line["message"] for line in lines)


def test_credentials_never_reach_the_log(tmp_path):
    url = "nosuch://me:hunter2@127.0.0.1/a.laz?token=hunter2"
    done = msvd("run", url, "-o", "out.zarr", cwd=tmp_path, status=2)
    assert "a.laz" in done.stderr
    assert "hunter2" not in done.stderr + done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads a pseudo-terminal to its end")
@pytest.mark.usefixtures("points")
def test_a_terminal_gets_progress_bars(tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([MSVD, *RUN], cwd=tmp_path, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = bytearray()
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # noqa: PT011, PT012
            while True:
                shown += terminal.read(4096)
    assert process.returncode == 0
    assert "━" in shown.decode()


def test_sigterm_stops_the_run_and_the_next_resumes(tmp_path):
    points = write_cloud(tmp_path / "a.npy", n=40_000)
    arguments = (*RUN[:-1], "0.2", "--tile-points", "300")
    with start(*arguments, cwd=tmp_path) as process:
        wait_for(process, "read: finished")
        process.send_signal(signal.SIGTERM)
        last = json.loads(process.stderr.readlines()[-1])
    assert (process.returncode, last["status"]) == (1, 1)
    assert "resume" in last["message"]
    assert not (tmp_path / ".out.zarr.lock").exists()

    assert "resumed" in msvd(*arguments, cwd=tmp_path).stdout
    assert_exact(open_result(tmp_path / "out.zarr"), points, rows=range(0, 40_000, 400))


def test_a_named_file_that_is_missing_fails_alone(tmp_path, points):
    arguments = ("absent.npy", "a.npy", "--each", "-o", "{stem}.zarr", "--radii", "1")
    assert "1 computed" in msvd("run", *arguments, cwd=tmp_path, status=2).stdout


def test_a_survey_logs_no_warnings_of_libraries_and_one_line_a_file(tmp_path):
    for i in range(9):
        las = laspy.LasData(laspy.LasHeader(point_format=0))
        las.xyz = np.random.default_rng(i).random((200, 3)) * [10, 10, 0.2] + [10 * i, 0, 0]
        las.write(tmp_path / f"{i}.las")
    flags = "-o", "out/{stem}.zarr", "--each", "--seamless", "--radii=3"
    done = msvd("run", "*.las", *flags, cwd=tmp_path)
    assert "warning" not in done.stderr
    assert done.stdout.splitlines()[9:] == ["", "Files: 9 computed, 0 up to date, 0 failed"]
