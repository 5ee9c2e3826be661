import dataclasses
import inspect
import re
import tomllib

import numpy as np
import pyproj
import pytest

from msvd.errors import InputError
from msvd.method import Method
from msvd_pipeline import api
from msvd_pipeline.cli import commands
from msvd_pipeline.config import MethodSettings, Settings, make_settings
from msvd_pipeline.jobs import templates
from msvd_pipeline.jobs.jobfile import job_text, load_job
from tests.support import ROOT


def job(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "job.toml").write_bytes(text.encode())
    return folder / "job.toml"


def test_every_setting_is_a_flag_and_is_in_the_manual():
    flags = {flag for parameter in commands.run.params for flag in parameter.opts}
    manual = (ROOT / "docs/commands.md").read_text()
    for name in Settings.model_fields:
        assert f"--{name.replace('_', '-')}" in flags
        assert f"`{name}`" in manual


def test_every_setting_is_visible_to_help_and_to_editors():
    assert {"input", "output", *api.Keywords.__annotations__} == set(Settings.model_fields)
    assert set(inspect.signature(api.run).parameters) == {"client", *Settings.model_fields}
    assert all(f"\n{name}\n" in api.run.__doc__ for name in Settings.model_fields)


def test_the_method_has_the_same_settings_and_defaults_as_in_memory():
    assert set(MethodSettings.model_fields) - {"model"} == {
        f.name for f in dataclasses.fields(Method)
    }
    assert make_settings().method() == Method()


def test_values_as_python_has_them():
    settings = make_settings(at=[[1, 2, 3]], crs=pyproj.CRS(32632), dtype=np.float64)
    assert (settings.at.tolist(), settings.dtype) == ([[1, 2, 3]], "float64")
    assert pyproj.CRS(settings.crs).to_epsg() == 32632
    with pytest.raises(InputError, match="nearest valid one is 'workers'"):
        make_settings(threads=2)


@pytest.mark.parametrize("radii", ["0.5,2", "0.5, 2", [0.5, 2], np.array([0.5, 2])])
def test_lists_as_typed_or_computed(radii):
    assert make_settings(radii=radii).radii == (0.5, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("radius = [1]", "'radius'.*'radii'"),
        ("tile-points = 5", "'tile-points'.*'tile_points'"),
        ("[slurm]\ncore = 1", r"'slurm\.core'.*'cores'"),
        ("[slurm]\ncores = 1\nradii = [1]", r"'radii'.*above the \[slurm\]"),
        ("[kubernetes]", r"kubernetes\.image must be given"),
        ("radii = [1, -2]", "radii should be greater than 0, not -2"),
        ("radii = [nan]", "radii should be a finite number"),
        ("radii = []", "radii needs at least one value"),
        ("neighbors = [1.5]", "neighbors should be a valid integer"),
        ("workers = true", "workers should be a number"),
        ("memory = 4", "memory should be a size with its unit"),
        ("kernel = 'gauss'", "kernel should be 'uniform', .* not 'gauss'"),
        ("output = 3", "output should be a path"),
        ("radii = [1]\nneighbors = [8]", "only one of radii and neighbors"),
        ("input = scan.laz", "not valid TOML.*line 1"),
    ],
)
def test_a_wrong_job_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"job.toml.*{message}"):
        load_job(job(tmp_path, text))


def test_paths_are_relative_to_the_file_but_those_of_flags_are_not(tmp_path):
    text = "input = ['a.laz', 's3://b/c.laz', '/d.laz']\noutput = 'o.zarr'\nreport = 'r.html'"
    settings = load_job(job(tmp_path / "jobs", text), report="here.html")
    assert settings.input == [f"{tmp_path}/jobs/a.laz", "s3://b/c.laz", "/d.laz"]
    assert (settings.output, settings.report) == (f"{tmp_path}/jobs/o.zarr", "here.html")


def test_flags_override_keys_their_rivals_and_single_entries_of_a_table(tmp_path):
    path = job(tmp_path, "radii = [1]\nvectors = true\n[slurm]\ncores = 4\nqueue = 'long'")
    settings = load_job(path, neighbors="8", vectors=False, slurm={"cores": "2"})
    assert (settings.radii, settings.neighbors, settings.vectors) == (None, (8,), False)
    assert (settings.slurm.cores, settings.slurm.queue) == (2, "long")


def test_a_job_saved_by_notepad(tmp_path):
    assert load_job(job(tmp_path, "\ufeffradii = [1]\r\n")).radii == (1,)


def test_a_written_job_reads_back_and_each_of_its_comments_is_a_valid_setting(tmp_path):
    settings = make_settings(input=f'{tmp_path}/é "x"\\\n.laz', radii=[1e-7, 2], memory="3GB")
    text = job_text(settings, f"{tmp_path}/job.toml", {})
    assert load_job(job(tmp_path, text)) == settings
    examples = re.findall(r"^# (\w+ = .*)$", text, re.MULTILINE)
    assert len(examples) == len(Settings.model_fields) - 3
    for example in examples:
        make_settings(**tomllib.loads(example))


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.stem)
def test_the_example_jobs_load(path):
    settings = load_job(path)
    assert settings.method().scales
    templates.check_templates(settings)


@pytest.mark.parametrize(
    ("template", "pointer"),
    [
        ("r/{date}.zarr", "r/latest.json"),
        ("r/{date}/{stem}.zarr", "r/latest.json"),
        ("r/{stem}_{date}.zarr", "r/latest.json"),
        ("r/north-{date}.zarr", "r/north-latest.json"),
        ("s3://b/{date}/north.zarr", "s3://b/latest-north.json"),
    ],
)
def test_where_the_pointer_is(template, pointer):
    assert templates.pointer_name(template) == pointer
