"""Finding points by where they are. Chunks whose box cannot hold an answer are not read."""

from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from msvd.errors import InputError
from msvd.queries.chunks import Chunks
from msvd.queries.selection import take_rows


def within(ds: xr.Dataset, lower: ArrayLike, upper: ArrayLike) -> xr.Dataset:
    """The points in a closed box, in their order. Corners may leave out the last axes."""
    chunks = Chunks(ds)
    low, high = _place(lower, "lower", chunks.n_axes), _place(upper, "upper", chunks.n_axes)
    if len(low) != len(high) or (low > high).any():
        raise InputError(
            f"lower {low.tolist()} and upper {high.tolist()} are no corners of a box: "
            "give the least and then the greatest value of the same axes."
        )
    used = slice(len(low))
    overlaps = (chunks.lower[:, used] <= high) & (chunks.upper[:, used] >= low)
    found = chunks.map(partial(_inside, low, high), np.flatnonzero(overlaps.all(axis=1)))
    rows = [np.empty(0, np.int64), *(start + inside for start, inside in found)]
    return take_rows(ds, np.concatenate(rows))


def nearest(ds: xr.Dataset, location: ArrayLike) -> xr.Dataset:
    """The one point nearest to a location, with its `distance`; of several, the first input row.

    A location that leaves out the last axes is compared on the others, as (x, y) is in plan.
    """
    chunks = Chunks(ds)
    place = _place(location, "location", chunks.n_axes)
    if not np.isfinite(place).all():
        raise InputError(f"The location {place.tolist()} is not finite.")
    used = slice(len(place))
    gaps = _squared_distances(np.clip(place, chunks.lower[:, used], chunks.upper[:, used]), place)
    order = np.argsort(gaps, kind="stable")[: np.count_nonzero(~np.isnan(gaps))]
    labels = [ds.variables["row"]] if "row" in ds.variables else []

    def search(wanted: np.ndarray) -> list[tuple[float, int, int]]:
        found = chunks.map(partial(_closest, place), wanted, *labels)
        return [(best[0], best[1], start + best[2]) for start, best in found if best]

    # The most promising chunk gives a distance that rules out most of the others.
    found, rest = search(order[:1]), order[1:]
    found += search(rest[gaps[rest] <= found[0][0]] if found else rest)
    if not found:
        raise InputError("There is no nearest point: the data has no point with a position.")
    squared, _, index = min(found)
    attrs = {"long_name": "distance to the location"} | chunks.units
    name = "distance" if "distance" not in ds.data_vars else "distance_to_location"
    return ds.isel(point=index).assign_coords({name: ((), np.sqrt(squared), attrs)})


def _place(values: ArrayLike, name: str, n_axes: int) -> np.ndarray:
    try:
        place = np.atleast_1d(np.asarray(values, dtype=float))
    except TypeError, ValueError:
        place = np.array([np.nan])
    if place.ndim != 1 or not 1 <= len(place) <= n_axes or np.isnan(place).any():
        raise InputError(f"{name} must be 1 to {n_axes} numbers, one per axis, not {values!r}.")
    return place


def _inside(lower: np.ndarray, upper: np.ndarray, positions: np.ndarray) -> np.ndarray:
    inside = np.ones(len(positions), bool)
    for column, low, high in zip(positions.T, lower, upper, strict=False):
        inside &= (column >= low) & (column <= high)
    rows = np.flatnonzero(inside)
    return rows[np.isfinite(positions[rows]).all(axis=1)]


def _squared_distances(positions: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Summed axis by axis, so that a box is never farther than a point in it by rounding."""
    total = np.zeros(len(positions))
    for column, value in zip(positions.T, place, strict=False):
        total += (column - value) ** 2
    return total


def _closest(
    place: np.ndarray, positions: np.ndarray, labels: np.ndarray | None = None
) -> tuple[float, int, int] | None:
    """The squared distance, input row and index of the closest finite position."""
    squared = _squared_distances(positions, place)
    for column in positions.T:
        squared[~np.isfinite(column)] = np.nan
    ties = np.flatnonzero(squared == np.fmin.reduce(squared, initial=np.inf))
    if not len(ties):
        return None
    rows = np.zeros(len(ties), int) if labels is None else labels[ties]
    return float(squared[ties[0]]), int(rows.min()), int(ties[rows.argmin()])
