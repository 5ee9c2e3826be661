"""The manifests and the cluster that a run requests, against a real API server with no nodes."""

import json
import os
import secrets
from contextlib import ExitStack
from importlib.resources import files
from urllib.request import urlopen

import pytest
import yaml

from msvd import open_result
from msvd_pipeline.cluster.kubernetes import cluster_spec
from msvd_pipeline.jobs.jobfile import load_job
from msvd_pipeline.storage.folder import Folder
from tests.command import msvd, write_cloud
from tests.deploy.support import call, fails, in_containers, running
from tests.reference import assert_exact
from tests.servers import wait_until
from tests.support import ROOT

MANIFESTS = ROOT / "deploy/kubernetes"
DEFINITIONS = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator/crds"
DRY_RUN = (
    "kubectl",
    "apply",
    "--dry-run=server",
    "--validate=strict",
    "--warnings-as-errors",
    "-f",
)
CONFIG_MAP, CRON_JOB = yaml.safe_load_all((MANIFESTS / "cronjob.yaml").read_text())
JOB_POD = CRON_JOB["spec"]["jobTemplate"]["spec"]["template"]["spec"]
CLUSTERS = {
    "standing": yaml.safe_load((MANIFESTS / "daskcluster.yaml").read_text()),
    "requested": cluster_spec(load_job(ROOT / "configs/kubernetes.toml").kubernetes, 8),
}
API_SERVER = """kube-apiserver --bind-address=127.0.0.1 --advertise-address=127.0.0.1
    --endpoint-reconciler-type=none --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs
    --token-auth-file=tokens --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=test
    --service-account-key-file=key --service-account-signing-key-file=key"""


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex()
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    call("openssl", "genrsa", "-out", folder / "key", "2048")
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("KUBECONFIG", f"{folder}/config")
        stack.enter_context(running("etcd", cwd=folder))
        stack.enter_context(running(*API_SERVER.split(), cwd=folder))
        wait_until((folder / "certs/apiserver.crt").exists)
        authority = f"--certificate-authority={folder}/certs/apiserver.crt"
        call("kubectl", "config", "set-cluster", "c", "--server=https://127.0.0.1:6443", authority)
        call("kubectl", "config", "set-credentials", "u", f"--token={token}")
        call("kubectl", "config", "set-context", "test", "--cluster=c", "--user=u")
        call("kubectl", "config", "use-context", "test")
        wait_until(lambda: not fails("kubectl", "get", "--raw", "/readyz"))
        call("kubectl", "apply", "--server-side", "-f", DEFINITIONS)
        call("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        call("kubectl", "apply", "-f", MANIFESTS / "namespace.yaml")
        call("kubectl", "-n", "msvd", "create", "serviceaccount", "default")
        yield


def resource(kind, spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "probe"}, "spec": spec}


@pytest.mark.usefixtures("api")
def test_the_manifests():
    call(*DRY_RUN, MANIFESTS)
    typo = (MANIFESTS / "daskcluster.yaml").read_text().replace("replicas", "replica")
    assert fails(*DRY_RUN, "-", input=typo)


@pytest.mark.usefixtures("api")
@pytest.mark.parametrize("name", CLUSTERS)
def test_a_cluster_and_what_the_operator_would_make_of_it(name):
    worker, scheduler = CLUSTERS[name]["spec"]["worker"], CLUSTERS[name]["spec"]["scheduler"]
    pods = [resource("Pod", spec) for spec in (worker["spec"], scheduler["spec"], JOB_POD)]
    for each in [CLUSTERS[name], resource("Service", scheduler["service"]), *pods]:
        call(*DRY_RUN, "-", "-n", "msvd", input=json.dumps(each))


@pytest.mark.usefixtures("api")
def test_a_run_creates_its_cluster_and_without_an_operator_says_so_and_removes_it(tmp_path):
    write_cloud(tmp_path / "scan.npy")
    flags = ["scan.npy", "-o", "out.zarr", "--kubernetes", "wait=2"]
    done = msvd("run", ROOT / "configs/kubernetes.toml", *flags, cwd=tmp_path, status=1)
    assert "is the Dask Operator running" in done.stderr
    assert not call("kubectl", "get", "daskclusters", "--all-namespaces", "--output=name")


@pytest.mark.parametrize("name", CLUSTERS)
def test_the_commands_of_the_pods_run_the_nightly_job(name, s3, tmp_path):
    def command(pod):
        return in_containers(pod["containers"][0]["command"])

    survey = Folder(f"{s3.url}/{name}")
    points = write_cloud(tmp_path / "scan.npy")
    survey.write("incoming/scan.npy", [(tmp_path / "scan.npy").read_bytes()])
    job = CONFIG_MAP["data"]["job.toml"].replace("s3://survey", survey.url)
    (tmp_path / "job.toml").write_text(job.replace("*.laz", "*.npy"))

    spec = CLUSTERS[name]["spec"]
    from_operator = os.environ | {"DASK_SCHEDULER_ADDRESS": "tcp://127.0.0.1:8786"}
    with (
        running(*command(spec["scheduler"]["spec"])),
        running(*command(spec["worker"]["spec"]), env=from_operator),
    ):
        call(*command(JOB_POD), cwd=tmp_path)
        assert urlopen("http://127.0.0.1:8787/health").status == 200
    output = survey.read_json("results/latest.json")["outputs"]["scan"]
    assert_exact(open_result(f"{survey.url}/results/{output}"), points)
