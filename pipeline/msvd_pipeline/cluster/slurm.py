"""Workers as Slurm jobs, through dask-jobqueue."""

import logging
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Security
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
        raise InputError("sbatch is not on PATH. Run this job on a Slurm login node.")

    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        _throwaway_certificate() as security,
        SLURMCluster(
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
            security=security,
            scheduler_options=scheduler | ({"host": request.host} if request.host else {}),
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        _check_accepted(cluster.job_script())
        cluster.scale(workers)
        yield cluster


@contextmanager
def _throwaway_certificate() -> Iterator[Security]:
    """The scheduler must listen beyond loopback, so it admits only those who can read this."""
    made = Security.temporary()
    with tempfile.TemporaryDirectory(prefix=".msvd-tls-", dir=".") as folder:
        # Relative, as dask-jobqueue does not quote paths, and workers start in this folder.
        cert, key = (f"{Path(folder).name}/{name}.pem" for name in ("cert", "key"))
        Path(cert).write_text(made.tls_client_cert)
        Path(key).write_text(made.tls_client_key)
        files = {
            f"tls_{role}_{kind}": path
            for role in ("client", "scheduler", "worker")
            for kind, path in [("cert", cert), ("key", key)]
        }
        yield Security(require_encryption=True, tls_ca_file=cert, **files)


def _check_accepted(script: str) -> None:
    """dask-jobqueue would only log a job that Slurm rejects, and leave the run waiting."""
    trial = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    if trial.returncode:
        reason = "; ".join(trial.stderr.splitlines())
        raise InputError(f"Slurm refuses the workers' job. Check the slurm settings: {reason}")
