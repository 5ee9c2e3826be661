"""The part of an input that `bounds` needs: the box, and a margin for the balls that leave it."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass

import numpy as np

from msvd.errors import InputError
from msvd.interface import Method
from msvd_pipeline import readers
from msvd_pipeline.config import Settings
from msvd_pipeline.readers import Batch, Inputs
from msvd_pipeline.readers.windows import Archive, RowMap
from msvd_pipeline.run.models import read_model

#: The lower and upper z of a box in which to look for the ground. JSON has no infinity.
ANY_HEIGHT = np.array([[-1e12], [1e12]])
SAME_ROWS = RowMap(np.zeros(1, np.int64), np.zeros(1, np.int64))
# Without radii, the first margin is this share of the box's shortest side.
_FIRST_MARGIN = 0.1
# The scale of a map varies a little between the corners at which it is measured.
_SPARE = 1.05


class TooNarrow(Exception):
    """Some balls reach points that were not read. The run must start again with this `margin`."""

    def __init__(self, reach: float, margin: float) -> None:
        # Among more points no ball grows, so a finite reach is enough.
        self.margin = min(1.01 * reach, 8 * margin) if margin else reach


def own_coordinates(batch: Batch, originals: dict[str, int], n_axes: int) -> np.ndarray:
    """The leading coordinates as the input has them. `originals` name those that were converted."""
    own = batch.position[:, :n_axes].copy()
    for name, axis in originals.items():
        if axis < n_axes:
            own[:, axis] = batch.columns[name]
    return own


@dataclass(frozen=True)
class Region:
    """Two boxes (2, axes) in the input's own coordinates.

    `outer` holds all that lies within `margin`, a true length, of `inner`.
    """

    inner: np.ndarray
    outer: np.ndarray
    margin: float
    #: From the rows that are opened to those of the whole input.
    rows: RowMap
    #: The rows of each file of the whole input.
    counts: list[int]


def open_region(settings: Settings, method: Method, margin: float) -> tuple[Inputs, Region]:
    """Open what the indexes cannot rule out. A `margin` of 0 is replaced by a first guess."""
    options = settings.read_options()
    archive = Archive(settings.input, options) if isinstance(settings.input, list) else None
    model = Inputs([archive.model()], options) if archive else None
    model = model or readers.open_inputs(settings.input, options)
    inner = np.reshape(settings.bounds or (), (2, -1))
    if inner.shape[1] > len(model.axes):
        raise InputError(
            f"bounds has corners of {inner.shape[1]} axes, and the cloud has {len(model.axes)}."
        )
    lengths = _unit_lengths(model, inner)
    sides = np.diff(inner, axis=0)[0] * lengths
    height_reach = 0.0
    if settings.model is not None:
        features = read_model(settings.model).features.in_units(model.units)
        method, height_reach = features.method(method), features.height_reach
    guess = 0 if method.radii and not method.estimate else _FIRST_MARGIN * sides.min()
    margin = margin or max(guess, _SPARE * max(method.radii or [0]), height_reach)
    outer = inner + np.array([[-1], [1]]) * _SPARE * margin / lengths
    if height_reach:
        outer[:, 2:] = ANY_HEIGHT
    if archive is None:
        return model, Region(inner, outer, margin, SAME_ROWS, [model.n_rows])
    window = archive.window(outer[:, :3])
    if not window.tables:
        raise nothing_inside(inner, archive.extent)
    cloud = Inputs(window.tables, options)
    if cloud.originals != json.loads(cloud.origin)["originals"] and cloud.originals:
        raise InputError("bounds needs inputs in one coordinate system. Give only those of one.")
    return cloud, Region(inner, outer, margin, window.rows, archive.counts)


def nothing_inside(box: np.ndarray, extent: np.ndarray | None = None) -> InputError:
    message = f"No point lies inside the bounds {_show(box)}. They are the lower corner and then "
    message += "the upper one, in the input's own coordinates"
    if extent is not None and np.isfinite(extent).all():
        message += f", which span {_show(extent[:, : box.shape[1]])}"
    return InputError(f"{message}.")


def _show(box: np.ndarray) -> str:
    return ",".join(f"{value:.12g}" for value in box.ravel())


def _unit_lengths(cloud: Inputs, box: np.ndarray) -> np.ndarray:
    """The least true length, about the box, of one unit along each of its axes."""
    n_axes = box.shape[1]
    if not cloud.originals:
        return np.ones(n_axes)
    corners = np.zeros((2**n_axes, len(cloud.axes)))
    corners[:, :n_axes] = list(itertools.product(*box.T))
    steps = np.eye(n_axes, len(cloud.axes)) * np.diff(box, axis=0).T * 1e-3
    moved = [cloud.convert(corners + step) - cloud.convert(corners) for step in steps]
    return np.asarray(np.linalg.norm(moved, axis=2).min(axis=1) / steps.sum(axis=1))
