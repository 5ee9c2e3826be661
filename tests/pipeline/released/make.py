"""Writes the stores that stand for a release: run it with that release installed."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import msvd

N = 150
RUNS = {
    "plain": {"radii": [2, 4]},
    "full": {"neighbors": [9, 30], "normals": True, "estimate": True, "order": "spatial"},
}


def cloud():
    x, y = np.random.default_rng(0).random((2, N)) * 10
    position = np.c_[x + 5e5, y + 5e6, np.sin(x)]
    position[7] = np.nan
    columns = {
        "segment": np.arange(N, dtype=np.uint8) % 3,
        "name": np.array([f"é{i}" for i in range(N)], object),
        "seen": np.datetime64("2020-01-01", "ns") + np.arange(N) * np.timedelta64(1, "s"),
    }
    variables = {name: ("point", values) for name, values in columns.items()}
    return xr.Dataset(variables | {"position": (("point", "axis"), position)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, settings in RUNS.items():
            msvd.run(cloud(), f"{folder}/{name}.zarr", **settings)
        shutil.make_archive(str(Path(__file__).with_name(msvd.__version__)), "xztar", folder)
