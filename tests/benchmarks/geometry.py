"""Normals, denoising, orientation, outliers and segments at default settings, beside Open3D.

The meshes are the OBJ files in the folder that MSVD_TEST_CASES names, or else a box.
"""

from importlib.util import find_spec

import numpy as np
from scipy.spatial import cKDTree
from sklearn.metrics import adjusted_rand_score, average_precision_score

import msvd
from tests import scenes
from tests.benchmarks.harness import Row, timed
from tests.support import CASES

# As shares of the diagonal of a mesh's box.
NOISES = (0, 0.00125, 0.006, 0.012)
COUNTS = (10, 20, 40, 80, 160, 320, 640)
REMOVAL_COUNTS = (2, 4, 8, 16, 32, 64)


def run(quick):
    n = 5000 if quick else 100_000
    meshes = {path.stem: scenes.read_mesh(path) for path in sorted(CASES.glob("*.obj"))}
    meshes = meshes or {"box": scenes.box_mesh()}
    yield from accuracy(meshes, n)
    yield from outliers(meshes, n)
    yield from segments(1500 if quick else 5000)
    scan = scenes.scan_mesh(list(meshes.values())[-1], n, NOISES[1])
    yield from cost(scan.points, 10 * n)
    if find_spec("open3d"):
        yield from beside_open3d(scan)


def listed(values, form=".2f"):
    return ", ".join(format(value, form) for value in values)


def outward_share(normals, scan):
    return np.mean(np.einsum("pa,pa->p", normals, scan.normals) > 0)


def accuracy(meshes, n):
    ratios, distances, outward = [], [], []
    for name, triangles in meshes.items():
        for noise in NOISES:
            scan = scenes.scan_mesh(triangles, n, noise)
            ds = msvd.spectra(scan.points, denoise=True, orient="surface")
            fixed = msvd.spectra(scan.points, neighbors=COUNTS, normals=True).normal.values
            best = min(scenes.angle_error(each, scan.normals) for each in fixed.swapaxes(0, 1))
            ratios.append(scenes.angle_error(ds.best_normal.values, scan.normals) / best)
            outward.append(outward_share(ds.best_normal.values, scan))
            if noise:
                distances.append(scenes.surface_distance(ds.denoised.values, scan) / noise)
        measured = f"normals {listed(ratios[-4:])}; denoised {listed(distances[-3:])} σ"
        yield Row(
            f"{name}, noise {listed(NOISES, 'g')}",
            f"{measured}; outward {listed(outward[-4:], '.1%')}",
        )
    yield Row("Normal error over the best fixed count's, mean", f"{np.mean(ratios):.3f}", "≤ 0.9")
    yield Row("Distance after denoising, mean", f"{np.mean(distances):.3f} σ", "≤ 0.4 σ")
    least = np.reshape(outward, (-1, len(NOISES)))[:, :2].min()
    yield Row("Outward normals at low noise, least", f"{least:.1%}", "≥ 98%")


def outliers(meshes, n):
    """Statistical outlier removal ranks points by their mean distance to their k nearest."""
    densities = {"even": None, "100-fold": lambda at: 100 ** (at[:, 0] / np.ptp(at[:, 0]))}
    for label, density in densities.items():
        for kind in ("scattered in the box", "moved by 5 to 30 σ"):
            ours, theirs = [], []
            for triangles in meshes.values():
                points, is_outlier = with_outliers(
                    scenes.scan_mesh(triangles, n, NOISES[1], 0, density), kind
                )
                score = msvd.spectra(points, estimate=True).outlier_score.values
                ours.append(average_precision_score(is_outlier, score))
                sums = cKDTree(points).query(points, REMOVAL_COUNTS[-1] + 1)[0].cumsum(axis=1)
                theirs.append(
                    max(average_precision_score(is_outlier, sums[:, k]) for k in REMOVAL_COUNTS)
                )
            path = f"Outliers {kind}, {label} density, average precision"
            yield Row(
                path, listed(ours, ".3f"), f"≥ {listed(theirs, '.3f')} (removal at its best k)"
            )


def with_outliers(scan, kind):
    """Make one point in 50 an outlier."""
    rng, points, count = np.random.default_rng(1), scan.points.copy(), len(scan.points) // 50
    if kind.startswith("scattered"):
        points[:count] = rng.uniform(points.min(axis=0), points.max(axis=0), (count, 3))
    else:
        heights = rng.uniform(5, 30, (count, 1)) * rng.choice([-1, 1], (count, 1)) * NOISES[1]
        points[:count] = scan.clean[:count] + heights * scan.normals[:count]
    return points, np.arange(len(points)) < count


def segments(n):
    for ambient, noise in (3, 0), (3, 0.003), (3, 0.01), (10, 0.003):
        scores = {
            name: adjusted_rand_score(labels, msvd.spectra(points, segment=True).segment.values)
            for name, points, labels in scenes.crossing_shapes(n, noise, ambient)
        }
        worst = min(scores, key=scores.get)
        measured = f"mean {np.mean(list(scores.values())):.2f}; least {scores[worst]:.2f} ({worst})"
        yield Row(f"Segments in {ambient}-D, noise {noise}, adjusted Rand index", measured, "≥ 0.9")


def cost(points, n):
    larger = scenes.scan_sphere(n, 0.2 / n**0.5).points
    for cloud in points, larger:
        plain, estimate, segment = (
            timed(lambda c=cloud, o=options: msvd.spectra(c, **o), repeats)[0]
            for options, repeats in (({}, 3), ({"estimate": True}, 3), ({"segment": True}, 1))
        )
        measured = (
            f"{estimate / plain:.1f}× the plain run ({estimate:.2f} s); segments {segment:.1f} s"
        )
        yield Row(f"estimate=True, {len(cloud):,} points", measured, "≤ 8×")


def beside_open3d(scan):
    import open3d

    def as_open3d(points):
        return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))

    def theirs():
        cloud = as_open3d(scan.points)
        cloud.estimate_normals()
        cloud.orient_normals_consistent_tangent_plane(15)
        return np.asarray(cloud.normals)

    ours, ds = timed(lambda: msvd.spectra(scan.points, estimate=True, orient="surface"), 3)
    seconds, normals = timed(theirs)
    yield Row(
        "Oriented normals, against Open3D", f"{seconds / ours:.1f}× as fast ({ours:.2f} s)", "≥ 10×"
    )
    for name, found in ("msvd", ds.best_normal.values), ("Open3D", normals):
        share, error = outward_share(found, scan), scenes.angle_error(found, scan.normals)
        yield Row(f"{name}'s normals", f"{error:.1f}° off; {max(share, 1 - share):.1%} on one side")

    cloud = as_open3d(scan.points)
    cloud.normals = open3d.utility.Vector3dVector(ds.best_normal.values.astype(float))
    mesh = open3d.geometry.TriangleMesh.create_from_point_cloud_poisson(cloud, depth=7)[0]
    pieces = len(mesh.cluster_connected_triangles()[1])
    open_edges = len(mesh.get_non_manifold_edges(allow_boundary_edges=False))
    yield Row(
        "Poisson surface from msvd's normals", f"{pieces} piece(s), {open_edges} open edges", "1, 0"
    )
