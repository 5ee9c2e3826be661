import pickle
import struct

import laspy
import lzf
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pye57
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.readers import access, open_inputs, read
from tests.pipeline.clouds import survey, write_las
from tests.pipeline.readers.samples import (
    INTENSITY,
    POINTS,
    SEPARATE,
    WRITERS,
    write_e57,
    write_hdf5,
    write_xarray,
)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_reads_whole_and_in_parts(tmp_path, name):
    WRITERS[name](tmp_path / name)
    cloud = read(tmp_path / name)
    assert_allclose(cloud.position, POINTS, rtol=0, atol=1e-6)
    assert_array_equal(cloud.intensity, INTENSITY)

    inputs = open_inputs(tmp_path / name)
    for part in pickle.loads(pickle.dumps(inputs.parts(130))):
        batches = list(part.batches(50))
        assert max(len(batch.position) for batch in batches) <= 50
        assert batches[0].columns["intensity"].dtype == inputs.columns["intensity"].dtype
        expected = cloud.position[part.start : part.start + part.n_rows]
        assert_array_equal(np.concatenate([batch.position for batch in batches]), expected)
    if not name.lower().startswith(("ascii", "compressed", "a.laz")):
        assert max(part.n_rows for part in inputs.parts(130)) <= 130


@pytest.mark.parametrize("name", [name for name in WRITERS if "." in name and "zarr" not in name])
@pytest.mark.parametrize("share", [0, 0.02, 0.7])
def test_a_truncated_file_is_named_on_opening(tmp_path, name, share):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=name):
        open_inputs(path)


def declare(path, count):
    """Overwrite the number of points in a LAS header."""
    content = bytearray(path.read_bytes())
    kind, offset = ("<Q", 247) if content[25] == 4 else ("<I", 107)
    struct.pack_into(kind, content, offset, count)
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("point_format", [1, 6])
@pytest.mark.parametrize("count", [0, 200, 50_000, 50_290])
def test_points_beyond_a_las_header_s_count_are_not_dropped(tmp_path, name, point_format, count):
    path = write_las(tmp_path / name, survey(50_300), point_format=point_format)
    assert open_inputs(path).n_rows == 50_300
    declare(path, count)
    with pytest.raises(InputError, match=f"declares {count} points, but it holds (50300|more)"):
        read(path)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("point_format", [1, 6])
def test_empty_tiles_and_extended_records_add_no_points(tmp_path, name, point_format):
    for stem, points in (("empty", POINTS[:0]), ("full", POINTS - POINTS[0])):
        las = laspy.create(point_format=point_format, file_version="1.4")
        las.x, las.y, las.z = points.T
        las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("notes", 1, "", b"x" * 500)])
        las.write(tmp_path / f"{stem}-{name}")
    assert_allclose(read(tmp_path).position, POINTS - POINTS[0], rtol=0, atol=1e-6)


def test_binary_records_may_be_followed_by_padding_but_not_by_more(tmp_path):
    path = tmp_path / "binary.pcd"
    WRITERS[path.name](path)
    content = path.read_bytes()
    path.write_bytes(content + bytes(4096))
    assert_array_equal(read(path).position, POINTS)
    path.write_bytes(content.replace(b" 300\n", b" 200\n"))
    with pytest.raises(InputError, match="declares 200 points, but it holds 300"):
        read(path)


def test_a_file_that_shrinks_after_opening_is_named(tmp_path):
    path = write_las(tmp_path / "a.las", POINTS)
    (part,) = open_inputs(path).parts(1000)
    path.write_bytes(path.read_bytes()[: -34 * 10])
    with pytest.raises(InputError, match=r"a\.las"):
        list(part.batches(1000))


@pytest.mark.parametrize("order", "CF")
def test_npy_in_either_order(tmp_path, order):
    values = np.random.default_rng(0).normal(size=(50, 20)).astype(">f4", order=order)
    np.save(tmp_path / "a.npy", values)
    parts = open_inputs(tmp_path / "a.npy").parts(16)
    assert_array_equal(np.concatenate([b.position for p in parts for b in p.batches(7)]), values)


@pytest.mark.parametrize(
    "values",
    [
        np.zeros(5),
        np.zeros((2, 2, 3)),
        np.zeros((5, 3), complex),
        np.zeros((5, 3), object),
        POINTS.T,
    ],
)
def test_npy_that_is_no_list_of_points_is_refused(tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(InputError, match=r"shape|transposed"):
        read(tmp_path / "a.npy")


def test_e57_scans_are_placed_by_their_pose(tmp_path):
    write_e57(tmp_path / "a.e57", rotation=np.array([0.0, 0, 0, 1]))
    cloud = read(tmp_path / "a.e57")
    assert_allclose(
        cloud.position, (POINTS - POINTS[0]) * [-1, -1, 1] + POINTS[0], rtol=0, atol=1e-6
    )
    assert_array_equal(cloud.scan, np.repeat([0, 1, 2], 100))


def test_e57_points_without_a_return_keep_their_rows(tmp_path):
    scan = {f"cartesian{axis}": np.arange(3.0) for axis in "XYZ"}
    with pye57.E57(str(tmp_path / "a.e57"), "w") as e57:
        e57.write_scan_raw(scan | {"cartesianInvalidState": np.array([0, 2, 0], np.int8)})
    assert_array_equal(read(tmp_path / "a.e57").position[:, 0], [0, np.nan, 2])


@pytest.mark.parametrize("encoding", ["binary_compressed", "ascii"])
def test_pcd_colours_padding_and_arrays(tmp_path, encoding):
    header = "VERSION .6\nFIELDS x y z _ rgb hist\nSIZE 4 4 4 1 4 2\nTYPE F F F U F U\n"
    header += f"COUNT 1 1 1 2 1 2\nWIDTH 50\nHEIGHT 1\nPOINTS 50\nDATA {encoding}\n"
    if encoding == "ascii":
        body = b"1 2 3 0 0 4294934529 7 8\n" * 50
    else:
        columns = [struct.pack("<f", v) for v in (1, 2, 3)] + [
            b"\0\0",
            b"\1\x80\xff\xff",
            b"\7\0\10\0",
        ]
        raw = b"".join(column * 50 for column in columns)
        body = struct.pack("<II", len(lzf.compress(raw)), len(raw)) + lzf.compress(raw)
    (tmp_path / "a.pcd").write_bytes(header.encode() + body)
    last = read(tmp_path / "a.pcd").isel(point=-1)
    found = {name: values.values.tolist() for name, values in last.data_vars.items()}
    assert found == {"hist": [7, 8], "red": 255, "green": 128, "blue": 1}


def test_parquet_embeddings_gaps_and_text(tmp_path):
    table = pa.table(
        {
            "embedding": [[1.5, 2.5, 3.5, 4.5], None, [5.5, 6.5, 7.5, 8.5]],
            "count": pa.array([1, 2, None], pa.int16()),
            "kind": pa.array(["a", None, "b"]).dictionary_encode(),
            "seen": pa.array([0, None, 86_400], pa.timestamp("s", "UTC")),
            "more": [{"flag": True}, {"flag": False}, {"flag": True}],
            "note": pa.array(["c", "d", None], pa.string_view()),
            "blob": [b"", b"", b""],
        }
    )
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    with pytest.warns(MsvdWarning, match="left out blob"):
        cloud = read(tmp_path / "a.parquet")
    assert_array_equal(cloud.position[:, 3], [4.5, np.nan, 8.5])
    assert_array_equal(cloud["count"], [1, 2, np.nan])
    assert cloud["kind"].values.tolist() == ["a", "", "b"]
    assert_array_equal(cloud["seen"], np.array(["1970-01-01", "NaT", "1970-01-02"], "M8[ns]"))
    assert cloud["note"].values.tolist() == ["c", "d", ""]
    assert cloud["more.flag"].values.tolist() == [True, False, True]


def test_a_time_beyond_nanoseconds_does_not_become_another(tmp_path):
    until = np.array(["2024-05-31", "9999-12-31"], "M8[D]")
    pq.write_table(pa.table({"x": [1, 2], "y": [3, 4], "until": until}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="'until' holds a time outside"):
        read(tmp_path / "a.parquet")


@pytest.mark.parametrize("name", ["a.nc", "classic.nc", "2.zarr", "3.zarr"])
def test_cf_packing_times_and_text_are_decoded(tmp_path, name):
    dataset = SEPARATE[["x", "y", "z"]].copy(deep=True)
    dataset["z"][5] = dataset["x"][6] = np.nan
    dataset["seen"] = ("n", pd.date_range("2024", periods=len(POINTS)))
    dataset["kind"] = ("n", np.array(["oak", "birch"] * 150, object))
    dataset["z"].encoding = {"dtype": "int32", "scale_factor": 0.01, "_FillValue": -1}
    dataset["x"].encoding = {"_FillValue": -9999.0}
    if name.endswith(".nc"):
        dataset.to_netcdf(tmp_path / name, engine="scipy" if "classic" in name else "h5netcdf")
    else:
        write_xarray(dataset, tmp_path / name, int(name[0]))
    cloud = read(tmp_path / name)
    assert_allclose(cloud.position, dataset[["x", "y", "z"]].to_dataarray().T, rtol=1e-14)
    assert_array_equal(cloud["seen"], dataset["seen"])
    assert cloud["kind"].values.tolist() == ["oak", "birch"] * 150


def test_variable_chooses_among_several(tmp_path):
    write_hdf5(tmp_path / "a.h5", {"train": POINTS, "test": POINTS[:10] + 1})
    with pytest.raises(InputError, match=r"--variable.*test.*train"):
        read(tmp_path / "a.h5")
    assert_array_equal(read(tmp_path / "a.h5", variable="test").position, POINTS[:10] + 1)
    with pytest.raises(InputError, match="--variable"):
        read(tmp_path / "a.h5", variable="other")


def test_a_raster_is_not_taken_for_points():
    with pytest.raises(InputError, match="grid"):
        read(
            xr.Dataset(
                {"height": (("y", "x"), np.ones((4, 4)))}, {"x": np.arange(4), "y": np.arange(4)}
            )
        )


def test_a_remote_laz_file_is_opened_in_a_few_small_requests(web, tmp_path, monkeypatch):
    monkeypatch.setattr(access, "_READ_AHEAD", 100_000)
    las = laspy.read(write_las(tmp_path / "a.laz", survey(140_000), 32632, 6))
    las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("notes", 1, "", b"x" * 500)])
    las.write(tmp_path / "a.laz")
    web.ranges = True
    assert open_inputs(f"{web.url}/a.laz").n_rows == 140_000
    assert len(web.sent) <= 3
    assert sum(size for _, size in web.sent) < 100_000
