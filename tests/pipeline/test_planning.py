"""A plan foretells the run, and what cannot fit is refused before any work."""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest
import zarr

import msvd
from msvd import memory
from msvd.errors import InputError
from msvd_pipeline.config import make_settings
from msvd_pipeline.events import Notice
from msvd_pipeline.run import planning, preview
from msvd_pipeline.run.sizing import wide_balls
from msvd_pipeline.storage import folder
from tests.pipeline.runs import compute, stop_in, tasks_left, terrain
from tests.processes import check, radii_flag, run_msvd, write_landscape
from tests.support import ROOT, need


def plan(source, **options):
    return planning.plan(make_settings(input=source, **options))


def empty_store(folder, rows, axes=3):
    path = folder / f"{rows}.zarr"
    zarr.create_array(path, shape=(rows, axes), chunks=(300_000 // axes, axes), dtype="f8")
    return path


def test_a_plan_foretells_the_run(tmp_path, monkeypatch):
    written, replace, events = [], folder._replace, []
    monkeypatch.setattr(folder, "_replace", lambda *a: written.append(a[0]) or replace(*a))
    foretold = plan(terrain(2000), tile_points=100)
    assert not written
    record = compute(terrain(2000), tmp_path / "o", None, events.append, tile_points=100).record
    assert foretold.exact
    assert (list(foretold.scales), foretold.tiles) == (record["scales"], record["tiles"])
    medians = [line["median_neighbors"] for line in record["summary"]]
    np.testing.assert_allclose(foretold.expected_neighbors, medians, rtol=0.15)
    assert foretold.tasks == pytest.approx(sum(tasks_left(events).values()), rel=0.1)
    assert foretold.objects == pytest.approx(len(written), rel=0.2)


@pytest.mark.parametrize("in_patches", [False, True])
def test_a_sample_tells_the_counts_whatever_the_row_order(in_patches, monkeypatch):
    monkeypatch.setattr(preview, "_MOST_POINTS", 16_000)
    monkeypatch.setattr(preview, "_BLOCKS", 4)
    monkeypatch.setattr(preview, "_CENTRES", 500)
    points = terrain(100_000)
    if in_patches:
        points = points[np.lexsort((points[:, 0] // 1, points[:, 1] // 1))]
    foretold = plan(points, radii=[0.08, 0.2])
    counts = msvd.spectra(points, [0.08, 0.2], at=points[::200]).n_neighbors.mean("point")
    assert not foretold.exact
    np.testing.assert_allclose(foretold.expected_neighbors, counts, rtol=0.35)
    assert plan(points).scales[2] == pytest.approx(0.1, rel=0.3)


@pytest.mark.parametrize("points", [np.ones((1, 3)), np.ones((50, 3)), terrain(2)])
def test_degenerate_clouds_have_a_plan(points):
    assert len(plan(points).scales) == len(plan(points).expected_neighbors) == 8


def test_billions_of_points_take_near_linear_traffic(tmp_path):
    options = {"radii": np.arange(1, 9), "memory": "16GB", "workers": 8}
    # Both are large enough for shuffles of two passes.
    small, large = (plan(empty_store(tmp_path, 2 * 10**power), **options) for power in (9, 10))
    assert "metadata alone" in large.notes[0]
    assert large.peak_memory <= 16e9
    assert large.tasks <= 11 * small.tasks
    assert large.objects <= 11 * small.objects
    assert large.requests <= 20 * small.requests


@pytest.mark.parametrize("budget", [8 * 10**8, 3 * 10**9, 10**11])
@pytest.mark.parametrize("axes", [1, 3, 100])
@pytest.mark.parametrize("options", [{}, {"estimate": True}, {"vectors": True}])
def test_the_planned_peak_is_within_the_budget(budget, axes, options, tmp_path):
    assert plan(empty_store(tmp_path, 10**7, axes), memory=budget, **options).peak_memory <= budget


def test_a_run_larger_than_its_budget_stays_within_it(tmp_path):
    points = write_landscape(tmp_path / "in.npy", 2_500_000)
    flags = radii_flag(np.arange(1, 9) / 4), "--dtype=float64", "--memory=600MB"
    assert run_msvd(tmp_path / "in.npy", tmp_path / "out.zarr", *flags).peak < 600e6
    assert msvd.open_result(tmp_path / "out.zarr").nbytes > 600e6
    check(tmp_path / "out.zarr", points)


def test_a_plan_counts_the_pools_of_an_estimate_in_many_axes(tmp_path):
    source, options = empty_store(tmp_path, 10**6, 20), {"estimate": True, "neighbors": [32]}
    few, many, every = (plan(source, sample=n, **options).seconds for n in (500, 40_000, None))
    assert 10 * few < many
    assert 0.9 * every < many <= every


def test_one_long_text_does_not_widen_its_column(tmp_path):
    table = pd.DataFrame(terrain(20_000), columns=["x", "y", "z"]).assign(note="é")
    table.loc[7, "note"] = "long " * 4000
    table.to_parquet(tmp_path / "in.parquet")
    flags = "--radii=0.2", "--order=spatial", "--memory=700MB"
    assert run_msvd(tmp_path / "in.parquet", tmp_path / "out.zarr", *flags).peak < 700e6
    notes = msvd.open_result(tmp_path / "out.zarr").note.load().sortby("row")
    assert notes.values.tolist() == table.note.tolist()


def test_an_input_chunk_too_large_to_read_takes_fewer_threads_or_is_refused(tmp_path):
    zarr.create_array(tmp_path / "in.zarr", shape=(10**8, 3), chunks=(10**7, 3), dtype="f8")
    assert plan(tmp_path / "in.zarr", memory="2GB").workers == 1
    with pytest.raises(InputError, match="smaller chunks"):
        plan(tmp_path / "in.zarr", memory="1GB")


@pytest.mark.parametrize(
    ("rows", "axes", "options", "advice"),
    [
        (10**8, 3, {"memory": "1GB", "tile_points": 10**7}, "Use at most"),
        (10**8, 3, {"memory": "1GB", "workers": 64}, "lower --workers"),
        (10**6, 2000, {"memory": "1GB", "vectors": True}, "--n-components"),
        (10**14, 3, {}, "split the cloud"),
        (10**10, 3, {"radii": np.arange(1, 1001)}, "Free some space"),
    ],
)
def test_what_cannot_fit_is_refused_up_front(rows, axes, options, advice, tmp_path):
    source = empty_store(tmp_path, rows, axes)
    with pytest.raises(InputError, match=advice):
        compute(source, tmp_path / "out.zarr", **options)
    assert list(tmp_path.iterdir()) == [source]


def test_long_text_in_every_row_stays_within_the_budget(tmp_path):
    table = pd.DataFrame(terrain(60_000), columns=["x", "y", "z"])
    table.assign(note=[f"{i:04000}" for i in table.index]).to_parquet(tmp_path / "in.parquet")
    flags = "--radii=0.1", "--memory=650MB"
    assert run_msvd(tmp_path / "in.parquet", tmp_path / "out.zarr", *flags).peak < 650e6


def test_tiles_too_many_to_keep_track_of_are_made_larger(tmp_path):
    source = empty_store(tmp_path, 8 * 10**6)
    assert plan(source, tile_points=500, memory="550MB").tiles < 1000
    assert plan(source, tile_points=500, memory="100GB").tiles > 5000


def test_radii_in_the_wrong_unit_are_named_by_the_plan_and_before_computing(tmp_path, monkeypatch):
    monkeypatch.setattr(wide_balls, "_LONG_SECONDS", 0.1)
    points = terrain(200_000)
    usual, wide = (plan(points, radii=[radius, 2 * radius]) for radius in (0.03, 2))
    assert not usual.notes
    assert "Radii are in the unit" in wide.notes[0]
    events = stop_in("compute", points, tmp_path / "out.zarr", radii=[2, 4], tile_points=2000)
    [notice] = [event.message for event in events if isinstance(event, Notice)]
    count = int(re.search(r"about ([\d,]+) points", notice)[1].replace(",", ""))
    true = msvd.spectra(points, [4], at=points[:200]).n_neighbors.values.mean()
    assert count == pytest.approx(true, rel=0.2)


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("3:cpu:/\n4:memory:/slurm/job/step", "memory/slurm/job/memory.limit_in_bytes"),
    ],
)
def test_the_limit_of_a_nested_control_group_holds(membership, file, tmp_path, monkeypatch):
    (tmp_path / "membership").write_text(membership)
    (tmp_path / file).with_name("step").mkdir(parents=True)
    (tmp_path / file).write_text("1200000000\n")
    (tmp_path / file).with_name("step").joinpath("memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    for asked in (None, "8GB"):
        assert plan(empty_store(tmp_path / str(asked), 10**9), memory=asked).peak_memory < 1.1e9
    with pytest.raises(InputError, match=r"msvd\.run"):
        msvd.spectra(terrain(500_000), np.arange(1, 65), vectors=True)


@pytest.mark.parametrize(
    ("slurm", "expected"),
    [
        ({"SLURM_MEM_PER_NODE": "1000"}, "--memory 900MiB "),
        ({"SLURM_MEM_PER_CPU": "1000"}, "--memory 3600MiB "),
        ({"SLURM_MEM_PER_NODE": "0"}, ""),
    ],
)
def test_the_batch_script_takes_the_memory_of_its_job(slurm, expected, tmp_path):
    (tmp_path / "msvd").symlink_to(need("echo"))
    environment = slurm | {"SLURM_CPUS_PER_TASK": "4", "PATH": str(tmp_path)}
    command = [need("sh"), ROOT / "deploy/slurm/msvd.sbatch", "job.toml"]
    printed = subprocess.check_output(command, env=environment, text=True)
    assert printed == f"run --workers 4 {expected}job.toml\n"
