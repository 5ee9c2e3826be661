"""Compose and systemd: their own validators pass the files, and the commands in them run."""

import json
import os
import re
import shlex
from contextlib import ExitStack

from tests.deploy.support import call, fails, in_containers, main_job, running
from tests.support import ROOT

SERVICE, TIMER = ROOT / "deploy/systemd/msvd.service", ROOT / "deploy/systemd/msvd.timer"
VERIFY = ("systemd-analyze", "verify", "--recursive-errors=no")


def test_compose(tmp_path):
    options = ["-f", ROOT / "deploy/compose.yaml", "--profile", "job", "config", "--format", "json"]
    model = json.loads(call("docker-compose", *options, env=os.environ | {"MSVD_DATA": "/srv"}))
    assert all(network["internal"] for network in model["networks"].values())
    assert not any({"ports", "network_mode"} & s.keys() for s in model["services"].values())

    commands = {name: in_containers(s["command"]) for name, s in model["services"].items()}
    with main_job(tmp_path), ExitStack() as stack:
        for name in ["scheduler", "worker", "worker"]:
            stack.enter_context(running(*commands[name], cwd=tmp_path))
        call(*commands["job"], cwd=tmp_path)


def test_systemd(tmp_path):
    call(*VERIFY, SERVICE, TIMER)
    [command] = re.findall(r"^ExecStart=(.*)", SERVICE.read_text(), re.MULTILINE)
    with main_job(tmp_path):
        call(*shlex.split(command), cwd=tmp_path)


def test_systemd_would_catch_a_typo(tmp_path):
    (tmp_path / "typo.service").write_text(SERVICE.read_text().replace("MemoryMax", "MemMax"))
    assert fails(*VERIFY, tmp_path / "typo.service")
