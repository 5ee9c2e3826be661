"""Clouds in hundreds of axes. For one row: python -m tests.benchmarks.embeddings ROW [--quick]

MSVD_SENTENCES may name a .npy file of real sentence embeddings, which are then measured too. At
full size, the row `million` needs 30 GB free in the temporary folder.
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import msvd
from tests.benchmarks.harness import Row, timed
from tests.benchmarks.peers import with_faiss
from tests.benchmarks.spectra import on_older_processor
from tests.embeddings import clustered
from tests.processes import run_msvd
from tests.reference import assert_exact

COUNTS = [16, 32, 64, 128]
RECALL = 0.95
# The peer's cost for a centre does not change, so it is timed on about this many.
PEER_CENTRES = 4000


def clouds(n_points, n_axes):
    yield f"{n_points:,} × {n_axes}, clustered", clustered(n_points, n_axes)
    if path := os.environ.get("MSVD_SENTENCES"):
        points = np.load(path)[:n_points].astype(np.float32)
        yield f"{len(points):,} × {points.shape[1]}, sentences", points


def ours(points, **options):
    msvd.spectra(points[:600], neighbors=COUNTS, **options)
    return timed(lambda: msvd.spectra(points, neighbors=COUNTS, **options))


def peer(points, recall=None):
    return with_faiss(points, COUNTS, recall, share=max(len(points) // PEER_CENTRES, 1))


def exact(quick):
    for name, points in clouds(2000 if quick else 40_000, 768):
        (seconds, ds), other = ours(points), peer(points)[0]
        assert_exact(ds, points, rows=[0, len(points) // 2])
        measured = f"**{other / seconds:.1f}×**: {seconds:.1f} s; faiss and NumPy {other:.1f} s"
        yield Row(f"Exact, {name}", measured, "≥ 2×")


def approximate(quick):
    for name, points in clouds(15_000 if quick else 200_000, 384):
        (seconds, ds), (other, found) = ours(points, recall=RECALL), peer(points, RECALL)
        measured = f"**{other / seconds:.1f}×**: {seconds:.1f} s at {ds.measured_recall:.3f}; "
        measured += f"HNSW and NumPy {other:.1f} s at {found:.3f}"
        yield Row(f"recall={RECALL}, {name}", measured, "≥ 2×")


def agreement(quick):
    for name, points in clouds(15_000 if quick else 200_000, 384):
        options = {"neighbors": COUNTS, "estimate": True, "at": points[: 20 if quick else 300]}
        found, true = (msvd.spectra(points, recall=each, **options) for each in (RECALL, None))
        same = np.isclose(found.dimension, true.dimension, equal_nan=True).mean()
        measured = f"{same:.1%} of points, at a recall of {found.measured_recall:.3f}"
        yield Row(f"The same dimension as exact, {name}", measured, "≥ 95%")


def avx2(quick):
    code = "import json\nfrom tests.benchmarks.spectra import spheres\n"
    code += f"print(json.dumps(list(spheres({1000 if quick else 20_000}))))"
    for path, *rest in json.loads(on_older_processor(code)):
        yield Row(f"AVX2 alone, {path}", *rest)


def run_on(points, *flags):
    """The cost of `msvd run`, and the recall that it measured."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder) / "points.npy", Path(folder) / "out.zarr"
        for part in (points[:2000], points):  # the first run compiles
            shutil.rmtree(output, ignore_errors=True)
            np.save(source, part)
            cost = run_msvd(source, output, f"--neighbors={','.join(map(str, COUNTS))}", *flags)
        return cost, msvd.open_result(output).attrs.get("measured_recall")


def tiles(quick):
    for name, points in clouds(2000 if quick else 20_000, 768):
        seconds, cost = ours(points)[0], run_on(points, "--memory=700MB")[0]
        measured = f"{cost.seconds / seconds:.1f}× as long: {cost}; in memory {seconds:.1f} s"
        yield Row(f"msvd run --memory 700MB, {name}", measured, "≤ 2×")


def sample(quick):
    n_points, n_centres = (3000, 10) if quick else (100_000, 200)
    points = clustered(n_points, 768)
    name = f"{n_centres} of {n_points:,} × 768 with estimate"
    seconds = ours(points, at=points[:: n_points // n_centres], estimate=True)[0]
    yield Row(f"{name}, in memory", f"{seconds:.1f} s")
    for memory in ("8GB", "700MB"):
        cost = run_on(points, f"--sample={n_centres}", "--estimate", f"--memory={memory}")[0]
        yield Row(f"{name}, msvd run --memory {memory}", str(cost))


def million(quick):
    n, flags = 3000 if quick else 100_000, ["--memory=4GB", f"--recall={RECALL}"]
    (small, first), (large, second) = (run_on(clustered(m, 384), *flags) for m in (n, 10 * n))
    measured = f"{large.seconds / small.seconds:.1f}× as long: {large} at {second:.3f}; "
    measured += f"{small} at {first:.3f}"
    yield Row(f"{10 * n:,} × 384 over {n:,}, {' '.join(flags)}", measured, "≤ 14×")


ROWS = {row.__name__: row for row in (exact, approximate, agreement, avx2, tiles, sample, million)}


def run(quick):
    for row in ROWS.values():
        yield from row(quick)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.embeddings")
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("--quick", action="store_true", help="small inputs, to see that it runs")
    arguments = parser.parse_args()
    for line in ROWS[arguments.row](arguments.quick):
        print(f"| {' | '.join(line)} |", flush=True)
