import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from msvd.errors import InputError
from msvd_pipeline.readers import ReadOptions, open_inputs, read

VALUES = np.random.default_rng(0).normal(size=(20, 7))
LABELS = np.arange(20) % 3


def save(tmp_path, header, values=VALUES, name="cloud.csv"):
    names = header.split(",") if header else None
    frame = pd.DataFrame(values[:, : len(names)] if names else values, columns=names)
    frame.to_csv(tmp_path / name, index=False, header=bool(names), float_format="%.17g")
    return tmp_path / name


@pytest.mark.parametrize(
    ("header", "axes"),
    [
        ("Red,Green,X,Y,Blue,Z", [2, 3, 5]),
        ("id,Northing,EASTING,Elevation", [2, 1, 3]),
        ("pos_x,pos_y,pos_z,nx,ny,nz", [0, 1, 2]),
        ("x,y,height,z", [0, 1, 3]),
        ("lon,lat,x,y,z", [2, 3, 4]),
        ("x,y,label", [0, 1]),
        ("P,N,E,H,D", [2, 1, 3]),
        ("column_0,column_1,column_2", [0, 1, 2]),
        (",x,y", [1, 2]),
        (",0,1,2", [1, 2, 3]),
        ("id,e0,e1,e2,e3,label", [1, 2, 3, 4]),
    ],
)
def test_coordinates_are_found_by_name(tmp_path, header, axes):
    cloud = read(save(tmp_path, header))
    assert_array_equal(cloud.position, VALUES[:, axes])
    assert len(cloud.data_vars) == header.count(",") + 1 - len(axes)


@pytest.mark.parametrize(
    "header",
    [
        "a,b,c,d",
        "x,y,depth",
        "x,X,y,z",
        "x,y,z,x",
        "x,y,z,easting,northing",
        "id,r,g,b",
        "x,y,h,s,v",
        "d,e,f,m,n",
    ],
)
def test_unclear_names_are_listed(tmp_path, header):
    with pytest.raises(InputError, match=f"--columns.*0 {header.split(',')[0]}, 1 "):
        read(save(tmp_path, header))


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (VALUES, "wide.csv"),
        (np.c_[VALUES[:, :2], LABELS], "labelled.csv"),
        (np.c_[np.arange(20), VALUES[:, :3]], "numbered.xyz"),
        (np.c_[np.arange(20), VALUES[:, :2], np.zeros(20)], "flat.xyz"),
        (np.c_[LABELS, VALUES[:, :3]], "labelled.xyz"),
    ],
)
def test_an_id_or_label_without_a_name_never_becomes_an_axis(tmp_path, values, name):
    with pytest.raises(InputError, match="--columns"):
        read(save(tmp_path, "", values, name))


@pytest.mark.parametrize(
    ("names", "axes"),
    [("x,y,label", [0, 1]), ("z,x,y,tree", [1, 2, 0]), ("u,v,w,t", [0, 1, 2, 3])],
)
def test_an_array_with_named_columns_is_read_by_those_names(names, axes):
    labels = names.split(",")
    array = xr.DataArray(VALUES[:, : len(labels)], dims=("p", "c"), coords={"c": labels})
    assert_array_equal(read(array).position, VALUES[:, axes])


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"position": (("axis", "point"), VALUES.T)}, "Transpose"),
        (
            {"xyz": (("a", "b", "c"), np.ones((4, 5, 3))), "pose": (("a", "d"), np.eye(4))},
            "unclear",
        ),
        (
            {f"e{i}": ("p", VALUES[:, i]) for i in range(3)} | {"mask": (("p", "q"), VALUES)},
            "e0-e2",
        ),
    ],
)
def test_another_array_is_not_taken_for_the_points(tmp_path, variables, cause):
    xr.Dataset(variables).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "a.nc")


def test_a_label_in_an_array_file_never_becomes_an_axis(tmp_path):
    np.save(tmp_path / "a.npy", np.c_[VALUES, LABELS])
    with pytest.raises(InputError, match="column_7 looks like"):
        read(tmp_path / "a.npy")
    assert_array_equal(read(tmp_path / "a.npy", columns="0-6").column_7, LABELS)


@pytest.mark.parametrize(
    ("columns", "axes"),
    [
        ("b,a", [1, 0]),
        (["A", "c-d"], [0, 2]),
        ([0, 3], [0, 3]),
        ("1-3", [1, 2, 3]),
        ("1:3", [1, 2]),
        (":-1", [0, 1, 2, 3]),
        ("b..e1", [1, 2, 3]),
        ("b-e1", [1, 2, 3]),
        ("e*,a", [3, 4, 0]),
    ],
)
def test_columns_by_name_number_range_and_pattern(tmp_path, columns, axes):
    assert_array_equal(
        read(save(tmp_path, "a,b,c-d,e1,e2"), columns=columns).position, VALUES[:, axes]
    )


@pytest.mark.parametrize("columns", ["a,q", "0-3", "0:4", "a,a", "2-1", ""])
def test_wrong_columns_are_refused(tmp_path, columns):
    with pytest.raises(InputError, match="0 a, 1 b, 2 c"):
        read(save(tmp_path, "a,b,c"), columns=columns)


def test_names_are_made_fit_for_a_store(tmp_path):
    inputs = open_inputs(save(tmp_path, "x,y,z,../up,m/s,m_s,zarr.json"))
    assert list(inputs.columns) == ["column_up", "m_s", "m_s_2", "column_zarr.json"]


def test_differing_inputs_lose_and_invent_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,n,mixed,only_a\n1,2,3,1,7,5\n")
    (tmp_path / "b.csv").write_text("Z,mixed,Y,X,n,only_b\n6,oak,5,4,0.5,elm\n")
    cloud = read(tmp_path)
    assert_array_equal(cloud.position, [[1, 2, 3], [4, 5, 6]])
    assert_array_equal(cloud["n"], [1, 0.5])
    assert_array_equal(cloud["only_a"], [5, np.nan])
    assert cloud["mixed"].values.tolist() == ["7", "oak"]
    assert cloud["only_b"].values.tolist() == ["", "elm"]


def test_inputs_that_cannot_be_joined_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,id\n1,2,3,9007199254740993\n")
    (tmp_path / "b.csv").write_text("x,y,z\n4,5,6\n")
    with pytest.raises(InputError, match="'id' holds integers too large"):
        read(tmp_path)
    (tmp_path / "b.csv").write_text("x,y\n4,5\n")
    with pytest.raises(InputError, match=r"has 3 axes, but .*b\.csv has 2"):
        read(tmp_path)


FRAME = pd.DataFrame(
    {
        "x": [0.0, 1, 2, 3],
        "y": 0.0,
        "z": [10.0, 20, 30, 40],
        "Classification": np.array([2, 2, 5, 9], np.uint8),
        "tree height": [1.5, np.nan, 3.0, 4.0],
        "kind": ["oak", "elm", "oak", "a b"],
        "seen": pd.date_range("2024-01-01", periods=4),
    }
)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("classification == 2", [0, 1]),
        ("Classification=2 AND z>15", [1]),
        ("classification == 2 & z > 15 | x == 3", [1, 3]),
        ("classification in (2, 9) and not (z < 15)", [1, 3]),
        ("classification not in [2, 300, -1]", [2, 3]),
        ("15 < z <= 3e1", [1, 2]),
        ("kind == 'oak' or kind == \"a b\"", [0, 2, 3]),
        ("`tree height` != 3", [0, 3]),
        ("not `tree height` > 2", [0]),
        ("x > `tree height` or x", [1, 2, 3]),
        ("seen >= '2024-01-03'", [2, 3]),
    ],
)
def test_filter(where, rows):
    (batch,) = open_inputs(FRAME, ReadOptions(where=where)).parts(10)[0].batches(10)
    assert np.flatnonzero(batch.keep).tolist() == rows
    assert read(FRAME, where=where).row.values.tolist() == rows


@pytest.mark.parametrize(
    "where",
    [
        "",
        "z >",
        "z > 1)",
        "z + 1 > 2",
        "kind > 1",
        "1 == 1",
        "species == 2",
        "z.real > 1",
        "(" * 999,
    ],
)
def test_a_bad_filter_is_refused(where):
    with pytest.raises(InputError, match="--where"):
        open_inputs(FRAME, ReadOptions(where=where))


def test_a_filter_is_not_run_as_code(tmp_path):
    with pytest.raises(InputError, match="no column 'open'"):
        read(FRAME, where=f"open('{tmp_path}/made', 'w')")
    assert not list(tmp_path.iterdir())
