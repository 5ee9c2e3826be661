"""`msvd.spectra` beside its fastest peers, all on every core, with index building included."""

import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import laspy
import numpy as np
from scipy.spatial import cKDTree

import msvd
from msvd import synthetic
from msvd.kernels.engine import Engine
from msvd.kernels.machine import HAS_AVX512
from msvd.kernels.spectra import Solver, solve_moments
from msvd.kernels.tree import build_tree, principal_frame
from msvd.kernels.workers import BallSettings
from msvd.method import Method
from msvd.outputs import allocate_results
from msvd_pipeline.demo import write_scene
from tests.benchmarks.harness import Row, timed
from tests.benchmarks.peers import with_jakteristics, with_numpy, with_pgeof, with_pgeof_counts
from tests.reference import assert_exact
from tests.support import DATA, ROOT

SCANS = {
    "airborne": "bcts_1.laz",
    "terrestrial": "lone-star.copc.laz",
    "object": "bunnyInt32.e57",
}
COUNTS_3D = [8, 16, 32, 64, 128]
COUNTS = [16, 32, 64, 128, 256]


def scans(quick):
    """The public scans if they are there, and otherwise the demo's scene."""
    if DATA.is_dir() and not quick:
        return {
            kind: msvd.read(DATA / name, crs="none").position.values for kind, name in SCANS.items()
        }
    with tempfile.TemporaryDirectory() as folder:
        write_scene(path := Path(folder) / "scene.laz")
        return {"generated": laspy.read(path).xyz[: 20_000 if quick else None].copy()}


def radii_holding(points, counts):
    """The radii whose balls hold a median of these many points."""
    centres = points[:: 1 + len(points) // 300]
    return np.median(cKDTree(points).query(centres, np.round(counts).astype(int))[0], axis=0)


def ours(points, repeats=5, **options):
    """Return the time of `spectra` and a description, after checking it by brute force."""
    tracemalloc.start()
    ds = msvd.spectra(points, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows = np.random.default_rng(0).integers(len(points), size=12)
    assert_exact(ds, points, rows=rows, kernel=options.get("kernel", "uniform"))
    del ds
    seconds = timed(lambda: msvd.spectra(points, **options), repeats)[0]
    return seconds, f"{seconds / len(points) * 1e6:.2f} µs a point, {peak / 1e6:.0f} MB"


def versus(path, measured, target, **peers):
    seconds, description = measured
    others = ", ".join(f"{name} {time:.3g} s" for name, time in peers.items())
    ratio = min(peers.values()) / seconds
    return Row(path, f"**{ratio:.1f}×**: {seconds:.3g} s, {description}; {others}", target)


def beside_peers(kind, points, with_older):
    def rows(name, options, targets, **peers):
        if HAS_AVX512:
            yield versus(f"{kind}: {name}, AVX-512", ours(points, **options), targets[1], **peers)
        if with_older or not HAS_AVX512:
            measured = (with_avx2 if HAS_AVX512 else ours)(points, **options)
            yield versus(f"{kind}: {name}, AVX2", measured, targets[0], **peers)

    for name, counts, targets in [
        ("8 radii, 8 to 512 neighbours", np.geomspace(8, 512, 8), ("≥ 65×", "≥ 110×")),
        ("one radius, 30 neighbours", [30], ("≥ 12×", "≥ 15×")),
    ]:
        radii = radii_holding(points, counts).tolist()
        peers = {
            "jakteristics": with_jakteristics(points, radii),
            "pgeof": with_pgeof(points, radii),
        }
        yield from rows(name, {"radii": radii}, targets, **peers)
    radii = radii_holding(points, np.geomspace(8, 8000, 8)).tolist()
    name, peer = "8 radii, 8 to 8,000 neighbours", with_jakteristics(points, radii, share=20)
    yield from rows(name, {"radii": radii}, ("≥ 100×", "≥ 160×"), jakteristics=peer)
    peer = with_pgeof_counts(points, COUNTS_3D)
    yield from rows("k = 8 to 128", {"neighbors": COUNTS_3D}, ("≥ 12×", "≥ 16×"), pgeof=peer)


def beside_plain(kind, points):
    radii = radii_holding(points, np.geomspace(8, 512, 8))
    plain = ours(points, radii=radii)[0]
    for name, options, target in [
        ("eigenvectors", {"vectors": True}, "≤ 1.5×"),
        ("estimate", {"estimate": True}, "≤ 8×"),
        ("biweight kernel", {"kernel": "biweight"}, "≤ 3×"),
    ]:
        seconds, description = ours(points, radii=radii, **options)
        yield Row(f"{kind}: {name}, over plain", f"{seconds / plain:.2f}×: {description}", target)

    floor, whole = floor_seconds(points, radii), ours(points, radii=radii, threads=1)[0]
    measured = f"{whole / floor:.1f}×: {whole / len(points) * 1e6:.2f} µs a point"
    measured += f" against {floor / len(points) * 1e6:.2f} µs"
    yield Row(f"{kind}: one core, over solving and writing alone", measured)


def with_avx2(points, **options):
    """What `ours` returns in a process that compiles for an older processor."""
    code = "from tests.benchmarks.spectra import json, np, ours, sys\n"
    code += f"print(json.dumps(ours(np.load(sys.argv[1]), **{options})))"
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "points.npy", points)
        return json.loads(on_older_processor(code, path))


def on_older_processor(code, *arguments):
    """What some code prints in a process that compiles for AVX2 alone."""
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi2,+popcnt"}
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | older, text=True)


def floor_seconds(points, radii):
    """The time to solve as many eigenproblems, and to write them to fresh memory in tree order."""
    method, frame, no_copies = Method(radii=radii), principal_frame(points), np.empty(0, np.int64)
    points = np.ascontiguousarray(points)
    tree = build_tree(points, frame, None, 1)
    balls = BallSettings(np.repeat(radii, 8).reshape(1, -1, 8), no_copies)
    moments = Engine(points, frame, tree, no_copies, 1).moments(tree, balls)[:128]

    def solve():
        out = allocate_results(len(points), 3, method)
        solver, skipped = Solver.allocate(3, 3, out), np.zeros(len(moments), np.int64)
        for start in range(0, len(tree.rows), len(moments)):
            rows = tree.rows[start : start + len(moments)]
            solve_moments(moments[: len(rows)], rows, skipped, True, solver, out)

    return timed(solve, 5)[0]


def spheres(n):
    for n_axes, target in {10: "≥ 12×", 32: "≥ 7×", 100: "≥ 4×"}.items():
        points = synthetic.sample(synthetic.sphere(4), n, ambient=n_axes, noise=0.01).points
        name, peer = f"{n:,} points of a noisy 4-sphere in {n_axes}-D", with_numpy(points, COUNTS)
        yield versus(name, ours(points, 2, neighbors=COUNTS), target, NumPy=peer)


def other_dimensions(n):
    yield from spheres(n)
    # As in an embedding, the variance falls slowly from axis to axis, so a tree rules little out.
    points = np.random.default_rng(0).standard_normal((4 * n, 100)) / np.arange(1, 101) ** 0.5
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    name, peer = f"{len(points):,} points that fill 100-D", with_numpy(points, COUNTS)
    yield versus(name, ours(points, 1, neighbors=COUNTS), "", NumPy=peer)
    for n_axes in (2, 3, 4, 5, 6, 7, 8, 32):
        points = synthetic.sample(synthetic.cube(2), n, ambient=n_axes, noise=0.002).points
        radii = ours(points, radii=radii_holding(points, COUNTS))[1]
        counts = ours(points, neighbors=COUNTS)[1]
        yield Row(f"a noisy square in {n_axes}-D", f"radii {radii}; counts {counts}")


def uneven_density(n, n_axes):
    even = synthetic.sample(synthetic.cube(2), n, ambient=n_axes, noise=0.1 / n**0.5).points
    radii = radii_holding(even, np.geomspace(8, 512, 8))
    ways = {
        "radii": {"radii": radii},
        "biweight": {"radii": radii, "kernel": "biweight"},
        "counts": {"neighbors": COUNTS_3D},
    }
    for name, factor in {"even": 1, "half copies": 0, "half a million times denser": 1e-3}.items():
        points = np.r_[even[: n // 2], even[0] + (even[n // 2 :] - even[0]) * factor]
        times = (f"{way} {ours(points, 2, **options)[1]}" for way, options in ways.items())
        yield Row(f"{n:,} shuffled points in {n_axes}-D, {name}", "; ".join(times))


def run(quick):
    for kind, points in scans(quick).items():
        yield from beside_peers(kind, points, with_older=not quick)
        yield from beside_plain(kind, points)
    n = 1000 if quick else 20_000
    yield from other_dimensions(n)
    for size, n_axes in [(10 * n, 3), (100 * n, 3), (2 * n, 10), (20 * n, 10)]:
        yield from uneven_density(size, n_axes)
