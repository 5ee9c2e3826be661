"""Surveys of many files: on a disk, and on an S3 server that is slow to answer."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np

from msvd_pipeline.storage.folder import Folder
from tests.benchmarks.harness import Row
from tests.command import MSVD
from tests.processes import cost_of, radii_flag, run_msvd, warm_up, write_landscape
from tests.servers import Relay, S3Server

DELAY = 0.03
EACH = "--each", radii_flag()


def run(quick):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        warm_up(folder, write_landscape(folder / "plain.npy", 3000), radii_flag())
        yield small_files(folder / "small", *((7, 40_000) if quick else (70, 4_000_000)))
        yield from seamless(folder / "seamless", *((6, 100_000) if quick else (20, 40_000_000)))
        if shutil.which("weed"):
            yield from slow_store(folder / "s3", *((10, 20) if quick else (200, 2000)))


def write_tiles(folder, side, n, suffix=".laz", seed=0, only=None):
    """A landscape of `n` points, one to the square unit, as `side` by `side` files."""
    folder.mkdir(parents=True, exist_ok=True)
    width, clouds = n**0.5 / side, []
    for column, row in [only] if only else np.ndindex(side, side):
        random = np.random.default_rng([column, row, seed])
        x, y = (random.random((2, n // side**2)) + np.array([[column], [row]])) * width
        z = 5 * np.sin(x / 30) * np.cos(y / 40) + random.normal(0, 0.03, len(x))
        clouds.append(np.c_[x + 5e5, y + 5e6, z])
        save(folder / f"{column}_{row}{suffix}", clouds[-1])
    return np.vstack(clouds)


def save(path, points):
    if path.suffix == ".npy":
        np.save(path, points)
        return
    las = laspy.LasData(laspy.LasHeader(point_format=0))
    las.header.offsets = [5e5, 5e6, 0]
    las.xyz = points
    las.write(path)


def small_files(folder, side, n):
    ratios = []
    for suffix in (".npy", ".las", ".laz"):
        save(folder.with_suffix(suffix), write_tiles(folder / suffix[1:], side, n, suffix))
        many, one = (
            run_msvd(source, folder / f"{source.name}.zarr", radii_flag()).seconds
            for source in (folder / suffix[1:], folder.with_suffix(suffix))
        )
        ratios.append(f"{suffix} {many / one:.1f}× ({many:.1f} s)")
    shutil.rmtree(folder)
    return Row(f"{n:,} points in {side**2:,} files, over one file", "; ".join(ratios), "≤ 2×")


def seamless(folder, side, n):
    write_tiles(folder / "in", side, n)
    whole = run_msvd(folder / "in", folder / "whole.zarr", radii_flag()).seconds
    shutil.rmtree(folder / "whole.zarr")
    job = folder / "in", folder / "out/{stem}.zarr", *EACH, "--seamless"
    first = run_msvd(*job).seconds
    yield Row(
        f"First seamless run, {n:,} points in {side**2} files, over one cloud",
        f"{first / whole:.2f}× ({first:.0f} s)",
        "≤ 1.5×",
    )
    write_tiles(folder / "in", side, n, seed=1, only=(side // 2, side // 2))
    os.sync()  # or replacing a result waits until the disk has the first run's gigabytes too
    before = time.time()
    again = run_msvd(*job).seconds
    count = sum(root.stat().st_mtime > before for root in folder.glob("out/*/zarr.json"))
    measured = f"{count} files computed, in {again / first:.1%} of that time ({again:.1f} s)"
    yield Row("One tile flown again", measured, "9; ≤ 5%")
    shutil.rmtree(folder)


def slow_store(folder, n_whole, n_each):
    folder.mkdir()
    server = S3Server(folder)
    os.environ.update(server.environment)
    server.start()
    try:
        side = int(np.ceil(n_each**0.5))
        write_tiles(folder / "in", side, side**2 * 1000)
        files = sorted((folder / "in").iterdir())
        for name, count in (("whole", n_whole), ("each", n_each)):
            uploads = {file.name: [file.read_bytes()] for file in files[:count]}
            Folder(f"{server.url}/{name}").write_many(uploads)
        relay = Relay(server.port, DELAY)
        relay.start()
        slowly = "env", f"AWS_ENDPOINT_URL={relay.url}", MSVD, "run", radii_flag()
        cost = cost_of(*slowly, f"{server.url}/whole/*.laz", "-o", f"{server.url}/whole.zarr")
        yield Row(f"{n_whole} files as one cloud, 30 ms a request", str(cost), "≤ 20 s")
        for flags in (["--each"], ["--each", "--seamless"]):
            name, source = flags[-1].lstrip("-"), f"{server.url}/each/*.laz"
            output = f"{server.url}/out-{name}/{{stem}}.zarr"
            first = run_msvd(source, output, radii_flag(), *flags).seconds
            yield Row(f"First `{name}` run on S3, no delay", f"{first / n_each:.2f} s a file")
            cost = cost_of(*slowly, source, "-o", output, *flags)
            yield Row(f"Nothing to do for {n_each:,} files, `{name}`", str(cost), "≤ 30 s")
    finally:
        server.kill()
