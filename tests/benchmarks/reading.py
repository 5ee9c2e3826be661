"""Reading each format with msvd.read, against the bare library that gives the same columns."""

import tempfile
from pathlib import Path

import h5py
import laspy
import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import pye57
import pypcd4
import pyproj
import xarray as xr
import zarr

from msvd_pipeline.readers import read
from tests.benchmarks.harness import Row, timed
from tests.pipeline.clouds import survey, write_las

TARGET = "at most 1.3×"


def run(quick):
    points = survey(100_000 if quick else 4_000_000)
    with tempfile.TemporaryDirectory() as folder:
        for name, (library, write, bare) in formats(points).items():
            path = Path(folder, f"cloud.{name}")
            write(path)
            theirs, _ = timed(lambda: bare(path), 3)  # noqa: B023
            ours, cloud = timed(lambda: read(path), 3)  # noqa: B023
            np.testing.assert_allclose(cloud.position, points, rtol=0, atol=1e-5)
            measured = (
                f"{ours / theirs:.2f}× {library} ({1e3 * ours:.0f} ms against {1e3 * theirs:.0f})"
            )
            yield Row(f"read .{name}, {len(points):,} points", measured, TARGET)


def formats(points):
    """For each suffix: the library, a writer, and the library's way to a position and columns."""
    intensity = np.arange(len(points)).astype(np.uint16)
    frame = pd.DataFrame(points, columns=list("xyz")).assign(intensity=intensity)
    dataset = xr.Dataset(
        {"position": (("point", "axis"), points), "intensity": ("point", intensity)}
    )
    records = frame.to_records(index=False).view(np.ndarray)
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex {len(points)}\nproperty double x\n"
        "property double y\nproperty double z\nproperty ushort intensity\nend_header\n"
    ).encode()
    return {
        "las": (
            "laspy",
            lambda path: write_las(path, points, 32632, intensity=intensity),
            bare_las,
        ),
        "laz": (
            "laspy",
            lambda path: write_las(path, points, 32632, intensity=intensity),
            bare_las,
        ),
        "mercator.laz": (
            "laspy and pyproj",
            lambda path: write_las(
                path, to_mercator(points), 3857, scale=1e-6, intensity=intensity
            ),
            bare_mercator,
        ),
        "geo.parquet": (
            "pyarrow",
            lambda path: pyarrow.parquet.write_table(
                pyarrow.table(frame).replace_schema_metadata({"crs": "EPSG:32632"}), path
            ),
            lambda path: stacked(pyarrow.parquet.read_table(path)),
        ),
        "utm.h5": (
            "h5py",
            lambda path: dataset.assign_attrs(crs="EPSG:32632").to_netcdf(path, engine="h5netcdf"),
            lambda path: bare_arrays(h5py.File(path)),
        ),
        "csv": (
            "pyarrow",
            lambda path: frame.to_csv(path, index=False),
            lambda path: stacked(pyarrow.csv.read_csv(path)),
        ),
        "xyz": (
            "pandas",
            lambda path: frame.to_csv(path, sep=" ", index=False),
            lambda path: stacked(pd.read_csv(path, sep=r"\s+")),
        ),
        "parquet": (
            "pyarrow",
            frame.to_parquet,
            lambda path: stacked(pyarrow.parquet.read_table(path)),
        ),
        "npy": ("NumPy", lambda path: np.save(path, points), np.load),
        "pcd": (
            "pypcd4",
            lambda path: pypcd4.PointCloud.from_points(
                [*points.T, intensity], list(frame), list(frame.dtypes)
            ).save(path, pypcd4.Encoding.BINARY),
            lambda path: stacked(pypcd4.PointCloud.from_path(path).pc_data),
        ),
        "ply": (
            "NumPy",
            lambda path: path.write_bytes(header + records.tobytes()),
            lambda path: stacked(np.fromfile(path, records.dtype, offset=len(header))),
        ),
        "e57": ("pye57", lambda path: write_e57(path, points), bare_e57),
        "h5": (
            "h5py",
            lambda path: dataset.to_netcdf(path, engine="h5netcdf"),
            lambda path: bare_arrays(h5py.File(path)),
        ),
        "zarr": (
            "zarr",
            lambda path: dataset.chunk(point=250_000).to_zarr(path, consolidated=False),
            lambda path: bare_arrays(zarr.open_group(path, mode="r")),
        ),
    }


def stacked(table):
    return np.column_stack([table[name] for name in "xyz"]), np.asarray(table["intensity"])


def bare_las(path):
    las = laspy.read(path)
    return las.xyz, [np.array(las[name]) for name in list(las.point_format.dimension_names)[3:]]


def to_mercator(points):
    return np.transpose(pyproj.Transformer.from_crs(32632, 3857).transform(*points.T))


def bare_mercator(path):
    position, columns = bare_las(path)
    return np.column_stack(pyproj.Transformer.from_crs(3857, 32632).transform(*position.T)), columns


def bare_arrays(group):
    return group["position"][:], group["intensity"][:]


def write_e57(path, points):
    local = points - points[0]
    with pye57.E57(str(path), "w") as e57:
        scan = {f"cartesian{axis}": local[:, i].copy() for i, axis in enumerate("XYZ")}
        e57.write_scan_raw(scan, translation=points[0])


def bare_e57(path):
    with pye57.E57(str(path)) as e57:
        return np.column_stack(list(e57.read_scan(0, ignore_missing_fields=True).values()))
