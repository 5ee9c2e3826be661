"""Opening a huge store, what a box reads, and products beside plain reading and writing."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import dask.array as da
import laspy
import numpy as np
import pyarrow.parquet as pq
import zarr
from zarr.storage import LocalStore

import msvd
from msvd.result import Labelled, Layout
from msvd_pipeline.export import export
from msvd_pipeline.report import write_report
from msvd_pipeline.store.building import build_files, has_points
from msvd_pipeline.store.encoding import chunk_key
from tests.benchmarks.harness import Row, timed

_OPEN = """
import json, pathlib, re, sys, time
start = time.perf_counter()
import msvd, dask.array, xarray, zarr
imported = time.perf_counter()
ds = msvd.open_result(sys.argv[1])
opened = time.perf_counter()
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(json.dumps([ds.sizes["point"], imported - start, opened - imported, int(peak) * 1024]))
"""


def run(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        n_points = 400_000 if quick else 50_000_000
        spatial = _survey(folder / "spatial.zarr", n_points, radii=[1, 2], order="spatial")
        yield from _boxes(spatial)
        yield _open_huge(spatial, folder / "huge.zarr", 20 * n_points)
        radii = [1.5, 2, 3, 4, 5, 6.5, 9, 12]
        ladder = _survey(
            folder / "ladder.zarr", min(n_points, 4_000_000), radii=radii, normals=True
        )
        yield from _beside_reading(ladder, folder)
        _survey(folder / "small.zarr", min(n_points, 1_000_000), radii=radii, normals=True)
        yield from _exports(folder / "small.zarr", folder)


def _survey(path, n_points, **options):
    """The result for shuffled points, one to a square metre, on a square of rough ground."""
    side = n_points**0.5
    unit_cube = da.random.default_rng(0).random((n_points, 3), chunks=(1_000_000, 3))
    msvd.run(unit_cube * np.array([side, side, 1]), str(path), **options)
    return msvd.open_result(path)


def _boxes(ds):
    """Count the chunks fetched for twenty squares that each hold 1% of the points."""
    n_points, side = ds.sizes["point"], ds.sizes["point"] ** 0.5
    chunks = len(ds.position.chunks[0])
    shares, seconds, get = [], [], LocalStore.get
    for corner in np.random.default_rng(0).random((20, 2)) * 0.9 * side:
        with patch.object(LocalStore, "get", autospec=True, side_effect=get) as spy:
            took, box = timed(lambda c=corner: ds.msvd.within(c, c + side / 10).compute())
        assert abs(box.sizes["point"] / n_points - 0.01) < 0.001
        read = {call.args[1].split("/")[2] for call in spy.call_args_list}
        shares.append(len(read) / chunks)
        seconds.append(took)
    yield Row(
        f"Box of 1% of {n_points:,} points in spatial order, 20 places",
        f"{np.mean(shares):.1%} of {chunks} chunks on average, at most {max(shares):.1%}; "
        f"{np.median(seconds):.2f} s",
        "< 5% at 50 million",
    )


def _open_huge(like, path, n_rows):
    """Opening reads no chunk of points, so the store is real in its metadata and bounds alone."""
    chunk_rows = like.position.chunks[0][0]
    bounds = np.sort(np.random.default_rng(0).random((2, -(-n_rows // chunk_rows), 3)), axis=0)
    empty = like.head(point=0).drop_vars("point").compute()
    parts = (
        {name: Labelled(each.dims, each.values, each.attrs) for name, each in part.items()}
        for part in (empty.data_vars, empty.coords)
    )
    template = Layout(*parts, empty.attrs)
    checksums = {
        chunk_key(name, number, len(each.dims)): 0
        for name, each in template.variables.items()
        for number in range(bounds.shape[1] * has_points(each))
    }
    record = json.loads(like.attrs["msvd_run"]) | {"n_rows": n_rows}
    for key, content in build_files(template, record, chunk_rows, bounds, checksums).items():
        (path / key).parent.mkdir(parents=True, exist_ok=True)
        (path / key).write_bytes(content)
    output = subprocess.check_output([sys.executable, "-c", _OPEN, str(path)])
    rows, importing, opening, peak = json.loads(output)
    return Row(
        f"Open a store of {rows:,} rows in a new process",
        f"{opening:.2f} s after {importing:.2f} s of imports; {peak / 1e6:.0f} MB in all",
        "< 1 s and 300 MB at 10⁹",
    )


def _beside_reading(ds, folder):
    size = f"{ds.sizes['point']:,} points, 8 radii"
    reading, _ = timed(ds.compute, 2)
    features = ds.msvd.features()
    ready = features.persist()

    def write(data):
        data.to_zarr(folder / "features.zarr", mode="w", consolidated=False)

    floor = reading + timed(lambda: write(ready))[0]
    took = timed(lambda: write(features))[0]
    yield Row(
        f"All {len(features)} features, store to store, {size}",
        f"{took:.2f} s, {took / floor:.1f}× reading and writing alone",
    )
    jobs = {
        "Raster of planarity at every scale": lambda: ds.msvd.raster("planarity", 4),
        "Report": lambda: write_report(ds, folder / "report.html"),
    }
    for name, job in jobs.items():
        took = timed(job, 2)[0]
        yield Row(f"{name}, {size}", f"{took:.2f} s, {took / reading:.1f}× reading the result")


def _exports(store, folder):
    """Beside zarr reading the result, and the format's library writing the same fields."""
    arrays = [array for _, array in zarr.open_group(store, mode="r").arrays()]
    reading, _ = timed(lambda: [array[...] for array in arrays], 2)
    planarity = msvd.open_result(store).sel(scale=4).msvd.features("planarity").planarity.values
    libraries = {
        "laz": ("laspy", laspy.read, laspy.LasData.write),
        "parquet": ("pyarrow", pq.read_table, partial(pq.write_table, use_dictionary=False)),
    }
    for suffix, (library, read, write) in libraries.items():
        path = folder / f"export.{suffix}"
        took, _ = timed(partial(export, store, path, overwrite=True), 2)
        fields = read(path)
        np.testing.assert_array_equal(fields["planarity_4"], planarity)
        floor = reading + timed(partial(write, fields, path), 2)[0]
        yield Row(
            f"Export all features to .{suffix}, {len(planarity):,} points, 8 radii",
            f"{took:.2f} s, {took / floor:.1f}× reading with zarr and writing with {library}",
        )
