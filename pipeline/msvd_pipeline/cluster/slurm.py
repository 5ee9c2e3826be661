"""Workers as Slurm jobs, through dask-jobqueue."""

import logging
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed.deploy import Cluster

from msvd.errors import InputError
from msvd_pipeline.config import Slurm


@contextmanager
def slurm_cluster(request: Slurm, workers: int) -> Iterator[Cluster]:
    """A scheduler in this process and one job per worker, cancelled on leaving."""
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError as error:
        raise InputError("Slurm needs an extra: pip install 'msvd[slurm]'") from error
    if not shutil.which("sbatch"):
        raise InputError("sbatch is not on PATH: run this job on a Slurm login node")

    # The scheduler must listen beyond loopback, so it takes only throwaway TLS certificates,
    # which reach the workers as private files in the current folder.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with SLURMCluster(
        job_name="msvd-worker",
        cores=request.cores,
        processes=1,
        memory=request.memory,
        walltime=request.walltime,
        queue=request.queue,
        account=request.account,
        interface=request.interface,
        job_extra_directives=list(request.directives),
        job_script_prologue=list(request.prologue),
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        security=True,
        shared_temp_directory=str(Path.cwd()),
        scheduler_options=scheduler | ({"host": request.host} if request.host else {}),
        silence_logs=logging.CRITICAL,
    ) as cluster:
        _check_accepted(cluster.job_script())
        cluster.scale(workers)
        yield cluster


def _check_accepted(script: str) -> None:
    """dask-jobqueue would only log a job that Slurm rejects, and leave the run waiting."""
    trial = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    if trial.returncode:
        reason = "; ".join(trial.stderr.splitlines())
        raise InputError(f"Slurm refuses the workers' job; check the slurm settings: {reason}")
