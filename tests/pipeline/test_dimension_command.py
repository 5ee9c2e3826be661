import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import msvd
from msvd import synthetic
from msvd_pipeline.cli import main
from msvd_pipeline.config import make_settings
from msvd_pipeline.dimension import answers
from msvd_pipeline.dimension.labelled import LabelledInput
from msvd_pipeline.readers import open_inputs
from tests import command


def dimension(*arguments, status=0):
    done = CliRunner().invoke(main, ["dimension", *map(str, arguments)])
    assert done.exit_code == status, done.output
    return done.stdout if status == 0 else done.stderr


def sphere(m, n, ambient=8, noise=0.01):
    return synthetic.sample(synthetic.sphere(m), n, ambient=ambient, noise=noise).points


@pytest.fixture
def table(tmp_path):
    """Spheres of 1, 2 and 4 dimensions, three stray rows, and a row with a gap."""
    sizes = {1: 400, 2: 600, 4: 900, 9: 3}
    points = np.vstack([sphere(min(m, 4), n) + m for m, n in sizes.items()])
    frame = pd.DataFrame(points).add_prefix("e_")
    frame["kind"] = np.repeat(["ring", "ball\n", "shell", ""], list(sizes.values()))
    frame["m"] = np.repeat(list(sizes), list(sizes.values()))
    frame.loc[0, "e_0"] = np.nan
    frame.sample(frac=1, random_state=0).to_parquet(tmp_path / "table.parquet")
    return tmp_path / "table.parquet"


def test_the_answer_is_that_of_an_estimate_and_nothing_is_written(tmp_path):
    points = sphere(1, 3000, 3, 0.1)
    np.save(tmp_path / "ring.npy", points)
    text = command.msvd("dimension", "ring.npy", cwd=tmp_path).stdout
    assert "dimension 1, noise 0.09" in text
    assert "By scale, the dimension is 3 up to a radius of" in text
    assert [path.name for path in tmp_path.iterdir()] == ["ring.npy"]
    found = json.loads(dimension(tmp_path / "ring.npy", "--json"))
    ds = msvd.spectra(points, 1, at=points[:1], estimate=True, dtype="float64")
    for name in ds.data_vars:
        if name.startswith("cloud_"):
            assert found[name.removeprefix("cloud_")] == pytest.approx(ds[name].values.tolist())


def test_each_label_has_an_answer(table):
    found = json.loads(dimension(table, "--columns", "e_*", "--by", "kind", "--json"))
    assert {label: (each["points"], each["dimension"]) for label, each in found.items()} == {
        "ball\n": (600, 2),
        "ring": (399, 1),
        "shell": (900, 4),
        "": (3, None),
    }
    rows = dimension(table, "--columns", "e_*", "--by", "kind").splitlines()
    assert [row.split()[0] for row in rows] == ["kind", r"'ball\n'", "ring", "shell", "(missing)"]


def test_labels_that_are_numbers_are_no_coordinate(table):
    found = json.loads(
        dimension(table, "--columns", "e_*,m", "--by", "m", "--where", "m < 9", "--json")
    )
    assert {label: (each["axes"], each["dimension"]) for label, each in found.items()} == {
        str(m): (8, m) for m in (1, 2, 4)
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--by", "kinds"], "such as kind"),
        (["--where", "m > 10"], "No point passes"),
        (["--by", "e_1"], "different values"),
        (["--memory", "100MB"], "Raise --memory"),
    ],
)
def test_refusals(table, monkeypatch, arguments, message):
    monkeypatch.setattr(answers, "MOST_LABELS", 100)
    assert message in dimension(table, "--columns", "e_*", *arguments, status=2)


def estimates(path, by, capacity, **options):
    settings = make_settings(input=str(path), **options)
    source = LabelledInput(open_inputs(settings.input, settings.read_options()), by, 300)
    return {label: whole for label, _, whole in answers._estimate_each(source, capacity, 1)}


def assert_same(found, expected):
    assert found.pop("cloud_evidence") == expected["cloud_evidence"]
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-6, err_msg=name)


def test_labels_that_do_not_fit_together_take_turns(table):
    found, expected = (estimates(table, "m", size, columns="e_*") for size in (950, 10**6))
    assert found.keys() == expected.keys()
    for label in found:
        assert_same(found[label], expected[label])


@pytest.mark.parametrize("on_grid", [False, True])
def test_a_cloud_that_does_not_fit_gets_the_same_answer(tmp_path, on_grid):
    points = sphere(2, 70_000, 3, 0.002)
    points = points.round(3) if on_grid else points
    np.save(tmp_path / "sorted.npy", points[points[:, 0].argsort()])
    np.save(tmp_path / "cloud.npy", points)
    found = estimates(tmp_path / "sorted.npy", None, 69_000)[None]
    assert_same(found, estimates(tmp_path / "cloud.npy", None, 10**6)[None])
