"""Small runs of the pipeline, and ways to compare and disturb them."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from msvd_pipeline import store
from msvd_pipeline.config import make_settings
from msvd_pipeline.events import StageStarted, TaskFinished, ignore
from msvd_pipeline.run import driver, resuming
from msvd_pipeline.run.recipe import CLOUD
from msvd_pipeline.run.sizing.sizes import choose_sizes


def terrain(n, seed=0):
    """Shuffled points of a rough square of side 10."""
    random = np.random.default_rng(seed)
    points = random.random((n, 3)) * 10
    points[:, 2] = np.sin(points[:, 0]) + random.normal(0, 0.02, n)
    return points


def compute(source, output, client=None, on_event=None, **options):
    settings = make_settings(input=source, output=output, **options)
    return driver.update(settings, client=client, on_event=on_event or ignore)


def ingest(source, output, **options):
    return driver.update(make_settings(input=source, output=output, **options), CLOUD)


def inspect(source, output, **options):
    return resuming.inspect(make_settings(input=source, output=output, **options))


def tiled(points, folder, **options):
    """The loaded result of a run into a new store in `folder`."""
    output = folder / f"{len(list(folder.iterdir()))}.zarr"
    compute(points, output, **options)
    return store.open_result(output).load()


def use_small_parts(monkeypatch, rows=32):
    """Have a small run read and write in many tasks, as a large one does."""
    small = {"part_rows": rows + rows // 4, "chunk_rows": rows // 2, "block_rows": rows}
    monkeypatch.setattr(resuming, "choose_sizes", lambda *a: replace(choose_sizes(*a), **small))


def assert_same_bits(path, expected):
    got, want = (store.open_result(each).load() for each in (path, expected))
    xr.testing.assert_equal(got, want)
    for name in want.data_vars:
        assert got[name].values.tobytes() == want[name].values.tobytes()
    assert store.verify(path) == []


class Stop(Exception):
    pass


def stop_in(stage, source, output, **options):
    """Run until the first task of a stage has finished, and return the events so far."""
    events = []

    def listener(event):
        events.append(event)
        if isinstance(event, TaskFinished) and event.stage == stage:
            raise Stop

    with pytest.raises(Stop):
        compute(source, output, on_event=listener, **options)
    return events


def tasks_left(events):
    """How many tasks each stage had to do when it started."""
    return {e.stage: e.total - e.done for e in events if isinstance(e, StageStarted)}
