import itertools
import os
import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import msvd
from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.export import export
from msvd_pipeline.readers import NoMatchError, access, expand, identity, open_inputs, read
from msvd_pipeline.readers.zarr_input import object_keys
from msvd_pipeline.storage import retries
from msvd_pipeline.storage.locations import filesystem
from tests.pipeline.clouds import survey
from tests.pipeline.readers.samples import FRAME, POINTS, WRITERS

NAMES = [
    "a.LAZ",
    "a.e57",
    "a.parquet",
    "ascii.ply",
    "classic.nc",
    "group.h5",
    "plain2.zarr",
    "records.npy",
]


def test_a_folder_of_every_kind_is_read_from_s3(s3, tmp_path):
    for name in NAMES:
        WRITERS[name](tmp_path / name)
    FRAME.to_csv(tmp_path / "table.csv.gz")
    folder = f"{s3.url}/reading"
    fs, path = filesystem(folder)
    # One at a time: a failure abandons the other uploads, and one could undo the deletion below.
    retries.retrying(lambda: fs.put(f"{tmp_path}/", path, recursive=True, batch_size=1), folder)

    assert expand(folder) == [f"{folder}/{name}" for name in [*NAMES, "table.csv.gz"]]
    assert expand(f"{folder}/*.zarr") == [f"{folder}/plain2.zarr"]
    parts = pickle.loads(pickle.dumps(open_inputs(folder).parts(200)))
    position = np.concatenate([batch.position for part in parts for batch in part.batches(200)])
    assert_allclose(position, np.tile(survey(), (len(NAMES) + 1, 1)), rtol=0, atol=1e-6)

    before = identity(f"{folder}/plain2.zarr")
    fs.rm(f"{path}/plain2.zarr/y/1")
    assert identity(f"{folder}/plain2.zarr") != before
    with pytest.raises(InputError, match=r"y/1 .* is missing"):
        read(f"{folder}/plain2.zarr")
    with pytest.raises(InputError, match="does not exist"):
        read(f"{folder}/absent.laz")
    with pytest.raises(NoMatchError):
        read(f"{folder}/*.pcd")


def test_a_large_file_is_read_in_ranges(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(access, "_READ_AHEAD", 1000)
    for name in ("a.LAZ", "a.e57", "a.parquet", "ascii.ply", "classic.nc", "group.h5"):
        WRITERS[name](tmp_path / name)
        fs, path = filesystem(f"{s3.url}/ranges/{name}")
        fs.put_file(str(tmp_path / name), path)
        assert_allclose(read(f"{s3.url}/ranges/{name}").position, survey(), rtol=0, atol=1e-6)


def test_an_export_goes_to_s3(s3):
    target = f"{s3.url}/exported/a.laz"
    export(msvd.spectra(survey(), radii=[2]), target)
    assert_allclose(read(target).position, survey(), rtol=0, atol=1e-6)
    with pytest.raises(InputError, match="exists"):
        export(msvd.spectra(survey(), radii=[2]), target)


def test_a_change_is_noticed_on_a_web_server_without_etags(tmp_path, web):
    seen = []
    for value in (1.0, 2.0):
        np.save(tmp_path / "a.npy", np.full((2, 3), value))
        os.utime(tmp_path / "a.npy", (value, value))
        assert (read(f"{web.url}/a.npy").position == value).all()
        seen.append(identity(f"{web.url}/a.npy"))
    assert seen[0] != seen[1]


def test_a_listing_and_a_single_request_give_one_fingerprint(s3):
    fs, path = filesystem(source := f"{s3.url}/listed/a.npy")
    retries.retrying(lambda: fs.pipe_file(path, b"points"), source)
    [entry] = fs.ls(path.rpartition("/")[0], detail=True)
    entry["LastModified"] = entry["LastModified"].replace(microsecond=250_000)
    assert identity(source, entry) == identity(source)


def write_sharded(path):
    zarr.create_array(path, data=POINTS, chunks=(64, 3), shards=(256, 3))


@pytest.mark.parametrize("lists", [False, True])
@pytest.mark.parametrize("absent", [404, 403])
@pytest.mark.parametrize("write", [WRITERS["xarray2.zarr"], write_sharded])
def test_zarr_is_read_from_a_web_server(tmp_path, web, lists, absent, write):
    write(tmp_path / "a.zarr")
    web.lists = lists
    web.answer = lambda path: None if (tmp_path / path[1:]).exists() else absent
    assert read(f"{web.url}/a.zarr").equals(read(tmp_path / "a.zarr"))
    files = (path for path in (tmp_path / "a.zarr").rglob("*") if path.is_file())
    stored = {path.relative_to(tmp_path / "a.zarr").as_posix() for path in files}
    assert stored <= set(object_keys(f"{web.url}/a.zarr"))


def test_a_group_that_names_no_members_is_found_by_listing_or_by_the_usual_names(tmp_path, web):
    WRITERS["plain3.zarr"](tmp_path / "a.zarr")
    with pytest.warns(MsvdWarning, match="only its coordinates"):
        assert_array_equal(read(f"{web.url}/a.zarr").position, POINTS)
    web.lists = True
    assert read(f"{web.url}/a.zarr").equals(read(tmp_path / "a.zarr"))


@pytest.mark.filterwarnings("ignore:.*nothing is stored")
@pytest.mark.parametrize("name", ["a.csv", "a.las", "a.zarr"])
def test_a_server_error_at_any_request_is_never_blamed_on_the_input(
    tmp_path, web, monkeypatch, name
):
    monkeypatch.setattr(retries, "PAUSES", (0,))
    table = FRAME.assign(z=0.0)[:20]
    if name == "a.zarr":
        table.to_xarray().to_zarr(
            tmp_path / name, zarr_format=2, encoding={"z": {"_FillValue": None}}
        )
    else:
        WRITERS.get(name, table.to_csv)(tmp_path / name)
    expected = read(tmp_path / name)
    for healthy in itertools.count(0, 3 if name == "a.zarr" else 1):
        requests = itertools.count()
        web.answer = lambda path: 503 if next(requests) >= healthy else None  # noqa: B023
        try:
            cloud = read(f"{web.url}/{name}")
        except Exception as error:
            assert (error.__cause__ if isinstance(error, retries.RunError) else error).status == 503  # noqa: PT017
        else:
            break
    assert healthy and cloud.equals(expected)  # noqa: PT018


@pytest.mark.parametrize("name", ["a.las", "a.zarr", "folder", "*.laz"])
def test_an_outage_of_s3_is_not_a_missing_input(web, monkeypatch, name):
    s3fs = pytest.importorskip("s3fs")
    web.answer = lambda path: 500
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(retries, "PAUSES", (0,))
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    client = {"key": "test", "secret": "test", "endpoint_url": web.url}
    client["config_kwargs"] = {"region_name": "us-east-1", "retries": {"max_attempts": 0}}
    monkeypatch.setitem(fsspec.config.conf, "s3", client)
    with pytest.raises(retries.RunError, match="keeps failing"):
        retries.retrying(lambda: read(f"s3://bucket/{name}"), name)


@pytest.mark.parametrize(("status", "cause"), [(404, "does not exist"), (403, "may not be read")])
def test_a_lasting_answer_of_a_server_is_named(web, status, cause):
    web.answer = lambda path: status
    with pytest.raises(InputError, match=cause):
        read(f"{web.url}/a.las")


def upload(folder, url):
    fs, path = filesystem(url)
    for file in filter(Path.is_file, folder.rglob("*")):
        fs.pipe_file(f"{path}/{file.relative_to(folder)}", file.read_bytes())


def test_azure_reads_shards_and_keeps_the_account(azure, tmp_path):
    write_sharded(tmp_path / "a.zarr")
    WRITERS["a.LAZ"](tmp_path / "b.laz")
    upload(tmp_path, f"{azure}/in")
    fs, path = filesystem(f"{azure}/in")
    members = [f"{azure}/in/a.zarr", f"{azure}/in/b.laz"]
    assert expand(f"{azure}/in") == expand(f"{azure}/in/*") == members
    for member in [*members, "az://scans/in/a.zarr"]:
        assert_allclose(read(member).position, POINTS, rtol=0, atol=1e-6)
    with pytest.raises(NoMatchError):
        read(f"{azure}/in/*.pcd")
    with pytest.raises(InputError, match="does not exist"):
        read(f"{azure}/in/absent.laz")
    fs.rm_file(f"{path}/a.zarr/c/1/0")
    with pytest.raises(InputError, match=r"c/1/0 .* is missing"):
        read(members[0])


def test_a_run_outlasts_server_errors_and_sees_a_store_change(tmp_path, web, monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0,) * 7)
    array = zarr.create_array(tmp_path / "a.zarr", data=POINTS, chunks=(200, 3))
    asked = Counter()

    def fail_at_first(path):
        asked[path] += 1
        return 503 if asked[path] <= 2 else None

    web.answer = fail_at_first
    job = {"input": f"{web.url}/a.zarr", "output": tmp_path / "out.zarr", "radii": [2]}
    assert_array_equal(msvd.run(**job).position, POINTS)
    array[:] = POINTS[::-1]
    for chunk in (tmp_path / "a.zarr/c").glob("*/0"):
        os.utime(chunk, (1, 1))  # the server tells times only to the second
    with pytest.raises(InputError, match=r"a\.zarr has changed"):
        msvd.run(**job)
    assert_array_equal(msvd.run(**job, overwrite=True).position, POINTS[::-1])


def test_a_run_reads_from_azure_and_writes_there(azure, tmp_path):
    write_sharded(tmp_path / "a.zarr")
    upload(tmp_path, f"{azure}/run")
    program = f"""
import msvd
for radius in (2, 3):
    msvd.run("{azure}/run/a.zarr", "{azure}/run/out.zarr", radii=[radius], overwrite=True)
    ds = msvd.open_result("{azure}/run/out.zarr")
    expected = msvd.spectra(msvd.read("a.zarr"), radii=[radius])
    assert (ds.n_neighbors.values == expected.n_neighbors.values).all()
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    fs, path = filesystem(f"{azure}/run")
    assert sorted(Path(name).name for name in fs.ls(path)) == ["a.zarr", "out.zarr"]
