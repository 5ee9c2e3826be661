"""Both Slurm recipes, under a real Slurm of one node."""

import os
import secrets
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.command import msvd, write_cloud
from tests.deploy.support import call, fails, main_job, running
from tests.servers import wait_until
from tests.support import ROOT

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=test Nodes=ALL Default=YES State=UP
"""
SMALL_WORKERS = ["--workers=2", "--slurm=cores=1", "--slurm=memory=2GB", "--slurm=host=127.0.0.1"]


@pytest.fixture(scope="module", autouse=True)
def slurm():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        (folder / "munge.key-file").touch(0o600)
        (folder / "munge.key-file").write_bytes(secrets.token_bytes(64))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv(
            "SLURM_CONF", str(folder / "slurm.conf")
        )
        files = [f"--{n}={folder}/munge.{n}" for n in "socket key-file pid-file seed-file".split()]  # noqa: SIM905
        stack.enter_context(running("munged", "--foreground", *files))
        wait_until((folder / "munge.socket").exists)
        stack.enter_context(running("slurmctld", "-D"))
        stack.enter_context(running("slurmd", "-D", "-N", "localhost"))
        wait_until(lambda: not fails("sinfo") and "idle" in call("sinfo"))
        yield


def test_the_batch_script(tmp_path):
    script = ROOT / "deploy/slurm/msvd.sbatch"
    with main_job(tmp_path):
        call("sbatch", "--wait", "-c", "2", "--mem", "3G", script, "job.toml", cwd=tmp_path)


def test_workers_as_slurm_jobs(tmp_path):
    flags = ["scan.npy", "-o", "out.zarr", "--radii", "0.5,1", *SMALL_WORKERS]
    with main_job(tmp_path):
        msvd("run", ROOT / "configs/slurm.toml", *flags, cwd=tmp_path)
    wait_until(lambda: not call("squeue", "--noheader"))
    assert "Registered to" in "".join(log.read_text() for log in tmp_path.glob("slurm-*.out"))
    assert not list(tmp_path.glob(".*")), "certificates or the lock were left behind"

    # With nothing to do, Slurm is not even asked.
    without_slurm = os.environ | {"PATH": ""}
    msvd("run", ROOT / "configs/slurm.toml", *flags, cwd=tmp_path, env=without_slurm)


def test_a_job_that_slurm_rejects_is_named(tmp_path):
    write_cloud(tmp_path / "scan.npy")
    flags = ["-o", "out.zarr", *SMALL_WORKERS, "--slurm=queue=nosuch"]
    assert "invalid partition" in msvd("run", "scan.npy", *flags, cwd=tmp_path, status=2).stderr
