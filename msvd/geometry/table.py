"""One row for each segment of a result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from msvd.cloud import Arrays, Floats
from msvd.errors import InputError
from msvd.geometry.graphs import add_up
from msvd.geometry.signs import make_upright
from msvd.kernels.parallel import spans

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_NEEDED = ("segment", "position", "dimension", "noise")
_BLOCK_VALUES = 2**21


def segment_table(ds: xr.Dataset) -> pd.DataFrame:
    """Describe each segment that has points in `ds`. A lazy result is read block by block.

    The columns are `size`, `dimension`, `noise` and `extent`, the diagonal of the bounding box;
    `centre_*`, `min_*` and `max_*` for each axis; and, in up to three axes, `direction_*` of a
    curve and `normal_*` of a surface, the axes of most and of least variance.
    """
    import pandas as pd

    if missing := [name for name in _NEEDED if name not in ds.variables]:
        raise InputError(
            f"A table of segments needs {', '.join(missing)}. Compute the result with --segment "
            "(segment=True), and keep its variables."
        )
    n_axes = ds.sizes["axis"]
    n_labels = 1 + int(ds["segment"].max()) if ds.sizes["point"] else 0
    table, vectors = _totals(ds, n_labels, n_axes)
    table["extent"] = np.linalg.norm(vectors["max"] - vectors["min"], axis=1)
    if n_axes <= 3:
        vectors |= _principal_axes(ds, vectors["centre"], table["dimension"])
    axes = "xyz"[:n_axes] if n_axes <= 3 else range(n_axes)
    for name, values in vectors.items():
        table |= {f"{name}_{axis}": column for axis, column in zip(axes, values.T, strict=True)}
    return pd.DataFrame(table).rename_axis("segment")[table["size"] > 0]


def _blocks(ds: xr.Dataset, names: tuple[str, ...]) -> Iterator[Arrays]:
    """The variables at the points that belong to a segment."""
    for span in spans(ds.sizes["point"], 1 + _BLOCK_VALUES // ds.sizes["axis"]):
        block = {name: ds.variables[name][slice(*span)].values for name in names}
        yield {name: values[block["segment"] >= 0] for name, values in block.items()}


def _totals(ds: xr.Dataset, n_labels: int, n_axes: int) -> tuple[Arrays, Arrays]:
    """The most common dimension, the mean noise at that dimension, the centre and the box."""
    votes, known, noise = np.zeros((3, n_labels, n_axes + 1))
    total = np.zeros((n_labels, n_axes))
    lower, upper = np.full(total.shape, np.inf), np.full(total.shape, -np.inf)
    for block in _blocks(ds, _NEEDED):
        labels = block["segment"]
        places = labels, np.nan_to_num(block["dimension"]).astype(int)
        np.add.at(votes, places, 1)
        np.add.at(known, places, ~np.isnan(block["noise"]))
        np.add.at(noise, places, np.nan_to_num(block["noise"]))
        total += add_up(block["position"], labels, n_labels)
        for axis, column in enumerate(block["position"].T):
            np.minimum.at(lower[:, axis], labels, column)
            np.maximum.at(upper[:, axis], labels, column)
    size, dimension = votes.sum(axis=1), 1 + votes[:, 1:].argmax(axis=1)
    with np.errstate(invalid="ignore"):
        mean_noise, centre = (noise / known)[np.arange(n_labels), dimension], total / size[:, None]
    table = {"size": size.astype(np.int64), "dimension": dimension, "noise": mean_noise}
    return table, {"centre": centre, "min": lower, "max": upper}


def _principal_axes(ds: xr.Dataset, centre: Floats, dimension: Floats) -> Arrays:
    """A normal takes the side of its points' best normals."""
    n_labels, n_axes = centre.shape
    scatter, side = np.zeros((n_labels, n_axes**2)), np.zeros(centre.shape)
    oriented = ("best_normal",) if "best_normal" in ds else ()
    for block in _blocks(ds, ("segment", "position", *oriented)):
        labels = block["segment"]
        offsets = block["position"] - centre[labels]
        products = (offsets[:, :, None] * offsets[:, None]).reshape(-1, n_axes**2)
        scatter += add_up(products, labels, n_labels)
        if oriented:
            side += add_up(np.nan_to_num(block["best_normal"]), labels, n_labels)
    axes = make_upright(np.linalg.eigh(scatter.reshape(-1, n_axes, n_axes)).eigenvectors)
    found = {"direction": np.where(dimension[:, None] == 1, axes[..., -1], np.nan)}
    if n_axes == 3:
        normal = (
            np.where((axes[..., 0] * side).sum(axis=1, keepdims=True) < 0, -1, 1) * axes[..., 0]
        )
        found["normal"] = np.where(dimension[:, None] == 2, normal, np.nan)
    return found
