import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import msvd
from msvd.chunk_bounds import with_chunk_bounds
from msvd.heights import datasets
from msvd.heights.cells import extremes, merge_extremes
from msvd.heights.relief import Patch
from tests.town import ground_at, town

NAMES = ["height_above_ground", "height_above_class_2", "height_above_lowest_3", "height_range_10"]


def moved(cloud, position, units="metre"):
    return cloud.assign_coords(position=(("point", "axis"), position, {"units": units}))


def height(cloud, name="height_above_ground"):
    return cloud.msvd.features(name)[name].values


@pytest.mark.parametrize("slope", [0, 0.3, 0.8])
@pytest.mark.parametrize("name", NAMES[:2])
def test_the_ground_is_found_on_slopes_and_under_roofs(name, slope):
    cloud = town(slope=slope)
    position = cloud["position"].values
    errors = np.abs(height(cloud, name) - (position[:, 2] - ground_at(position, slope)))
    assert np.median(errors) < 0.05
    assert np.quantile(errors, 0.99) < 0.35


def test_low_outliers_do_not_pull_the_ground_down():
    cloud, random = town(density=8, slope=0.3), np.random.default_rng(0)
    position = cloud["position"].values.copy()
    position[::100, 2] = ground_at(position[::100], 0.3) - random.uniform(2, 30, 512)
    errors = np.abs(height(moved(cloud, position)) - (position[:, 2] - ground_at(position, 0.3)))
    assert np.quantile(errors, 0.99) < 0.35


def test_the_ground_of_a_real_survey_is_that_of_its_labels(cases):
    cloud = msvd.read(str(cases / "ign_*.laz"))
    errors = np.abs(height(cloud) - height(cloud, "height_above_class_2"))
    assert np.quantile(errors, 0.99) < 0.25


def test_windows_agree_with_brute_force():
    cloud = town((30, 20), density=0.7, corner=(5, 5))
    position = cloud["position"].values
    cells, z = np.floor(position[:, :2]), position[:, 2]
    found = cloud.msvd.features(["height_above_lowest", "height_range", "height_range_0"])
    for metres in (1, 3, 10, 20):
        near = np.where(np.abs(cells[:, None] - cells).max(axis=2) <= metres, z, np.nan)
        lowest, highest = np.nanmin(near, axis=1), np.nanmax(near, axis=1)
        assert_allclose(found[f"height_above_lowest_{metres}"], z - lowest, atol=1e-5)
        assert_allclose(found[f"height_range_{metres}"], highest - lowest, atol=1e-5)
    assert found["height_range_0"].attrs["units"] == "metre"


@given(st.integers(0, 1000), st.integers(1, 5))
def test_extremes_of_parts_merge_into_those_of_the_whole(seed, n_parts):
    random = np.random.default_rng(seed)
    points = random.integers(-4, 4, (70, 4)) / 2
    parts = np.array_split(random.permutation(points), n_parts)
    assert_array_equal(merge_extremes(map(extremes, parts)), extremes(points))
    cell = np.zeros((1, 2), int)
    whole, joined = Patch([extremes(points)], cell), Patch(list(map(extremes, parts)), cell)
    assert_array_equal([*joined.low, joined.top], [*whole.low, whole.top])


def test_lazy_chunks_in_any_order_give_the_values_of_the_whole(monkeypatch):
    monkeypatch.setattr(datasets, "_ROWS_PER_RELIEF", 6000)
    cloud = town((900, 30), density=1)
    whole = cloud.msvd.features(NAMES)
    order = np.argsort(cloud["position"].values[:, 0])
    runs = cloud["position"].values[order].reshape(-1, 3000, 3)
    along = with_chunk_bounds(cloud.isel(point=order).chunk(point=3000), runs.min(1), runs.max(1))
    for lazy, rows in ((along, order), (cloud.chunk(point=3000), slice(None))):
        with dask.config.set(scheduler=lambda *_, **__: pytest.fail("values were read")):
            found = lazy.msvd.features(NAMES)
        for name, values in found.compute().data_vars.items():
            assert_allclose(values, whole[name][rows], atol=1e-5)
    read = []
    monkeypatch.setattr(datasets, "extremes", lambda points: read.append(1) or extremes(points))
    along.msvd.features(NAMES[0]).isel(point=slice(10)).compute()
    assert len(read) == 3  # of nine chunks, each 100 m long


def test_feet_give_the_same_heights():
    cloud = town()
    in_feet = moved(cloud, (cloud["position"].values + 0.005) / 0.3048, "foot")
    assert_allclose(height(in_feet) * 0.3048, height(cloud), atol=1e-4)


def test_what_is_unknown_is_nan():
    cloud = town((20, 20))
    position = cloud["position"].values.copy()
    position[:3] = [[np.nan, 0, 0], [0, np.inf, 0], [1e300, 0, 0]]
    found = moved(cloud, position).msvd.features([*NAMES, "height_above_class_9"])
    assert found[NAMES].to_dataarray().isnull().all("variable").values.nonzero()[0].tolist() == [
        0,
        1,
        2,
    ]
    assert found["height_above_class_9"].isnull().all()
    assert np.isnan(height(moved(cloud, position * np.nan))).all()
    assert height(cloud.isel(point=slice(0))).shape == (0,)


def test_heights_join_other_features_in_tables_and_rasters():
    ds = msvd.spectra(town((40, 40)), radii=[1, 2])
    table = ds.msvd.table(["planarity", "height_above_ground"])
    assert list(table.feature.values) == ["planarity_1", "planarity_2", "height_above_ground"]
    assert_array_equal(table[:, 2], height(ds))
    assert ds.sel(scale=2).msvd.table(["height_range_3", "linearity"]).shape == (4800, 2)
    assert len(ds.msvd.features("height_above_ground").to_dataframe()) == 4800
    assert ds.msvd.raster("height_above_ground", 2, statistic="max").max() == height(ds).max()


@pytest.mark.parametrize(
    ("change", "name", "message"),
    [
        (lambda c: c.isel(axis=[0, 1]), "height_above_ground", "3-D"),
        (lambda c: c.drop_vars("classification"), "height_above_class_2", "'classification'"),
        (lambda c: c, "height_range_500", "at most 100 m"),
        (lambda c: moved(c, (c.position.values % 1000) * 1e3), "height_range_1", "their unit"),
    ],
)
def test_bad_requests_name_their_cause(change, name, message):
    with pytest.raises(msvd.InputError, match=message):
        change(town((20, 20))).msvd.features(name)
