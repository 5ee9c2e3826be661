"""Timing whole commands, and the generated clouds that they run on."""

import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

import msvd
from tests.command import MSVD
from tests.reference import assert_exact

# About 8 to about 512 neighbours, at one point to the square unit.
RADII = (1.5, 2.1, 2.8, 3.9, 5.2, 7.1, 9.5, 13)
_SLAB = 2_000_000
# A child's peak starts at its parent's size, so a small process stands between.
_WATCHER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
sys.exit(status)
"""


class Cost(NamedTuple):
    """A local run is one process, so `peak` is that of the whole run."""

    seconds: float
    peak: int

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.peak / 1e9:.2f} GB"


def cost_of(*command):
    start = time.perf_counter()
    command = [sys.executable, "-S", "-c", _WATCHER, *map(str, command)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Cost(time.perf_counter() - start, int(done.stdout))


def run_msvd(source, output, *flags):
    return cost_of(MSVD, "run", source, "-o", output, *flags)


def radii_flag(radii=RADII):
    return f"--radii={','.join(map(str, radii))}"


def warm_up(folder, points, *flags):
    """Compile what a run on points like these needs."""
    np.save(folder / "warm.npy", points[:3000])
    run_msvd(folder / "warm.npy", folder / "warm.zarr", "--overwrite", "--tile-points=1000", *flags)


def write_landscape(path, n):
    """Shuffled points on rough hills, one to the square unit. Returns them, mapped from disk."""
    points = np.lib.format.open_memmap(path, "w+", np.float64, (n, 3))
    for start in range(0, n, _SLAB):
        random = np.random.default_rng(start)
        x, y = random.random((2, min(_SLAB, n - start))) * n**0.5
        z = 5 * np.sin(x / 30) * np.cos(y / 40) + random.normal(0, 0.03, len(x))
        points[start : start + _SLAB] = np.c_[x + 5e5, y + 5e6, z]
    points.flush()
    return points


def check(output, points, n_centres=20):
    """Compare some rows of a result with the brute force on the points near them."""
    ds = msvd.open_result(output)
    ds = ds.isel(point=np.linspace(0, ds.sizes["point"] - 1, n_centres).astype(int)).load()
    centres = np.asarray(points[ds.row.values])
    if "radius" not in ds:
        tree, edge = cKDTree(centres), 1.01 * float(ds.scale[-1])
        slabs = (points[start : start + _SLAB] for start in range(0, len(points), _SLAB))
        points = np.vstack([s[tree.query(s, distance_upper_bound=edge)[0] < edge] for s in slabs])
    assert_exact(ds, points, at=centres)
