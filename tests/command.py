"""Running the `msvd` command as a user does."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

MSVD = str(Path(sys.executable).with_name("msvd"))


def msvd(*arguments, cwd, status=0, env=None):
    """Run the command to its end. No status ever comes with a traceback."""
    done = subprocess.run(
        [MSVD, *map(str, arguments)], cwd=cwd, env=env, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def start(*arguments, cwd):
    """Start the command with a JSON log, for `wait_for` to follow."""
    return subprocess.Popen(
        [MSVD, *map(str, arguments), "--log-format", "json"],
        cwd=cwd,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for(process, text):
    """Read the log up to the first message that holds `text`."""
    for line in process.stderr:
        if text in json.loads(line)["message"]:
            return
    raise AssertionError(f"the run ended without logging {text!r}")


def write_cloud(path, n=400, seed=0):
    """A rough square of side 10 in a .npy file."""
    points = np.random.default_rng(seed).random((n, 3)) * [10, 10, 0.2]
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, points)
    return points


def tree(folder):
    """Every file and folder below this one, with the files' times of change."""
    return {
        str(path.relative_to(folder)): path.is_file() and path.stat().st_mtime_ns
        for path in folder.rglob("*")
    }
