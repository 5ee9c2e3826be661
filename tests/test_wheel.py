"""The built wheel holds all that the main job needs."""

import os
import shutil
import subprocess
import sys

import numpy as np
import xarray as xr

from tests.reference import assert_exact
from tests.support import ROOT


def test_the_main_job_runs_from_a_wheel(tmp_path):
    site, points = tmp_path / "site", np.random.default_rng(0).random((500, 3))
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    np.save(tmp_path / "cloud.npy", points)

    program = "import msvd, msvd_pipeline.cli as c; print(msvd.__file__, c.__file__); c.main()"
    for command in ("run cloud.npy -o out.zarr --radii 0.2,0.4", "report out.zarr -o out.html"):
        done = subprocess.run(
            [sys.executable, "-c", program, *command.split()],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert done.stdout.count(str(site)) == 2
    assert_exact(xr.open_zarr(tmp_path / "out.zarr"), points)
