"""Running again: nothing finished is redone, and nothing stale passes as current."""

import errno
import shutil
from collections import Counter

import dask.array as da
import numpy as np
import pytest
import zarr

from msvd.errors import InputError
from msvd_pipeline import store
from msvd_pipeline.events import Notice, StageStarted, TaskFinished
from msvd_pipeline.run import tasks
from msvd_pipeline.storage import folder, retries
from msvd_pipeline.tiles import shuffle
from tests.command import tree
from tests.pipeline.runs import (
    assert_same_bits,
    compute,
    inspect,
    stop_in,
    tasks_left,
    terrain,
    use_small_parts,
)
from tests.reference import assert_exact

OPTIONS = {"neighbors": [4, 12], "dtype": "float64", "tile_points": 100}


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "in.npy", terrain(500))
    return tmp_path / "in.npy"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def notices(events):
    return " ".join(event.message for event in events if isinstance(event, Notice))


def status(source, output, **options):
    return inspect(source, output, **options).status


@pytest.mark.parametrize(
    ("stage", "extra"),
    [
        ("sample", {"sample": 200}),
        ("tile-centres", {"at": terrain(300, 1)}),
        ("compute", {"order": "spatial"}),
        ("write", {"estimate": True}),
    ],
)
def test_a_resumed_run_gives_the_same_bits_with_other_workers(source, output, stage, extra):
    whole, options, events = output.with_name("whole.zarr"), OPTIONS | extra, []
    compute(source, whole, **options)
    stop_in(stage, source, output, **options)
    assert inspect(source, output, **options).resumable
    compute(source, output, None, events.append, workers=3, **options)
    assert tasks_left(events)["read"] == 0
    assert_same_bits(output, whole)


def test_a_run_resumes_with_less_memory(source, output):
    np.save(source, terrain(200_000))
    options = {"radii": [0.02], "tile_points": 20_000, "sample": 300}
    stop_in("compute", source, output, **options)
    assert compute(source, output, memory="540MB", **options).record["resumed"]


def test_working_data_go_where_asked_and_are_removed(source, output, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    (scratch / "mine").touch()
    stop_in("compute", source, output, work_dir=scratch, **OPTIONS)
    assert list(tmp_path.rglob("*.bin")) == list(scratch.rglob("*.bin")) != []
    assert compute(source, output, work_dir=scratch, **OPTIONS).record["resumed"]
    assert {path.name for path in tmp_path.iterdir()} == {"in.npy", "out.zarr", "scratch"}
    assert list(scratch.iterdir()) == [scratch / "mine"]


@pytest.mark.parametrize("stage", ["compute", "write"])
def test_a_resumed_run_never_mixes_inputs_or_settings(source, output, stage):
    stop_in(stage, source, output, **OPTIONS)
    np.save(source, terrain(500, 1))
    events = []
    compute(source, output, None, events.append, **OPTIONS | {"kernel": "biweight"})
    assert "kernel was" in notices(events)
    assert "in.npy has changed" in notices(events)
    assert_exact(store.open_result(output), terrain(500, 1), kernel="biweight")


def spoil(file, damage):
    data = file.read_bytes()
    middle = len(data) // 2
    flipped = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
    file.write_bytes(flipped if damage == "flip" else data[:9])
    if damage == "delete":
        file.unlink()


def tasks_done(events):
    return Counter(event.stage for event in events if isinstance(event, TaskFinished))


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
@pytest.mark.parametrize(
    ("stop", "file", "again"),
    [
        ("cut", "read/0", {"read": 1}),
        ("summarise", "compute/2", {"compute": 1}),
        ("write", "store/eigenvalues/c/0/0/0", {"write": 1}),
    ],
)
def test_damaged_working_data_cost_the_task_that_wrote_them(
    source, output, tmp_path, damage, stop, file, again
):
    compute(source, whole := tmp_path / "whole.zarr", **OPTIONS)
    before = stop_in(stop, source, output, workers=1, **OPTIONS)
    spoil(next(tmp_path.glob(f"*.msvd-work/*/{file}")), damage)
    events = []
    compute(source, output, None, events.append, **OPTIONS)
    done = tasks_done(before + events)
    once = {"read": 1, "cut": 1, "sort": 1, "tile": 5, "compute": 5, "summarise": 1, "write": 1}
    assert {stage: done[stage] - n for stage, n in once.items() if done[stage] != n} == again
    assert_same_bits(output, whole)


def test_a_damaged_tile_is_made_again_from_data_that_were_deleted(source, output, tmp_path):
    stop_in("choose-radii", source, output, tile_points=100)
    spoil(next(tmp_path.glob("*.msvd-work/*/tile/2.bin")), "truncate")
    events = []
    compute(source, output, None, events.append, tile_points=100)
    assert [tasks_done(events)[stage] for stage in ("read", "sort", "tile")] == [0, 1, 1]
    assert_exact(store.open_result(output), terrain(500))


@pytest.mark.parametrize(
    ("stop", "file"),
    [
        ("compute", "store/position/c/3/0"),
        ("tile", "sort-1/*"),
        ("reorder-1.2", "reorder-1/1-0"),
    ],
)
def test_data_that_were_deleted_early_are_made_again(source, output, monkeypatch, stop, file):
    use_small_parts(monkeypatch, 64)
    monkeypatch.setattr(shuffle, "FAN_OUT", 3)
    monkeypatch.setattr(tasks, "_FILES_PER_DELETION", 1)
    monkeypatch.setattr(tasks, "_RECEIPTS_PER_TASK", 2)
    compute(source, whole := output.with_name("whole.zarr"), **OPTIONS)
    stop_in(stop, source, output, workers=1, **OPTIONS)
    [attempt] = output.parent.glob("*.msvd-work/*")
    assert not (attempt / "read").exists()
    assert [spoil(each, "flip") for each in attempt.glob(file)]
    assert compute(source, output, **OPTIONS).record["resumed"]
    assert_same_bits(output, whole)


def test_a_half_written_store_that_was_deleted_is_written_in_full(source, output, tmp_path):
    stop_in("write", source, output, **OPTIONS)
    shutil.rmtree(next(tmp_path.glob("*.msvd-work/*/store")))
    compute(source, output, **OPTIONS)
    assert store.verify(output) == []


def test_an_up_to_date_result_is_left_alone(source, output, tmp_path):
    assert status(source, output) == "absent"
    first, before = compute(source, output), tree(tmp_path)
    assert status(source, output) == "current"
    for options in [{}, {"overwrite": True, "workers": 1}, {"radii": first.record["scales"]}]:
        events = []
        again = compute(source, output, None, events.append, **options)
        assert (again.computed, again.record, events) == (False, first.record, [])
    assert tree(tmp_path) == before
    assert store.describe(output) == first.record


def test_a_change_is_named(source, output, tmp_path):
    other = tmp_path / "other.npy"
    np.save(other, terrain(20))
    compute(source, output, radii=[1, 2])
    for given, options, message in [
        (source, {"radii": [1, 3]}, "radii was 1.0,2.0 and is now 1.0,3.0"),
        (source, {"radii": None}, "radii was 1.0,2.0 and is now not set"),
        (source, {"where": "z > 0"}, "where was not set"),
        (source, {"at": other}, "other.npy is new"),
        ([source, other], {}, "other.npy is new"),
        (other, {}, "in.npy is no longer"),
    ]:
        assert status(given, output, **{"radii": [1, 2]} | options) == "changed"
        with pytest.raises(InputError, match=f"{message}.*--overwrite"):
            compute(given, output, **{"radii": [1, 2]} | options)


def test_a_change_behind_a_lazy_array_is_noticed(output, tmp_path):
    array = zarr.create_array(tmp_path / "in.zarr", data=terrain(200), chunks=(50, 3))
    compute(da.from_zarr(array), output, radii=[1])
    assert not compute(da.from_zarr(array), output, radii=[1]).computed
    array[120] = 0
    with pytest.raises(InputError, match="the array has changed"):
        compute(da.from_zarr(array), output, radii=[1])


def test_an_input_that_changes_while_it_is_read_is_refused(source, output):
    def replace_input(event):
        if event == StageStarted("read", 1):
            np.save(source, terrain(500, 1))

    with pytest.raises(InputError, match="While it was read"):
        compute(source, output, None, replace_input)


def test_a_file_that_arrives_during_a_run_waits_for_the_next(source, output, tmp_path):
    def arrive(event):
        np.save(tmp_path / "late.npy", terrain(20))

    assert compute(tmp_path / "*.npy", output, None, arrive).record["n_rows"] == 500
    assert status(tmp_path / "*.npy", output) == "changed"


def test_storage_errors_are_retried_for_a_while(source, output, monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0, 0, 0))
    replace, failures = folder._replace, [OSError(errno.EIO, "Input/output error")] * 7

    def flaky(path, *arguments):
        if path.parent.name == "compute" and failures:
            raise failures.pop()
        replace(path, *arguments)

    monkeypatch.setattr(folder, "_replace", flaky)
    with pytest.raises(retries.RunError, match="keeps failing"):
        compute(source, output, workers=1, **OPTIONS)
    assert compute(source, output, workers=1, **OPTIONS).record["retries"] == 3
    assert_exact(store.open_result(output), terrain(500))
