import os

import numpy as np
import pytest

from msvd.errors import InputError
from msvd_pipeline.readers import NoMatchError, expand, identity, read
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.fingerprint import differ
from msvd_pipeline.storage.locations import contains, creating, redact, remove_drafts
from tests.command import msvd, write_cloud


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("")
    return [str(folder / name) for name in names]


def test_folders_and_globs_are_sorted_and_files_are_not(tmp_path):
    folder = tmp_path / "scans [2024]"
    a, b, deep = touch(folder, "a.laz", "b.csv.gz", "sub/c.laz")
    touch(
        folder,
        "README.txt",
        ".hidden.laz",
        "a.prj",
        "out.zarr/zarr.json",
        "out.zarr/eigenvalues/zarr.json",
    )
    assert expand(folder) == [a, b]
    assert expand(folder / "**" / "*.laz") == [a, deep]
    assert expand([b, a]) == [b, a]


@pytest.mark.parametrize(
    ("names", "error", "cause"),
    [
        (["absent.laz"], InputError, "does not exist"),
        (["*.ply"], NoMatchError, "No file matches"),
        (["absent/*.ply"], InputError, "No file matches"),
        (["sub"], NoMatchError, "no point cloud files"),
        (["a.laz", "*.laz"], InputError, "twice"),
        (["sub/notes.doc"], InputError, "known format"),
        (["b.laz.gz"], InputError, "Unpack"),
    ],
)
def test_what_is_no_input_is_refused(tmp_path, names, error, cause):
    touch(tmp_path, "a.laz", "b.laz.gz", "sub/notes.doc")
    with pytest.raises(InputError, match=cause) as caught:
        read([tmp_path / name for name in names])
    assert caught.type is error


@pytest.mark.parametrize(("n", "touch_counts"), [(2, False), (40_000, False), (50_000, True)])
def test_identity_follows_the_content_even_if_size_and_time_stay(tmp_path, n, touch_counts):
    path, points = tmp_path / "a.npy", np.zeros((n, 3))

    def saved(time):
        np.save(path, points)
        os.utime(path, (time, time))
        return identity(path)

    before = saved(1)
    assert not differ(saved(1), before)
    assert differ(saved(2), before) == touch_counts
    points[-1, -1] = 1
    assert differ(saved(1), before)


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("s3://key:se/cr+et@bucket/a.laz", "s3://bucket/a.laz"),
        (
            "cannot open 'https://me:p@ss@host:81/a.laz?sig=1' now",
            "cannot open 'https://host:81/a.laz' now",
        ),
        ("https://me:it's@host/a.laz", "https://host/a.laz"),
        ("http://host:81/a@2x.laz", "http://host:81/a@2x.laz"),
        ("/data/me@home/a?.laz", "/data/me@home/a?.laz"),
    ],
)
def test_credentials_are_cut_from_urls(text, clean):
    assert redact(text) == clean


def test_contains_sees_through_links(tmp_path):
    (real,) = touch(tmp_path, "a.laz")
    (tmp_path / "link").symlink_to(tmp_path)
    assert contains(real, tmp_path / "link" / "a.laz")
    assert contains(tmp_path / "link", tmp_path / "new.laz")
    assert not contains(tmp_path / "a", tmp_path / "a.laz")


def test_a_file_appears_only_when_complete(tmp_path):
    target = tmp_path / "a.csv"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), creating(target):
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_drafts_of_one_file_alone_are_removed(tmp_path):
    (other,) = touch(tmp_path, ".a[1].csv.gz.0123abcd.part")
    with creating(tmp_path / "a[1].csv") as draft:
        remove_drafts(tmp_path / "a[1].csv")
        assert [str(path) for path in tmp_path.iterdir()] == [other]
        touch(tmp_path, draft)


def test_a_folder_does_not_count_an_ingested_copy_of_its_files(tmp_path):
    write_cloud(tmp_path / "a.npy", n=50)
    for _ in range(2):
        msvd("ingest", ".", "-o", "cloud.zarr", "--crs", "EPSG:32632", cwd=tmp_path)
    assert "UTM zone 32N" in msvd("info", "cloud.zarr", cwd=tmp_path).stdout
    assert expand(tmp_path) == expand(tmp_path / "*") == [str(tmp_path / "a.npy")]
    (tmp_path / "a.npy").unlink()
    assert expand(tmp_path) == [str(tmp_path / "cloud.zarr")]


def test_a_panic_of_a_library_is_a_damaged_file_and_an_interrupt_is_not(tmp_path):
    (path,) = touch(tmp_path, "a.laz")
    panic = type("PanicException", (BaseException,), {})
    with pytest.raises(InputError, match="not LAS: out of bounds"), open_file(path, "LAS"):
        raise panic("out of bounds")
    with pytest.raises(KeyboardInterrupt), open_file(path, "LAS"):
        raise KeyboardInterrupt
