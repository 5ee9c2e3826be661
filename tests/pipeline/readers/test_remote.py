import os
import pickle
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from numpy.testing import assert_allclose

import msvd
from msvd.errors import InputError
from msvd_pipeline.export import export
from msvd_pipeline.readers import NoMatchError, access, expand, identity, open_inputs, read
from msvd_pipeline.storage.locations import filesystem
from tests.pipeline.clouds import survey
from tests.pipeline.readers.samples import FRAME, WRITERS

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
    fs.put(f"{tmp_path}/", path, recursive=True)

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


def test_a_change_is_noticed_on_a_web_server_without_etags(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, seen = f"http://127.0.0.1:{server.server_port}/a.npy", []
        for value in (1.0, 2.0):
            np.save(tmp_path / "a.npy", np.full((2, 3), value))
            os.utime(tmp_path / "a.npy", (value, value))
            assert (read(url).position == value).all()
            seen.append(identity(url))
        server.shutdown()
    assert seen[0] != seen[1]
