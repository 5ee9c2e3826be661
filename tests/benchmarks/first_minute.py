"""First uses, with nothing compiled. MSVD_RELEASE may name another checkout to compare with."""

import os
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.harness import Row
from tests.command import MSVD
from tests.processes import cost_of, write_landscape
from tests.support import ROOT

IRIS = "import msvd, sklearn.datasets as d; msvd.MultiscaleSVD().fit(d.load_iris().data)"
SPECTRA = "import msvd, numpy as np; msvd.spectra(np.random.rand(500, {}), [0.5])"


def first_use(checkout, command):
    """The cost of `command(folder)` with an empty cache, for the code in a checkout."""
    with tempfile.TemporaryDirectory() as folder:
        settings = f"NUMBA_CACHE_DIR={folder}", f"PYTHONPATH={checkout}:{checkout}/pipeline"
        return cost_of("env", "-C", folder, *settings, *command(Path(folder)))


def run_on_a_scan(*flags):
    def command(folder):
        write_landscape(folder / "points.npy", 5000)
        return MSVD, "run", "points.npy", "-o", "out.zarr", *flags

    return command


def run(quick):
    uses = [
        ("MultiscaleSVD().fit(iris)", lambda _: (sys.executable, "-c", IRIS), "≥ 3× 0.1.0"),
        ("msvd run --normals, in 3-D", run_on_a_scan("--normals"), "≥ 2× 0.1.0"),
        ("msvd run --estimate, in 3-D", run_on_a_scan("--estimate"), ""),
        ("msvd.spectra in 5-D", lambda _: (sys.executable, "-c", SPECTRA.format(5)), ""),
    ]
    for name, command, target in uses[: 1 if quick else None]:
        cost = first_use(ROOT, command)
        measured = str(cost)
        if release := os.environ.get("MSVD_RELEASE"):
            before = first_use(Path(release).absolute(), command)
            measured = f"**{before.seconds / cost.seconds:.1f}×**: {cost}; the other {before}"
        yield Row(f"First {name}", measured, target)
