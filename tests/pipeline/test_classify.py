import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import jaccard_score

import msvd
from msvd_pipeline.export import export
from tests import command
from tests.pipeline.runs import compute, inspect
from tests.town import GROUND, ROOF, TREE, town, write_las

QUICK = {"sample": 600}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a model of one town, and two files of another."""
    folder = tmp_path_factory.mktemp("town")
    known = town()
    known["classification"][:200] = 0
    write_las(folder / "known.laz", known)
    for name, corner in (("west", (200, 0)), ("east", (240, 0))):
        write_las(folder / f"{name}.laz", town((40, 40), seed=corner[0], corner=corner))
    msvd.train(folder / "known.laz", output=folder / "model.json", sample=1500)
    return folder


@pytest.fixture(scope="module")
def files(folder):
    return [str(folder / "west.laz"), str(folder / "east.laz")]


@pytest.fixture(scope="module")
def expected(folder, files):
    return msvd.spectra(msvd.read(files), model=folder / "model.json")


def assert_same_classes(got, expected):
    assert_array_equal(got["predicted_class"], expected["predicted_class"])
    assert_allclose(got["predicted_probability"], expected["predicted_probability"], atol=1e-3)


def test_a_model_classifies_another_town(folder, expected):
    model = msvd.Model.load(folder / "model.json")
    assert model.classes == (GROUND, TREE, ROOF)
    assert model.features.attributes == ("intensity",)
    assert model.scores["points"].sum() == 80 * 80 * 3 - 200
    assert model.scores["iou"].min() > 0.9
    assert (
        jaccard_score(expected.classification, expected.predicted_class, average=None).min() > 0.9
    )
    assert sorted(path.name for path in folder.glob("model*")) == ["model.json"]


@pytest.mark.parametrize(
    "options",
    [{"tile_points": 1000}, {"order": "spatial", "viewpoint": [0, 0, -1e9], "normals": True}],
)
def test_tiles_give_the_values_in_memory(folder, files, expected, tmp_path, options):
    got = msvd.run(files, tmp_path / "out.zarr", model=folder / "model.json", **options)
    assert_same_classes(got, expected.isel(point=got["row"].values))


def test_core_points_and_samples_take_their_heights_from_the_cloud(
    folder, files, expected, tmp_path
):
    model, rows = folder / "model.json", np.flatnonzero(expected.classification == ROOF)[:20]
    roof = msvd.read(files).isel(point=rows)
    there = expected.isel(point=rows)
    assert_same_classes(msvd.spectra(msvd.read(files), at=roof, model=model), there)
    core = write_las(tmp_path / "core.laz", roof[["intensity", "position"]])
    assert_same_classes(msvd.run(files, tmp_path / "at.zarr", at=core, model=model), there)
    drawn = msvd.run(files, tmp_path / "drawn.zarr", sample=30, model=model)
    assert_same_classes(drawn, expected.isel(point=drawn["row"].values))
    with pytest.warns(msvd.MsvdWarning, match="core points or a sample"):
        drawn.msvd.features("height_above_ground")


def test_seamless_files_and_a_box_have_the_classes_of_the_whole_cloud(folder, tmp_path):
    # The first file holds a roof alone, and the only ground lies 20 m away and 200 m below.
    clouds = [town((16, 12), corner=(6, 6)), *(town((20, 20), corner=(x, 0)) for x in (42, 400))]
    clouds[0]["position"].values[:, 2] += 200
    files = [write_las(tmp_path / f"{i}.laz", cloud) for i, cloud in enumerate(clouds)]
    model = folder / "model.json"
    whole = msvd.spectra(msvd.read(files), model=model)
    roof = whole.isel(point=slice(clouds[0].sizes["point"]))
    assert not np.allclose(
        msvd.spectra(clouds[0], model=model).predicted_probability, roof.predicted_probability
    )
    options = {"each": True, "seamless": True, "model": model}
    msvd.run(files, tmp_path / "{stem}.zarr", **options)
    assert_same_classes(msvd.open_result(tmp_path / "*.zarr"), whole)
    shutil.rmtree(tmp_path / "0.zarr")
    assert_same_classes(msvd.run(files, tmp_path / "{stem}.zarr", **options)[files[0]], roof)
    position = roof["position"].values
    box = [*(position.min(axis=0) - 1), *(position.max(axis=0) + 1)]
    assert_same_classes(msvd.run(files, tmp_path / "box.zarr", bounds=box, model=model), roof)


def test_training_is_the_same_for_any_row_order_tiling_and_cluster(tmp_path):
    cloud = town((60, 40))
    local = msvd.train(cloud, **QUICK)
    shuffled = cloud.isel(point=slice(None, None, -1))
    with Client(
        processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None
    ) as client:
        remote = msvd.train(shuffled, client=client, tile_points=2000, **QUICK)
        got = msvd.run(cloud, tmp_path / "out.zarr", client, model=remote, tile_points=2000).load()
    pd.testing.assert_frame_equal(local.scores, remote.scores, atol=0.02)
    assert_allclose(local.ensemble.scaling, remote.ensemble.scaling, atol=1e-5)
    assert_same_classes(got, msvd.spectra(cloud, model=remote))


def test_input_in_feet_is_converted(folder, files, tmp_path):
    # Off the centimetre grid, so that rounding moves no point across the edge of a cell or ball.
    cloud = msvd.read(files).drop_vars("spatial_ref").drop_attrs()
    position = cloud.position.values + np.random.default_rng(0).random(cloud.position.shape) / 100
    metres = cloud.assign_coords(position=(("point", "axis"), position))
    feet = cloud.assign_coords(position=(("point", "axis"), position / 0.3048, {"units": "ft"}))
    want = msvd.spectra(metres, model=folder / "model.json")
    got = msvd.run(feet, tmp_path / "feet.zarr", model=folder / "model.json")
    assert_allclose(got["scale"] * 0.3048, want["scale"])
    assert_same_classes(got, want)


def test_labels_reach_no_feature():
    cloud = town((60, 40))
    noise = np.random.default_rng(0).integers(1, 3, cloud.sizes["point"])
    cloud = cloud.assign(classification=("point", noise), red=("point", 100 * noise))
    model = msvd.train(cloud.assign(user_data=cloud["classification"]), **QUICK)
    assert model.features.attributes == ("intensity",)
    assert model.scores["iou"].mean() < 0.4
    with pytest.raises(msvd.InputError, match="beside the labels"):
        msvd.train(cloud, attributes="classification")


def shapes(seed):
    """A curve and a surface in 5-D, somewhere else for each seed."""
    random = np.random.default_rng(seed)
    line, plane = np.zeros((300, 5)), np.zeros((700, 5))
    line[:, 4], plane[:, :2] = random.uniform(1, 6, 300), random.uniform(0, 3, (700, 2))
    points = np.concatenate([line, plane]) + random.normal(0, 0.003, (1000, 5)) + 50 * seed
    return points, np.repeat(["curve, <b>", "Fläche"], [300, 700])


def test_text_labels_in_five_dimensions(tmp_path):
    model = msvd.train(*shapes(0), tmp_path / "model.json")
    assert not model.features.coordinates
    points, labels = shapes(1)
    points[0], labels[0] = np.nan, ""
    got = msvd.run(points, tmp_path / "out.zarr", model=tmp_path / "model.json", tile_points=300)
    assert np.mean(got["predicted_class"].values == labels) > 0.98
    assert got["predicted_class"].values[0] == ""
    assert np.isnan(got["predicted_probability"][0])
    assert_same_classes(got, msvd.spectra(points, model=model))


def test_classes_that_differ_only_in_place_are_learnt_from_the_coordinates():
    points = np.random.default_rng(0).random((800, 2))
    frame = pd.DataFrame(
        {"a": points[:, 0], "b": points[:, 1], "side": np.sign(points[:, 0] - 0.5)}
    )
    model = msvd.train(frame, "side", columns=[0, 1, 2])
    assert model.features.coordinates
    assert (
        np.mean(msvd.spectra(points, model=model)["predicted_class"] == frame["side"].values) > 0.95
    )


def test_a_changed_model_changes_the_result(folder, files, tmp_path):
    content, model = json.loads((folder / "model.json").read_text()), tmp_path / "model.json"
    model.write_text(json.dumps(content))
    compute(files[0], tmp_path / "out.zarr", model=model, where="intensity > 900")
    options = {"where": "intensity > 900"}
    assert (
        inspect(files[0], tmp_path / "out.zarr", model=folder / "model.json", **options).status
        == "current"
    )
    content["networks"][0][0][1][0] += 0.001
    model.write_text(json.dumps(content))
    assert inspect(files[0], tmp_path / "out.zarr", model=model, **options).status == "changed"
    ds = msvd.open_result(tmp_path / "out.zarr")
    assert_array_equal(ds["predicted_class"].isnull(), ds["intensity"] <= 900)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2].encode(),
        lambda text: pickle.dumps({"msvd_model": 1}),
        lambda text: b"[]",
        lambda text: text.replace('"intensity"', "").encode(),
        lambda text: text.replace('"classes": [2,', '"classes": [').encode(),
        lambda text: text.replace('"length": 1.0', '"length": 0').encode(),
    ],
)
def test_a_file_that_is_no_sound_model_is_refused(folder, files, tmp_path, damage):
    (tmp_path / "bad.json").write_bytes(damage((folder / "model.json").read_text()))
    with pytest.raises(msvd.InputError, match=r"bad\.json is not a model"):
        msvd.run(files, tmp_path / "out.zarr", model=tmp_path / "bad.json")


def test_input_that_does_not_suit_the_model_is_named(folder, files, tmp_path):
    model, points = folder / "model.json", msvd.read(files)["position"].values
    for source, options, message in [
        (points, {}, "needs the column 'intensity'"),
        (points[:, :2], {}, "trained on 3 axes"),
        (msvd.read(files), {"radii": [7]}, "Leave radii out"),
    ]:
        with pytest.raises(msvd.InputError, match=message):
            msvd.run(source, tmp_path / "out.zarr", model=model, **options)
        with pytest.raises(msvd.InputError, match=message):
            msvd.spectra(source, model=model, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "class"}, "no column 'class'.*classification"),
        ({"labels": "intensity"}, "more than 256"),
        ({"labels": np.full(1200, 0.5)}, "fractions"),
        ({"labels": np.full(1200, np.nan)}, "two classes.*none"),
        ({"labels": np.ones(7)}, "1200 points"),
        ({"classes": [2]}, "only 2"),
        ({"classes": "2,9"}, "No point has the class '9'"),
        ({"estimate": True}, "no use for the setting 'estimate'"),
    ],
)
def test_bad_training_is_refused(options, message):
    with pytest.raises(msvd.InputError, match=message):
        msvd.train(town((20, 20)), **options)


def test_heights_span_files_in_results_and_exports(files, tmp_path):
    names = ["height_above_ground", "height_range_10"]
    want = msvd.read(files).msvd.features(names).to_dataframe()[names]
    msvd.run(files, tmp_path / "{stem}.zarr", radii=[1], each=True, order="spatial")
    both = msvd.open_result([tmp_path / "west.zarr", tmp_path / "east.zarr"])
    assert_allclose(np.sort(both.msvd.features(names).to_dataarray()), np.sort(want.T), atol=1e-5)

    asked = {"features": "planarity,Height Above Ground", "exports": tmp_path / "all.csv"}
    msvd.run(files, tmp_path / "all.zarr", radii=[1], order="spatial", **asked)
    assert_allclose(pd.read_csv(tmp_path / "all.csv")[names[0]], want[names[0]], atol=1e-5)
    export(tmp_path / "all.zarr", tmp_path / "high.csv", "height_range", where=f"{names[0]} > 2")
    high = pd.read_csv(tmp_path / "high.csv")
    assert_allclose(high[names[1]], want[names[1]][want[names[0]] > 2], atol=1e-5)


def test_the_commands_train_and_a_job_applies(folder, tmp_path):
    arguments = "train", folder / "known.laz", "-o", "jobs/m.json", "--attributes=none"
    done = command.msvd(*arguments, "--sample=600", cwd=tmp_path)
    assert "Mean IoU: 0.9" in done.stdout or "Mean IoU: 1.00" in done.stdout
    with pytest.raises(msvd.InputError, match="exists"):
        msvd.train(folder / "known.laz", output=tmp_path / "jobs/m.json")
    job = f"input = '{folder}/*st.laz'\neach = true\noutput = '{{stem}}.zarr'\nmodel = 'm.json'\n"
    (tmp_path / "jobs/job.toml").write_text(job + "exports = ['{stem}.laz']\nfeatures = 'none'\n")
    command.msvd("run", "jobs/job.toml", cwd=tmp_path)
    predicted = msvd.open_result(tmp_path / "jobs/east.zarr")["predicted_class"].values
    assert np.mean(predicted == msvd.read(folder / "east.laz")["classification"].values) > 0.95
    assert_array_equal(msvd.read(tmp_path / "jobs/east.laz")["classification"], predicted)
