"""Compiled code on disk."""

import os
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest

import msvd
from msvd.kernels.processors import FAMILIES, FAMILY, family_of
from tests.support import ROOT

PROGRAM = """
import sys
from msvd.kernels.jit import kernel
from msvd.kernels.selection import vectors_in

@kernel
def triple(x):
    return 3 * x + vectors_in(0)

print("ready", flush=True)
values = sorted(map(triple, eval(input())))
print(*values, "compiled", sum(triple.stats.cache_misses.values()))
"""
AVX2 = "+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse2,+sse4.2"
x86_only = pytest.mark.skipif(len(FAMILIES) == 1, reason="the families are those of x86")


@pytest.fixture
def start(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    own = {"NUMBA_CACHE_DIR": tmp_path / "cache", "XDG_CACHE_HOME": tmp_path / "user"}

    def start(**changes):
        return subprocess.Popen(
            [sys.executable, tmp_path / "program.py"],
            env=os.environ | own | changes,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    return start


def answer(process, arguments="[14]"):
    return process.communicate(arguments)[0].splitlines()[-1]


def test_a_damaged_file_is_compiled_again(tmp_path, start):
    assert answer(start()) == "42 compiled 1"
    file = next(tmp_path.rglob("*.nbc"))
    content = file.read_bytes()
    file.write_bytes(content[:1000] + bytes(1000) + content[2000:])
    assert [answer(start()), answer(start())] == ["42 compiled 1", "42 compiled 0"]


@x86_only
def test_workers_that_start_together_compile_each_kernel_once_for_each_family(tmp_path, start):
    older = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
    workers = [start(), start(), start(**older), start(**older)]
    for worker in workers:
        worker.stdout.readline()
    for worker, arguments in zip(workers, ["[1, 0.5]", "[0.5, 1]"] * 2, strict=True):
        print(arguments, file=worker.stdin, flush=True)
    values, counts = zip(*(answer(w, None).split(" compiled ") for w in workers), strict=True)
    assert set(values) == {"1.5 3"}
    assert sum(map(int, counts)) == 2 * len({FAMILY.name, "sse2"})
    assert {file.suffix for file in (tmp_path / "cache" / "msvd").iterdir()} == {".nbc"}


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the user's folder is fixed")
def test_an_installation_that_cannot_be_written_to_caches_in_the_users_folder(tmp_path, start):
    shutil.copytree(ROOT / "msvd", tmp_path / "msvd", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "msvd" / "kernels" / "__pycache__").touch()  # root would ignore permissions
    assert answer(start(NUMBA_CACHE_DIR="")) == "42 compiled 1"
    assert len(list((tmp_path / "user" / "msvd").iterdir())) == 1

    def change(name, old, new):
        file = tmp_path / "msvd" / "kernels" / name
        file.write_text(file.read_text().replace(old, new))

    change("walk.py", "import", "import ")
    assert answer(start(NUMBA_CACHE_DIR="")) == "42 compiled 0"
    change("selection.py", "size + LANES - 1", "size + LANES")
    assert answer(start(NUMBA_CACHE_DIR="")) == "43 compiled 1"


@x86_only
@pytest.mark.parametrize(
    ("features", "name"),
    [
        (AVX2 + ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl,+amx-tile", "avx512"),
        (AVX2 + ",+avx512f,-avx512bw,+avx512cd,-avx512dq,-avx512vl", "avx2"),  # Xeon Phi
        (AVX2 + ",-avx512f,+sse4a", "avx2"),
        (AVX2.replace("+fma", "-fma"), "sse4"),  # a virtual machine may hide any feature
        ("+avx2,+fma", "avx2"),
        ("", "sse2"),
    ],
)
def test_a_processor_gets_only_instructions_that_it_has(features, name):
    assert family_of(features).name == name


def test_other_users_of_numba_are_not_affected():
    msvd.spectra(np.eye(3), [1.0])
    assert numba.njit(lambda n: (np.ones(n) * 2 + max(n, 1)).sum())(3) == 15


ASIDE = """
import functools, pathlib, time, psutil
from msvd.kernels.aside import compiling_aside
from msvd.kernels.jit import kernel

@kernel
def double(x):
    return 2 * x

mark = pathlib.Path(__file__).with_name("mark")
mark.unlink(missing_ok=True)
with compiling_aside([mark.touch, functools.partial(time.sleep, 600)], lambda: 1):
    double(1)
    started = len(psutil.Process().children())
    while started and not mark.exists():
        time.sleep(0.02)
print(started, "started,", len(psutil.Process().children()), "left")
"""


def test_other_processes_help_only_while_something_is_to_be_compiled(tmp_path, start):
    (tmp_path / "program.py").write_text(ASIDE)
    assert [answer(start()), answer(start())] == ["1 started, 0 left", "0 started, 0 left"]
