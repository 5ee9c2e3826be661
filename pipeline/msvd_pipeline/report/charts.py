"""The report's charts against scale."""

import io
from collections.abc import Callable

import matplotlib
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from msvd.interface import label_by_scale
from msvd.plot import plot_dimension, plot_spectra
from msvd_pipeline.report.text import in_unit, number
from msvd_pipeline.report.views import data_url

_STYLE = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a929b",
    "svg.hashsalt": "msvd",
}


def spectra_chart(points: xr.Dataset) -> str:
    """The spectrum against scale, as a data URL."""
    return _draw(plot_spectra, points)


def dimension_chart(points: xr.Dataset) -> str:
    """The cloud's dimension against scale, as a data URL; empty if the result has none."""
    if "cloud_dimension_by_scale" not in points:
        return ""
    return _draw(plot_dimension, label_by_scale(points))


def ball_chart(points: xr.Dataset) -> str:
    """Points in a ball against its radius, whichever of the two the scales fix, as a data URL."""
    return _draw(_plot_balls, points)


def _draw(plot: Callable[..., object], points: xr.Dataset | xr.DataArray) -> str:
    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.6, 3.9), layout="constrained")
        ax = figure.subplots()
        plot(points, ax=ax)
        ax.set_title("")
        # A unit comes from the user's file, and must not be read as mathematical markup.
        for label in (ax.xaxis.label, ax.yaxis.label):
            label.set_parse_math(False)
        figure.savefig(
            file, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return data_url("image/svg+xml", file.getvalue())


def _plot_balls(points: xr.Dataset, ax: Axes) -> None:
    labels = [in_unit("radius", points), "points in the ball"]
    varying = points["radius" if "radius" in points else "n_neighbors"]
    low, median, high = varying.quantile([0.05, 0.5, 0.95], "point").values
    scales = points["scale"].values
    ax.fill_between(scales, low, high, color="#8fb8de", alpha=0.4, lw=0, label="90% of points")
    ax.plot(scales, median, "o-", color="#1d4f7c", label="median")
    ax.set_xscale("log")
    ax.set_yscale("log" if (low > 0).all() else "linear")
    ax.yaxis.set_major_formatter(lambda value, _: number(value))
    ax.yaxis.set_minor_formatter(
        lambda value, _: "" if high.max() > 20 * low.min() else number(value)
    )
    ax.set_xticks([], minor=True)
    ticks = scales[:: 1 + (len(scales) - 1) // 8]
    ax.set_xticks(ticks, [number(scale) for scale in ticks])
    xlabel, ylabel = labels[::-1] if "radius" in points else labels
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.legend(frameon=False)
