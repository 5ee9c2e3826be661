import json
import pickle
import subprocess

import laspy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from msvd.errors import InputError
from msvd_pipeline.readers import Inputs, ReadOptions, access, expand, read
from msvd_pipeline.readers.windows import Archive
from tests.support import need

CORNER = np.array([500_000.0, 5_000_000.0, 0.0])
SIDE = 1024


def ground(n):
    plan = np.random.default_rng(0).random((n, 2)) * SIDE
    return (CORNER + np.column_stack([plan, 100 + 20 * np.sin(plan[:, 0] / 90)])).round(2)


def write_laz(path, points):
    header = laspy.LasHeader(point_format=1, version="1.2")
    header.scales, header.offsets = [0.01] * 3, CORNER
    las = laspy.LasData(header)
    las.xyz = points
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)


def write_ept(folder, points, depth=3):
    """Each level has four times the points of the one above. Level 2 starts new pages."""
    levels = np.minimum(
        np.log2(np.arange(len(points)) * 4**depth * 4 / len(points) + 1) // 2, depth
    )
    cells = (points - CORNER) // (SIDE / 2 ** levels[:, None])
    cells = np.minimum(cells, 2 ** levels[:, None] - 1)
    keys, node = np.unique(
        np.column_stack([levels, cells]).astype(int), axis=0, return_inverse=True
    )
    pages = {"0-0-0-0": {}}
    for i, (level, *cell) in enumerate(keys.tolist()):
        name = "-".join(map(str, [level, *cell]))
        write_laz(folder / f"ept-data/{name}.laz", points[node == i])
        page = "0-0-0-0"
        if level >= 2:
            page = "-".join(map(str, [2, *(each >> level - 2 for each in cell)]))
            pages["0-0-0-0"][page] = -1
        pages.setdefault(page, {})[name] = int(np.sum(node == i))
    (folder / "ept-hierarchy").mkdir()
    for name, page in pages.items():
        (folder / f"ept-hierarchy/{name}.json").write_text(json.dumps(page))
    axis = {"type": "signed", "size": 4, "scale": 0.01}
    index = {"bounds": [*CORNER, *CORNER + SIDE], "points": len(points), "span": 128}
    index |= {"boundsConforming": [*points.min(axis=0), *points.max(axis=0)], "version": "1.0.0"}
    index |= {"dataType": "laszip", "hierarchyType": "json"}
    index["schema"] = [axis | {"name": n, "offset": o} for n, o in zip("XYZ", CORNER, strict=True)]
    index["srs"] = {"authority": "EPSG", "horizontal": "32632"}
    (folder / "ept.json").write_text(json.dumps(index))
    return folder / "ept.json"


def write_vpc(folder, points, across=4):
    tile = ((points[:, :2] - CORNER[:2]) // (SIDE / across + 0.01)) @ [across, 1]
    features = []
    for i in range(across**2):
        own = points[tile == i]
        write_laz(folder / f"tiles/{i}.laz", own)
        facts = {"pc:count": len(own), "proj:bbox": [*own.min(axis=0), *own.max(axis=0)]}
        features.append({"assets": {"data": {"href": f"./tiles/{i}.laz"}}, "properties": facts})
    (folder / "all.vpc").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return folder / "all.vpc"


def write_copc(folder, points):
    write_laz(folder / "plain.laz", points)
    command = [need("pdal"), "translate", "plain.laz", "a.copc.laz"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "a.copc.laz"


def load(window, rows=5000):
    if not window.tables:
        return np.empty((0, 3))
    parts = pickle.loads(pickle.dumps(Inputs(window.tables, ReadOptions(crs="none")).parts(rows)))
    return np.concatenate([batch.position for part in parts for batch in part.batches(rows)])


def check_window(archive, whole, box):
    """Gives the share of the rows that were read."""
    window = archive.window(box)
    position = load(window)
    rows = window.rows(np.arange(len(position)))
    assert_array_equal(position, whole[rows])
    used = whole[:, : len(box[0])]
    assert np.isin(np.flatnonzero(((box[0] <= used) & (used <= box[1])).all(axis=1)), rows).all()
    return len(rows) / len(whole)


def check_windows(source):
    whole, archive = read(source, crs="none").position.values, Archive(source, ReadOptions())
    rng, shares = np.random.default_rng(0), []
    for n_axes in (2, 3, 2):
        lower = whole[rng.integers(len(whole)), :n_axes]  # a point lies on the very corner
        shares.append(check_window(archive, whole, [lower, lower + np.ptp(whole[:, 0]) / 20]))
    assert check_window(archive, whole, [[-9, -9], [-8, -8]]) == 0
    return shares


@pytest.mark.parametrize(
    ("write", "n"), [(write_ept, 20_000), (write_vpc, 20_000), (write_copc, 200_000)]
)
def test_a_window_has_every_point_of_its_box_and_knows_their_rows(tmp_path, write, n):
    points = ground(n)
    source = write(tmp_path, points)
    assert_allclose(
        np.sort(read(source).position, axis=0), np.sort(points, axis=0), atol=1e-6, rtol=0
    )
    assert max(check_windows(source)) < 0.7


def test_windows_of_a_public_copc_file(data):
    assert min(check_windows(data / "lone-star.copc.laz")) < 0.8


def test_pdal_reads_the_same_ept(tmp_path):
    source = write_ept(tmp_path, ground(2000), depth=2)
    subprocess.run([need("pdal"), "translate", source, tmp_path / "a.laz"], check=True)
    ours, theirs = read(tmp_path), read(tmp_path / "a.laz")
    assert_allclose(np.sort(ours.position, 0), np.sort(theirs.position, 0), atol=1e-6, rtol=0)
    assert "UTM zone 32N" in ours.spatial_ref.attrs["crs_wkt"]


@pytest.mark.parametrize(("write", "fineness"), [(write_ept, 4), (write_vpc, 8)])
def test_a_small_box_fetches_few_bytes(tmp_path, web, write, fineness):
    source = write(tmp_path, ground(50_000), fineness)
    lower = CORNER[:2] + 270
    load(Archive(f"{web.url}/{source.name}", ReadOptions()).window([lower, lower + SIDE / 10]))
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*.laz"))
    assert sum(size for path, size in web.sent if path.endswith(".laz")) < 0.05 * stored


def test_a_remote_file_is_read_ahead_only_where_it_is_read_through(tmp_path, web):
    (tmp_path / "a.bin").write_bytes(bytes(20 << 20))
    web.ranges = True
    with access.open_file(f"{web.url}/a.bin", "bytes") as file:
        for megabytes in (9, 2, 15):
            file.seek(megabytes << 20)
            file.read(100)
        assert sum(size for _, size in web.sent) < 100_000
        file.seek(0)
        while file.read(200_000):
            pass
    assert len(web.sent) < 25


def test_an_index_that_is_out_of_date_or_damaged_is_named(tmp_path):
    source = write_vpc(tmp_path / "vpc", ground(1000), 2)
    assert expand(source) == [str(tmp_path / f"vpc/tiles/{i}.laz") for i in range(4)]
    write_laz(tmp_path / "vpc/tiles/0.laz", ground(7))
    with pytest.raises(InputError, match=r"0\.laz holds 7 points.*Build that file again"):
        Archive(source, ReadOptions()).window([CORNER, CORNER + SIDE])
    source.write_text('{"features": [3]}')
    with pytest.raises(InputError, match="not a virtual point cloud"):
        read(source)

    source = write_ept(tmp_path / "ept", ground(1000), depth=1)
    write_laz(tmp_path / "ept/ept-data/1-0-0-0.laz", ground(7))
    with pytest.raises(InputError, match=r"1-0-0-0\.laz.*holds 7 points"):
        read(source)
    (tmp_path / "ept/ept-hierarchy/0-0-0-0.json").write_text('{"0-0-0-0": -1}')
    with pytest.raises(InputError, match="hierarchy lists 0"):
        read(source)


def test_a_remote_index_may_not_name_local_files(tmp_path, web):
    write_laz(tmp_path / "a.laz", ground(7))
    feature = {"assets": {"data": {"href": f"file://{tmp_path}/a.laz"}}}
    (tmp_path / "a.vpc").write_text(json.dumps({"features": [feature]}))
    assert len(read(tmp_path / "a.vpc").position) == 7
    with pytest.raises(InputError, match="may not list the local file"):
        read(f"{web.url}/a.vpc")
