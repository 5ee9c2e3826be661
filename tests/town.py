"""A made-up airborne scan whose classes and ground are known: slopes, flat roofs and trees."""

import laspy
import numpy as np
import pyproj
import xarray as xr

GROUND, TREE, ROOF = 2, 5, 6
ORIGIN = np.array([500_000.0, 5_200_000.0, 0.0])
_LOT = 40


def ground_at(plan, slope=0.1):
    x, y = (plan[:, :2] - ORIGIN[:2]).T
    return 300 + slope * (0.8 * x + 0.6 * y) + np.sin(x / 17) * np.cos(y / 23)


def town(size=(80, 80), density=3, slope=0.1, seed=0, corner=(0, 0)):
    """Shuffled points. Each lot of 40 m has a house of 18 by 14 m, and a tree."""
    random = np.random.default_rng(seed)
    n = int(size[0] * size[1] * density)
    plan = (random.random((n, 2)) * size + corner).round(2)
    lot, within = np.divmod(plan, _LOT)
    on_roof = (np.abs(within - [14, 12]) < [9, 7]).all(axis=1)
    crown = 36 - ((within - [29, 30]) ** 2).sum(axis=1)
    on_tree = (crown > 0) & (random.random(n) < 0.7)
    z = ground_at(plan + ORIGIN[:2], slope)
    z[on_tree] += 8 + np.sqrt(crown[on_tree]) * random.uniform(-0.8, 1, on_tree.sum())
    z[on_roof] = ground_at(lot[on_roof] * _LOT + [23, 19] + ORIGIN[:2], slope) + 6
    position = np.column_stack([plan, (z + random.normal(0, 0.02, n)).round(2)]) + ORIGIN
    columns = {
        "classification": np.select([on_roof, on_tree], [ROOF, TREE], GROUND).astype(np.uint8),
        "intensity": random.normal(900 - 300 * on_tree, 150).clip(0).astype(np.uint16),
    }
    variables = {name: ("point", values) for name, values in columns.items()}
    coords = {"position": (("point", "axis"), position, {"units": "metre"})}
    return xr.Dataset(variables, coords, {"units": "metre"})


def write_las(path, cloud):
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = [0.01] * 3, ORIGIN
    header.add_crs(pyproj.CRS(32632))
    las = laspy.LasData(header)
    las.xyz = cloud["position"].values
    for name, column in cloud.data_vars.items():
        las[name] = column.values
    las.write(path)
    return str(path)
