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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, a test on public files fails instead of skipping, if their folders exist."""
    report = yield
    folders = {"data": DATA, "cases": CASES}
    used = [folders[name] for name in getattr(item, "fixturenames", ()) if name in folders]
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if is_skip and os.environ.get("CI") and used and all(folder.is_dir() for folder in used):
        report.outcome = "failed"
        report.longrepr = f"A test on public files must not skip in CI: {report.longrepr[2]}"
    return report
