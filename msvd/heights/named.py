"""The height features by name. Each is measured from values of a point's cell."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from msvd.cloud import Floats
from msvd.errors import InputError
from msvd.heights.ground import GROUND_REACH, find_ground, fit_ground
from msvd.heights.relief import Patch, above_picked_planes

#: For messages: how the features are spelled.
HEIGHT_NAMES = (
    "height_above_ground",
    "height_above_class_2",
    "height_above_lowest",
    "height_range",
)
_USUAL_WINDOWS = (1, 3, 10, 20)
_WIDEST_WINDOW = 100


@dataclass(frozen=True)
class Height:
    """A feature. Lengths are in cells, which are 1 m wide."""

    long_name: str
    reach: int
    #: Gives `n_values` for each cell, from which `of_points` makes the feature.
    of_cells: Callable[[Patch], Floats]
    n_values: int
    of_points: Callable[[Floats, Floats], Floats]
    #: Only the points of this class count.
    only_class: int | None = None


def with_windows(name: str) -> Iterator[str]:
    """A name as it is, or once for each usual window if it lacks one."""
    if name in ("height_above_lowest", "height_range"):
        yield from (f"{name}_{metres}" for metres in _USUAL_WINDOWS)
    else:
        yield name


def find_height(name: str) -> Height | None:
    """The height feature of this name, if it is one."""
    if name == "height_above_ground":
        return Height("height above the ground", GROUND_REACH, _own_ground, 3, above_picked_planes)
    if not (match := re.fullmatch(r"height_(above_class|above_lowest|range)_(\d{1,9})", name)):
        return None
    kind, number = match[1], int(match[2])
    if kind == "above_class":
        long_name = f"height above the points of class {number}"
        return Height(long_name, GROUND_REACH, _given_ground, 3, above_picked_planes, number)
    if number > _WIDEST_WINDOW:
        raise InputError(f"The window of {name} is too wide. Use at most {_WIDEST_WINDOW} m.")
    if kind == "range":
        return Height(
            f"range of heights within {number} m",
            number,
            lambda patch: (patch.highest(number) - patch.lowest(number))[None],
            1,
            lambda values, _: values[0],
        )
    return Height(
        f"height above the lowest point within {number} m",
        number,
        lambda patch: patch.lowest(number)[None],
        1,
        lambda values, points: points[:, 2] - values[0],
    )


def describe_cells(heights: list[Height], patch: Patch) -> Floats:
    return np.concatenate([height.of_cells(patch) for height in heights])


def measure_heights(heights: list[Height], values: Floats, points: Floats) -> Floats:
    """The features (point, feature), from what `describe_cells` gave for each point's cell."""
    parts = np.split(values, np.cumsum([height.n_values for height in heights])[:-1])
    pairs = zip(heights, parts, strict=True)
    return np.stack([height.of_points(part, points) for height, part in pairs], axis=1)


def _own_ground(patch: Patch) -> Floats:
    return patch.pick_planes(find_ground(patch.low, patch.about_wanted(0)[0]))


def _given_ground(patch: Patch) -> Floats:
    return patch.pick_planes(fit_ground(patch.low[0]))
