"""Singular values against scale, the classic picture of Multiscale SVD; and dimension likewise."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from msvd.cloud import Floats
from msvd.dimension.averages import RESOLUTION
from msvd.dimension.neighbourhoods import Neighbourhoods
from msvd.errors import InputError
from msvd.result import with_point_index

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

AVERAGED_POINTS = 2000
_STORED = ["dimension", "noise", "scale_min", "scale_max"]
STYLES: dict[str, dict[str, Any]] = {
    "tangent": {"color": "#0072b2", "linewidth": 1.8, "zorder": 4},
    "curvature": {"color": "#d55e00", "linewidth": 1.6, "linestyle": "--", "zorder": 3},
    "noise": {"color": "#8a929b", "linewidth": 0.9, "zorder": 2},
    "singular values": {"color": "#40464d", "linewidth": 1.2},
}


class _Marks(NamedTuple):
    """What the picture marks. The good range is given by positions in the ladder, or -1."""

    dimension: float = np.nan
    noise: float = np.nan
    first: int = -1
    last: int = -1


def plot_spectra(ds: xr.Dataset, point: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw √λ against radius, for one `point` or averaged over an even sample of points.

    Tangent, curvature and noise curves differ in colour, and the good range is shaded. They come
    from the result's estimate or, if it has none, from the spectra that are drawn. With an
    estimate, only the points of the commonest dimension are averaged.
    """
    ax = _axes(ax)
    sample = _select(ds, point)
    sample, reading = _stored(sample) if set(_STORED) <= set(sample) else (sample, _read(sample))
    radii, counts, values = _average(sample)
    kinds = _kinds(values, counts, reading)
    shown = np.where(values > RESOLUTION * values.sum(axis=1, keepdims=True), values, np.nan)
    drawn = np.isfinite(shown).any(axis=0)
    for kind, style in STYLES.items():
        curves = np.sqrt(shown[:, drawn & (kinds == kind)])
        if curves.size:
            lines = ax.plot(radii, curves, marker=".", markersize=4, **style)
            lines[0].set_label(f"{kind} ({len(lines)})")
    if reading.first >= 0:
        # The margin keeps a range of one scale visible.
        span = radii[reading.first] / 1.02, radii[reading.last] * 1.02
        ax.axvspan(*span, color="#009e73", alpha=0.13, linewidth=0, label="good range")
    if reading.noise > 0:
        ax.axhline(reading.noise, color="black", linestyle=":", label=f"σ = {reading.noise:.2g}")
    _label(ax, sample, reading)
    return ax


def plot_dimension(by_scale: xr.DataArray, ax: Axes | None = None) -> Axes:
    """Draw a dimension by scale against radius, with the neighbour counts along the top."""
    from matplotlib.ticker import MaxNLocator

    ax = _axes(ax)
    by_scale = by_scale.where(by_scale["radius"] > 0).dropna("neighbors")
    radii, units = by_scale["radius"].values, by_scale["radius"].attrs.get("units")
    ax.set(xlabel=f"radius ({units})" if units else "radius", ylabel="dimension")
    if not len(radii):
        ax.text(0.5, 0.5, "Too few distinct points", ha="center", transform=ax.transAxes)
        return ax
    ax.plot(radii, by_scale.values, "o-", color=STYLES["tangent"]["color"])
    ax.set(xscale="log", ylim=(0, 1.1 * by_scale.values.max() + 0.2))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(axis="y", alpha=0.3)
    _plain_numbers(ax.xaxis)
    # Counts whose radii nearly coincide would print over each other.
    places = np.log(radii / radii[0]) / max(np.log(radii[-1] / radii[0]), 1e-9)
    shown = [0]
    for i, place in enumerate(places):
        shown += [i] * bool(place - places[shown[-1]] > 0.11)
    top = ax.secondary_xaxis("top")
    top.set_xticks(radii[shown], [f"{count:,}" for count in by_scale["neighbors"].values[shown]])
    top.set_xticks([], minor=True)
    top.set_xlabel("points in the ball")
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def _select(ds: xr.Dataset, point: int | None) -> xr.Dataset:
    """Load what the picture needs, and no more."""
    if "eigenvalues" not in ds or "scale" not in ds.dims:
        raise InputError("A plot needs eigenvalues at their scales. Keep the `scale` dimension.")
    names = ["eigenvalues", "n_neighbors", "radius", "total_variance", *_STORED]
    ds = ds[[name for name in names if name in ds]]
    ds = (ds if "point" in ds.dims else ds.expand_dims("point")).reset_coords(drop=True)
    ds = ds if "point" in ds.indexes else with_point_index(ds)
    if point is not None:
        try:
            ds = ds.sel(point=[point])
        except KeyError, IndexError:
            raise InputError(f"The result has no point {point!r}. See its `point` index.") from None
    if not ds.sizes["point"]:
        raise InputError("The selection has no points to plot. Widen it.")
    step = -(-ds.sizes["point"] // AVERAGED_POINTS)
    return ds.thin(point=step).transpose("point", "scale", ...).compute()


def _average(sample: xr.Dataset) -> tuple[Floats, Floats, Floats]:
    """Return mean radii, counts and eigenvalues, weighted so that no outlier takes over."""
    total = sample["eigenvalues"].astype(float).sum("component")
    weights = ((sample["n_neighbors"] - 1) / total.where(total > 0)).fillna(0)
    means = sample.weighted(weights).mean("point")
    radii = means["radius"] if "radius" in means else sample["scale"]
    return radii.values, means["n_neighbors"].values, means["eigenvalues"].values


def _stored(sample: xr.Dataset) -> tuple[xr.Dataset, _Marks]:
    """Return the points of the commonest dimension, and the medians of their estimates."""
    found = sample[_STORED].to_pandas()
    if found["dimension"].isna().all():
        return sample, _Marks()
    typical = (found["dimension"] == found["dimension"].mode()[0]).to_numpy()
    dimension, noise, lower, upper = found[typical].quantile(0.5, interpolation="lower")
    scales = sample["scale"].values
    within = np.flatnonzero((scales >= lower) & (scales <= upper))
    first, last = within[[0, -1]] if len(within) else (-1, -1)
    return sample.isel(point=typical), _Marks(dimension, noise, first, last)


def _read(sample: xr.Dataset) -> _Marks:
    """Read the average spectrum, if it is complete and of the kind that the rule expects."""
    if "total_variance" in sample or sample.attrs.get("center", "mean") != "mean":
        return _Marks()
    spectra = {str(name): np.array(values) for name, values in sample.data_vars.items()}
    rows = np.arange(sample.sizes["point"])
    balls = Neighbourhoods(spectra, sample["scale"].values, np.ones(len(rows)), np.inf)
    found = balls.read_together(rows).reading
    return _Marks(found.dimension, found.noise, int(found.first), int(found.last))


def _kinds(values: Floats, counts: Floats, reading: _Marks) -> np.ndarray:
    """Name each curve. Curvature is what rises clear of the noise's Marchenko–Pastur edge."""
    n_components = values.shape[1]
    if np.isnan(reading.dimension):
        return np.full(n_components, "singular values")
    spare = max(n_components - reading.dimension, 0)
    edge = reading.noise**2 * (1 + np.sqrt(spare / counts)) ** 2
    across = np.where((values > 1.5 * edge[:, None]).any(axis=0), "curvature", "noise")
    return np.where(np.arange(n_components) < reading.dimension, "tangent", across)


def _label(ax: Axes, sample: xr.Dataset, reading: _Marks) -> None:
    unit = f" ({sample.attrs['units']})" if sample.attrs.get("units") else ""
    points = sample["point"].values
    subject = f"Point {points[0]}" if len(points) == 1 else f"Mean of {len(points):,} points"
    verdict = "" if np.isnan(reading.dimension) else f": dimension {reading.dimension:.0f}"
    ax.set(xlabel=f"radius{unit}", ylabel=f"singular value √λ{unit}", title=subject + verdict)
    if not ax.lines:
        ax.text(0.5, 0.5, "No ball holds two distinct points", ha="center", transform=ax.transAxes)
        return
    ax.set(xscale="log", yscale="log")
    # Small balls scatter the noise curves far below σ, where there is nothing to see.
    ax.set_ylim(bottom=np.fmax(ax.get_ylim()[0], reading.noise / 4))
    _plain_numbers(ax.xaxis)
    _plain_numbers(ax.yaxis)
    ax.legend(framealpha=0.9, edgecolor="none", fontsize="small")


def _plain_numbers(axis: Axis) -> None:
    """Label a logarithmic axis with 0.2, 0.5 and 1, not with powers of ten."""
    from matplotlib.ticker import LogLocator, NullFormatter

    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("{x:g}" if high < 4 * low else NullFormatter())
