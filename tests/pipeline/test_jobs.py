import json
import shutil

import numpy as np
import pandas as pd
import pytest

import msvd
from msvd_pipeline import jobs
from msvd_pipeline.config import make_settings
from msvd_pipeline.events import StageStarted, TaskFinished
from msvd_pipeline.jobs.jobfile import load_job
from msvd_pipeline.storage.folder import Folder
from tests.command import tree, write_cloud
from tests.reference import assert_exact
from tests.support import ROOT


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(on_event=None, **values):
    defaults = {"input": "in/*.npy", "output": "out.zarr", "radii": [1]}
    return jobs.run_job(make_settings(**defaults | values), on_event=on_event)


def interrupt_at(kind, stage):
    def on_event(event):
        if isinstance(event, kind) and event.stage == stage:
            raise KeyboardInterrupt

    return on_event


def pointer(folder):
    return json.loads((folder / "r/latest.json").read_text())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"output": "new.laz"}, "--exports new.laz"),
        ({"each": True}, "needs {stem}"),
        ({"output": "{stem}.zarr"}, "Set each"),
        ({"output": "{name}.zarr"}, "holds {name}"),
        ({"each": True, "output": "{stem}.zarr", "report": "r.html"}, "r.html needs {stem}"),
        ({"exports": ["a.csv", "a.csv"]}, "named twice"),
        ({"exports": "out.zarr/a.csv"}, "inside the output"),
        ({"exports": "a.docx"}, "docx"),
        ({"exports": "a.csv", "features": "flatness"}, "flatness"),
        ({"scales": [1]}, "no export is named"),
        ({"report": "report.pdf"}, "html"),
        ({"exports": "mine.csv"}, "no job wrote it"),
        ({"input": "mine.csv", "exports": "mine.csv", "overwrite": True}, "is an input"),
        ({"input": "absent.npy", "output": "new/folder/out.zarr"}, "absent.npy"),
    ],
)
def test_a_refused_job_leaves_nothing_behind(tmp_path, values, message):
    write_cloud(tmp_path / "in/a.npy")
    (tmp_path / "mine.csv").write_text("x,y,z\n1,2,3\n")
    before = tree(tmp_path)
    with pytest.raises(msvd.InputError, match=message):
        run(**values)
    assert tree(tmp_path) == before


def test_exports_follow_the_result_and_their_options(tmp_path):
    write_cloud(tmp_path / "in/a.npy")
    job = {"exports": "out.csv", "features": "planarity", "overwrite": True}
    assert run(**job).results[""].written == ["out.csv"]
    assert run(**job).results[""].written == []

    job["features"] = "linearity"
    result = run(**job).results[""]
    assert (result.computed, result.written) == (False, ["out.csv"])
    assert "linearity" in pd.read_csv("out.csv").columns[-1]

    write_cloud(tmp_path / "in/a.npy", n=300)
    with pytest.raises(KeyboardInterrupt):
        run(interrupt_at(StageStarted, "export"), **job)
    assert not run(**job).results[""].computed
    assert len(pd.read_csv("out.csv")) == 300


@pytest.mark.parametrize(
    "job",
    [
        {"exports": "in/features.csv"},
        {"each": True, "output": "in/{stem}.zarr", "exports": "in/{stem}-features.csv"},
    ],
)
def test_a_job_does_not_read_what_it_wrote(tmp_path, job):
    write_cloud(tmp_path / "in/a.npy")
    run(input="in", **job)
    again = run(input="in", **job)
    assert ([result.computed for result in again.results.values()], again.failures) == ([False], {})


def test_a_dated_cloud_gets_a_new_output_only_when_it_changed(tmp_path):
    job = {"output": "r/{date}.zarr", "exports": "r/{date}.csv"}
    first = write_cloud(tmp_path / "in/a.npy")
    run(date="2030-01-01", **job)
    before = tree(tmp_path)
    run(date="2030-01-02", **job)
    assert tree(tmp_path) == before

    second = write_cloud(tmp_path / "in/b.npy", seed=1)
    with pytest.raises(KeyboardInterrupt):
        run(interrupt_at(StageStarted, "export"), date="2030-01-03", **job)
    assert pointer(tmp_path) == {"date": "2030-01-01", "output": "2030-01-01.zarr"}
    assert not run(date="2030-01-04", **job).results[""].computed
    assert pointer(tmp_path) == {"date": "2030-01-03", "output": "2030-01-03.zarr"}
    assert_exact(msvd.open_result("r/2030-01-01.zarr"), first)
    assert_exact(msvd.open_result("r/2030-01-03.zarr"), np.vstack([first, second]))

    run(date="2029-06-01", **job)
    assert pointer(tmp_path)["date"] == "2030-01-03"


@pytest.mark.parametrize(("changes", "date"), [(False, "2030-01-01"), (True, "2030-01-02")])
def test_a_dated_run_cut_short_is_finished_or_cleared_the_next_day(tmp_path, changes, date):
    points = write_cloud(tmp_path / "in/a.npy", n=3000)
    job = {"output": "r/{date}.zarr", "tile_points": 500}
    with pytest.raises(KeyboardInterrupt):
        run(interrupt_at(TaskFinished, "compute"), date="2030-01-01", **job)
    if changes:
        points = write_cloud(tmp_path / "in/a.npy", seed=1)
    run(date="2030-01-02", **job)
    assert {path.name for path in (tmp_path / "r").iterdir()} == {f"{date}.zarr", "latest.json"}
    assert_exact(msvd.open_result(f"r/{date}.zarr"), points)


def test_one_ladder_serves_all_files_on_all_nights(tmp_path):
    write_cloud(tmp_path / "in/b.npy", n=600)
    first = msvd.run("in", "r/{stem}.zarr", each=True)
    write_cloud(tmp_path / "in/a.npy", n=2500)
    later = run(input="in", output="r/{stem}.zarr", each=True, radii=None).results.values()
    assert [result.computed for result in later] == [True, False]
    ladder = first[f"{tmp_path}/in/b.npy"].scale.values.tolist()
    assert [result.record["scales"] for result in later] == [ladder, ladder]


def test_a_file_that_turns_bad_leaves_the_pointer_and_a_removed_one_stays(tmp_path):
    job = {"output": "r/{date}/{stem}.zarr", "each": True, "date": "2030-01-01"}
    for name in "abc":
        write_cloud(tmp_path / f"in/{name}.npy")
    run(**job)
    (tmp_path / "in/a.npy").unlink()
    (tmp_path / "in/b.npy").write_bytes(b"\x93NUMPY")
    with pytest.raises(msvd.InputError, match=r"1 of 2 files failed.*b\.npy"):
        run(**job).raise_for_failures()
    outputs = {name: f"2030-01-01/{name}.zarr" for name in "ac"}
    assert pointer(tmp_path) == {"outputs": outputs, "failed": ["b"]}


def test_files_with_one_stem_do_not_share_a_result(tmp_path):
    for name in ["north/a", "south/a", "south/b"]:
        write_cloud(tmp_path / f"in/{name}.npy")
    outcome = run(input="in/*/*.npy", output="r/{stem}.zarr", each=True)
    assert len(outcome.failures) == 2
    assert [path.name for path in (tmp_path / "r").iterdir()] == ["b.zarr"]


def test_a_later_file_of_the_same_name_does_not_replace_the_result_of_another(tmp_path):
    monday = write_cloud(tmp_path / "monday/a.npy")
    tuesday = write_cloud(tmp_path / "tuesday/a.npy", seed=1)
    job = {"output": "r/{date}/{stem}.zarr", "each": True}
    run(input="monday", date="2030-01-01", **job)
    assert run(input="tuesday", date="2030-01-01", **job).failures
    run(input="tuesday", date="2030-01-02", **job)
    assert_exact(msvd.open_result("r/2030-01-01/a.zarr"), monday)
    assert_exact(msvd.open_result("r/2030-01-02/a.zarr"), tuesday)


def test_an_empty_inbox_is_nothing_to_do_and_a_missing_one_an_error(tmp_path):
    (tmp_path / "in").mkdir()
    assert run(output="r/{stem}.zarr", each=True) == jobs.JobOutcome()
    shutil.rmtree(tmp_path / "in")
    with pytest.raises(msvd.InputError):
        run(output="r/{stem}.zarr", each=True)


@pytest.mark.parametrize("precious", ["a.zarr/notes.txt", "a.csv"])
def test_a_job_owns_only_what_it_wrote(tmp_path, precious):
    write_cloud(tmp_path / "in/a.npy")
    (tmp_path / precious).parent.mkdir(exist_ok=True)
    (tmp_path / precious).write_text("someone's work")
    before = tree(tmp_path)
    assert run(output="{stem}.zarr", exports="{stem}.csv", each=True).failures
    assert tree(tmp_path) == before


def test_the_nightly_example_on_s3(tmp_path, s3):
    survey = Folder(f"{s3.url}/{tmp_path.name}")
    text = (ROOT / "configs/nightly-s3.toml").read_text().replace("s3://survey", survey.url)
    (tmp_path / "job.toml").write_text(text.replace("*.laz", "*.npy"))

    def night(date):
        results = jobs.run_job(load_job("job.toml", date=date)).results.values()
        return [result.computed or bool(result.written) for result in results]

    def upload(name, seed):
        points = write_cloud(tmp_path / "scan.npy", seed=seed)
        survey.write(f"incoming/{name}.npy", [(tmp_path / "scan.npy").read_bytes()])
        return points

    assert night("2030-01-01") == []
    upload("a", seed=0)
    assert night("2030-01-02") == [True]
    assert night("2030-01-03") == [False]
    points = upload("a", seed=1)
    assert night("2030-01-04") == [True]
    assert survey.read_json("results/latest.json")["outputs"] == {"a": "2030-01-02/a.zarr"}
    assert {"a.html", "a.parquet"} < set((survey / "results/2030-01-02").names())
    assert_exact(msvd.open_result(f"{survey.url}/results/2030-01-02/a.zarr"), points)
