import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import msvd
from msvd.queries import with_chunk_bounds

ROWS = 100
ORIGIN = np.array([5e5, 5e6, 0])


@pytest.fixture(scope="module")
def result():
    """Points on a lattice, so that ties abound, sorted from west to east; some are not finite."""
    points = np.random.default_rng(0).integers(0, [40, 20, 4], (1000, 3)) + ORIGIN
    points = points[np.argsort(points[:, 0])]
    points[300:400], points[7, 2], points[8, 0] = np.nan, np.nan, np.inf
    return msvd.spectra(points, [2, 4])


def as_stored(ds, reads=None):
    """The result as `open_result` gives it, noting in `reads` the chunks of positions read."""
    position = ds.position.values

    def read(block_id):
        if reads is not None:
            reads.append(block_id[0])
        return position[block_id[0] * ROWS :][:ROWS]

    lazy = ds.chunk(point=ROWS)
    data = da.map_blocks(read, chunks=lazy.position.chunks, meta=position[:0])
    finite = np.where(np.isfinite(position).all(axis=1)[:, None], position, np.nan)
    blocks = finite.reshape(-1, ROWS, 3)
    lazy = lazy.assign_coords(position=(("point", "axis"), data))
    return with_chunk_bounds(lazy, np.fmin.reduce(blocks, 1), np.fmax.reduce(blocks, 1))


VIEWS = {
    "whole": lambda ds: ds,
    "slice": lambda ds: ds.isel(point=slice(150, None)),
    "reversed": lambda ds: ds.isel(point=slice(None, None, -1)),
    "labels": lambda ds: ds.sel(point=[900, 3, 7, 512, 640], scale=2),
    "sorted": lambda ds: ds.sortby(ds.position[:, 1].compute()),
    "box": lambda ds: ds.msvd.within(ORIGIN + 1, ORIGIN + 30),
    "features": lambda ds: ds.msvd.features(),
    "rechunked": lambda ds: ds.chunk(point=333, axis=1),
    "moved": lambda ds: ds.assign_coords(position=ds.position.copy(data=ds.position.data - 5)),
    "joined": lambda ds: xr.concat([ds.isel(point=slice(500, None)), ds.head(point=500)], "point"),
    "transposed": lambda ds: ds.assign(n_neighbors=ds.n_neighbors.T.chunk(point=70)),
    "no index": lambda ds: ds.drop_vars("point"),
}


@pytest.fixture(
    scope="module", params=[(n, lazy) for n in VIEWS for lazy in (False, True)], ids=str
)
def view(request, result):
    name, lazy = request.param
    return VIEWS[name](as_stored(result) if lazy else result)


def finite_positions(ds):
    position = ds.position.values if "position" in ds else np.stack([ds.x, ds.y, ds.z], axis=1)
    return np.where(np.isfinite(position).all(axis=1)[:, None], position, np.nan)


def test_within_keeps_the_points_of_the_closed_box_in_order(view):
    position = finite_positions(view)
    for lower, upper in [((5, 2, 1), (25, 9, 2)), ((0, 0), (3, np.inf)), ((90,), (99,))]:
        used = slice(len(lower))
        lower, upper = ORIGIN[used] + lower, ORIGIN[used] + upper
        inside = ((position[:, used] >= lower) & (position[:, used] <= upper)).all(axis=1)
        xr.testing.assert_identical(view.msvd.within(lower, upper), view.isel(point=inside))


def test_nearest_is_the_first_input_row_among_the_closest(view):
    position, rows = finite_positions(view), view.row.values
    for offset in [(20.5, 3.5, 1.5), (14, 10), (-50, 100, 7)]:
        place = ORIGIN[: len(offset)] + offset
        distances = np.linalg.norm(position[:, : len(place)] - place, axis=1)
        found = view.msvd.nearest(place)
        assert found.distance == np.nanmin(distances)
        assert found.row == rows[distances == np.nanmin(distances)].min()


def test_a_raster_counts_every_finite_point_in_its_cell(view):
    x, y, _ = finite_positions(view).T
    counts = view.msvd.raster("z", 4, statistic="count")
    edges = [np.append(np.sort(v) - 2, v.max() + 2) for v in (counts.y.values, counts.x.values)]
    assert_array_equal(counts, np.histogram2d(y, x, edges)[0][::-1])
    assert counts.sum() == np.isfinite(x).sum()
    assert all(edge.any() for edge in (counts[0], counts[-1], counts[:, 0], counts[:, -1]))


def test_queries_read_only_the_chunks_that_can_answer(result):
    reads = []
    ds = as_stored(result, reads).sel(scale=2)
    inside = ds.msvd.within((500_021, 0), (500_022, np.inf))
    assert reads == [5]
    assert inside.eigenvalues.chunks is not None
    reads.clear()
    ds.msvd.nearest(result.position.values[550] + 0.1)
    assert reads == [5]


@pytest.mark.parametrize("statistic", ["mean", "min", "max", "sum"])
def test_raster_statistics(result, statistic):
    x, y, _ = finite_positions(result).T
    planarity = result.msvd.features().planarity.sel(scale=2).values.astype(float)
    cells = pd.DataFrame({"v": planarity, "y": y // 2 * 2 + 1, "x": x // 2 * 2 + 1}).dropna()
    expected = cells.groupby(["y", "x"]).v.agg(statistic).to_xarray()
    layers = as_stored(result).msvd.raster("planarity", 2, statistic=statistic)
    assert layers.dims == ("scale", "y", "x")
    assert_allclose(layers.sel(scale=2), expected.reindex_like(layers), rtol=1e-12)
    one = result.msvd.raster("planarity", 2, scale=2, statistic=statistic)
    xr.testing.assert_allclose(one, layers.sel(scale=2))


def test_a_raster_is_georeferenced(result):
    crs = xr.Variable((), 0, {"crs_wkt": "some WKT"})
    grid = result.assign_coords(spatial_ref=crs).msvd.raster("n_neighbors", 8, scale=4)
    assert grid.attrs["grid_mapping"] == "spatial_ref"
    assert grid.spatial_ref.attrs["crs_wkt"] == "some WKT"
    transform = [float(value) for value in grid.spatial_ref.attrs["GeoTransform"].split()]
    assert transform == [grid.x[0] - 4, 8, 0, grid.y[0] + 4, 0, -8]
    assert "GeoTransform" not in crs.attrs


@given(st.integers(-(10**8), 10**8), st.sampled_from([10, 100, 20]))
def test_points_on_decimal_edges_fill_one_cell_each(start, per_unit):
    x = np.arange(start, start + 30) / per_unit
    ds = xr.Dataset(coords={"position": (("point", "axis"), np.stack([x, 0 * x], axis=1))})
    assert_array_equal(ds.msvd.raster("x", 1 / per_unit, statistic="count"), np.ones((1, 30)))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda q: q.within([1, 1], [0, 2]), "no corners"),
        (lambda q: q.within([0, 0], [1, 1, 1]), "no corners"),
        (lambda q: q.within([0] * 4, [1] * 4), "1 to 3 numbers"),
        (lambda q: q.nearest([0, np.nan]), "1 to 3 numbers"),
        (lambda q: q.within([0], [1]).msvd.nearest([0]), "no nearest point"),
        (lambda q: q.within([0], [1]).msvd.raster("z", 1), "nothing to put"),
        (lambda q: q.nearest([0]).msvd.within([0], [1]), "list or a slice"),
        (lambda q: q.raster("z", 1e-6), "larger cells"),
        (lambda q: q.raster("z", 0), "positive size"),
        (lambda q: q.raster("planarity", 1, scale=3), r"\[2.0, 4.0\]"),
        (lambda q: q.raster("eigenvalues", 1), "one number per point"),
        (lambda q: q.raster("z", 1, statistic="mode"), "mean"),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_a_bad_query_is_explained(result, lazy, query, message):
    with pytest.raises(msvd.InputError, match=message):
        query((as_stored(result) if lazy else result).msvd)


def test_a_scale_asks_for_the_feature_and_not_an_input_column_of_its_name():
    ds = msvd.spectra(np.random.default_rng(0).random((200, 3)), radii=[0.3])
    clashing = ds.assign(density=("point", np.zeros(200), {"input_column": "density"}))
    assert clashing.msvd.raster("density", 1).item() == 0
    assert clashing.msvd.raster("density", 1, scale=0.3) == ds.msvd.raster("density", 1, scale=0.3)
