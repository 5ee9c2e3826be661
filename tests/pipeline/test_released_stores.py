"""What a release has stored opens whole, and is up to date only if it would come out the same."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import msvd
from msvd_pipeline import store
from msvd_pipeline.export import export
from msvd_pipeline.report import write_report
from msvd_pipeline.run import recipe
from tests.command import write_cloud
from tests.pipeline.released.make import RUNS, cloud
from tests.pipeline.runs import compute, inspect
from tests.reference import assert_exact


@pytest.fixture(
    params=sorted(Path(__file__).with_name("released").glob("*.tar.xz")), ids=lambda p: p.name
)
def stores(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("name", RUNS)
def test_a_released_store_opens_whole(stores, name):
    path = stores / f"{name}.zarr"
    ds = msvd.open_result(path).load()
    xr.testing.assert_equal(ds.drop_vars("point"), xr.open_zarr(path).load())
    assert sorted(ds.data_vars) == sorted(store.describe(path)["variables"])
    assert store.verify(path) == []
    ds = ds.sortby("row")
    assert_exact(ds, cloud().position.values)
    for column in ("segment", "name", "seen"):
        assert ds[column].values.tolist() == cloud()[column].values.tolist()
    export(path, stores / "a.parquet")
    np.testing.assert_array_equal(pd.read_parquet(stores / "a.parquet").segment, cloud().segment)
    write_report(path, stores / "a.html")


def test_only_values_that_have_changed_since_are_computed_again(stores):
    assert not compute(cloud(), stores / "plain.zarr", **RUNS["plain"]).computed
    assert inspect(cloud(), stores / "full.zarr", **RUNS["full"]).status == "outdated"
    assert compute(cloud(), stores / "full.zarr", **RUNS["full"]).computed
    assert inspect(cloud(), stores / "full.zarr", **RUNS["full"]).status == "current"


def test_the_reader_of_a_released_store_notices_its_replacement(stores):
    ds = msvd.open_result(stores / "plain.zarr")
    compute(cloud(), stores / "plain.zarr", radii=[1, 3], overwrite=True)
    with pytest.raises(msvd.InputError, match="replaced"):
        ds.eigenvalues.load()


@pytest.mark.parametrize(("revised", "status"), [("npy", "outdated"), ("normals", "current")])
def test_a_revision_outdates_the_results_that_it_concerns(tmp_path, monkeypatch, revised, status):
    write_cloud(tmp_path / "a.npy")
    compute(tmp_path / "a.npy", tmp_path / "a.zarr", radii=[1])
    monkeypatch.setitem(recipe.REVISIONS, revised, 99)
    assert inspect(tmp_path / "a.npy", tmp_path / "a.zarr", radii=[1]).status == status
