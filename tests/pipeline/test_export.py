import csv
import json
import shutil
import subprocess

import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import msvd
from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.export import export, las, rows
from msvd_pipeline.tiles import shuffle
from tests.pipeline.clouds import survey, write_las
from tests.pipeline.runs import ingest
from tests.support import need

POINTS = survey()
ROWS = np.arange(len(POINTS))
CHOICE = {"features": ["planarity", "verticality"], "scales": [1.5]}


def compute(source, folder, **options):
    msvd.run(source, folder / "out.zarr", **{"radii": [1.5, 3], "normals": True} | options)
    return folder / "out.zarr"


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("scan") / "scan.laz"
    return write_las(path, POINTS, 32632, intensity=ROWS, classification=ROWS % 7, tree=ROWS * 0.5)


@pytest.fixture(scope="module")
def result(scan):
    return compute(scan, scan.parent)


def planarity(result):
    return msvd.open_result(result).msvd.features("planarity").planarity.sel(scale=1.5).values


def assert_same_points(ours, theirs):
    for name in theirs.point_format.dimension_names:
        assert_array_equal(ours[name], theirs[name], name)
    assert_array_equal(ours.header.scales, theirs.header.scales)
    assert_array_equal(ours.header.offsets, theirs.header.offsets)
    assert ours.header.parse_crs() == theirs.header.parse_crs()
    assert ours.header.global_encoding.gps_time_type == theirs.header.global_encoding.gps_time_type


@pytest.mark.parametrize("suffix", ["las", "LAZ", "ply", "parquet", "csv"])
def test_each_format_holds_points_columns_and_features(result, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(rows, "_BLOCK_BYTES", 30_000)
    monkeypatch.setattr(las, "USUAL_CHUNK", 35)
    export(result, tmp_path / f"a.{suffix}", **CHOICE)
    cloud = msvd.read(tmp_path / f"a.{suffix}")
    assert_allclose(cloud.position, POINTS, rtol=0, atol=1e-9)
    assert_array_equal(cloud.classification, ROWS % 7)
    assert_array_equal(cloud.tree, ROWS * 0.5)
    assert_array_equal(cloud.planarity_1p5.astype(np.float32), planarity(result))
    assert list(cloud.data_vars)[-3:] == ["tree", "planarity_1p5", "verticality_1p5"]
    if suffix != "csv":
        assert pyproj.CRS(cloud.spatial_ref.attrs["crs_wkt"]).to_epsg() == 32632
    assert [path.name for path in tmp_path.iterdir()] == [f"a.{suffix}"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("1_4_w_evlr.laz", {}),
        ("MixedConifer.laz", {}),
        ("autzen-bmx-2010.las", {}),
        ("extrabytes.las", {}),
        ("epsg_4326.las", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:The point spacing")
def test_real_scans_come_back_as_they_were(data, tmp_path, name, options):
    export(compute(data / name, tmp_path, **options), tmp_path / "a.laz", **CHOICE)
    ours, theirs = laspy.read(tmp_path / "a.laz"), laspy.read(data / name)
    assert_same_points(ours, theirs)
    extra = [*theirs.point_format.extra_dimension_names, "planarity_1p5", "verticality_1p5"]
    assert list(ours.point_format.extra_dimension_names) == extra
    assert [r.record_data for r in ours.evlrs] == [r.record_data for r in theirs.evlrs or []]


@pytest.mark.parametrize("suffix", ["laz", "ply"])
def test_pdal_reads_every_feature(result, tmp_path, suffix):
    pdal, path = need("pdal"), tmp_path / f"a.{suffix}"
    export(result, path)
    translate = [pdal, "translate", path, tmp_path / "a.csv", "--writers.text.precision=9"]
    subprocess.run(translate, check=True)
    table = pd.read_csv(tmp_path / "a.csv")
    assert_allclose(table[["X", "Y", "Z"]], POINTS, rtol=0, atol=1e-8)
    assert_array_equal(table["Intensity"], ROWS)
    assert_allclose(table["planarity_1p5"], planarity(result), atol=1e-8)
    assert "normal_z_3" in table
    if suffix == "laz":
        info = subprocess.run([pdal, "info", "--metadata", path], check=True, capture_output=True)
        assert "32632" in json.loads(info.stdout)["metadata"]["srs"]["wkt"]


def test_a_spatial_result_is_exported_in_input_order(scan, result, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_BYTES", 8000)
    monkeypatch.setattr(shuffle, "FAN_OUT", 3)
    spatial = compute(scan, tmp_path, order="spatial", tile_points=64)
    assert not np.array_equal(msvd.open_result(spatial).row, ROWS)
    export(spatial, tmp_path / "a.laz", **CHOICE)
    ours = laspy.read(tmp_path / "a.laz")
    assert_same_points(ours, laspy.read(scan))
    assert_array_equal(ours.planarity_1p5, planarity(result))


def test_normals_and_the_optimal_scale(result, tmp_path):
    export(result, tmp_path / "a.laz", features="normals,optimal_scale")
    ours, best = laspy.read(tmp_path / "a.laz"), msvd.features.optimal(msvd.open_result(result))
    assert_array_equal(ours.optimal_scale, best.optimal_scale)
    assert_array_equal(ours.normal_z_optimal, best.normal_z)
    assert_array_equal(ours.normal_x_3, msvd.open_result(result).normal[:, 1, 0])


def test_only_the_variables_that_the_fields_need_are_read(result, tmp_path):
    copy = shutil.copytree(result, tmp_path / "copy.zarr")
    shutil.rmtree(copy / "normal" / "c")
    export(copy, tmp_path / "a.laz", features="planarity", scales=1.5)
    assert_array_equal(laspy.read(tmp_path / "a.laz").planarity_1p5, planarity(result))


def test_one_scale_of_a_result_without_normals_keeps_its_positions(tmp_path):
    export(msvd.spectra(POINTS, radii=[1.5, 3]).sel(scale=3), tmp_path / "a.parquet")
    assert_array_equal(pd.read_parquet(tmp_path / "a.parquet")[list("xyz")], POINTS)


def test_a_sample_and_a_selection_tell_their_rows(scan, result, tmp_path):
    export(compute(scan, tmp_path, sample=40), tmp_path / "sample.laz", **CHOICE)
    export(msvd.open_result(result).isel(point=[9, 2]).sel(scale=1.5), tmp_path / "two.laz")
    for name, count in (("sample.laz", 40), ("two.laz", 2)):
        ours = laspy.read(tmp_path / name)
        assert len(ours) == count
        assert_array_equal(ours.intensity, ours.row)
        assert_array_equal(ours.planarity_1p5, planarity(result)[ours.row])


def test_centres_bring_their_own_columns_in_the_cloud_s_original_units(tmp_path):
    scan = write_las(tmp_path / "scan.las", POINTS, "EPSG:26910+6360", point_format=6)
    pd.DataFrame(POINTS[:5], columns=list("xyz")).assign(plot=7).to_csv(
        tmp_path / "at.csv", index=False
    )
    export(compute(scan, tmp_path, at=tmp_path / "at.csv"), tmp_path / "a.las", **CHOICE)
    ours = laspy.read(tmp_path / "a.las")
    assert_allclose(ours.xyz, POINTS[:5], rtol=0, atol=1e-8)
    assert_array_equal(ours.plot, 7)
    assert ours.header.parse_crs().axis_info[2].unit_name == "US survey foot"


def test_an_ingested_scan_comes_back_as_it_was(tmp_path):
    scan = write_las(
        tmp_path / "scan.las", POINTS, "EPSG:26910+6360", point_format=6, intensity=ROWS
    )
    ingest(scan, tmp_path / "cloud.zarr")
    scan_points = laspy.read(scan)
    scan.unlink()
    export(compute(tmp_path / "cloud.zarr", tmp_path), tmp_path / "a.laz", **CHOICE)
    assert_same_points(laspy.read(tmp_path / "a.laz"), scan_points)


def test_scans_of_differing_formats_and_grids_become_one(tmp_path):
    first = write_las(tmp_path / "1.las", POINTS[:100], point_format=1, gps_time=ROWS[:100] + 0.5)
    second = write_las(
        tmp_path / "2.las", POINTS[100:] + 0.001, point_format=2, scale=0.001, red=ROWS[100:]
    )
    export(compute([first, second], tmp_path, crs=32632), tmp_path / "a.las", **CHOICE)
    ours = laspy.read(tmp_path / "a.las")
    assert (ours.point_format.id, ours.header.parse_crs().to_epsg()) == (3, 32632)
    assert_allclose(ours.xyz, np.r_[POINTS[:100], POINTS[100:] + 0.001], rtol=0, atol=1e-8)
    assert_array_equal(ours.red[100:], ROWS[100:])
    assert_array_equal(ours.gps_time[:100], ROWS[:100] + 0.5)


def test_an_export_run_again_keeps_old_and_new_features_apart(result, tmp_path):
    export(result, tmp_path / "a.laz", **CHOICE)
    again = compute(tmp_path / "a.laz", tmp_path, kernel="biweight")
    export(again, tmp_path / "b.laz", **CHOICE)
    ours = laspy.read(tmp_path / "b.laz")
    assert_array_equal(ours.input_planarity_1p5, planarity(result))
    assert_array_equal(ours.planarity_1p5, planarity(again))


@pytest.fixture(scope="module")
def table_result(tmp_path_factory):
    frame = pd.DataFrame(POINTS, columns=list("xyz"))
    frame.loc[:1, "y"] = [5000000.01, 5000000.02]
    frame.loc[2, "z"] = np.nan
    frame = frame.assign(Red=ROWS, intensity=ROWS / 300, confidence=0.5, ok=True)
    frame["=name"] = ["=1+1", "+a", "-b", "@c", 'd,"e"\nf', " =g"] * 50
    frame["seen"] = pd.date_range("2024", periods=300)
    return compute(frame, tmp_path_factory.mktemp("table"), estimate=True)


@pytest.mark.parametrize("suffix", ["las", "ply"])
def test_a_table_becomes_a_scan_and_says_what_is_left_out(table_result, tmp_path, suffix):
    with pytest.warns(MsvdWarning) as caught:
        export(table_result, tmp_path / f"a.{suffix}")
    assert "=name, seen" in str(caught[0].message)
    cloud = msvd.read(tmp_path / f"a.{suffix}")
    assert_allclose(cloud.position[:2, 1], [5000000.01, 5000000.02], rtol=0, atol=1e-8)
    if suffix == "las":
        assert "1 are left out" in str(caught[1].message)
        ours = laspy.read(tmp_path / "a.las")
        assert_array_equal(ours.red, np.delete(ROWS, 2))
        assert_array_equal(ours.row, ours.red)
        assert_array_equal(ours.input_intensity, ours.row / 300)
        assert_array_equal(ours.input_confidence, 0.5)
        assert_array_equal(ours.dimension, msvd.open_result(table_result).dimension[ours.row])


def test_text_stays_text(table_result, tmp_path):
    export(table_result, tmp_path / "a.csv", features="dimension,n_neighbors")
    with open(tmp_path / "a.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["'=name"] for row in rows[:6]] == ["'=1+1", "'+a", "'-b", "'@c", 'd,"e"\nf', "' =g"]
    assert (len(rows), rows[2]["z"], rows[2]["n_neighbors_3"]) == (300, "nan", "0")
    export(table_result, tmp_path / "a.parquet")
    table = pd.read_parquet(tmp_path / "a.parquet")
    assert (table["=name"][0], table["seen"][1]) == ("=1+1", pd.Timestamp("2024-01-02"))


def test_limits_of_las_are_refused_before_anything_is_written(tmp_path):
    many = msvd.spectra(POINTS, radii=np.arange(1, 31))
    with pytest.raises(InputError, match="at most 341 extra dimensions"):
        export(many, tmp_path / "a.laz")
    with pytest.raises(InputError, match="at most 32 characters"):
        export(many.assign({"n" * 33: ("point", ROWS)}), tmp_path / "a.laz", scales=[1])
    with pytest.raises(InputError, match="three coordinates"):
        export(msvd.spectra(np.c_[POINTS, POINTS], radii=[3]), tmp_path / "a.laz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.xlsx", {}, "not exported"),
        ("a.csv", {"features": ["flatness"]}, "no feature 'flatness'"),
        ("a.csv", {"features": ["dimension"]}, "--estimate"),
        ("a.csv", {"scales": [2]}, "no scale 2.*1.5, 3"),
        ("a.csv", {"convention": "mine"}, "no convention"),
    ],
)
def test_wrong_requests_are_refused(result, tmp_path, name, options, cause):
    with pytest.raises(InputError, match=cause):
        export(result, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced_by_accident(scan, result, tmp_path):
    (tmp_path / "link.laz").symlink_to(scan)
    for path in (scan, tmp_path / "link.laz"):
        with pytest.raises(InputError, match="is an input"):
            export(result, path, overwrite=True)
    (tmp_path / "a.csv").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        export(result, tmp_path / "a.csv")
    export(result, tmp_path / "a.csv", overwrite=True)
    assert len(pd.read_csv(tmp_path / "a.csv")) == len(POINTS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"features": ["verticality"]}, "verticality needs"),
        ({"features": ["dimension"]}, "--estimate"),
        ({"estimate": True, "features": ["segment"]}, "no 'segment'"),
        ({"estimate": True, "coordinates": "denoised"}, "--denoise"),
        ({"radii": [1, 2], "scales": [3]}, "no scale 3"),
        ({"radii": list(range(1, 31))}, "341"),
    ],
)
def test_a_job_refuses_an_impossible_export_before_computing(scan, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        msvd.run(scan, tmp_path / "out.zarr", exports=[str(tmp_path / "a.laz")], **options)
    assert not list(tmp_path.iterdir())


def exported(cloud, path, **options):
    export(msvd.spectra(cloud, radii=[3]), path, features="planarity", **options)
    return laspy.read(path)


@pytest.mark.parametrize(
    ("colour", "expected"),
    [
        (np.array([255, 1], "u1"), [65535, 257]),
        (np.array([255, 0], "i8"), [65535, 0]),
        (np.array([1, 0.2], "f4"), [65535, 13107]),
        (np.array([255, 1], "u2"), [255, 1]),
        (np.array([65535, 1], "i8"), [65535, 1]),
    ],
)
def test_colours_have_16_bits_in_las(tmp_path, colour, expected):
    colours = dict.fromkeys(["red", "green", "blue"], np.tile(colour, 150))
    cloud = msvd.read(pd.DataFrame(POINTS, columns=list("xyz")).assign(**colours))
    assert exported(cloud, tmp_path / "a.las").green[:2].tolist() == expected


@pytest.mark.parametrize("point_format", [1, 3])
def test_colours_of_8_bits_beside_las(tmp_path, point_format):
    table = pd.DataFrame(POINTS, columns=list("xyz")).assign(red=np.uint8(255))
    scan = write_las(tmp_path / "in.las", POINTS, point_format=point_format)
    assert exported(msvd.read([scan, table]), tmp_path / "a.las").red[-1] == 65535


@pytest.mark.parametrize("size", [100, 2 << 20])
def test_the_header_points_to_waveforms_only_if_they_are_kept(tmp_path, size):
    scan = laspy.read(write_las(tmp_path / "in.las", POINTS, point_format=9))
    records = [laspy.VLR("notes", 1, "", b"x"), laspy.VLR("LASF_Spec", 65535, "", b"w" * size)]
    scan.evlrs = laspy.vlrs.vlrlist.VLRList(records)
    scan.header.global_encoding.waveform_data_packets_internal = True
    scan.header.start_of_waveform_data_packet_record = (tmp_path / "in.las").stat().st_size + 61
    scan.write(tmp_path / "in.las")
    header = exported(msvd.read(tmp_path / "in.las"), tmp_path / "a.laz").header
    start = header.start_of_waveform_data_packet_record
    assert header.global_encoding.waveform_data_packets_internal == bool(start) == (size == 100)
    assert not start or (tmp_path / "a.laz").read_bytes()[start + 60 :][:size] == b"w" * size


def test_two_kinds_of_gps_time_do_not_share_one_flag(tmp_path):
    timeless = write_las(tmp_path / "0.las", POINTS, point_format=0)
    week = write_las(tmp_path / "1.las", POINTS, gps_time=ROWS + 0.5)
    standard = laspy.read(week)
    standard.header.global_encoding.gps_time_type = 1
    standard.write(tmp_path / "2.las")
    with pytest.raises(InputError, match="seconds of the week"):
        exported(msvd.read([week, tmp_path / "2.las"]), tmp_path / "a.las")
    ours = exported(msvd.read([timeless, tmp_path / "2.las"]), tmp_path / "a.las")
    assert ours.header.global_encoding.gps_time_type == 1
    table = pd.DataFrame(POINTS, columns=list("xyz")).assign(GpsTime=3e8)
    assert exported(msvd.read(table), tmp_path / "b.las").header.global_encoding.gps_time_type == 1


@pytest.mark.parametrize("suffix", ["laz", "ply", "parquet", "csv"])
@pytest.mark.filterwarnings("ignore:.* holds only numbers")
def test_columns_of_odd_types_are_written(tmp_path, suffix):
    numbers = {f"as_{i}": (ROWS % 8).astype(t) for i, t in enumerate(["f2", ">f8", ">i2", "g"])}
    others = {"complex": ROWS * 1j, "wait": ROWS.astype("m8[s]"), "bytes": ROWS.astype("S3")}
    others["mixed"] = np.array([1, "a", None] * 100, object)
    added = {name: ("point", values) for name, values in (numbers | others).items()}
    export(msvd.spectra(POINTS, radii=[3]).assign(added), tmp_path / f"a.{suffix}")
    cloud = msvd.read(tmp_path / f"a.{suffix}")
    for name in numbers:
        assert_array_equal(cloud[name], ROWS % 8)


@pytest.mark.parametrize("suffix", ["laz", "ply"])
def test_pdal_takes_the_normals_for_its_own(tmp_path, suffix):
    frame = pd.DataFrame(POINTS, columns=list("xyz")).assign(nx=7.0, NormalX=7.0)
    result = msvd.spectra(msvd.read(frame), neighbors=[10, 20, 40], normals=True)
    export(result, tmp_path / f"a.{suffix}", features="normals")
    command = [need("pdal"), "translate", tmp_path / f"a.{suffix}", tmp_path / "a.csv"]
    subprocess.run([*command, "--writers.text.precision=6"], check=True)
    found = pd.read_csv(tmp_path / "a.csv")[["NormalX", "NormalY", "NormalZ"]].to_numpy()
    true = np.c_[-np.cos(POINTS[:, 0] - 500_000), np.full(300, -0.1), np.ones(300)]
    assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-5)
    assert np.median((found * true).sum(axis=1) / np.linalg.norm(true, axis=1)) > 0.99


@pytest.mark.parametrize("suffix", ["laz", "ply", "parquet"])
@pytest.mark.parametrize("crs", ["EPSG:3857", "EPSG:26910+6360", "EPSG:25832+5715"])
def test_denoised_points_best_normals_and_segments(tmp_path, suffix, crs):
    """The denoised points are given, so that their way back is tested on its own."""
    moved = POINTS + np.random.default_rng(0).normal(0, 0.003, POINTS.shape)
    cloud = msvd.read(write_las(tmp_path / "in.las", POINTS, crs, 6))
    denoised = msvd.read(moved, crs=crs).position.values
    denoised[0], moved[0] = np.nan, POINTS[0]
    result = msvd.spectra(cloud, radii=[3]).assign(
        denoised=(("point", "axis"), denoised),
        best_normal=(("point", "axis"), np.tile([0.0, 0, 1], (300, 1))),
        segment=("point", ROWS % 3 - 1),
    )
    export(result, tmp_path / f"a.{suffix}", coordinates="denoised")
    ours = msvd.read(tmp_path / f"a.{suffix}", crs="none")
    assert_allclose(ours.position, moved, rtol=0, atol=1e-6)
    assert_allclose(ours["NormalZ" if suffix == "laz" else "nz"], -1 if "5715" in crs else 1)
    assert ours.segment.dtype == np.int32
    assert_array_equal(ours.segment, ROWS % 3 - 1)
    with pytest.raises(InputError, match="--denoise"):
        export(result.drop_vars("denoised"), tmp_path / "b.csv", coordinates="denoised")
