"""Best normals, curvatures, denoising, outliers, orientation and segments, in memory."""

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from sklearn.metrics import adjusted_rand_score

import msvd
from msvd import synthetic
from msvd.errors import InputError
from msvd.geometry import graphs, segment_table
from tests import scenes


def facing(normals, directions):
    return np.mean(np.einsum("pa,pa->p", normals, directions) > 0)


@pytest.mark.parametrize(("noise", "share"), [(0, 0.5), (0.003, 0.9)])
def test_best_normals_beat_every_fixed_count_at_creases(noise, share):
    box = scenes.scan_mesh(scenes.box_mesh(), 12_000, noise)
    fixed = msvd.spectra(box.points, neighbors=[10, 20, 40, 80], normals=True).normal.values
    best = min(scenes.angle_error(each, box.normals) for each in fixed.swapaxes(0, 1))
    ds = msvd.spectra(box.points, estimate=True)
    assert scenes.angle_error(ds.best_normal.values, box.normals) < share * best
    flat = ds.isel(point=ds.dimension == 2)
    assert abs((flat.tangents[..., :2] * flat.best_normal).sum("axis")).max() < 1e-6


def test_a_noisy_sphere_is_denoised_and_has_its_curvatures():
    sphere = scenes.scan_sphere(20_000, 0.002, radius=0.1)
    ds = msvd.spectra(sphere.points + 1e6, denoise=True, orient="surface")
    assert facing(ds.best_normal.values, sphere.normals) == 1
    assert scenes.surface_distance(ds.denoised.values - 1e6, sphere) < 0.2 * 0.002
    moved = np.linalg.norm(ds.denoised - ds.position, axis=1)
    assert_allclose(ds.residual, moved, atol=1e-8)
    assert np.mean(abs(ds.mean_curvature / 10 - 1) < 0.2) > 0.9
    assert np.mean(abs(ds.gaussian_curvature / 100 - 1) < 0.4) > 0.9

    inside = msvd.spectra(sphere.points, estimate=True, viewpoint=[0, 0, 0])
    assert facing(inside.best_normal.values, sphere.normals) == 0
    assert (inside.mean_curvature < 0).all()


def test_a_saddle_has_no_mean_curvature_and_a_negative_gaussian_one():
    x, y = np.random.default_rng(0).uniform(-0.3, 0.3, (2, 5000))
    ds = msvd.spectra(np.column_stack([x, y, x * y]), at=[[0, 0, 0]], estimate=True)
    assert_allclose([ds.mean_curvature[0], ds.gaussian_curvature[0]], [0, -1], atol=0.02)


@pytest.mark.parametrize(("dimension", "ambient"), [(1, 2), (1, 3), (2, 12), (3, 40)])
def test_any_manifold_is_denoised_and_gets_better_tangents(dimension, ambient):
    rng = np.random.default_rng(dimension)
    clean = synthetic.sample(synthetic.sphere(dimension), 2000).points
    clean /= np.linalg.norm(clean, axis=1, keepdims=True)
    clean = np.pad(clean, ((0, 0), (0, ambient - dimension - 1)))
    points = clean + rng.normal(0, 0.005, clean.shape)
    points[:10] += 0.1 * clean[:10]
    ds = msvd.spectra(points, neighbors=[16, 32, 64, 128], denoise=True, vectors=True)
    assert set(np.argsort(ds.outlier_score.values)[-10:]) == set(range(10))

    def distance(x):
        inside, outside = np.split(x[10:], [dimension + 1], axis=1)
        return np.sqrt(
            np.mean((np.linalg.norm(inside, axis=1) - 1) ** 2 + (outside**2).sum(axis=1))
        )

    def tilt(tangents):
        """The part of the inliers' tangents that leaves the sphere."""
        radial = np.einsum("pam,pa->pm", tangents, clean)
        squared = (radial**2).sum(axis=1) + (tangents[:, dimension + 1 :] ** 2).sum((1, 2))
        return np.nanmean(squared[10:])

    assert distance(ds.denoised.values) < 0.5 * distance(points)
    at_best = ds.eigenvectors.sel(scale=ds.best_scale.fillna(16)).values[:, :dimension]
    assert tilt(ds.tangents.values[..., :dimension]) < tilt(at_best.swapaxes(1, 2))


def test_moved_ground_points_score_highest_whatever_the_density():
    rng = np.random.default_rng(0)
    plan = np.vstack([rng.random((10_000, 2)) * 20, rng.random((400, 2)) * 40 + [20, 0]])
    points = np.column_stack([plan, rng.normal(0, 0.02, len(plan))])
    points[:50, 2] += rng.uniform(0.3, 3, 50) * rng.choice([-1, 1], 50)
    ds = msvd.spectra(points, denoise=True)
    assert ds.outlier_score[:50].min() > 8
    assert np.mean(ds.outlier_score[50:10_000] > 5) < 0.001
    assert np.mean(ds.outlier_score[10_000:] > 8) < 0.1
    assert_allclose(np.median(ds.residual[:50] / abs(points[:50, 2])), 1, atol=0.1)


def test_the_inside_of_a_solid_stays_where_it_is():
    points = np.random.default_rng(0).uniform(-1, 1, (8000, 3))
    ds = msvd.spectra(points, denoise=True).isel(point=abs(points).max(axis=1) < 0.7)
    assert np.mean(ds.residual == 0) > 0.95
    assert np.mean(ds.mean_curvature.isnull()) > 0.95


def test_each_surface_gets_one_side():
    rng = np.random.default_rng(0)
    wall = np.column_stack([rng.normal(0, 0.005, 4000), rng.random((4000, 2)) * 10]) + 10
    plate = scenes.scan_mesh(scenes.box_mesh((2, 2, 0.15)), 8000, 0.002)
    bowl = scenes.scan_sphere(4000, 0.002)
    lower = bowl.points[:, 2] < 0
    points = np.vstack([wall, plate.points, bowl.points[lower] - 5])
    ds = msvd.spectra(points, neighbors=16, normals=True, orient="surface")
    assert "best_normal" not in ds
    of_wall, of_plate, of_bowl = np.split(ds.normal.values[:, 0], [4000, 12_000])
    assert len(np.unique(np.sign(of_wall[:, 0]))) == 1
    assert facing(of_plate, plate.normals) > 0.98
    assert facing(of_bowl, bowl.normals[lower]) == 0


@pytest.mark.parametrize(
    ("name", "points", "labels"),
    list(scenes.crossing_shapes(2000, 0.003)),
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_parts_that_cross_stay_whole_and_creases_part_them(name, points, labels):
    assert adjusted_rand_score(labels, msvd.spectra(points, segment=True).segment.values) > 0.9


def test_the_table_describes_each_segment():
    rng = np.random.default_rng(0)
    floor, pole = rng.random((4000, 3)) * [4, 3, 0], rng.random((300, 1)) * [0, 0, 2] + [2, 1, -1]
    points = np.vstack([floor, pole, [[2, 2, 3], [np.nan, 0, 0]]]) + rng.normal(0, 0.003, (4302, 3))
    ds = msvd.spectra(points, segment=True)
    assert_array_equal(ds.segment[-2:], -1)
    near_pole = np.linalg.norm(points - [2, 1, 0], axis=1) < 0.05
    assert ds.singularity[near_pole].median() > 10 * ds.singularity.quantile(0.8)

    table = segment_table(ds)
    assert table.equals(segment_table(ds.chunk(point=1000)))
    assert table.dimension.tolist() == [2, 1]
    assert_allclose(table["size"], [4000, 300], atol=10)
    assert_allclose(table[["noise", "extent"]], [[0.003, 5], [0.003, 2]], rtol=0.15)
    assert_allclose(table.filter(like="centre"), [[2, 1.5, 0], [2, 1, 0]], atol=0.1)
    assert_allclose([table.normal_z[0], table.direction_z[1]], 1, atol=1e-4)
    assert segment_table(ds.isel(point=ds.segment == 1)).index.tolist() == [1]


def test_copies_and_row_order_do_not_change_the_segments():
    box = scenes.scan_mesh(scenes.box_mesh(), 3000, 0.001)
    once = msvd.spectra(box.points, radii=[0.1, 0.2], segment=True, orient="surface")
    back = msvd.spectra(box.points[::-1], radii=[0.1, 0.2], segment=True, orient="surface")
    for name in ("segment", "best_normal", "outlier_score"):
        assert_array_equal(back[name][::-1], once[name])
    thrice = msvd.spectra(
        np.tile(box.points, (3, 1)), radii=[0.1, 0.2], segment=True, orient="surface"
    )
    assert adjusted_rand_score(once.segment, thrice.segment[:3000]) > 0.9
    assert facing(thrice.best_normal.values[:3000], box.normals) > 0.98


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "points",
    [
        np.zeros((1, 3)),
        np.zeros((40, 3)),
        np.eye(3),
        np.arange(50.0)[:, None] * [1, 2, 3],
        np.arange(50.0)[:, None],
        np.indices((9, 9, 1)).reshape(3, -1).T,
        np.vstack([np.random.default_rng(0).random((99, 3)), [[1e15, 0, 0]]]),
    ],
    ids=["point", "copies", "triangle", "line", "one axis", "grid", "far point"],
)
def test_degenerate_clouds_are_not_moved(points):
    orient = "surface" if points.shape[1] == 3 else None
    ds = msvd.spectra(points, radii=[2, 8], segment=True, denoise=True, orient=orient)
    assert np.isfinite(ds.denoised).all()
    if len(points) < 100:
        assert_allclose(ds.denoised, points, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"orient": "out", "normals": True}, "up, scanner, surface"),
        ({"orient": "surface"}, "Ask for normals"),
        ({"orient": "scanner", "normals": True}, "needs each point's station"),
        ({"orient": "surface", "normals": True, "viewpoint": [0, 0, 1]}, "Keep one"),
    ],
)
def test_orientations_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        msvd.spectra(np.eye(3), radii=1, **options)


@pytest.mark.parametrize("seed", range(5))
def test_a_graph_in_pieces_has_the_parts_and_signs_of_the_whole(seed):
    """The flips are random, so they conflict, and only the same forest gives the same signs."""
    rng = np.random.default_rng(seed)
    keys, ends = rng.integers(2**63, size=300).astype(np.uint64), rng.integers(300, size=(400, 2))
    flips, costs, signed = (
        rng.random(400) < 0.5,
        rng.integers(4, size=400),
        rng.normal(size=(300, 1)),
    )

    flips = flips[ends.sum(axis=1) % 400]  # two edges between the same nodes agree

    def decide(parts):
        return np.sign(parts.signed[:, 0]).astype(int) * (1 + (parts.least >> 24)).astype(int)

    def values(homes):
        shared = np.zeros(300, bool)
        shared[ends[homes[ends[:, 0]] != homes[ends[:, 1]], 1]] = True
        reduced = []
        for home in np.unique(homes):
            own, edges = (homes == home)[:, None], homes[ends[:, 0]] == home
            graph = graphs.spanning_forest(
                keys, 1.0 * own, signed * own, ends[edges], flips[edges], costs[edges]
            )
            known = shared | own[:, 0]
            reduced.append(
                (known, own[known, 0], *graphs.reduce(graph.of_nodes(known), shared[known]))
            )
        found = np.empty(300, int)
        for (known, own, membership, _), of_parts in zip(
            reduced, graphs.settle([r[3] for r in reduced], decide), strict=True
        ):
            found[np.flatnonzero(known)[own]] = membership.spread(of_parts)[own]
        return found

    whole = values(np.zeros(300, int))
    assert_array_equal(values(rng.integers(4, size=300)), whole)
    parts = connected_components(coo_array((np.ones(400), ends.T), (300, 300)), directed=False)[1]
    assert adjusted_rand_score(parts, abs(whole)) == 1


def test_cyclooctane_has_two_singular_circles(cases):
    """Its conformations form a sphere and a Klein bottle that meet in two circles."""
    [points] = (v for k, v in scipy.io.loadmat(cases / "cyclooctane.mat").items() if k[0] != "_")
    score = msvd.spectra(points, segment=True).singularity.values
    top = points[score > np.quantile(score, 0.9)]
    pairs = cKDTree(top).query_pairs(0.6, output_type="ndarray")
    graph = coo_array((np.ones(len(pairs)), pairs.T), (len(top), len(top)))
    groups = connected_components(graph, directed=False)[1]
    largest = np.argsort(np.bincount(groups))[-2:]
    assert np.isin(groups, largest).mean() > 0.9
    for ring in (top[groups == group] - top[groups == group].mean(axis=0) for group in largest):
        radii = np.linalg.norm(ring, axis=1)
        assert len(ring) > 0.35 * len(top)
        assert radii.std() < 0.15 * radii.mean()
