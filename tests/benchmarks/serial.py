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

import dask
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
# These timers cost the same for any number of tasks, and would hide what the tasks cost.
QUIET = {
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.scheduler.work-stealing-interval": "10s",
    "distributed.worker.profile.enabled": False,
}


def run(quick):
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": f"{LOOPBACK}:0"}
    with tempfile.TemporaryDirectory() as name, dask.config.set(QUIET), Client(**options) as client:
        yield dask_task(client, 50 if quick else 1000)
        sizes = 2, 4, 20 if quick else 250  # the first only warms up
        _, few, many = (np.array(model_run(client, Path(name, str(n)), n)) for n in sizes)
        seconds, n_tasks = many - few
        yield Row(
            f"Each of {n_tasks:,.0f} more tasks of a run", f"{seconds / n_tasks * 1e3:.2f} ms"
        )
    yield section(500 if quick else 24_000)
    sample = np.random.default_rng(0).random((40_000 if quick else 72_192 * 64, 3))
    seconds = processor_time(lambda: choose_cuts(sample, np.arange(len(sample)), len(sample) // 64))
    yield Row(f"Cutting {len(sample) // 64:,} tiles", f"{seconds:.1f} s")


def processor_time(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def dask_task(client, n):
    """The tasks end one by one, so no two share a message."""
    executor = executors.ClusterExecutor(client)
    seconds = processor_time(lambda: executors.gather(executor, "nap", time.sleep, [0.005] * n))
    return Row("A Dask task", f"{seconds / n * 1e3:.2f} ms")


def model_run(client, folder, n_tiles):
    """The seconds and tasks of a run whose tiny tasks have a huge one's sections and chunks."""
    folder.mkdir()
    write_landscape(folder / "in.npy", n_tiles * ROWS)
    small = {"part_rows": ROWS, "tile_points": ROWS, "block_rows": ROWS, "chunk_rows": ROWS // 8}
    events, paths = [], (folder / "in.npy", folder / "out.zarr")
    with (
        patch.object(resuming, "choose_sizes", lambda *a: replace(choose_sizes(*a), **small)),
        patch.object(executors, "in_batches", lambda n, _: iter(spans(n, 62))),
    ):
        seconds = processor_time(lambda: compute(*paths, client, events.append, radii=RADII))
    return seconds, sum(tasks_left(events).values())


def section(n_files):
    """From receipts to the items of the next stage, pickled for its tasks."""
    keys = list(range(220))
    receipt = json.dumps(
        KeyedFile("0", [("position", "<f8", [3])], keys, [9000] * 220, [10**6] * 220)
    )

    def regroup():
        files = [KeyedFile(*json.loads(receipt)) for _ in range(n_files)]
        for sections in by_key(Folder(""), files).sections.values():
            for batch in sections.packed(220 * 9000):
                pickle.dumps(batch)

    n = n_files * len(keys)
    return Row(
        f"A section of a shuffle, among {n:,}", f"{processor_time(regroup) / n * 1e6:.2f} µs"
    )
