"""What only the client and the scheduler can do, which more workers do not shorten.

Both are threads of this process here, so its processor time is their sum.
"""

import json
import pickle
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from distributed import Client

from msvd.interface import spans
from msvd_pipeline.run import executors, resuming
from msvd_pipeline.run.sizing.sizes import choose_sizes
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles.cuts import choose_cuts
from msvd_pipeline.tiles.workfiles import KeyedFile, by_key
from tests.benchmarks.harness import Row
from tests.pipeline.runs import compute, tasks_left
from tests.processes import RADII, write_landscape
from tests.servers import LOOPBACK

ROWS = 512


def run(quick):
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": f"{LOOPBACK}:0"}
    with tempfile.TemporaryDirectory() as name, Client(**options) as client:
        idle = processor_time(lambda: time.sleep(3)) / 3
        yield dask_task(client, 50 if quick else 1000, idle)
        model_run(client, Path(name, "warm"), 4, idle)
        yield model_run(client, Path(name, "model"), 20 if quick else 250, idle)
    yield section(500 if quick else 24_000)
    sample = np.random.default_rng(0).random((40_000 if quick else 72_192 * 64, 3))
    seconds = processor_time(lambda: choose_cuts(sample, np.arange(len(sample)), len(sample) // 64))
    yield Row(f"Cutting {len(sample) // 64:,} tiles", f"{seconds:.1f} s")


def processor_time(function, idle=0):
    """Less the share that an `idle` cluster takes."""
    wall, used = time.perf_counter(), time.process_time()
    function()
    return time.process_time() - used - idle * (time.perf_counter() - wall)


def dask_task(client, n, idle):
    """The tasks end one by one, so no two share a message."""
    executor = executors.ClusterExecutor(client)
    seconds = processor_time(
        lambda: executors.gather(executor, "nap", time.sleep, [0.005] * n), idle
    )
    return Row("A Dask task", f"{seconds / n * 1e3:.2f} ms")


def model_run(client, folder, n_tiles, idle):
    """A real run of tiny tasks, each with about as many sections and chunks as in a huge run."""
    folder.mkdir()
    write_landscape(folder / "in.npy", n_tiles * ROWS)
    small = {"part_rows": ROWS, "tile_points": ROWS, "block_rows": ROWS, "chunk_rows": ROWS // 8}
    events, paths = [], (folder / "in.npy", folder / "out.zarr")
    with (
        patch.object(resuming, "choose_sizes", lambda *a: replace(choose_sizes(*a), **small)),
        patch.object(executors, "in_batches", lambda n, _: iter(spans(n, 62))),
    ):
        seconds = processor_time(lambda: compute(*paths, client, events.append, radii=RADII), idle)
    n_tasks = sum(tasks_left(events).values())
    return Row(f"A task in a batch, in a run of {n_tasks:,}", f"{seconds / n_tasks * 1e3:.2f} ms")


def section(n_files):
    """From receipts to the items of the next stage, as the scheduler passes them on."""
    keys = list(range(220))
    receipt = json.dumps(
        KeyedFile("0", [("position", "<f8", [3])], keys, [9000] * 220, [10**6] * 220)
    )

    def regroup():
        files = [KeyedFile(*json.loads(receipt)) for _ in range(n_files)]
        for sections in by_key(Folder(""), files).sections.values():
            for batch in sections.packed(220 * 9000):
                pickle.dumps(pickle.loads(pickle.dumps(batch)))

    n = n_files * len(keys)
    return Row(
        f"A section of a shuffle, among {n:,}", f"{processor_time(regroup) / n * 1e6:.2f} µs"
    )
