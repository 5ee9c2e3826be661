"""`msvd compile`."""

import os
import sys

import numpy as np
import pytest

from msvd.interface import cache_folders
from tests.command import msvd


def test_a_later_run_compiles_nothing(tmp_path):
    assert str(cache_folders()[1]) in msvd("compile", "--axes", 2, cwd=tmp_path).stdout
    np.save(tmp_path / "plane.npy", np.random.default_rng(0).random((3000, 2)))
    flags = "--neighbors=9,40", "--kernel=biweight", "--dtype=float64", "--vectors"
    assert (
        "Compiling" not in msvd("run", "plane.npy", "-o", "out.zarr", *flags, cwd=tmp_path).stderr
    )


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the user's folder is fixed")
def test_no_folder_to_write_to(tmp_path):
    (file := tmp_path / "file").touch()
    nowhere = os.environ | {"NUMBA_CACHE_DIR": str(file), "XDG_CACHE_HOME": str(file)}
    done = msvd("compile", cwd=tmp_path, env=nowhere, status=2)
    assert "Set NUMBA_CACHE_DIR" in done.stderr
