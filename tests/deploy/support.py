"""What the checks of the deployments share. `deploy/check` runs them."""

import socket
import subprocess
from contextlib import contextmanager

from msvd import open_result
from tests.command import write_cloud
from tests.reference import assert_exact


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def fails(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options).returncode != 0


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def in_containers(command):
    """A container's command here, where every service's name stands for loopback."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through deploy/check"
    for service in ["msvd-scheduler", "scheduler"]:
        command = [word.replace(f"//{service}:", "//127.0.0.1:") for word in command]
    return [word.replace("$(DASK_WORKER_NAME)", "worker-0") for word in command]


@contextmanager
def main_job(folder):
    """Write job.toml and its input, and afterwards check its result."""
    points = write_cloud(folder / "scan.npy", n=3000)
    (folder / "job.toml").write_text('input = "scan.npy"\noutput = "out.zarr"\nradii = [0.5, 1]\n')
    yield
    assert_exact(open_result(folder / "out.zarr"), points, radii=[0.5, 1])
