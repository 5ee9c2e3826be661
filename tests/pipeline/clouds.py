"""Small clouds in each format, written by the format's own library where it has one."""

import laspy
import numpy as np
import pyproj


def survey(n=300, seed=0):
    """A rolling patch of ground at map coordinates, to the centimetre."""
    x, y = np.random.default_rng(seed).uniform(0, 10, (2, n))
    return np.round(np.c_[x, y, np.sin(x) + 0.1 * y] + [500_000, 5_000_000, 100], 2)


def write_las(path, points, crs=None, point_format=3, scale=0.01, offsets=None, keys=(), **columns):
    """`keys` are GeoTIFF keys, as pairs of id and value."""
    header = laspy.LasHeader(point_format=point_format)
    header.scales = np.full(3, scale)
    header.offsets = np.floor(points.min(axis=0)) if offsets is None else np.array(offsets)
    if crs:
        header.add_crs(pyproj.CRS(crs))
    if keys:
        entries = [1, 1, 0, len(keys), *(n for key, value in keys for n in (key, 0, 1, value))]
        header.vlrs.append(
            laspy.VLR("LASF_Projection", 34735, "", np.array(entries, "<u2").tobytes())
        )
    for name in [name for name in columns if name not in header.point_format.dimension_names]:
        header.add_extra_dim(laspy.ExtraBytesParams(name, columns[name].dtype))
    las = laspy.LasData(header)
    las.x, las.y, las.z = points.T
    for name, values in columns.items():
        las[name] = values
    las.write(path)
    return path
