"""Workers as pods, through the Dask operator."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed.deploy import Cluster

from msvd.errors import InputError
from msvd_pipeline.config import Kubernetes
from msvd_pipeline.storage.retries import RunError

# The operator deletes a cluster that has been idle this long, so a killed run leaves no pods.
IDLE_SECONDS = 1800
SCHEDULER_MEMORY = 2 * 10**9
PORTS = {"tcp-comm": 8786, "http-dashboard": 8787}


@contextmanager
def kubernetes_cluster(request: Kubernetes, workers: int) -> Iterator[Cluster]:
    """A DaskCluster of its own for this run, deleted on leaving."""
    try:
        from dask_kubernetes.operator import KubeCluster
    except ImportError as error:
        raise InputError("Kubernetes needs an extra: pip install 'msvd[kubernetes]'") from error
    try:
        cluster = KubeCluster(
            custom_cluster_spec=cluster_spec(request, workers),
            namespace=request.namespace,
            resource_timeout=request.wait,
            quiet=True,
        )
    except Exception as error:  # The client library's errors share no base class.
        raise RunError(f"Cannot start a Dask cluster on Kubernetes: {error}") from error
    with cluster:
        yield cluster


def cluster_spec(request: Kubernetes, workers: int) -> dict[str, Any]:
    """The DaskCluster resource that a run asks for."""
    name = f"msvd-{uuid.uuid4().hex[:8]}"
    return {
        "apiVersion": "kubernetes.dask.org/v1",
        "kind": "DaskCluster",
        # The operator copies the label to the pods, where the network policy selects by it.
        "metadata": {"name": name, "labels": {"app.kubernetes.io/name": "msvd"}},
        "spec": {
            "idleTimeout": IDLE_SECONDS,
            "worker": {"replicas": workers, "spec": _worker(request)},
            "scheduler": {"spec": _scheduler(request.image), "service": _service(name)},
        },
    }


def _worker(request: Kubernetes) -> dict[str, Any]:
    options = f"--nthreads {request.cores} --memory-limit {request.memory} --no-dashboard"
    return _pod(
        request.cores,
        request.memory,
        name="worker",
        image=request.image,
        command=["dask", "worker", "--name", "$(DASK_WORKER_NAME)", *options.split()],
        envFrom=[{"secretRef": {"name": request.secret}}] if request.secret else [],
    )


def _scheduler(image: str) -> dict[str, Any]:
    return _pod(
        1,
        SCHEDULER_MEMORY,
        name="scheduler",
        image=image,
        command=["dask", "scheduler", "--host", "0.0.0.0"],
        ports=[{"name": name, "containerPort": port} for name, port in PORTS.items()],
        readinessProbe={"httpGet": {"port": "http-dashboard", "path": "/health"}},
    )


def _service(cluster_name: str) -> dict[str, Any]:
    return {
        "type": "ClusterIP",
        "selector": {"dask.org/cluster-name": cluster_name, "dask.org/component": "scheduler"},
        "ports": [{"name": name, "port": port, "targetPort": name} for name, port in PORTS.items()],
    }


def _pod(cores: int, memory: int, **container: Any) -> dict[str, Any]:
    size = {"cpu": str(cores), "memory": str(memory)}
    confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return {
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            container
            | {"resources": {"requests": size, "limits": size}, "securityContext": confined}
        ],
    }
