"""The whole `msvd run` command, start-up and writing included, beside jakteristics."""

import shutil
import sys
import tempfile
from pathlib import Path

import laspy
import numpy as np

from msvd.index import Index
from msvd.scales import choose_radii, probe_points
from tests.benchmarks.harness import Row, timed
from tests.command import MSVD
from tests.processes import (
    RADII,
    check,
    cost_of,
    radii_flag,
    run_msvd,
    warm_up,
    write_landscape,
)
from tests.support import DATA

FEATURES = ["eigenvalue1", "eigenvalue2", "eigenvalue3", "number_of_neighbors"]
PEER_SCRIPT = f"""
import sys, jakteristics, laspy, numpy as np
points = np.ascontiguousarray(laspy.read(sys.argv[1]).xyz)
tree = jakteristics.cKDTree(points)
np.save(sys.argv[2], [
    jakteristics.compute_features(points, float(r), kdtree=tree, feature_names={FEATURES})
    for r in sys.argv[3:]
])
"""


def run(quick):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = write_landscape(folder / "small.npy", 1000)
        yield Row("msvd --help", str(min(cost_of(MSVD, "--help") for _ in range(3))), "≤ 0.3 s")
        warm_up(folder, small)
        cost = best_run(folder / "small.npy", folder / "small.zarr", 3)
        check(folder / "small.zarr", small)
        yield Row("Whole command: 1,000 points", str(cost), "≤ 2 s")
        yield scan_row(folder, quick)
        yield shuffled_row(folder, quick)


def best_run(source, output, repeats, *flags):
    costs = []
    for _ in range(repeats):
        shutil.rmtree(output, ignore_errors=True)
        costs.append(run_msvd(source, output, *flags))
    return min(costs)


def scan_row(folder, quick):
    """A real airborne scan where there is one, and otherwise a generated one."""
    scan = DATA / "bcts_2.laz"
    if quick or not scan.exists():
        scan = folder / "generated.laz"
        las = laspy.LasData(laspy.LasHeader(point_format=1))
        las.header.offsets = [5e5, 5e6, 0]
        las.xyz = write_landscape(folder / "scan.npy", 10_000 if quick else 700_000)
        las.write(scan)
    points = np.ascontiguousarray(laspy.read(scan).xyz)
    radii = choose_radii(Index(points), probe_points(points))
    ours = best_run(scan, folder / "scan.zarr", 1 if quick else 3, radii_flag(radii))
    check(folder / "scan.zarr", points)
    peer = cost_of(sys.executable, "-c", PEER_SCRIPT, scan, folder / "peer.npy", *radii)
    return Row(
        f"Whole command: {scan.name}, {len(points):,} points, 8 radii",
        f"{peer.seconds / ours.seconds:.1f}× ({ours}; laspy and jakteristics {peer})",
        "≥ 14×; 15× with AVX-512",
    )


def shuffled_row(folder, quick):
    import jakteristics

    n, n_timed = (200_000, 2000) if quick else (10**7, 200_000)
    points = write_landscape(folder / "shuffled.npy", n)
    output = folder / "shuffled.zarr"
    ours = best_run(folder / "shuffled.npy", output, 1 if quick else 3, radii_flag())
    check(output, points)
    points = np.array(points)
    building, tree = timed(lambda: jakteristics.cKDTree(points))
    options = {"kdtree": tree, "feature_names": FEATURES}
    sample = points[:n_timed]
    searching, _ = timed(
        lambda: [jakteristics.compute_features(sample, r, **options) for r in RADII]
    )
    peer = building + searching * n / n_timed
    return Row(
        f"Whole command: {n:,} shuffled points, 8 radii",
        f"{peer / ours.seconds:.1f}× ({ours}; jakteristics {peer:.0f} s, from {n_timed:,} centres)",
        "≥ 75×; 90× with AVX-512",
    )
