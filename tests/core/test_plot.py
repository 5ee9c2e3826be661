import numpy as np
import pytest
from matplotlib.figure import Figure

import msvd
from msvd import synthetic
from tests import manifolds

POINTS = synthetic.sample(synthetic.sphere(), 3000, ambient=10, noise=0.02).points


def draw(ds, **options):
    ax = ds.msvd.plot(ax=Figure().subplots(), **options)
    ax.figure.draw_without_rendering()
    return ax


@pytest.mark.parametrize("point", [None, 17])
@pytest.mark.parametrize("options", [{}, {"estimate": True, "neighbors": [8, 32, 128, 512]}])
def test_curves_are_told_apart_with_or_without_an_estimate(point, options):
    labels = draw(msvd.spectra(POINTS, **options), point=point).get_legend_handles_labels()[1]
    assert labels[:4] == ["tangent (2)", "curvature (1)", "noise (7)", "good range"]


def test_one_point_shows_its_own_values_and_range():
    ds = msvd.spectra(POINTS, estimate=True)
    ax, one = draw(ds.chunk(point=500).isel(point=slice(10, None)), point=17), ds.sel(point=17)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), one.eigenvalues[:, 0] ** 0.5, rtol=1e-6)
    shade = ax.patches[0].get_bbox().intervalx
    assert shade == pytest.approx([one.scale_min.item(), one.scale_max.item()], rel=0.03)
    assert ax.get_title() == draw(one).get_title() == "Point 17: dimension 2"


def test_a_result_without_an_index_names_its_point():
    ds = msvd.spectra(POINTS).drop_vars("point")
    assert draw(ds, point=17).get_title() == "Point 17: dimension 2"


def test_a_mixed_cloud_shows_its_commonest_part():
    ax = draw(msvd.spectra(manifolds.mixture("spheres-2-and-6", 0.01)[0], estimate=True))
    assert ax.get_legend_handles_labels()[1][:2] == ["tangent (6)", "curvature (1)"]


def test_a_truncated_spectrum_is_drawn_but_not_read():
    ax = draw(msvd.spectra(POINTS, n_components=3))
    assert ax.get_legend_handles_labels()[1] == ["singular values (3)"]


def test_constant_data_say_so():
    ax = draw(msvd.spectra(np.ones((20, 3)), estimate=True))
    assert "No ball" in ax.texts[0].get_text()


def test_an_unknown_point_is_named():
    with pytest.raises(msvd.InputError, match="no point 5000"):
        draw(msvd.spectra(POINTS), point=5000)


def test_dimension_against_scale():
    ds, fit = msvd.spectra(POINTS, estimate=True), msvd.MultiscaleSVD().fit(POINTS)
    for plot, values in [
        (ds.msvd.plot_dimension, ds.msvd.dimension_by_scale()),
        (fit.plot, fit.dimension_by_scale_),
    ]:
        ax = plot(Figure().subplots())
        ax.figure.draw_without_rendering()
        np.testing.assert_array_equal(ax.lines[0].get_xydata(), np.c_[values.radius, values])


def test_dimension_against_scale_needs_an_estimate_and_distinct_points():
    with pytest.raises(msvd.InputError, match="estimate"):
        msvd.spectra(POINTS).msvd.plot_dimension()
    ds = msvd.spectra(np.ones((20, 3)), estimate=True)
    assert "Too few" in ds.msvd.plot_dimension(Figure().subplots()).texts[0].get_text()
