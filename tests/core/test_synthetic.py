import numpy as np
import pytest

from msvd import synthetic
from msvd.errors import InputError

SHAPES = (
    "sphere ball cube gaussian flat_torus saddle ripples helix trefoil cylinder torus moebius "
    "swiss_roll"
)


@pytest.mark.parametrize("name", SHAPES.split())
def test_tangents_hold_the_chords_to_the_nearest_points(name):
    cloud = synthetic.sample(getattr(synthetic, name)(), 20_000, ambient=7, noise=0.1)
    clean, tangents = cloud.clean(), cloud.tangents()
    assert tangents.shape == (20_000, 7, cloud.dimension)
    for point, basis in zip(clean[:20], tangents, strict=False):
        chord = clean[np.argsort(np.linalg.norm(clean - point, axis=1))[1]] - point
        assert np.linalg.norm(chord @ basis) == pytest.approx(np.linalg.norm(chord), rel=0.01)
    assert (cloud.points - clean).std() == pytest.approx(0.1, rel=0.01)


def test_the_seed_decides_the_sample():
    first, again, other = (synthetic.sample(synthetic.torus(), 50, seed=s) for s in (1, 1, 2))
    assert np.array_equal(first.points, again.points)
    assert not np.array_equal(first.points, other.points)


def test_lazy_points_equal_the_sample():
    options = {"ambient": 500, "noise": 0.1, "seed": 3}
    lazy = synthetic.lazy_points(synthetic.sphere(), 7000, **options)
    assert lazy.numblocks == (3, 1)
    assert np.array_equal(
        lazy.compute(), synthetic.sample(synthetic.sphere(), 7000, **options).points
    )


def test_a_huge_cloud_is_drawn_only_where_it_is_read():
    points = synthetic.lazy_points(synthetic.sphere(), 10**10)
    assert np.linalg.norm(points[-5:].compute(), axis=1) == pytest.approx(1)


@pytest.mark.parametrize("bad", [{"n": 0}, {"n": 2.5}, {"ambient": 2}, {"noise": -1}])
def test_bad_settings_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        synthetic.sample(synthetic.sphere(), **{"n": 10, **bad})
