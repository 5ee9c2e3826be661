"""Which maps a result gets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from msvd.features import available, features
from msvd_pipeline.report.colours import Colouring, by_dimension, by_segment, by_shape, graded
from msvd_pipeline.report.text import in_unit, number, scale_name, with_unit
from msvd_pipeline.report.views import View, oblique_view, plan_view

MAX_SCALES = 4
# The outlier score at which the map's colours end.
CLEAR_OUTLIER = 10
_MAPS_PER_SCALE = 4
# Enough points for a steady shape, and few enough to keep detail.
_TELLING_NEIGHBORS = 50
_SUN = np.array([-0.48, -0.28, 0.83])

# In order of preference: title, explanation, palette and limits.
_FEATURES = {
    "planarity": ("Planarity", "High on ground, roofs and walls.", "viridis", (0, 1)),
    "linearity": ("Linearity", "High on wires, poles and edges.", "magma", (0, 1)),
    "sphericity": ("Sphericity", "High in foliage and clutter.", "YlGn", (0, 1)),
    "verticality": ("Verticality", "0 on level surfaces, 1 on walls.", "cividis", (0, 1)),
    "eigenentropy": (
        "Eigenentropy",
        "High where variance is spread over many axes.",
        "magma",
        None,
    ),
    "pca1": ("Leading share", "The share of variance on the first local axis.", "viridis", None),
}
_ANY_CLOUD = ("eigenentropy", "pca1")


@dataclass(frozen=True)
class Map:
    """A picture, as a data URL, and what it shows."""

    title: str
    note: str
    image: str
    legend: Colouring


@dataclass(frozen=True)
class Atlas:
    """The maps of a report. All but the `lead` share one view, with one scale bar."""

    lead: Map | None
    overview: list[Map]
    by_scale: dict[str, list[Map]]
    first_scale: str
    columns: int
    bar_share: float
    bar_label: str


def draw_atlas(points: xr.Dataset, segments: list[int]) -> Atlas:
    """Map a sample, at up to `MAX_SCALES` of its scales. `segments` are its largest, if any."""
    view = plan_view(points["position"].values)
    medians = points["n_neighbors"].median("point").values
    telling = int(np.abs(np.log(np.maximum(medians, 1) / _TELLING_NEIGHBORS)).argmin())
    shown = np.linspace(0, len(medians) - 1, min(len(medians), MAX_SCALES)).round().astype(int)
    shown[np.abs(shown - telling).argmin()] = telling
    names = [scale_name(points, scale) for scale in points["scale"].values]

    ball, visible = points.isel(scale=telling), points.isel(point=view.rows)
    width = view.point.shape[1] * view.pixel
    bar = _round_down(width / 4)
    return Atlas(
        lead=_lead(ball, names[telling], segments) if "sphericity" in available(ball) else None,
        overview=[
            *_overview(view, visible.isel(scale=telling), names[telling]),
            *_parts_and_outliers(view, points, segments),
        ],
        by_scale={names[i]: list(_feature_maps(view, visible.isel(scale=i))) for i in shown},
        first_scale=names[telling],
        columns=4 if view.aspect < 0.6 else 2 if view.aspect < 3 or points.sizes["axis"] > 3 else 1,
        bar_share=bar / width,
        bar_label=with_unit(number(bar), points),
    )


def _map(view: View, title: str, note: str, colouring: Colouring) -> Map:
    legend = replace(colouring, colours=np.empty(0))
    return Map(title, note, view.paint(colouring.colours), legend)


def _shape(ball: xr.Dataset) -> Colouring:
    # On √λ these three add up to 1, and uneven sampling does not make a surface look like a line.
    shares = features(ball, ["linearity", "planarity", "sphericity"], "pdal")
    return by_shape(np.stack([share.values for share in shares.data_vars.values()], axis=1))


def _lead(ball: xr.Dataset, scale: str, segments: list[int]) -> Map:
    view = oblique_view(ball["position"].values)
    ball = ball.isel(point=view.rows)
    if segments:
        title, colouring = "Segments", by_segment(ball["segment"].values, segments)
    else:
        title, colouring = f"Local shape at {scale}", _shape(ball)
    if "normal_z" in available(ball):
        normal = features(ball, "normals").to_dataarray().values
        light = 0.62 + 0.38 * np.nan_to_num(np.abs(_SUN @ normal), nan=1)
        colouring = replace(colouring, colours=colouring.colours * light[:, None])
    return _map(view, title, "Seen from 35° above the horizon.", colouring)


def _overview(view: View, ball: xr.Dataset, scale: str) -> Iterator[Map]:
    n_axes = ball.sizes["axis"]
    if "dimension" in ball:
        note = "Read from the spectra across scales."
        yield _map(view, "Dimension", note, by_dimension(ball["dimension"].values, n_axes))
        noise = graded(ball["noise"].values, "magma")
        yield _map(view, in_unit("Noise", ball), "Standard deviation on each axis.", noise)
    elif "sphericity" in available(ball):
        yield _map(view, "Local shape", f"At {scale}.", _shape(ball))
        roughness = graded(np.sqrt(features(ball, "eigenvalue3")["eigenvalue3"].values), "magma")
        note = f"RMS distance from the best plane at {scale}."
        yield _map(view, in_unit("Roughness", ball), note, roughness)
    if n_axes == 3:
        height = graded(ball["position"].values[:, 2], "viridis")
        yield _map(view, in_unit("Height", ball), "Of the highest point.", height)
    elif "confidence" in ball:
        confidence = graded(ball["confidence"].values, "cividis", (0, 1))
        yield _map(view, "Confidence", "In the dimension, from 0 to 1.", confidence)
    if "radius" in ball:
        radius = graded(ball["radius"].values, "viridis")
        yield _map(view, in_unit("Radius", ball), f"Of the ball at {scale}.", radius)
    else:
        counts = graded(ball["n_neighbors"].values, "cividis")
        yield _map(view, "Neighbours", f"Points in the ball at {scale}.", counts)


def _parts_and_outliers(view: View, points: xr.Dataset, segments: list[int]) -> Iterator[Map]:
    if "segment" in points:
        note = "Connected smooth parts. Small ones are pale."
        yield _map(
            view, "Segments", note, by_segment(points["segment"].values[view.rows], segments)
        )
    if "outlier_score" in points:
        # An outlier under a surface must show too, so the strangest point of each pixel is drawn.
        scores = points["outlier_score"].values
        view = plan_view(points["position"].values, on_top=np.nan_to_num(scores))
        colouring = graded(scores[view.rows], "inferno", (0, CLEAR_OUTLIER))
        yield _map(view, "Outliers", "The highest outlier score at each place.", colouring)


def _feature_maps(view: View, ball: xr.Dataset) -> Iterator[Map]:
    possible = available(ball)
    preferred = _FEATURES if ball.sizes["axis"] == 3 else _ANY_CLOUD
    for name in [name for name in preferred if name in possible][:_MAPS_PER_SCALE]:
        title, note, palette, limits = _FEATURES[name]
        yield _map(view, title, note, graded(features(ball, name)[name].values, palette, limits))


def _round_down(length: float) -> float:
    power = 10.0 ** np.floor(np.log10(length))
    return float(power * max(step for step in (1, 2, 5) if step == 1 or step * power <= length))
