"""Memory and scaling of large runs. At full size it needs 60 GB free in the temporary folder."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import zarr

import msvd
from msvd import synthetic
from msvd_pipeline.config import make_settings
from msvd_pipeline.events import StageFinished
from msvd_pipeline.run.planning import plan
from tests.benchmarks.harness import Row
from tests.command import MSVD
from tests.pipeline.runs import compute
from tests.processes import (
    RADII,
    check,
    cost_of,
    radii_flag,
    run_msvd,
    warm_up,
    write_landscape,
)

COUNTS = "--neighbors=16,32,64,128,256"


def run(quick):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from scaling(folder, 10**5 if quick else 3 * 10**7)
        yield working_data(folder, 10**6 if quick else 10**7)
        yield high_dimension(folder, 2000 if quick else 200_000)
        yield from hard_clouds(folder, 30_000 if quick else 3_000_000)
        yield from crowds(folder, 10_000 if quick else 2_000_000)
        yield from planning(folder)


def checked_run(folder, points, *flags):
    """The cost of a run on `points.npy`, whose result is then checked and deleted."""
    cost = run_msvd(folder / "points.npy", folder / "out.zarr", *flags)
    check(folder / "out.zarr", points, n_centres=8)
    shutil.rmtree(folder / "out.zarr")
    return cost


def scaling(folder, n):
    flags = radii_flag(RADII[1::2]), "--memory=3GB"
    points = write_landscape(folder / "points.npy", n)
    warm_up(folder, points, *flags)
    one, two = (checked_run(folder, points, *flags, f"--workers={count}") for count in (1, 2))
    del points
    points = write_landscape(folder / "points.npy", 10 * n)
    large = checked_run(folder, points, *flags, "--workers=2")
    yield Row(f"{10 * n:,} shuffled points, 4 radii, --memory 3GB", str(large), "≤ 3 GB")
    ratio = f"{large.seconds / two.seconds:.1f}× as long ({two.seconds:.1f} s for {n:,})"
    yield Row("Ten times the points", ratio, "≤ 11×")
    speedup = f"{one.seconds / two.seconds:.2f}× as fast ({one.seconds:.1f} s with one)"
    yield Row(f"Two workers, {n:,} points", speedup, "≥ 1.8×")


def working_data(folder, n):
    """Working data are at their largest when a stage ends, and each stage's files go after that."""
    write_landscape(folder / "points.npy", n)
    scratch, output, shares = folder / "scratch", folder / "out.zarr", []
    for radii in (RADII[:1], RADII):
        sizes = []

        def measure(event, sizes=sizes):
            if isinstance(event, StageFinished):
                sizes.append(sum(file.stat().st_size for file in scratch.rglob("*")))

        compute(folder / "points.npy", output, None, measure, radii=radii, work_dir=scratch)
        shares.append(f"{max(sizes) / msvd.open_result(output).drop_vars('point').nbytes:.2f}×")
        shutil.rmtree(output)
    path = f"Working data of {n:,} points over the uncompressed result: 1 radius; 8"
    return Row(path, "; ".join(shares), "≤ 1×")


def high_dimension(folder, n):
    points = synthetic.sample(synthetic.sphere(4), n, ambient=100, noise=0.01).points
    np.save(folder / "points.npy", points)
    warm_up(folder, points[:300], COUNTS)
    cost = checked_run(folder, points, COUNTS, "--memory=3GB")
    return Row(f"{n:,} points in 100-D, 5 counts, --memory 3GB", str(cost), "≤ 3 GB")


def hard_clouds(folder, n):
    plain = np.array(write_landscape(folder / "plain.npy", n))
    middle, third = plain.mean(axis=0), n // 3
    uneven, heap, outliers = plain.copy(), plain.copy(), plain.copy()
    uneven[:third] = middle + (plain[:third] - middle) / 2000**0.5
    heap[:third] = plain[0]
    outliers[:: n // 7] *= np.geomspace(2, 1e6, len(outliers[:: n // 7]))[:, None]
    cases = {
        "density varying 1000-fold": (uneven, [radii_flag(RADII[:4]), COUNTS]),
        "a third of them duplicates": (heap, [radii_flag(), COUNTS]),
        "far outliers": (outliers, [radii_flag(), COUNTS]),
    }
    for name, (points, scales) in cases.items():
        np.save(folder / "points.npy", points)
        by_radius, by_count = (checked_run(folder, points, each, "--memory=1GB") for each in scales)
        measured = f"radii {by_radius}; counts {by_count}"
        yield Row(f"{n:,} points, {name}, --memory 1GB", measured, "≤ 1 GB")
    np.save(folder / "points.npy", plain)
    flags = radii_flag([n**0.5]), f"--sample={n // 300}", "--memory=1GB"
    cost = checked_run(folder, plain, *flags)
    yield Row(f"{n:,} points, balls as wide as the cloud, --memory 1GB", str(cost), "≤ 1 GB")


def crowds(folder, n):
    """Half of the points lie in one ball, which is more than a task can hold."""
    for name, shrink, scales in [("copies of one", 0, COUNTS), ("in one ball", 1e-4, radii_flag())]:
        costs = []
        for size in (n, 4 * n):
            points = np.array(write_landscape(folder / "points.npy", size))
            points[::2] = points[1] + (points[::2] - points[1]) * shrink
            np.save(folder / "points.npy", points)
            costs.append(checked_run(folder, points, scales, "--memory=700MB"))
        measured = f"{costs[1].seconds / costs[0].seconds:.1f}× as long as {n:,} ({costs[1]})"
        yield Row(f"{4 * n:,} points, half of them {name}, --memory 700MB", measured, "near 4×")


def planning(folder):
    for power in (8, 9, 10):
        path = folder / f"{power}.zarr"
        zarr.create_array(path, shape=(10**power, 3), chunks=(10**6, 3), dtype="f8")
        cost = cost_of(MSVD, "plan", path, radii_flag(), "--memory=16GB", "--workers=8")
        sized = plan(make_settings(input=path, radii=RADII, memory="16GB", workers=8))
        counts = f"{sized.tasks:,} tasks, {sized.objects:,} objects, {sized.requests:,} requests"
        yield Row(f"Planning 10^{power} points", f"{counts}; {cost}", "near linear, < 1 GB")
