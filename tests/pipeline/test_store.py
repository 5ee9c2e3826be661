"""Stores are whole, checked, and never written at the cost of anything else."""

import json
import shutil
import warnings

import numpy as np
import pytest
import xarray as xr
import zarr

import msvd
from msvd.errors import InputError
from msvd_pipeline import store
from msvd_pipeline.store.encoding import metadata_of
from tests.command import tree
from tests.pipeline.runs import compute, ingest, inspect, stop_in, terrain
from tests.reference import assert_exact


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "in.npy", terrain(300))
    return tmp_path / "in.npy"


@pytest.fixture
def output(source, tmp_path):
    compute(source, tmp_path / "out.zarr", radii=[1, 2])
    return tmp_path / "out.zarr"


def assert_refused(folder, message, *arguments, **options):
    before = tree(folder)
    with pytest.raises(InputError, match=message):
        compute(*arguments, **options)
    assert tree(folder) == before


def test_plain_xarray_opens_a_result_lazily_and_quietly(output):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ds = xr.open_zarr(output)
        assert ds.eigenvalues.sel(scale=2.0).chunks
        assert set(ds.coords) == {"position", "row", "scale"}
        assert set(ds.data_vars) == {"eigenvalues", "n_neighbors"}
        assert_exact(ds, terrain(300))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f4", "f8", "T"])
def test_arrays_are_declared_as_zarr_declares_them(dtype):
    dtype = np.dtype(dtype)
    files, size = {}, 1 if dtype.kind == "T" else dtype.itemsize
    blosc = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle", typesize=size)
    fill, codecs = np.nan if dtype.kind == "f" else None, [blosc, zarr.codecs.Crc32cCodec()]
    zarr.create_array(files, shape=1, dtype=dtype, fill_value=fill, compressors=codecs)
    declared = json.loads(files["zarr.json"].to_bytes())
    del declared["shape"], declared["chunk_grid"], declared["attributes"]
    assert metadata_of(dtype) == declared


def test_the_record_is_json_where_an_estimate_is_unknown(tmp_path):
    ds = msvd.run(np.ones((20, 3)), tmp_path / "out.zarr", estimate=True)
    record = json.loads(ds.attrs["msvd_run"], parse_constant=pytest.fail)
    assert record["whole"]["cloud_noise"] is None
    assert np.isnan(ds.cloud_noise.values)


def test_a_copy_saved_by_xarray_opens_but_is_someone_elses(source, output, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        xr.open_zarr(output).isel(point=slice(9)).to_zarr(tmp_path / "copy.zarr")
    assert msvd.open_result(tmp_path / "copy.zarr").sizes["point"] == 9
    assert_refused(tmp_path, "never", source, tmp_path / "copy.zarr", radii=[1, 2], overwrite=True)


@pytest.mark.parametrize("stage", ["read", "write"])
def test_an_unfinished_result_does_not_open(source, tmp_path, stage):
    stop_in(stage, source, tmp_path / "out.zarr", radii=[1])
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(tmp_path / "out.zarr")
    with pytest.raises(InputError, match="unfinished"):
        msvd.open_result(tmp_path / "out.zarr")
    inspect(source, tmp_path / "out.zarr").clean_up()
    assert list(tmp_path.iterdir()) == [source]


def test_lost_and_damaged_chunks_are_named(output):
    assert store.verify(output) == []
    (output / "n_neighbors/c/0/0").unlink()
    chunk = output / "eigenvalues/c/0/0/0"
    data = bytearray(chunk.read_bytes())
    data[len(data) // 2] ^= 1
    chunk.write_bytes(data)
    assert sorted(store.verify(output)) == [
        "the chunk eigenvalues/c/0/0/0 is damaged",
        "the chunk n_neighbors/c/0/0 is missing",
    ]
    with pytest.raises(InputError, match="n_neighbors/c/0/0"):
        msvd.open_result(output).n_neighbors.load()
    with pytest.raises(InputError, match=r"eigenvalues/c/0/0/0 of .* is damaged"):
        msvd.open_result(output).eigenvalues.load()
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(output).eigenvalues.load()


def test_chunks_of_fill_values_are_written_too(tmp_path):
    compute(np.zeros((5, 3)), tmp_path / "out.zarr", at=np.ones((1, 3)), radii=[1])
    assert store.verify(tmp_path / "out.zarr") == []


def test_a_missing_chunk_of_the_input_is_never_read_as_points(tmp_path):
    array = zarr.create_array(tmp_path / "in.zarr", data=terrain(300), chunks=(100, 3))
    (tmp_path / "in.zarr/c/1/0").unlink()
    arguments = tmp_path / "in.zarr", tmp_path / "out.zarr"
    assert_refused(tmp_path, "c/1/0.*--accept-missing-chunks", *arguments, radii=[1])
    compute(*arguments, radii=[1], accept_missing_chunks=True)
    assert_exact(msvd.open_result(arguments[1]), array[...])


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (np.empty((0, 3)), {}, "no points"),
        (np.full((4, 3), np.nan), {}, "empty"),
        (np.r_[terrain(5), np.full((9, 3), np.nan)], {"neighbors": [8]}, "5 usable"),
        (terrain(9), {"at": np.full((1, 3), np.nan)}, "No centre"),
        (terrain(9), {"where": "z > 5"}, "No point passes the filter"),
        (terrain(9), {"memory": "100MB"}, "Raise --memory"),
    ],
)
def test_bad_input_leaves_the_old_result_and_nothing_new(output, points, options, message):
    assert_refused(output.parent, message, points, output, overwrite=True, **options)


def test_overwrite_spares_whatever_is_not_a_result(source, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/chapter.txt").write_text("mine")
    (tmp_path / "file").write_text("mine")
    zarr.create_array(tmp_path / "array.zarr", data=terrain(5))
    ingest(source, tmp_path / "cloud.zarr")
    for name in ("thesis", "file", "array.zarr", "cloud.zarr"):
        assert_refused(tmp_path, "never overwritten", source, tmp_path / name, overwrite=True)
    assert_refused(tmp_path, "cannot be written", source, tmp_path / "file/out.zarr")
    (tmp_path / "thesis").rename(tmp_path / "new.zarr.msvd-work")
    assert_refused(tmp_path, "holds something else", source, tmp_path / "new.zarr")


def test_a_place_that_cannot_be_written_is_refused(source, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("nowhere")
    for output, work_dir in [("out.zarr", tmp_path / "file"), ("link", None)]:
        with pytest.raises(InputError, match="cannot be written"):
            compute(source, tmp_path / output, work_dir=work_dir)
    assert len(list(tmp_path.iterdir())) == 3


def test_the_output_never_overlaps_an_input(source, output, tmp_path):
    (tmp_path / "link.zarr").symlink_to(output)
    shutil.copy(source, output / "kept.npy")
    for given, target in [
        (source, source),
        (source, tmp_path),
        (output, output),
        (output, tmp_path / "link.zarr"),
        (output, output / "inner.zarr"),
        (output / "kept.npy", output),
    ]:
        assert_refused(tmp_path, "overlap", given, target, overwrite=True)
    assert_refused(tmp_path, "overlap", source, output, at=output, overwrite=True)
    assert_refused(tmp_path, "inside", source, output, work_dir=output / "w", overwrite=True)


def test_the_old_result_lasts_until_the_new_one_is_complete(source, output):
    (output / "notes").mkdir()
    (output / "notes/a.txt").write_text("mine")
    output.chmod(0o750)
    compute(source, output, neighbors=[5], overwrite=True)
    stop_in("write", source, output, radii=[3], overwrite=True)
    assert_exact(msvd.open_result(output), terrain(300), neighbors=[5])
    compute(source, output, radii=[4], overwrite=True)
    assert_exact(msvd.open_result(output), terrain(300), radii=[4])
    assert not (output / "radius").exists()
    assert (output / "notes/a.txt").read_text() == "mine"
    assert output.stat().st_mode & 0o777 == 0o750
    assert sorted(output.parent.iterdir()) == [source, output]


def test_an_ingested_scan_gives_the_result_of_the_scan(data, tmp_path):
    scan, cloud = data / "autzen-bmx-2010.las", tmp_path / "cloud.zarr"
    assert ingest(scan, cloud).computed
    assert not ingest(scan, cloud).computed
    direct, indirect = (
        msvd.open_result(compute(source, tmp_path / name, radii=[2]).output)
        for source, name in [(scan, "a.zarr"), (cloud, "b.zarr")]
    )
    xr.testing.assert_equal(direct, indirect)
    assert direct.spatial_ref.attrs == indirect.spatial_ref.attrs
    assert direct.attrs["units"] == indirect.attrs["units"]


def test_rows_that_ingest_filters_out_stay_out(source, tmp_path):
    ingest(source, tmp_path / "cloud.zarr", where="z > 0")
    kept = np.where(terrain(300)[:, 2:] > 0, terrain(300), np.nan)
    np.testing.assert_array_equal(msvd.read(tmp_path / "cloud.zarr").position, kept)


def test_a_spatial_query_skips_chunks(tmp_path):
    points = terrain(70_000)
    compute(points, tmp_path / "out.zarr", neighbors=[1], order="spatial")
    (tmp_path / "out.zarr/position/c/4/0").unlink()
    found = msvd.open_result(tmp_path / "out.zarr").msvd.within([0, 0, -9], [1, 1, 9])
    assert sorted(found.row.values) == list(np.flatnonzero((points[:, :2] <= 1).all(axis=1)))
