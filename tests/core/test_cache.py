"""Compiled code on disk."""

import subprocess
import sys

import pytest

PROGRAM = """
from msvd.kernels.jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cached_file_that_was_cut_short_is_compiled_again(tmp_path, suffix, monkeypatch):
    def run():
        return subprocess.check_output([sys.executable, tmp_path / "program.py"], text=True)

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "program.py").write_text(PROGRAM)
    run()
    next(tmp_path.rglob(f"*.{suffix}")).write_bytes(b"")
    assert [run(), run()] == ["42 0\n", "42 1\n"]
