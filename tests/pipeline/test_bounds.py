"""Inside a box, a result has the values of the whole cloud."""

import numpy as np
import pyproj
import pytest
import xarray as xr

import msvd
from msvd_pipeline.events import Notice
from tests.pipeline.clouds import write_las
from tests.pipeline.runs import compute, terrain, tiled
from tests.reference import assert_exact

BOX = [4, 3, 6, 5]


def rows_in(points, box):
    lower, upper = np.reshape(box, (2, -1))
    own = points[:, : len(lower)]
    return np.flatnonzero(((own >= lower) & (own <= upper)).all(axis=1))


@pytest.mark.parametrize("box", [BOX, [4, 3, -0.9, 6, 5, -0.5], [-9, -9, 99, 99]], ids=str)
@pytest.mark.parametrize("scales", [{"radii": [0.3, 1]}, {"neighbors": [5, 200]}], ids=str)
def test_only_the_box_is_computed_with_its_true_neighbours(box, scales, tmp_path):
    points = np.vstack([terrain(2000), np.full((3, 3), np.nan)])
    ds = tiled(points, tmp_path, bounds=box, tile_points=300, **scales)
    np.testing.assert_array_equal(ds.row, rows_in(points, box))
    assert_exact(ds, points, at=points[ds.row], **scales)


def test_estimates_are_those_of_the_whole_cloud(tmp_path):
    points, method = terrain(6000), {"radii": [0.2, 0.4, 0.6], "estimate": True, "dtype": "float64"}
    ds, whole = tiled(points, tmp_path, bounds=BOX, **method), msvd.spectra(points, **method)
    names = [name for name in whole.data_vars if "point" in whole[name].dims]
    want = whole[names].isel(point=ds.row.values).drop_vars("point")
    xr.testing.assert_allclose(ds[names].drop_vars("point"), want, rtol=1e-5, atol=1e-7)


def test_a_lone_cluster_finds_its_far_neighbours(tmp_path):
    points, events = np.vstack([terrain(500), terrain(6, 1) / 10 + [100, 0, 0]]), []
    compute(points, tmp_path / "o", None, events.append, bounds=[99, -1, 102, 2], neighbors=[20])
    assert any(isinstance(event, Notice) and "unread" in event.message for event in events)
    assert_exact(msvd.open_result(tmp_path / "o"), points, at=points[500:])


@pytest.mark.parametrize("rows", [{"sample": 20}, {"at": terrain(900, 1)}, {"order": "spatial"}])
def test_with_other_ways_to_choose_rows(rows, tmp_path):
    points = terrain(2000)
    ds = tiled(points, tmp_path, bounds=BOX, radii=[1], tile_points=50, **rows)
    centres = rows.get("at", points)
    assert ds.sizes["point"] == rows.get("sample", len(rows_in(centres, BOX)))
    assert set(ds.row.values) <= set(rows_in(centres, BOX))
    assert_exact(ds, points, at=centres[ds.row])


def test_files_that_the_box_cannot_reach_are_not_read(tmp_path):
    clouds = [np.round(terrain(400, seed) + np.array([10 * seed, 0, 0]), 2) for seed in range(4)]
    files = [write_las(tmp_path / f"{i}.laz", cloud) for i, cloud in enumerate(clouds)]
    data = bytearray(files[0].read_bytes())
    data[-900:-100] = bytes([255]) * 800
    files[0].write_bytes(data)
    ds = msvd.run(files, tmp_path / "o", bounds=[[28, 0], [30.5, 10]], radii=[2]).load()
    points = np.vstack(clouds)
    np.testing.assert_array_equal(ds.row, rows_in(points, [28, 0, 30.5, 10]))
    np.testing.assert_array_equal(ds.source, ds.row // 400)
    assert_exact(ds, points, at=ds.position.values)


def test_the_box_is_in_the_coordinates_that_the_input_has(tmp_path):
    to_degrees = pyproj.Transformer.from_crs(32632, 4326, always_xy=True).transform
    x, y, z = (terrain(1500) * 20 + [6e5, 7e6, 0]).T
    points = np.transpose([*to_degrees(x, y), z])
    box = np.quantile(points[:, :2], [0.4, 0.6], axis=0)
    options = {"radii": [25], "crs": "EPSG:4326", "local_crs": "EPSG:32632"}
    ds, whole = (tiled(points, tmp_path, bounds=each, **options) for each in (box, None))
    np.testing.assert_array_equal(ds.row, rows_in(points, box))
    np.testing.assert_array_equal(ds.n_neighbors, whole.n_neighbors[ds.row.values])


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ([50, 50, 60, 60], "No point lies inside"),
        ([6, 3, 4, 5], "lower corner"),
        ([1, 2, 3], "lower corner"),
        ([0] * 4 + [1] * 4, "4 axes"),
    ],
)
def test_a_wrong_box_is_named(box, message, tmp_path):
    with pytest.raises(msvd.InputError, match=message):
        compute(terrain(100), tmp_path / "o", bounds=box, radii=[1])
    assert not list(tmp_path.iterdir())
