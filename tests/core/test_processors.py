"""The kernels take other instructions on other processors."""

import os
import platform
import subprocess
import sys

import pytest
from llvmlite.binding import get_host_cpu_features

from tests.support import ROOT

CHECK = """
import msvd
from msvd import synthetic
from tests.core.clouds import hard_clouds
from tests.reference import assert_exact

for name in ("utm grid", "non-finite rows"):
    points, radii = hard_clouds()[name]
    assert_exact(msvd.spectra(points, radii), points)
    assert_exact(msvd.spectra(points, neighbors=[5, 90]), points)

sphere = synthetic.sample(synthetic.sphere(2), 5000, noise=0.01).points
median = msvd.spectra(sphere, estimate=True)[["dimension", "noise"]].median()
assert median.dimension == 2 and 0.008 < median.noise < 0.012
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86")
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx2,+fma"), ("x86-64", "+sse2")])
def test_exact_on_older_processors(name, features):
    if not get_host_cpu_features()[features.split(",")[0][1:]]:
        pytest.skip("this processor is older still")
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", CHECK], cwd=ROOT, env=environment, check=True)
