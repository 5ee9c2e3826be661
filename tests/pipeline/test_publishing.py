"""A result is replaced whole or not at all, and a damaged one is mended."""

import errno
import ntpath
import os
import shutil
import uuid

import fsspec
import numpy as np
import pytest
import xarray as xr

import msvd
from msvd import interface
from msvd.errors import InputError, MsvdWarning
from msvd_pipeline import store
from msvd_pipeline.events import StageStarted, TaskFinished
from msvd_pipeline.run import resuming
from msvd_pipeline.run.sizing.sizes import Sizes, choose_sizes
from msvd_pipeline.run.stages import write
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.folder import Folder, split_location
from msvd_pipeline.store import publishing
from msvd_pipeline.store.destination import Destination
from tests.pipeline.runs import Stop, assert_same_bits, compute, stop_in, terrain
from tests.reference import assert_exact

POINTS = terrain(600)


@pytest.fixture
def small_chunks(monkeypatch):
    def chosen(*arguments):
        return Sizes(**vars(choose_sizes(*arguments)) | {"chunk_rows": 64, "block_rows": 128})

    monkeypatch.setattr(resuming, "choose_sizes", chosen)


def top_names(folder):
    return {name.partition("/")[0] for name in folder.files()}


def test_an_open_reader_gets_its_old_values_or_an_error(folder):
    output = (folder / "out.zarr").url
    compute(POINTS, output, radii=[1, 2])
    ds = msvd.open_result(output)
    compute(POINTS, output, radii=[3, 4], overwrite=True)
    np.testing.assert_array_equal(ds.position, POINTS)
    for name in ("eigenvalues", "n_neighbors"):
        with pytest.raises(InputError, match="replaced or removed since it was opened"):
            ds[name].load()


def test_a_late_task_cannot_touch_a_later_result(folder, monkeypatch):
    output, calls, write_block = (folder / "out.zarr").url, [], write._write_block
    monkeypatch.setattr(write, "_write_block", lambda *a: calls.append(a) or write_block(*a))
    stop_in("write", POINTS, output, radii=[1, 2])
    *_, out, _, _ = calls[0]
    compute(POINTS, output, radii=[3, 4])
    key = "eigenvalues/c/0/0/0"
    before = (folder / "out.zarr").read(key)
    if folder.local_path:
        with pytest.raises(FileNotFoundError):
            out.write(key, [b"late"])
    else:
        out.write(key, [b"late"])
    assert (folder / "out.zarr").read(key) == before
    assert not compute(POINTS, output, radii=[3, 4]).computed
    assert top_names(folder) == {"out.zarr"}


@pytest.mark.parametrize("later", ["has finished", "is at work"])
def test_a_run_that_wakes_as_it_creates_objects_spoils_no_later_result(s3, monkeypatch, later):
    output, create, waiting = f"{s3.url}/{uuid.uuid4().hex}/out.zarr", Folder.create, []

    def wake():
        return {create(*waiting.pop()) for _ in range(len(waiting))}

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "create", lambda *request: waiting.append(request) or True)
        compute(POINTS, output, radii=[1, 2])
    Folder(output).remove()
    if later == "is at work":  # and has found the place empty
        monkeypatch.setattr(Destination, "mark_unfinished", lambda *_: wake())
    compute(POINTS, output, radii=[3, 4])
    assert wake() == ({True, False} if later == "has finished" else set())  # its checksums are new
    assert store.verify(output) == []
    assert_exact(xr.open_zarr(output), POINTS, radii=[3, 4])


def test_a_sound_chunk_of_another_result_is_not_taken_for_ours(tmp_path):
    for name, radius in [("ours", 1), ("other", 2)]:
        compute(POINTS, tmp_path / name, radii=[radius])
    key = "eigenvalues/c/0/0/0"
    shutil.copy(tmp_path / "other" / key, tmp_path / "ours" / key)
    assert store.verify(tmp_path / "ours") == [f"the chunk {key} belongs to another result"]
    with pytest.raises(InputError, match="--repair"):
        msvd.open_result(tmp_path / "ours").load()


def test_on_an_object_store_the_old_result_goes_once_the_new_chunks_are_stored(s3):
    output = f"{s3.url}/{uuid.uuid4().hex}/out.zarr"
    compute(POINTS, output, neighbors=[5])
    Folder(output).write("notes.txt", [b"mine"])
    stop_in("write", POINTS, output, radii=[1], overwrite=True)
    assert_exact(msvd.open_result(output), POINTS, neighbors=[5])
    stop_in("publish", POINTS, output, radii=[1], overwrite=True)
    with pytest.raises(ValueError, match="msvd-unfinished"):
        xr.open_zarr(output)
    with pytest.raises(InputError, match="is unfinished"):
        msvd.open_result(output)
    events = []
    compute(POINTS, output, None, events.append, radii=[1])
    assert {event.stage for event in events if isinstance(event, TaskFinished)} == {
        "verify",
        "publish",
    }
    assert_exact(msvd.open_result(output), POINTS, radii=[1])
    arrays = set(xr.open_zarr(output).variables)
    assert top_names(Folder(output)) == {*arrays, "msvd_index", "zarr.json", "notes.txt"}


def test_a_store_that_forbids_deleting_is_refused_before_anything_changes(s3, monkeypatch):
    folder = Folder(f"{s3.url}/{uuid.uuid4().hex}")
    compute(POINTS, (folder / "old.zarr").url, radii=[1])
    before, kind = folder.files(), fsspec.get_filesystem_class("s3")
    call = kind._call_s3

    async def without_permission(self, method, *arguments, **options):
        if method == "delete_object":
            raise PermissionError("Access Denied")
        # As S3 does, a bulk deletion answers with success, and lists its failures inside.
        return {} if method == "delete_objects" else await call(self, method, *arguments, **options)

    monkeypatch.setattr(kind, "_call_s3", without_permission)
    with pytest.raises(InputError, match="forbids deleting"):
        compute(POINTS, (folder / "old.zarr").url, radii=[2], overwrite=True)
    assert folder.files() == before
    with pytest.warns(MsvdWarning, match="cannot be deleted"):
        compute(POINTS, (folder / "new.zarr").url, radii=[2])
    assert_exact(msvd.open_result((folder / "new.zarr").url), POINTS)


def test_a_store_that_lists_by_prefix_loses_only_the_folder_that_is_removed(monkeypatch):
    fs, top = fsspec.filesystem("memory"), uuid.uuid4().hex
    monkeypatch.setattr(
        type(fs), "find", lambda fs, path: [name for name in fs.store if name.startswith(path)]
    )
    for name in ("north/a", "north-east/a"):
        Folder(f"memory://{top}").write(name, [b"1"])
    assert Folder(f"memory://{top}/north").files() == ["a"]
    Folder(f"memory://{top}/north").remove()
    assert Folder(f"memory://{top}").files() == ["north-east/a"]


def test_without_an_exchange_a_cut_between_the_two_renames_loses_nothing(tmp_path, monkeypatch):
    output = tmp_path / "out.zarr"
    monkeypatch.setattr(publishing, "_exchange", lambda *_: False)
    compute(POINTS, output, radii=[1])
    (output / "notes.txt").write_text("mine")
    (tmp_path / "out.zarr.msvd-work").mkdir()
    output.rename(tmp_path / "out.zarr.msvd-work/previous")
    assert not compute(POINTS, output, radii=[1]).computed
    compute(POINTS, output, radii=[2], overwrite=True)
    assert_exact(msvd.open_result(output), POINTS, radii=[2])
    assert (output / "notes.txt").read_text() == "mine"
    assert list(tmp_path.iterdir()) == [output]


def test_an_output_that_cannot_be_renamed_is_replaced_by_copying(tmp_path, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "as for a mounted folder")

    output = tmp_path / "out.zarr"
    compute(POINTS, output, neighbors=[4])
    monkeypatch.setattr(publishing, "_exchange", busy)
    compute(POINTS, output, radii=[2], overwrite=True)
    assert_exact(msvd.open_result(output), POINTS, radii=[2])
    assert not (output / "radius").exists()


def test_an_output_that_is_a_link_stays_one(tmp_path):
    compute(POINTS, tmp_path / "far/real.zarr", radii=[1])
    (tmp_path / "link.zarr").symlink_to("far/real.zarr")
    compute(POINTS, tmp_path / "link.zarr", radii=[2], overwrite=True)
    assert (tmp_path / "link.zarr").is_symlink()
    assert_exact(msvd.open_result(tmp_path / "far/real.zarr"), POINTS, radii=[2])


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    "options", [{}, {"order": "spatial"}, {"sample": 400}, {"at": terrain(500, 1)}], ids=str
)
def test_repair_computes_only_the_rows_of_damaged_chunks(folder, options, monkeypatch):
    points = np.vstack([np.full((70, 3), np.nan), POINTS])
    output, options = folder / "out.zarr", options | {"tile_points": 200}
    compute(points, output.url, **options)
    before = msvd.open_result(output.url).load()
    assert not compute(points, output.url, repair=True, **options).computed
    output.remove("eigenvalues/c/3/0/0")
    for key in ("position/c/3/0", "scale/c/0"):
        output.write(key, [b"spoilt"])
    sizes, measure = [], interface.measure
    monkeypatch.setattr(interface, "measure", lambda *a: sizes.append(len(a[1])) or measure(*a))
    assert compute(points, output.url, repair=True, **options).computed
    assert sum(sizes) <= 2 * 64
    assert store.verify(output.url) == []
    xr.testing.assert_allclose(msvd.open_result(output.url).load(), before, rtol=1e-6, atol=1e-9)
    assert top_names(folder) == {"out.zarr"}


def test_repair_of_what_all_rows_decide_computes_them_all(tmp_path):
    for name in ("a", "b"):
        compute(POINTS, tmp_path / name, radii=[1])
    (tmp_path / "a/msvd_index/chunk_bounds/c/0/0/0").unlink()
    compute(POINTS, tmp_path / "a", radii=[1], repair=True)
    assert_same_bits(tmp_path / "a", tmp_path / "b")


def rewrite(path, points):
    """Change a file as `cp -p` does, which keeps its size and time."""
    status = path.stat()
    np.save(path, points)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_an_edit_that_keeps_size_and_time_is_seen_and_a_new_mode_is_none(tmp_path):
    source, points = tmp_path / "in.npy", terrain(300_000)
    options = {"output": tmp_path / "out.zarr", "radii": [0.1], "sample": 10}
    np.save(source, points)
    compute(source, **options)
    source.chmod(0o600)
    assert not compute(source, **options).computed
    points[10_000] = 0
    rewrite(source, points)
    with pytest.raises(InputError, match=r"in\.npy has changed"):
        compute(source, **options)


@pytest.mark.parametrize("restored", ["after a kill", "at once"])
def test_an_input_that_changed_and_changed_back_is_read_again(tmp_path, restored):
    source, output = tmp_path / "in.npy", tmp_path / "out.zarr"
    np.save(source, POINTS)

    def meddle(event):
        if event == StageStarted("read", 1):
            rewrite(source, terrain(600, 1))
        elif isinstance(event, TaskFinished):
            rewrite(source, POINTS)
            if restored == "after a kill":
                raise Stop

    with pytest.raises((Stop, InputError)):
        compute(source, output, None, meddle, radii=[1])
    compute(source, output, radii=[1])
    assert_exact(msvd.open_result(output), POINTS)


def test_windows_paths(monkeypatch):
    monkeypatch.setattr(os, "path", ntpath)
    assert locations.contains(r"C:\Data\out.zarr", r"c:/data/OUT.zarr\scan.laz")
    assert locations.contains("C:\\", r"C:\Data")
    assert not locations.contains(r"C:\Data\out", r"C:\Data\out.zarr")
    assert split_location(r"C:\Data\a.laz") == (Folder(r"C:\Data"), "a.laz")
