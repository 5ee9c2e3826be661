"""`msvd.spectra` beside its fastest peers, all on every core, with index building included."""

import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jakteristics
import laspy
import numpy as np
import pgeof
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

import msvd
from msvd import synthetic
from msvd.kernels.engine import Engine
from msvd.kernels.parallel import available_cores
from msvd.kernels.spectra import Solver, solve_moments
from msvd.kernels.tree import build_tree, principal_frame
from msvd.kernels.workers import Balls
from msvd.method import Method
from msvd.outputs import allocate_results
from msvd_pipeline.demo import write_scene
from tests.benchmarks.harness import Row, timed
from tests.reference import assert_exact
from tests.support import DATA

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
        return {kind: msvd.read(DATA / name).position.values for kind, name in SCANS.items()}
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


def with_jakteristics(points, radii, share=1):
    """Seconds for one tree and a pass per radius, over runs of one in `share` centres."""
    building, tree = timed(lambda: jakteristics.cKDTree(points))
    centres = points[np.arange(len(points)) // 200 % share == 0]
    options = {"kdtree": tree, "feature_names": ["eigenvalue1", "eigenvalue2", "eigenvalue3"]}
    passes = timed(lambda: [jakteristics.compute_features(centres, r, **options) for r in radii])[0]
    return building + passes * len(points) / len(centres)


def with_pgeof(points, radii):
    local, wanted = np.float32(points - points.mean(axis=0)), [pgeof.EFeatureID.Planarity]
    return timed(
        lambda: [pgeof.compute_features_selected(local, r, 50_000, wanted) for r in radii]
    )[0]


def with_pgeof_counts(points):
    local, k = np.float32(points - points.mean(axis=0)), COUNTS_3D[-1]
    starts = np.arange(len(points) + 1, dtype=np.uint32) * k

    def compute():
        neighbors = pgeof.knn_search(local, local, k)[0].ravel()
        return pgeof.compute_features_multiscale(local, neighbors, starts, COUNTS_3D)

    return timed(compute, 2)[0]


def with_numpy(points):
    """scikit-learn's search, then batched `eigvalsh` of the smaller Gram matrix, on threads."""

    def solve(batch):
        gathered = points[batch]
        for k in COUNTS:
            y = gathered[:, :k] - gathered[:, :k].mean(axis=1, keepdims=True)
            np.linalg.eigvalsh(y @ y.mT if k < points.shape[1] else y.mT @ y)

    def compute():
        search = NearestNeighbors(n_neighbors=COUNTS[-1], n_jobs=-1).fit(points)
        neighbors = search.kneighbors(points, return_distance=False)
        with threadpool_limits(1), ThreadPoolExecutor(available_cores()) as pool:
            list(pool.map(solve, np.array_split(neighbors, len(points) // 128)))

    return timed(compute)[0]


def versus(path, measured, target, **peers):
    seconds, description = measured
    others = ", ".join(f"{name} {time:.3g} s" for name, time in peers.items())
    ratio = min(peers.values()) / seconds
    return Row(path, f"**{ratio:.1f}×**: {seconds:.3g} s, {description}; {others}", target)


def beside_peers(kind, points):
    ladders = [
        ("8 radii, 8 to 512 neighbours", np.geomspace(8, 512, 8), "≥ 50×"),
        ("one radius, 30 neighbours", [30], "≥ 8×"),
    ]
    for name, counts, target in ladders:
        radii = radii_holding(points, counts)
        peers = {
            "jakteristics": with_jakteristics(points, radii),
            "pgeof": with_pgeof(points, radii),
        }
        yield versus(f"{kind}: {name}", ours(points, radii=radii), target, **peers)
    radii = radii_holding(points, np.geomspace(8, 8000, 8))
    peer = with_jakteristics(points, radii, share=20)
    name = f"{kind}: 8 radii, 8 to 8,000 neighbours"
    yield versus(name, ours(points, radii=radii), "≥ 100×", jakteristics=peer)
    measured = ours(points, neighbors=COUNTS_3D)
    yield versus(f"{kind}: k = 8 to 128", measured, "≥ 8×", pgeof=with_pgeof_counts(points))


def beside_plain(points):
    radii = radii_holding(points, np.geomspace(8, 512, 8))
    plain = ours(points, radii=radii)[0]
    for name, options, target in [
        ("eigenvectors", {"vectors": True}, "≤ 1.5×"),
        ("estimate", {"estimate": True}, "≤ 2×"),
        ("biweight kernel", {"kernel": "biweight"}, "≤ 3×"),
    ]:
        seconds, description = ours(points, radii=radii, **options)
        yield Row(
            f"3-D, {name}, over the plain run", f"{seconds / plain:.2f}×: {description}", target
        )

    floor, whole = floor_seconds(points, radii), ours(points, radii=radii, threads=1)[0]
    measured = f"{whole / floor:.1f}×: {whole / len(points) * 1e6:.2f} µs a point"
    measured += f" against {floor / len(points) * 1e6:.2f} µs"
    yield Row("3-D on one core, over solving and writing alone", measured)


def floor_seconds(points, radii):
    """The time to solve as many eigenproblems, and to write them to fresh memory in tree order."""
    method, frame, no_copies = Method(radii=radii), principal_frame(points), np.empty(0, np.int64)
    points = np.ascontiguousarray(points)
    tree = build_tree(points, frame, None, 1)
    balls = Balls(np.repeat(radii, 8).reshape(1, -1, 8), no_copies)
    moments = Engine(points, frame, tree, no_copies, 1).moments(tree, balls)[:128]

    def solve():
        out = allocate_results(len(points), 3, method)
        solver, skipped = Solver.allocate(3, 3, out), np.zeros(len(moments), np.int64)
        for start in range(0, len(tree.rows), len(moments)):
            rows = tree.rows[start : start + len(moments)]
            solve_moments(moments[: len(rows)], rows, skipped, True, solver, out)

    return timed(solve, 5)[0]


def other_clouds(n):
    for n_axes in (2, 3, 4, 5, 8, 32):
        points = synthetic.sample(synthetic.cube(2), n, ambient=n_axes, noise=0.002).points
        radii = ours(points, radii=radii_holding(points, COUNTS))[1]
        counts = ours(points, neighbors=COUNTS)[1]
        yield Row(
            f"a noisy square in {n_axes}-D, 16 to 256 neighbours", f"radii {radii}; counts {counts}"
        )
    rng = np.random.default_rng(0)
    for size in (10 * n, 100 * n):
        even = rng.random((size, 3)) * [1, 1, 0.001]
        radii = radii_holding(even, np.geomspace(8, 512, 8))
        for name, factor in {
            "even": 1,
            "half of them copies": 0,
            "half a million times denser": 1e-3,
        }.items():
            points = np.r_[even[: size // 2], 0.5 + (even[size // 2 :] - 0.5) * factor]
            measured = f"radii {ours(points, 2, radii=radii)[1]}"
            measured += f"; counts {ours(points, 2, neighbors=COUNTS_3D)[1]}"
            yield Row(f"{size:,} shuffled points, {name}", measured)


def run(quick):
    clouds = scans(quick)
    for kind, points in clouds.items():
        yield from beside_peers(kind, points)
    yield from beside_plain(next(iter(clouds.values())))
    n = 1000 if quick else 20_000
    for n_axes, target in {10: "≥ 8×", 32: "≥ 4×", 100: "≥ 2.5×"}.items():
        points = synthetic.sample(synthetic.sphere(4), n, ambient=n_axes, noise=0.01).points
        name = f"{n:,} points of a noisy 4-sphere in {n_axes}-D, k = 16 to 256"
        yield versus(name, ours(points, 2, neighbors=COUNTS), target, NumPy=with_numpy(points))
    yield from other_clouds(n)
