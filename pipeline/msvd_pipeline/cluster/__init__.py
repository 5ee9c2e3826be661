"""Reaching the Dask cluster that the settings name, and checking it before work starts."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from ssl import SSLError
from typing import Any

from distributed import Client, Security
from distributed.versions import VersionMismatchWarning

from msvd.errors import InputError
from msvd_pipeline.cluster.versions import check_versions
from msvd_pipeline.config import Settings
from msvd_pipeline.storage.retries import RunError

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 15
FIRST_WORKER_SECONDS = 60


class _Client(Client):
    """Closes at once if it cannot connect.

    Left to the garbage collector, that closing can deadlock with the start of the next client.
    """

    def start(self, **options: Any) -> None:
        try:
            super().start(**options)
        except Exception:
            self.close()
            raise


@contextmanager
def open_cluster(settings: Settings, client: Client | None = None) -> Iterator[Client]:
    """A client that has a worker and matching versions. What is started here is closed here."""
    with ExitStack() as stack:
        if client is None:
            # Dask only warns of a mismatch; check_versions says which ones matter.
            with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
                client = _start(settings, stack)
        requested = settings.slurm or settings.kubernetes
        _wait_for_worker(client, requested.wait if requested else FIRST_WORKER_SECONDS)
        check_versions(client)
        yield client


def _start(settings: Settings, stack: ExitStack) -> Client:
    workers = settings.workers or 1
    if settings.slurm:
        from msvd_pipeline.cluster.slurm import slurm_cluster

        cluster = stack.enter_context(slurm_cluster(settings.slurm, workers))
    elif settings.kubernetes:
        from msvd_pipeline.cluster.kubernetes import kubernetes_cluster

        cluster = stack.enter_context(kubernetes_cluster(settings.kubernetes, workers))
    else:
        return stack.enter_context(_connect(settings))
    return stack.enter_context(Client(cluster, set_as_default=False))


def _connect(settings: Settings) -> Client:
    address, security = settings.scheduler, _security(settings)
    try:
        return _Client(address, security=security, timeout=CONNECT_SECONDS, set_as_default=False)
    except SSLError as error:
        raise InputError(f"Cannot use the TLS certificate and key: {error}.") from error
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The scheduler '{address}' should look like tcp://HOST:8786, or like tls://HOST:8786 "
            f"with tls_ca_file, tls_cert and tls_key ({error})."
        ) from error
    except (OSError, RuntimeError) as error:
        raise RunError(
            f"Cannot reach the scheduler at {address}: {error.__cause__ or error}. "
            "Check that it runs, and that the address and any TLS files are right."
        ) from error


def _security(settings: Settings) -> Security | None:
    """None leaves TLS to Dask's own configuration."""
    files = [file for file in (settings.tls_ca_file, settings.tls_cert, settings.tls_key) if file]
    if not files:
        return None
    for file in files:
        if not Path(file).is_file():
            raise InputError(f"The TLS file {file} does not exist. Check the path.")
    return Security(
        tls_ca_file=settings.tls_ca_file,
        tls_client_cert=settings.tls_cert,
        tls_client_key=settings.tls_key,
        require_encryption=True,
    )


def _wait_for_worker(client: Client, seconds: float) -> None:
    if client.nthreads():
        return
    logger.info("Waiting up to %g s for the first worker.", seconds)
    try:
        # A task rather than wait_for_workers, since an adaptive cluster grows only for tasks.
        client.submit(int, pure=False).result(timeout=seconds)
    except TimeoutError as error:
        raise RunError(
            f"No worker joined the scheduler within {seconds:g} s. Check the workers' logs, "
            "and that they can reach it."
        ) from error
