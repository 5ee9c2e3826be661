"""What tests need from the machine: programs and real scans."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
# Public scans are not part of the repository.
DATA = Path(os.environ.get("MSVD_TEST_DATA", ROOT / "scans"))
CASES = Path(os.environ.get("MSVD_TEST_CASES", DATA))


def need(program):
    """Return a program's path. Without it the test skips, or fails in CI."""
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not on PATH")
    return path
