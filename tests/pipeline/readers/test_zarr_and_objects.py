import pickle
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import Client
from numpy.testing import assert_array_equal

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.readers import identity, open_inputs, read
from tests.command import msvd
from tests.pipeline.clouds import survey

POINTS = survey(400)
LAYOUTS = {
    "zarr 2": ({"zarr_format": 2}, {}, "points/2.0"),
    "zarr 3": ({}, {}, "points/c/2/0"),
    "sharded": ({}, {"shards": (100, 3)}, "points/c/1/0"),
}


def write(path, layout, points=POINTS):
    group_options, array_options, key = LAYOUTS[layout]
    group = zarr.create_group(path, **group_options)
    group.create_array("points", data=points, chunks=(50, 3), fill_value=0, **array_options)
    group.create_array("label", data=np.repeat([0, 1], 200), chunks=(50,), fill_value=0)
    return path / key


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_missing_chunk_of_coordinates_is_named(tmp_path, layout):
    chunk = write(tmp_path / "a.zarr", layout)
    assert_array_equal(read(tmp_path / "a.zarr").label, np.repeat([0, 1], 200))
    before = identity(tmp_path / "a.zarr")
    chunk.unlink()
    assert identity(tmp_path / "a.zarr") != before
    with pytest.raises(InputError, match=f"{chunk} .rows 100 to 149.*--accept-missing-chunks"):
        read(tmp_path / "a.zarr")
    assert not read(tmp_path / "a.zarr", accept_missing_chunks=True).position[100:150].any()
    with pytest.raises(InputError, match=f"{chunk} .rows 100 to 149"):
        read(zarr.open_group(tmp_path / "a.zarr", mode="r")["points"])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_chunk_of_fill_is_missing_only_if_it_was_not_written(tmp_path, layout):
    points = POINTS.copy()
    points[150:200] = 0
    write(tmp_path / "a.zarr", layout, points)
    with pytest.raises(InputError, match="rows 150 to 199"):
        read(tmp_path / "a.zarr")
    with zarr.config.set({"array.write_empty_chunks": True}):
        write(tmp_path / "b.zarr", layout, points)
    assert_array_equal(read(tmp_path / "b.zarr").position, points)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("length", [0, 40])
def test_a_damaged_chunk_is_named_even_if_missing_ones_are_accepted(tmp_path, layout, length):
    chunk = write(tmp_path / "a.zarr", layout)
    chunk.write_bytes(chunk.read_bytes()[:length])
    with pytest.raises(InputError, match=f"{chunk} .*is damaged"):
        read(tmp_path / "a.zarr", accept_missing_chunks=True)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stale_consolidated_metadata_does_not_hide_rows_or_columns(tmp_path, layout):
    write(tmp_path / "a.zarr", layout)
    zarr.consolidate_metadata(tmp_path / "a.zarr")
    group = zarr.open_group(tmp_path / "a.zarr", use_consolidated=False)
    group["points"].append(POINTS[:100])
    group["label"].append(np.ones(100, int))
    group.create_array("height", data=np.arange(500))
    cloud = read(tmp_path / "a.zarr")
    assert_array_equal(cloud.position, [*POINTS, *POINTS[:100]])
    assert_array_equal(cloud["height"], np.arange(500))
    del group["label"]
    assert "label" not in read(tmp_path / "a.zarr")
    next((tmp_path / "a.zarr/points").glob("*zarr*")).unlink()
    with pytest.raises(InputError, match="the metadata of points is missing"):
        read(tmp_path / "a.zarr")


FLAT = POINTS * [1, 1, 0]


def write_flat(path, layout):
    """Gives the second chunk of x."""
    if layout == "separate":
        group = zarr.create_group(path)
        for name, values in zip("xyz", FLAT.T, strict=True):
            group.create_array(name, data=values, chunks=(100,))
        return path / "x/c/1"
    zarr.create_array(
        path, data=FLAT, chunks=(100, 1), shards=(100, 3) if layout == "shards" else None
    )
    return path / "c/1/0"


@pytest.mark.parametrize("layout", ["separate", "columns", "shards"])
def test_a_column_of_zeros_is_read_and_hides_no_lost_chunk(tmp_path, layout):
    chunk = write_flat(tmp_path / "a.zarr", layout)
    with pytest.warns(MsvdWarning, match="every row reads as 0"):
        assert_array_equal(read(tmp_path / "a.zarr").position, FLAT)
    chunk.unlink()
    with pytest.warns(MsvdWarning), pytest.raises(InputError, match=f"{chunk} .rows 100 to 199"):
        read(tmp_path / "a.zarr")


def test_a_store_without_any_chunk_is_not_a_cloud_at_the_origin(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(10, 3), chunks=(5, 1), dtype="f8")
    with pytest.raises(InputError, match="is missing"):
        read(tmp_path / "a.zarr")


@pytest.mark.parametrize("opener", [Path, lambda path: xr.open_zarr(path, consolidated=False)])
def test_a_lost_chunk_of_a_filter_s_column_is_named(tmp_path, opener):
    frame = pd.DataFrame(POINTS, columns=list("xyz")).assign(kind=2)
    frame.to_xarray().chunk(index=100).to_zarr(tmp_path / "a.zarr", consolidated=False)
    (tmp_path / "a.zarr/kind/c/1").unlink()
    with pytest.raises(InputError, match=r"kind/c/1 .*is missing"):
        read(opener(tmp_path / "a.zarr"), where="kind == 2")


def test_no_chunk_of_an_ingested_store_may_be_missing(tmp_path):
    frame = pd.DataFrame(FLAT, columns=list("xyz")).assign(classification=2, flag=0, name="oak")
    frame.assign(seen=True, time=pd.Timestamp(2024, 5, 1)).to_parquet(tmp_path / "a.parquet")
    msvd("ingest", "a.parquet", "-o", "a.zarr", cwd=tmp_path)
    assert read(tmp_path / "a.zarr")["name"].values.tolist() == ["oak"] * 400
    # A copy leaves out the chunks of zeros, and is sound.
    xr.open_zarr(tmp_path / "a.zarr").to_zarr(tmp_path / "copy.zarr", consolidated=False)
    assert not read(tmp_path / "copy.zarr")["flag"].any()
    (chunk,) = (tmp_path / "a.zarr/classification").glob("**/0")
    chunk.unlink()
    with pytest.raises(InputError, match=f"{chunk} .*is missing"):
        read(tmp_path / "a.zarr", where="classification == 2")


LAZY = {
    "dask": lambda path: da.from_zarr(path / "points"),
    "inline": lambda path: da.from_zarr(path / "points", inline_array=True),
    "computed on": lambda path: (da.from_zarr(path / "points") * 2).rechunk(70) / 2,
    "xarray": lambda path: xr.open_zarr(path, consolidated=False),
    "xarray without dask": lambda path: xr.open_zarr(path, consolidated=False, chunks=None),
    "picked rows": lambda path: LAZY["xarray without dask"](path).isel(n=np.arange(400)),
    "frame": lambda path: dd.from_dask_array(da.from_zarr(path / "points"), list("xyz")),
}


@pytest.mark.parametrize("opener", LAZY)
def test_a_missing_chunk_behind_dask_or_xarray_is_named(tmp_path, opener):
    path = tmp_path / "a.zarr"
    xr.Dataset({"points": (("n", "axis"), POINTS)}).chunk(n=50).to_zarr(path, consolidated=False)
    parts = pickle.loads(pickle.dumps(open_inputs(LAZY[opener](path)).parts(150)))
    assert_array_equal(np.concatenate([load(part) for part in parts]), POINTS)
    (path / "points/c/2/0").unlink()
    with pytest.raises(InputError, match=r"c/2/0 .rows 100 to 149. is missing"):
        read(LAZY[opener](path))
    assert len(read(LAZY[opener](path), accept_missing_chunks=True).position) == 400


def test_a_lazy_array_needs_only_the_chunks_that_it_reads(tmp_path):
    write_flat(tmp_path / "a.zarr", "columns").unlink()
    with pytest.warns(MsvdWarning, match="every row reads as 0"):
        assert_array_equal(read(da.from_zarr(tmp_path / "a.zarr")[200:]).position, FLAT[200:])


def test_a_huge_store_opens_and_splits_from_metadata(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(10**10, 3), chunks=(10**6, 3), dtype="f8")
    parts = open_inputs(tmp_path / "a.zarr").parts(2_500_000)
    assert (len(parts), parts[-1].start + parts[-1].n_rows) == (5000, 10**10)
    assert len(pickle.dumps(parts[-1])) < 3000


def load(part):
    return np.concatenate([batch.position for batch in part.batches(64)])


def test_lazy_arrays_are_computed_only_by_their_parts():
    computed = []

    def note(block, block_id):
        computed.append(block_id[0])
        return block

    lazy = da.from_array(POINTS, chunks=(50, 3)).map_blocks(note, meta=POINTS[:0])
    for source in (lazy, xr.DataArray(lazy), xr.Dataset({"position": (("n", "axis"), lazy)})):
        computed.clear()
        parts = open_inputs(source).parts(100)
        assert not computed
        assert_array_equal(load(parts[1]), POINTS[100:200])
        assert computed == [2, 3]


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: da.from_array(x, chunks=(1000, 3)) + 1])
def test_a_part_carries_only_its_own_rows(wrap):
    part = open_inputs(wrap(np.ones((100_000, 3)))).parts(1000)[7]
    assert len(pickle.dumps(part)) < 2 * 1000 * 3 * 8


def test_arrays_of_unknown_length_and_persisted_ones():
    lazy = da.from_array(POINTS, chunks=(50, 3))
    high = POINTS[:, 2] > 100.5
    assert_array_equal(read(lazy[lazy[:, 2] > 100.5]).position, POINTS[high])
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with Client(processes=False, **options) as client:
        persisted = (lazy + 1).persist()
        loaded = client.gather(client.map(load, open_inputs(persisted).parts(100)))
    assert_array_equal(np.concatenate(loaded), POINTS + 1)


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
def test_a_dask_dataframe_keeps_its_labels_out_of_the_axes():
    frame = pd.DataFrame(POINTS, columns=list("xyz")).assign(label=7, kind="oak")
    cloud = read(dd.from_pandas(frame, npartitions=3))
    assert_array_equal(cloud.position, POINTS)
    assert (cloud["label"][-1], cloud["kind"][-1]) == (7, "oak")


def test_what_read_gives_is_an_input_again(tmp_path):
    source = xr.DataArray(POINTS, {"kind": ("n", np.arange(400))}, ("n", "axis"))
    cloud = read(source, crs="+proj=utm +zone=32 +datum=WGS84 +units=us-ft")
    again = read(cloud)
    xr.testing.assert_identical(again, cloud)
    assert again.position.attrs["units"] == "US survey foot"
    cloud.to_netcdf(tmp_path / "a.nc")
    assert_array_equal(read(tmp_path / "a.nc").position, POINTS)
