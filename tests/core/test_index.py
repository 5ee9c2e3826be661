"""What tiles and the estimates ask of a cloud in memory."""

import numpy as np
import pytest

from msvd.index import Index, spectra_from_moments
from msvd.kernels.copies import has_many_copies
from msvd.kernels.tree import build_tree, principal_frame
from msvd.method import Method
from tests.core.clouds import hard_clouds
from tests.reference import brute_force


@pytest.mark.parametrize("name", ["utm", "grid", "heaps", "few copies", "non-finite rows"])
@pytest.mark.parametrize("k", [1, 30, 400])
def test_nearest_breaks_ties_by_coordinates(name, k):
    points = hard_clouds()[name][0]
    cloud = points[np.isfinite(points).all(axis=1)]
    centres = cloud[::23]
    nearest = Index(points).nearest(centres, k)
    np.testing.assert_array_equal(Index(points).distances(centres, k), nearest.distances)
    for centre, indices, distances in zip(centres, *nearest[1:], strict=True):
        squared = ((cloud - centre) ** 2).sum(axis=1)
        order = np.lexsort([*cloud.T[::-1], squared])[:k]
        np.testing.assert_array_equal(nearest.points[indices], cloud[order])
        np.testing.assert_array_equal(distances, np.sqrt(squared[order]))
        assert len(set(indices)) == k


@pytest.mark.parametrize("name", ["utm", "heaps", "non-finite rows"])
@pytest.mark.parametrize("method", [Method(radii=(0.3, 2)), Method(neighbors=(5, 40))])
def test_the_first_rows_as_centres_share_the_clouds_tree(name, method):
    points = hard_clouds()[name][0]
    first = points[: len(points) // 3].copy()
    shared = Index(points, first=first).spectra(first, method)
    for variable, values in Index(points).spectra(first, method).items():
        np.testing.assert_allclose(shared[variable], values, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("n_axes", [1, 3, 11])
@pytest.mark.parametrize("kernel", ["uniform", "biweight"])
def test_moments_add_across_parts(n_axes, kernel):
    points = np.random.default_rng(0).random((500, n_axes))
    centres, method = points[:21], Method(neighbors=(4, 60), kernel=kernel)
    want = brute_force(points, neighbors=[4, 60], at=centres, kernel=kernel)
    parts = [Index(part) for part in np.split(points, [0, 3, 200])]
    moments = sum(part.moments(centres, want["radius"], method) for part in parts)
    got = spectra_from_moments(moments, method)
    np.testing.assert_array_equal(got["n_neighbors"], want["n_neighbors"])
    np.testing.assert_allclose(got["eigenvalues"], want["eigenvalues"], rtol=1e-6, atol=1e-10)


def test_no_centres_give_no_rows():
    index, none = Index(np.eye(3)), np.empty((0, 3))
    assert index.spectra(none, Method(radii=(1,)))["eigenvalues"].shape == (0, 1, 3)
    assert index.nearest(none, 2).indices.shape == (0, 2)


@pytest.mark.parametrize(
    ("n", "copies", "expected"), [(65, 0, False), (513, 0, False), (513, 200, True)]
)
def test_only_a_twig_full_of_copies_is_a_heap(n, copies, expected):
    points = np.random.default_rng(0).random((n, 3))
    points[:copies] = 0
    assert has_many_copies(build_tree(points, principal_frame(points), None, 1)) == expected
