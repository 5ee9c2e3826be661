"""Real servers on loopback, as fixtures: S3, Azure, the web, and a Dask cluster that speaks TLS."""

import asyncio
import base64
import io
import json
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from msvd_pipeline.storage.locations import filesystem
from tests.support import need

DASK = str(Path(sys.executable).with_name("dask"))
LOOPBACK = "127.0.0.1"


def free_ports(count):
    """Unused ports below the range that the system hands to outgoing connections."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            ports.add(port)
    return list(ports)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


def _end(process):
    process.kill()
    process.wait()


class S3Server:
    """SeaweedFS. `url` names a bucket, and `environment` is what a client needs."""

    url = "s3://msvd-test"

    def __init__(self, folder):
        services = [
            f"{s}.port{g}" for s in ("s3", "master", "volume", "filer") for g in ("", ".grpc")
        ]
        ports = dict(zip(services, free_ports(len(services)), strict=True))
        self._log = folder / "log"
        self._command = [
            *(need("weed"), "server", f"-dir={folder}", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=200"),
            *("-volume.preStopSeconds=0", "-s3", "-s3.port.iceberg=0"),
            *(f"-{service}={port}" for service, port in ports.items()),
        ]
        self.port = ports["s3.port"]
        self.environment = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "testsecret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{self.port}",
        }

    def start(self):
        """Start the server, and wait until it stores objects."""
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                self._command, env=os.environ | self.environment, stdout=log, stderr=log
            )
        # After its first object, a new server stalls for 15 s. A client then sends its upload
        # again, and the first copy lands later, in the middle of a test.
        for _ in range(2):
            wait_until(self._stores)

    def kill(self):
        _end(self._process)

    def _stores(self):
        import s3fs

        assert self._process.poll() is None, self._log.read_text()[-2000:]
        fs = s3fs.S3FileSystem(
            key=self.environment["AWS_ACCESS_KEY_ID"],
            secret=self.environment["AWS_SECRET_ACCESS_KEY"],
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
        )
        try:
            socket.create_connection((LOOPBACK, self.port)).close()
            with suppress(FileExistsError):
                fs.mkdir(self.url)
            fs.pipe_file(f"{self.url}/ready", uuid.uuid4().bytes * 1000)
        except OSError:
            return False
        return True


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A running S3Server, which this process and its children reach through the environment."""
    server = S3Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        try:
            server.start()
            yield server
        finally:
            server.kill()


class Relay:
    """Stands before a server at `url`. It holds up each request, and can go down and come back."""

    def __init__(self, port, delay=0):
        self._target, self._delay, (self._port,) = port, delay, free_ports(1)
        self.url = f"http://{LOOPBACK}:{self._port}"
        self._loop, self._writers = asyncio.new_event_loop(), set()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def start(self):
        self._server = self._run(asyncio.start_server(self._connect, LOOPBACK, self._port))

    def stop(self):
        async def cut():
            self._server.close()
            for writer in self._writers:
                writer.transport.abort()

        self._run(cut())

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _connect(self, reader, writer):
        self._writers.add(writer)
        answers, requests = await asyncio.open_connection(LOOPBACK, self._target)
        await asyncio.gather(self._pass(reader, requests), self._pass(answers, writer))
        self._writers.remove(writer)

    async def _pass(self, source, target):
        with suppress(OSError):
            while data := await source.read(1 << 16):
                if data.startswith((b"GET ", b"PUT ", b"HEAD ", b"POST ", b"DELETE ")):
                    await asyncio.sleep(self._delay)
                target.write(data)
                await target.drain()
        target.close()


class _Files(SimpleHTTPRequestHandler):
    def send_head(self):
        if status := self.server.answer(self.path):
            return self.send_error(status)
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (self.server.ranges and asked):
            return super().send_head()
        with open(self.translate_path(self.path), "rb") as file:
            file.seek(int(asked[1]))
            data = file.read(int(asked[2]) + 1 - int(asked[1]))
        self.send_response(206)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        return io.BytesIO(data)

    def copyfile(self, source, target):
        data = source.read()
        self.server.sent.append((self.path, len(data)))
        target.write(data)

    def list_directory(self, path):
        return super().list_directory(path) if self.server.lists else self.send_error(404)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(tmp_path):
    """Serves `tmp_path` at `url`, and notes what it `sent`. `answer(path)` may give a failure."""
    with ThreadingHTTPServer((LOOPBACK, 0), partial(_Files, directory=tmp_path)) as server:
        server.url = f"http://{LOOPBACK}:{server.server_port}"
        server.lists = server.ranges = False
        server.answer, server.sent = lambda path: None, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    """Azurite, reached through the environment. Gives the URL of a container, with its account."""
    pytest.importorskip("adlfs")
    url, (port,) = "abfs://scans@account.dfs.core.windows.net", free_ports(1)
    key = base64.b64encode(b"a key for tests").decode()
    command = [need("azurite-blob"), "--blobHost", LOOPBACK, "--blobPort", str(port), "--silent"]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    process = subprocess.Popen(
        command,
        cwd=tmp_path_factory.mktemp("azure"),
        env=os.environ | {"AZURITE_ACCOUNTS": f"account:{key}"},
        stdout=subprocess.DEVNULL,
    )

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "AZURE_STORAGE_CONNECTION_STRING",
            f"DefaultEndpointsProtocol=http;AccountName=account;AccountKey={key};"
            f"BlobEndpoint=http://{LOOPBACK}:{port}/account;",
        )
        try:
            wait_until(listens)
            filesystem(url)[0].mkdir("scans")
            yield url
        finally:
            _end(process)


class TlsCluster:
    """`dask scheduler` and `dask worker` processes. `settings` are msvd's for reaching them."""

    def __init__(self, folder):
        self._folder = folder
        self.workers = []
        cert, key = str(folder / "cert.pem"), str(folder / "key.pem")
        request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=dask"
        command = [need("openssl"), *request.split(), "-keyout", key, "-out", cert]
        subprocess.run(command, check=True, capture_output=True)
        self._options = [
            *("--host", LOOPBACK, "--protocol", "tls"),
            *("--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"),
            *("--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key),
        ]
        self.settings = {"tls_ca_file": cert, "tls_cert": cert, "tls_key": key}

    def start(self):
        contact = self._folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", str(contact))
        wait_until(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        self.settings["scheduler"] = json.loads(contact.read_text())["address"]

    def add_worker(self, prefix=()):
        """Start a worker of one thread, through the command `prefix` if there is one."""
        options = ["--nthreads", "1", "--no-nanny", "--memory-limit", "2GB"]
        self.workers.append(
            self._start("worker", self.settings["scheduler"], *options, prefix=prefix)
        )
        return self.workers[-1]

    def client(self):
        """A client, once every worker that is alive has joined."""
        from distributed import Client, Security

        security = Security(
            tls_ca_file=self.settings["tls_ca_file"],
            tls_client_cert=self.settings["tls_cert"],
            tls_client_key=self.settings["tls_key"],
            require_encryption=True,
        )
        client = Client(self.settings["scheduler"], security=security, set_as_default=False)
        alive = sum(worker.poll() is None for worker in self.workers)
        wait_until(lambda: len(client.nthreads()) == alive)
        return client

    @property
    def flags(self):
        return [f"--{name.replace('_', '-')}={value}" for name, value in self.settings.items()]

    def close(self):
        for process in [*self.workers, self.scheduler]:
            _end(process)

    def _start(self, *arguments, prefix=()):
        with (self._folder / "log").open("a") as log:
            command = [*prefix, DASK, *arguments, *self._options]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)


@pytest.fixture(scope="module")
def tls_cluster(tmp_path_factory):
    """A TlsCluster with two workers."""
    cluster = TlsCluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        for _ in range(2):
            cluster.add_worker()
        cluster.client().close()
        yield cluster
    finally:
        cluster.close()
