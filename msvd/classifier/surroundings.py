"""What the cells around a point of a 3-D cloud tell about its class. Lengths are in cells."""

import numpy as np

from msvd.cloud import Floats
from msvd.heights.ground import GROUND_REACH, above_planes, find_ground, tent_sums
from msvd.heights.relief import Patch, above_picked_planes

_WINDOWS = (0, 1, 3, 10)
_TENTS = (1, 2, 4, 8)
_BARE = 0.25
# Heights enter as arsinh(height / this): linear near 0, and logarithmic beyond.
_FINE, _COARSE = 0.1, 0.3
# Classes of low plants are defined by heights in this range, so it is also given as it is.
_LOW_RANGE = (-1, 3)

REACH = GROUND_REACH + _TENTS[-1]


def describe_surroundings(patch: Patch) -> Floats:
    """For each cell: its ground, the extremes in windows, and means over the cells around it."""
    part, cells = patch.about_wanted(_TENTS[-1])
    planes = find_ground(patch.low[:, :3], part)
    low, top = patch.low[0][:, *part], patch.top[:, *part]
    # A roof hides the ground and is thin, and a tree does neither.
    floor, depth = above_planes(planes[:, *part], low), top[2] - low[2]
    heights = np.arcsinh(np.stack([floor, depth, floor + depth]) / _COARSE)
    layers = np.concatenate([heights, np.where(floor == floor, floor < _BARE, np.nan)[None]])
    layers = np.concatenate([layers, low[3:], top[3:]])
    return np.array(
        [
            *patch.pick_planes(planes),
            *map(patch.lowest, _WINDOWS),
            *map(patch.highest, _WINDOWS),
            *(_mean(layer, half_width, cells) for half_width in _TENTS for layer in layers),
        ]
    )


def surrounding_features(of_cells: Floats, points: Floats) -> list[np.ndarray]:
    """Features (feature, point) from what `describe_surroundings` gave for each point's cell."""
    planes, extremes, means = np.split(of_cells, [3, 3 + 2 * len(_WINDOWS)])
    height = above_picked_planes(planes, points)[None]
    offsets = np.concatenate([height, points[:, 2] - extremes]).astype(np.float32)
    return [np.arcsinh(offsets / _FINE), height.clip(*_LOW_RANGE), means]


def _mean(layer: Floats, half_width: int, cells: tuple[np.ndarray, ...]) -> Floats:
    known = np.isfinite(layer)
    total, weight = (
        tent_sums(v, half_width)[cells] for v in (np.where(known, layer, 0), 1.0 * known)
    )
    return total / np.where(weight > 0, weight, np.nan)
