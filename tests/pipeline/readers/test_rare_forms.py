"""Sound files in forms that few programs write."""

import json
import struct

import h5py
import laspy
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import msvd
from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.export import export
from msvd_pipeline.readers import blocks, laz_chunks, open_inputs, ply_lists, read
from tests.pipeline.clouds import survey, write_las
from tests.pipeline.readers.samples import POINTS, write_ply_with_lists

UTM = pyproj.CRS(32632).to_json_dict()


@pytest.fixture
def noisy_plane(tmp_path):
    """A plane, in which every tenth point is withheld noise."""
    points, withheld = POINTS.copy(), np.arange(len(POINTS)) % 10 == 0
    points[:, 2] = np.where(withheld, points[:, 2] + 1.5, 100)
    return write_las(tmp_path / "a.laz", points, 32632, 6, withheld=withheld), withheld


@pytest.mark.parametrize("in_memory", [True, False])
def test_withheld_points_are_no_neighbours_but_keep_their_rows(noisy_plane, tmp_path, in_memory):
    scan, withheld = noisy_plane
    if in_memory:
        result = msvd.spectra(read(scan), radii=[3])
    else:
        result = msvd.run(scan, tmp_path / "out.zarr", radii=[3])
    thickness = result.eigenvalues.values[:, 0, 2]
    assert_allclose(thickness, np.where(withheld, np.nan, 0), atol=1e-12)
    export(result, tmp_path / "out.laz")
    ours, theirs = laspy.read(tmp_path / "out.laz"), laspy.read(scan)
    assert_array_equal(ours.xyz, theirs.xyz)
    assert_array_equal(ours.withheld, withheld)


def test_a_filter_that_names_the_flag_decides_alone(noisy_plane):
    scan, withheld = noisy_plane
    assert_array_equal(np.isnan(read(scan, where="z > 0").position[:, 0]), withheld)
    cloud = read(read(scan, where="withheld == 1"))
    assert_array_equal(cloud.position, laspy.read(scan).xyz[withheld])


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_latin_1_in_a_las_header(tmp_path, suffix):
    las = laspy.read(write_las(tmp_path / "a.las", POINTS, 32632, 6))
    las.add_extra_dim(laspy.ExtraBytesParams("H#he", "f4", description="H#he"))
    las.header.system_identifier = "H#he"
    las.vlrs.append(laspy.VLR("H#he", 1, "H#he", b"data"))
    las["H#he"] = POINTS[:, 2]
    las.write(path := tmp_path / f"b.{suffix}")
    content = path.read_bytes().replace(b"H#he", "Höhe".encode("latin-1"))
    path.write_bytes(content.replace(b"Greenwich", "Gréenwich".encode("latin-1")))
    cloud = read(path)
    assert_allclose(cloud["Höhe"], POINTS[:, 2], rtol=1e-7)
    assert "UTM zone 32N" in cloud.spatial_ref.attrs["crs_wkt"]
    export(msvd.spectra(cloud, radii=[2]), tmp_path / "c.laz")
    assert_array_equal(laspy.read(tmp_path / "c.laz")["Höhe"], cloud["Höhe"])


@pytest.mark.parametrize("point_format", [3, 5, 8, 10])
def test_a_large_laz_chunk_is_decoded_in_pieces(tmp_path, monkeypatch, point_format):
    points = survey(50_300)
    path = write_las(tmp_path / "a.laz", points, None, point_format, extra=points[:, 2])
    whole = read(path)
    monkeypatch.setattr(laz_chunks, "_MOST_ROWS_AT_ONCE", 7000)
    xr.testing.assert_equal(read(path), whole)
    assert_allclose(whole.position, points, rtol=0, atol=1e-6)


@pytest.mark.parametrize("point_format", [0, 6])
def test_identical_points_compress_within_the_bound(tmp_path, point_format):
    path = write_las(tmp_path / "a.laz", np.ones((100_000, 3)), None, point_format)
    assert read(path).sizes["point"] == 100_000


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_lists_are_skipped_among_and_before_the_vertices(tmp_path, monkeypatch, encoding):
    for module in (blocks, ply_lists):
        monkeypatch.setattr(module, "BLOCK_BYTES", 1000)
    path = write_ply_with_lists(tmp_path / "a.ply", encoding)
    with pytest.warns(MsvdWarning, match="left out view, weight"):
        cloud = read(path)
    assert_array_equal(cloud.position, POINTS)
    assert_array_equal(cloud.red, np.arange(len(POINTS)) % 256)
    path.write_bytes(path.read_bytes().replace(b"vertex 300", b"vertex 299"))
    with pytest.warns(MsvdWarning), pytest.raises(InputError, match="holds more"):
        read(path)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \n\n"])
def test_ptx_poses_missing_returns_and_colours(tmp_path, line_end):
    turned = "2\n1\n10 20 30\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 20 30 1\n"
    text = f"\ufeff{turned}0 0 0 0.5\n1 2 3 0.25 255 0 7\n{turned}1 0 0 1 1 2 3\n0.0 -0.0 0 0 0 0 0"
    (tmp_path / "a.ptx").write_bytes(text.replace("\n", line_end).encode())
    cloud = read(tmp_path / "a.ptx")
    assert_array_equal(cloud.position, [[np.nan] * 3, [8, 21, 33], [10, 21, 30], [np.nan] * 3])
    assert_array_equal(cloud.scanner_position, [[10, 20, 30]] * 4)
    assert (cloud.blue.values.tolist(), cloud.scan.values.tolist()) == ([0, 7, 3, 0], [0, 0, 1, 1])


def test_obj_vertices_with_weights_colours_and_comments(tmp_path):
    (tmp_path / "a.obj").write_bytes(
        b"# H\xf6he v 9 9 9\r\nv 1 2 3\r\nvn 0 0 1\r\n  v\t4 5 6 1.0 # w\r\nvt 0 1\r\n"
        b"f 1 2 3\r\nv 7 8 9e0 1 0.5 0"
    )
    cloud = read(tmp_path / "a.obj")
    assert_array_equal(cloud.position, [[1, 2, 3], [4, 5, 6], [7, 8, 9]])
    assert_array_equal(cloud.green, [np.nan, np.nan, 0.5])
    (tmp_path / "a.obj").write_text("v 1 2 3\nv 1,5 2,5 3,5\n")
    with pytest.raises(InputError, match="'1,5 2,5 3,5' is not 3 plain numbers"):
        read(tmp_path / "a.obj")


GEOMETRIES = {
    "iso": lambda i, p: struct.pack("<BI3d", 1, 1001, *p),
    "measured": lambda i, p: struct.pack("<BI4d", 1, 3001, *p, 7),
    "postgis": lambda i, p: struct.pack(">BII3d", 0, 0xA000_0001, 32632, *p),
    "mixed": lambda i, p: struct.pack("><"[i % 2] + "BI3d", i % 2, 1001, *p),
    "struct": lambda i, p: dict(zip("xyz", p, strict=True)),
    "flat": lambda i, p: struct.pack("<BI2d", 1, 1, *p[:2]),
}


def geo_table(columns, **facts):
    geo = {"primary_column": "geometry", "columns": {"geometry": {"encoding": "WKB"} | facts}}
    return pa.table(columns).replace_schema_metadata({"geo": json.dumps(geo)})


@pytest.mark.parametrize("kind", GEOMETRIES)
@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_geoparquet_points(tmp_path, kind, suffix):
    geometry = [GEOMETRIES[kind](i, point) for i, point in enumerate(POINTS)]
    table = geo_table({"geometry": [*geometry[:-1], None], "elevation": POINTS[:, 2]}, crs=UTM)
    if suffix == "parquet":
        pq.write_table(table, tmp_path / "a.parquet", row_group_size=64)
    else:
        pyarrow.feather.write_feather(table, tmp_path / "a.feather", chunksize=64)
    cloud = read(tmp_path / f"a.{suffix}")
    assert_array_equal(cloud.position[:-1], POINTS[:-1])
    assert np.isnan(cloud.position[-1, 0])
    assert cloud.axis.values.tolist() == ["x", "y", "z"]
    assert pyproj.CRS(cloud.spatial_ref.attrs["crs_wkt"]).to_epsg() == 32632


@pytest.mark.parametrize("facts", [{}, {"crs": pyproj.CRS(4326).to_json_dict()}, {"crs": None}])
@pytest.mark.parametrize("columns", [None, "x,y"])
def test_geoparquet_is_in_degrees_unless_it_says_otherwise(tmp_path, facts, columns):
    table = geo_table(
        {"x": [9.0], "y": [0.0], "geometry": [GEOMETRIES["flat"](0, (9, 0))]}, **facts
    )
    pq.write_table(table, tmp_path / "a.parquet")
    expected = [9, 0] if facts == {"crs": None} else [500_000, 0]
    assert_allclose(read(tmp_path / "a.parquet", columns=columns).position[0], expected, atol=1e-6)


def test_embeddings_beside_a_geometry_are_no_degrees(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(5, 8))
    columns = {"geometry": [GEOMETRIES["flat"](0, (9, 0))] * 5, "embedding": list(vectors)}
    pq.write_table(geo_table(columns), tmp_path / "a.parquet")
    assert_array_equal(read(tmp_path / "a.parquet").position, vectors)


def test_a_line_among_points_is_refused(tmp_path):
    line = struct.pack("<BII4d", 1, 2, 2, 0, 0, 1, 1)
    table = geo_table({"geometry": [GEOMETRIES["iso"](0, POINTS[0])] * 1000 + [line]}, crs=None)
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(InputError, match="other geometries"):
        read(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("stored", "attrs"),
    [
        (np.array([5.0, -9999, 101]), {"valid_range": [0, 100]}),
        (np.array([5, -9999, 101], "i4"), {"valid_min": 0, "valid_max": 100}),
        (np.array([50, -1, 1001], "i2"), {"valid_range": [0, 1000], "scale_factor": 0.1}),
        (np.array([500, -1, 999], "i2"), {"valid_range": [0.0, 9.0], "scale_factor": 0.01}),
        (np.array([5, 9.969209968386869e36, np.nan], "f4"), {}),
    ],
)
def test_values_that_netcdf_marks_invalid_are_missing(tmp_path, stored, attrs):
    dataset = xr.Dataset({"x": ("n", [1.0] * 3), "y": ("n", [2.0] * 3), "z": ("n", stored)})
    dataset.to_netcdf(tmp_path / "a.nc", engine="h5netcdf", encoding={"z": {"_FillValue": None}})
    with h5py.File(tmp_path / "a.nc", "a") as file:
        file["z"].attrs.update(attrs)
    assert_allclose(read(tmp_path / "a.nc").position[:, 2], [5, np.nan, np.nan])
    assert open_inputs(tmp_path / "a.nc").n_rows == 3
