"""A few sites that outline where an input's points lie, whatever the order of its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers.crs import axis_units, crs_name, parse_crs
from msvd_pipeline.readers.geodesy import RENAME_SYSTEM, TOLERANCE, scale_errors

if TYPE_CHECKING:
    import pandas as pd

#: Gives an input's positions, in batches and in the units of its system.
Positions = Callable[[], Iterable[np.ndarray]]

_CELL = 20e3  # metres; a projection's scale hardly changes within it
_METRES_A_RADIAN = 6.4e6
_SMALL_BOX = 10  # cells
_MOST_CELLS = 1000  # to each side of the origin, which spans the Earth
_STRAY_SHARE = 0.01
_FOLD = 256


def outline(label: str, crs: str, box: np.ndarray | None, positions: Positions) -> np.ndarray:
    """Sites of two axes or, if geocentric, three. `box` holds the bounds, if a header gives them.

    Points are read only without a box, and again if the box is too large to tell where they are.
    """
    system = parse_crs(crs)
    n_axes = 3 if system.is_geocentric else 2
    metres = system.axis_info[0].unit_conversion_factor
    cell = _CELL / (metres * _METRES_A_RADIAN if system.is_geographic else metres)
    box = (bounding_box(positions()) if box is None else box)[:, :n_axes]
    if not (box[0] <= box[1]).all():
        return np.empty((0, n_axes))
    if np.isfinite(box).all():
        size = np.ptp(box, axis=0).max()
        if system.is_geocentric:
            if size <= cell:
                return box.mean(axis=0, keepdims=True)
        elif size <= _SMALL_BOX * cell:
            if system.is_projected:
                _refuse_degrees(label, crs, box)
            return _grid(box, 2)
        elif system.is_projected and scale_errors(crs, _grid(box, 9)).max() <= TOLERANCE:
            return _grid(box, 9)
    cells = _occupied_cells(positions(), n_axes, cell)
    low, high = cells["low"].to_numpy(), cells["high"].to_numpy()
    # A cell with a single position, such as (0, 0) for a lost fix, has no shape to distort.
    is_stray = (low == high).all(axis=1)
    if system.is_geographic:
        is_stray &= (np.abs(low) * metres <= [2 * np.pi, np.pi / 2]).all(axis=1)
    if is_stray.sum() <= _STRAY_SHARE * cells["count"].to_numpy()[~is_stray].sum():
        low, high = low[~is_stray], high[~is_stray]
    return (low + high) / 2 if system.is_geocentric else np.concatenate([low, high])


def bounding_box(batches: Iterable[np.ndarray]) -> np.ndarray:
    """The lowest and highest value of each axis, shape (2, axes). NaN does not count."""
    ends = []
    for position in batches:
        # NumPy reduces long rows many times as fast as short ones.
        whole, n_axes = len(position) // _FOLD * _FOLD, position.shape[1]
        folded = position[:whole].reshape(-1, _FOLD * n_axes)
        rest = position[whole:]
        ends.append(
            [
                end.reduce([*end.reduce(folded, initial=np.nan).reshape(-1, n_axes), *rest])
                for end in (np.fmin, np.fmax)
            ]
        )
    lows, highs = np.transpose(ends, (1, 0, 2))
    return np.array([np.fmin.reduce(lows), np.fmax.reduce(highs)])


def _grid(box: np.ndarray, n: int) -> np.ndarray:
    return box[0] + np.ptp(box, axis=0) * np.indices((n, n)).reshape(2, -1).T / (n - 1)


def _occupied_cells(batches: Iterable[np.ndarray], n_axes: int, cell: float) -> pd.DataFrame:
    """The `low` and `high` corner and the `count` of the finite points in each cell of a grid."""
    import pandas as pd

    axes = range(n_axes)
    merge = {("low", i): "min" for i in axes} | {("high", i): "max" for i in axes}
    merge["count", 0] = "sum"
    cells = []
    for position in batches:
        finite = position[np.isfinite(position).all(axis=1), :n_axes]
        index = np.clip(finite // cell, -_MOST_CELLS, _MOST_CELLS).astype(np.int64)
        keys = index @ (2 * _MOST_CELLS + 1) ** np.arange(n_axes)
        values = np.c_[finite, finite, np.ones(len(finite))]
        cells.append(pd.DataFrame(values, keys, pd.MultiIndex.from_tuples(list(merge))))
        cells = [pd.concat(cells).groupby(level=0).agg(merge)]
    return cells[0]


def _refuse_degrees(label: str, crs: str, box: np.ndarray) -> None:
    """A speck within a few hundred metres of a map's origin is a place in degrees."""
    size, distance = np.ptp(box, axis=0).max(), np.abs(box).max()
    if 0 < size < min(1, distance / 100) and (np.abs(box) <= [360, 90]).all():
        raise InputError(
            f"{label} is said to be in {crs_name(crs)}, but its coordinates near "
            f"({box[0, 0]:.8g}, {box[0, 1]:.8g}) span only {size:.2g} "
            f"{axis_units(parse_crs(crs))[0].name} and look like degrees. {RENAME_SYSTEM}"
        )
