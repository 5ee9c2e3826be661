"""Values as colours, with the legends that explain them."""

from dataclasses import dataclass, field

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb

from msvd_pipeline.report.text import number

UNKNOWN = "#c4c9cf"
# Line, surface and volume. These three stay apart under the common kinds of colour blindness.
SHAPES = {"line": "#d9480f", "surface": "#a3c6e8", "volume": "#1f8a54"}
_MORE = ["#7048a8", "#f2c037", "#3b3f46", "#e58ab8", "#8a5a2b"]


@dataclass(frozen=True)
class Colouring:
    """A colour for each point, and either a `ramp` between two `ends` or named `swatches`."""

    colours: np.ndarray
    swatches: dict[str, str] = field(default_factory=dict)
    ramp: list[str] = field(default_factory=list)
    ends: tuple[str, str] = ("", "")


def graded(
    values: np.ndarray, palette: str, limits: tuple[float, float] | None = None
) -> Colouring:
    """Colour by size, between the limits or else over the middle 98% of the values."""
    known = np.isfinite(values)
    if limits is None:
        usual = values[known] if known.any() else [0, 1]
        limits = tuple(np.quantile(usual, [0.01, 0.99], method="nearest").astype(float))
    low, high = limits
    ramp = colormaps[palette].with_extremes(bad=UNKNOWN)
    colours = ramp(np.where(known, (values - low) / (high - low or 1), np.nan))[:, :3]
    stops = [to_hex(colour) for colour in ramp(np.linspace(0, 1, 9))]
    return Colouring(
        colours, _unknown(known), stops, (number(low, high - low), number(high, high - low))
    )


def by_dimension(dimension: np.ndarray, n_axes: int) -> Colouring:
    """One colour for each dimension, or a ramp where there are too many to tell apart."""
    known = np.isfinite(dimension)
    found, index = np.unique(dimension[known], return_inverse=True)
    palette = [*SHAPES.values(), *_MORE]
    if len(found) > len(palette):
        return graded(dimension, "viridis")
    names = [f"{value:g}" for value in found]
    if n_axes <= 3:
        palette = [palette[int(value) - 1] for value in found]
        names = [f"{value:g}: {['spot', *SHAPES][int(value)]}" for value in found]
    colours = np.tile(to_rgb(UNKNOWN), (len(dimension), 1))
    colours[known] = np.reshape([to_rgb(colour) for colour in palette], (-1, 3))[index]
    return Colouring(colours, dict(zip(names, palette, strict=False)) | _unknown(known))


def by_segment(labels: np.ndarray, largest: list[int]) -> Colouring:
    """The `largest` segments get colours of their own, and the others share paler ones."""
    strong, pale = (np.array(colormaps["tab20"](np.arange(k, 20, 2)))[:, :3] for k in (0, 1))
    # Grey is for points outside every segment.
    strong, pale = np.delete(strong, 7, axis=0), np.delete(pale, 7, axis=0)
    colours = np.where(labels[:, None] < 0, to_rgb(UNKNOWN), pale[labels % len(pale)])
    swatches = {}
    for label, colour in zip(largest, strong, strict=False):
        colours[labels == label], swatches[str(label)] = colour, to_hex(colour)
    return Colouring(colours, swatches | ({"none": UNKNOWN} if (labels < 0).any() else {}))


def by_shape(shares: np.ndarray) -> Colouring:
    """Blend the colours of line, surface and volume by their shares (point, 3)."""
    known = np.isfinite(shares).all(axis=1)
    # Cubing favours the leading share, where a plain blend would be muddy.
    weights = shares**3 / (shares**3).sum(axis=1, keepdims=True)
    colours = weights @ np.array([to_rgb(colour) for colour in SHAPES.values()])
    return Colouring(np.where(known[:, None], colours, to_rgb(UNKNOWN)), SHAPES | _unknown(known))


def _unknown(known: np.ndarray) -> dict[str, str]:
    return {} if known.all() else {"unknown": UNKNOWN}
