"""One cloud, and a writer of it for each form of each format."""

import struct

import h5py
import numpy as np
import pandas as pd
import pye57
import pypcd4
import xarray as xr
import zarr

from tests.pipeline.clouds import survey, write_las

POINTS = survey()
INTENSITY = np.arange(len(POINTS), dtype=np.uint16)
FRAME = pd.DataFrame(POINTS, columns=list("xyz")).assign(intensity=INTENSITY)
RECORDS = FRAME.to_records(index=False)
SEPARATE = xr.Dataset({name: ("n", column.to_numpy()) for name, column in FRAME.items()})
TOGETHER = xr.Dataset({"xyz": (("n", "axis"), POINTS), "intensity": ("n", INTENSITY)})


def write_ply(path, encoding, order="<", kind="double"):
    header = f"ply\nformat {encoding} 1.0\nelement camera 1\nproperty uchar id\n"
    header += f"element vertex {len(POINTS)}\n" + "".join(f"property {kind} {n}\n" for n in "xyz")
    header += "property uint16 intensity\nelement face 1\nproperty list uchar int v\nend_header\n"
    if encoding == "ascii":
        body = f"7\n{FRAME.to_csv(sep=' ', header=False, index=False)}3 0 1 2\n".encode()
    else:
        body = b"\7" + RECORDS.astype(RECORDS.dtype.newbyteorder(order)).tobytes() + b"\0"
    path.write_bytes(header.encode() + body)


def write_ply_with_lists(path, encoding):
    """Faces first, then vertices with two lists among their properties."""
    header = f"ply\nformat {encoding} 1.0\nelement face 2\nproperty list uchar int corners\n"
    header += f"element vertex {len(POINTS)}\nproperty double x\nproperty list uchar int view\n"
    header += "property double y\nproperty double z\nproperty list int float weight\n"
    header += "property uchar red\nend_header\n"
    rows = [("B3i", [3, 0, 1, 2]), ("B4i", [4, 0, 1, 2, 3])]
    for i, (x, y, z) in enumerate(POINTS.tolist()):
        n, m = i % 5, i % 2
        rows.append((f"dB{n}i2di{m}fB", [x, n, *range(n), y, z, m, *[0.5] * m, i % 256]))
    if encoding == "ascii":
        body = "".join(" ".join(map(str, values)) + "\n" for _, values in rows).encode()
    else:
        order = ">" if "big" in encoding else "<"
        body = b"".join(struct.pack(order + codes, *values) for codes, values in rows)
    path.write_bytes(header.encode() + body)
    return path


def write_pcd(path, encoding):
    cloud = pypcd4.PointCloud.from_points([*POINTS.T, INTENSITY], list(FRAME), list(FRAME.dtypes))
    cloud.save(path, pypcd4.Encoding(encoding))


def write_e57(path, **pose):
    with pye57.E57(str(path), "w") as e57:
        for rows in np.array_split(np.arange(len(POINTS)), 3):
            local = POINTS[rows] - POINTS[0]
            scan = {f"cartesian{axis}": local[:, i].copy() for i, axis in enumerate("XYZ")}
            e57.write_scan_raw(scan | {"intensity": INTENSITY[rows]}, translation=POINTS[0], **pose)


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values


def write_group(path, zarr_format):
    group = zarr.create_group(path, zarr_format=zarr_format)
    for name, column in FRAME.items():
        group.create_array(name, data=column.to_numpy(), chunks=(64,))


def write_xarray(dataset, path, zarr_format):
    encoding = {name: v.encoding | {"chunks": (64, *v.shape[1:])} for name, v in dataset.items()}
    dataset.to_zarr(path, zarr_format=zarr_format, consolidated=zarr_format == 2, encoding=encoding)


WRITERS = {
    "a.las": lambda path: write_las(path, POINTS, intensity=INTENSITY),
    "a.LAZ": lambda path: write_las(path, POINTS, point_format=6, intensity=INTENSITY),
    "ascii.ply": lambda path: write_ply(path, "ascii"),
    "ascii-float.ply": lambda path: write_ply(path, "ascii", kind="float"),
    "little.ply": lambda path: write_ply(path, "binary_little_endian"),
    "big.ply": lambda path: write_ply(path, "binary_big_endian", ">"),
    "ascii.pcd": lambda path: write_pcd(path, "ascii"),
    "binary.pcd": lambda path: write_pcd(path, "binary"),
    "compressed.pcd": lambda path: write_pcd(path, "binary_compressed"),
    "a.e57": write_e57,
    "a.parquet": lambda path: FRAME.to_parquet(path, row_group_size=64),
    "records.npy": lambda path: np.save(path, RECORDS),
    "group.h5": lambda path: write_hdf5(path, {"scan/points": POINTS, "scan/intensity": INTENSITY}),
    "compound.h5": lambda path: write_hdf5(path, {"table": RECORDS}),
    "separate.nc": lambda path: SEPARATE.to_netcdf(path, engine="h5netcdf"),
    "together.nc": lambda path: TOGETHER.to_netcdf(path, engine="h5netcdf"),
    "classic.nc": lambda path: SEPARATE.assign(intensity=("n", INTENSITY.astype("i2"))).to_netcdf(
        path, engine="scipy"
    ),
    "plain2.zarr": lambda path: write_group(path, 2),
    "plain3.zarr": lambda path: write_group(path, 3),
    "xarray2.zarr": lambda path: write_xarray(SEPARATE, path, 2),
    "no-suffix": lambda path: write_xarray(TOGETHER, path, 3),
}
