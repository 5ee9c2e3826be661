"""`msvd compile`: fill the cache of kernels by computing small clouds in every usual way.

A process compiles for one family of processors only, so each piece of work gets its own.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import msvd
from msvd import synthetic
from msvd.errors import InputError
from msvd.interface import (
    FAMILIES,
    FAMILY,
    Family,
    available_cores,
    cache_folders,
    workers_that_fit,
)
from msvd_pipeline.run.sizing.budget import PROCESS_BYTES
from msvd_pipeline.storage.retries import RunError

# Each number up to 6 has kernels of its own. The last two stand for all others.
USUAL_AXES = (3, 2, 4, 5, 6, 1, 8, 24)
_POINTS = 500


def fill_cache(axes: Sequence[int], names: Sequence[str], tell: Callable[[str], None]) -> Path:
    """Compile for these numbers of axes and families of processors. Return the cache's folder."""
    searched, folder = cache_folders()
    if folder is None:
        raise InputError(
            f"Cannot write to {' or '.join(map(str, searched))}. "
            "Set NUMBA_CACHE_DIR to a folder that can be written to."
        )
    standing_in = dict.fromkeys(min(n_axes, USUAL_AXES[-1]) for n_axes in axes or USUAL_AXES)
    work = list(product(standing_in, _families(names, tell)))
    with ThreadPoolExecutor(workers_that_fit(available_cores(), PROCESS_BYTES)) as pool:
        for n_axes, family in pool.map(lambda piece: _in_new_process(*piece), work):
            what = "many axes" if n_axes == USUAL_AXES[-1] else f"{n_axes}-D"
            tell(f"Compiled {what} for the family {family.name}.")
    return folder


def _families(names: Sequence[str], tell: Callable[[str], None]) -> list[Family]:
    """Those of the named families whose code runs here, or else this processor's own."""
    runnable = [family for family in FAMILIES[FAMILIES.index(FAMILY) :] if family.name in names]
    for name in sorted(set(names) - {family.name for family in runnable}):
        tell(f"Skipped {name}: compiling for it takes a processor that has it.")
    return runnable or [FAMILY]


def _in_new_process(n_axes: int, family: Family) -> tuple[int, Family]:
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(n_axes)],
        env=os.environ | {"NUMBA_CPU_FEATURES": family.features},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        reason = (done.stderr.splitlines() or [f"exit status {done.returncode}"])[-1]
        raise RunError(f"Compiling {n_axes}-D for {family.name} processors failed: {reason}")
    return n_axes, family


def _compute_everything(n_axes: int) -> None:
    random = np.random.default_rng(0)
    points = random.normal(size=(_POINTS, n_axes))
    clouds = [points]
    if n_axes > 1:
        shape = synthetic.sphere(min(n_axes - 1, 2))
        clouds.append(synthetic.sample(shape, 2 * _POINTS, ambient=n_axes, noise=0.005).points)
    # Dense clusters and copies have kernels of their own.
    clustered = np.vstack([points, 1e-3 * random.normal(size=points.shape), points[[0] * 200]])

    scales: list[dict[str, Any]] = [{"radii": (0.5, 1)}, {"neighbors": (8, 2 * n_axes + 9)}]
    for cloud, scale, dtype in product([*clouds, clustered], scales, ["float32", "float64"]):
        msvd.spectra(cloud, **scale, dtype=dtype, threads=1)
        for options in ({"kernel": "epanechnikov"}, {"vectors": True, "n_components": 1}):
            msvd.spectra(cloud, **scale, **options, at=cloud[-64:], dtype=dtype, threads=1)
    for cloud, kind in product(clouds, [np.float32, np.float64]):
        msvd.MultiscaleSVD(threads=1).fit(cloud.astype(kind)).transform(cloud[:8])

    if n_axes == USUAL_AXES[-1]:
        _compute_embeddings(random.normal(size=(_POINTS, n_axes)))

    extras: dict[str, Any] = {"normals": True, "orient": "surface"} if n_axes == 3 else {}
    for dtype in ("float64", "float32"):
        msvd.spectra(clouds[-1], segment=True, **extras, dtype=dtype, threads=1)
    with tempfile.TemporaryDirectory() as folder:
        for i, more in enumerate([{}, {"segment": True, **extras}]):
            msvd.run(clouds[-1], Path(folder, f"{i}.zarr"), tile_points=_POINTS, workers=1, **more)


def _compute_embeddings(points: np.ndarray) -> None:
    """Points that fill their axes are screened, as float32 or float64, and scaled for cosine."""
    wide = np.tile(points, (2, 24)) + np.random.default_rng(0).normal(size=(2 * len(points), 576))
    for kind, metric in product([np.float32, np.float64], ["euclidean", "cosine"]):
        cloud = wide.astype(kind)
        options: dict[str, Any] = {"metric": metric, "estimate": True, "recall": 0.95}
        msvd.spectra(cloud, neighbors=[8, 600], at=cloud[:8], **options, threads=1)
        msvd.spectra(cloud[:, :24], neighbors=[8, 60], at=cloud[:8, :24], **options, threads=1)
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "out.zarr")
            msvd.run(cloud, output, neighbors=[8, 60], sample=8, **options, workers=1)


if __name__ == "__main__":
    _compute_everything(int(sys.argv[1]))
