"""Values that belong to cells, worked out one patch of the grid at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from msvd.cloud import Floats
from msvd.errors import InputError
from msvd.heights.cells import LOWEST_KEPT, cells_of, extremes, in_box, keys_of, on_grid, ranks
from msvd.heights.ground import above_planes, highest_within
from msvd.kernels.parallel import each

#: Gives the extremes of each part of a cloud between a lower and an upper corner.
ExtremesIn = Callable[[np.ndarray, np.ndarray], list[Floats]]

_PATCH_SIDE = 256
#: About the most that work on one patch takes.
PATCH_BYTES = 150_000_000
# So many patches with so few points mean that the unit is not what it seems, and would take hours.
_MOST_SPARSE_PATCHES, _FEWEST_POINTS = 200, 300


class Patch:
    """A rectangle of the grid, with x and y measured from its corner, and the cells asked about.

    `low` (rank, column, X, Y) and `top` (column, X, Y) are each cell's extremes, or NaN.
    """

    def __init__(self, parts: list[Floats], wanted: np.ndarray) -> None:
        """`parts` are the extremes of one or more parts of a cloud, which may share cells."""
        boxes = [_corners(some) for some in (wanted, *parts) if len(some)]
        self._corner, last = _corners(np.concatenate(boxes))
        self._wanted = (wanted - self._corner).T
        shape = (LOWEST_KEPT + 1, parts[0].shape[1], *(last - self._corner + 1))
        self._layers = np.full(shape, np.nan)
        self.low, self.top = self._layers[:-1], self._layers[-1]
        for part in parts:
            self._add(part)
        self._layers[:, :2] -= self._corner[:, None, None]
        for layer in self.low[::-1]:  # the highest of few points is one of the lowest
            np.copyto(self.top, layer, where=np.isnan(self.top[2]))

    def _add(self, found: Floats) -> None:
        """Only cells that hold points already are sorted again."""
        cells = cells_of(found) - self._corner
        shared = ~np.isnan(self.low[0, 2][*cells.T])
        if shared.any():
            held = self._layers[:, :, *np.unique(cells[shared], axis=0).T].swapaxes(1, 2)
            found = np.concatenate(
                [found[~shared], extremes(np.concatenate([*held, found[shared]]))]
            )
            cells = cells_of(found) - self._corner
        self._layers[ranks(keys_of(cells))[0], :, cells[:, 0], cells[:, 1]] = found

    def pick(self, grid: np.ndarray) -> np.ndarray:
        """The values (..., X, Y) of the cells that are asked about."""
        return grid[..., self._wanted[0], self._wanted[1]]

    def pick_planes(self, planes: Floats) -> Floats:
        """The planes of those cells, with x and y measured from each cell's own corner."""
        picked = self.pick(planes)
        picked[0] += picked[1] * self._wanted[0] + picked[2] * self._wanted[1]
        return picked

    def lowest(self, radius: int) -> Floats:
        """For each of those cells, the least z of the cells up to `radius` away."""
        return -self._greatest(-self.low[0, 2], radius)

    def highest(self, radius: int) -> Floats:
        """For each of those cells, the greatest z of the cells up to `radius` away."""
        return self._greatest(self.top[2], radius)

    def about_wanted(self, margin: int) -> tuple[tuple[slice, ...], tuple[np.ndarray, ...]]:
        """The part of a grid within `margin` of those cells, and where they lie in that part."""
        start = np.maximum(self._wanted.min(axis=1) - margin, 0)
        stop = self._wanted.max(axis=1) + margin + 1
        return tuple(map(slice, start, stop, strict=True)), tuple(self._wanted - start[:, None])

    def _greatest(self, z: Floats, radius: int) -> Floats:
        part, cells = self.about_wanted(radius)
        greatest = highest_within(np.nan_to_num(z[part], nan=-np.inf), radius)[cells]
        return np.where(greatest > -np.inf, greatest, np.nan)


def _corners(points: np.ndarray) -> np.ndarray:
    """The first and the last cell of the rectangle about some points."""
    x, y = points[:, 0], points[:, 1]
    return cells_of(np.array([[x.min(), y.min()], [x.max(), y.max()]]))


@dataclass(frozen=True)
class Relief:
    """A row of `values` for each cell in the sorted `keys`, and a last row of NaN."""

    keys: np.ndarray
    values: Floats

    def at(self, points: Floats) -> Floats:
        """The values (value, point) of each point's cell."""
        known, rows = on_grid(points), np.full(len(points), -1)
        rows[known] = np.searchsorted(self.keys, keys_of(cells_of(points[known])))
        return self.values[rows].T


def held_in_memory(found: Floats) -> ExtremesIn:
    """For the extremes of a whole cloud."""
    return lambda lower, upper: [in_box(found, lower, upper)]


def map_relief(
    points: Floats,
    extremes_in: ExtremesIn,
    reach: int,
    describe: Callable[[Patch], Floats],
    threads: int = 1,
) -> Relief:
    """`describe` the cells of some points, as (value, cell), from the cells up to `reach` away."""
    cells = cells_of(points[on_grid(points)])
    keys, first = np.unique(keys_of(cells), return_index=True)
    cells = cells[first] if len(first) else np.zeros((1, 2), np.int64)
    patches = keys_of((cells - cells.min(axis=0)) // _PATCH_SIDE)
    order = np.argsort(patches, kind="stable")
    by_patch = np.split(order, np.flatnonzero(np.diff(patches[order])) + 1)
    sparse: list[int] = []

    def describe_rows(rows: np.ndarray) -> Floats:
        wanted = cells[rows]
        found = extremes_in(wanted.min(axis=0) - reach, wanted.max(axis=0) + reach + 1)
        if sum(map(len, found)) < _FEWEST_POINTS:
            sparse.append(rows[0])
        if len(sparse) > _MOST_SPARSE_PATCHES:
            raise InputError(
                "The points are too far apart for heights, which are found on a grid of about 1 m. "
                "If the coordinates are not in metres, state their unit, as in a column 'x [mm]'."
            )
        return describe(Patch(found, wanted)).T

    described = describe_rows(by_patch[0])
    values = np.full((len(cells) + 1, described.shape[1]), np.nan)
    values[by_patch[0]] = described

    def fill(rows: np.ndarray) -> None:
        values[rows] = describe_rows(rows)

    each(fill, by_patch[1:], threads)
    return Relief(keys, values)


def above_picked_planes(planes: Floats, points: Floats) -> Floats:
    """The heights of points above the planes that `Patch.pick_planes` gave for their cells."""
    with np.errstate(invalid="ignore"):  # infinite coordinates
        return above_planes(planes, np.stack([points[:, 0] % 1, points[:, 1] % 1, points[:, 2]]))
