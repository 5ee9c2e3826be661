"""Segments of a large cloud in little memory. At full size it takes about a quarter of an hour."""

import tempfile
from pathlib import Path

import msvd
from tests.benchmarks.harness import Row
from tests.processes import run_msvd, warm_up, write_landscape

FLAGS = "--segment", "--memory=2GB"


def run(quick):
    n, costs = 20_000 if quick else 2_000_000, []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for size in n, 10 * n:
            points = write_landscape(folder / "points.npy", size)
            warm_up(folder, points, *FLAGS)
            costs.append(run_msvd(folder / "points.npy", folder / f"{size}.zarr", *FLAGS))
            whole = float((msvd.open_result(folder / f"{size}.zarr").segment == 0).mean())
            measured = f"{costs[-1]}; {whole:.2%} in one segment"
            yield Row(
                f"Segments of {size:,} shuffled points on hills, --memory 2GB", measured, "≤ 2 GB"
            )
    yield Row(
        "Ten times the points", f"{costs[1].seconds / costs[0].seconds:.1f}× as long", "≤ 12×"
    )
