"""Turn what users pass as a cloud into a checked array."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Floats
from msvd.errors import InputError
from msvd.kernels.parallel import spans
from msvd.kernels.rows import ScaledRows
from msvd.kernels.tree import MAX_KEYS

_BATCH_VALUES = 2**16
# Leaves a float64 the 29 bits whose product with any float32 is exact.
_LEADING_BITS = -1 << 24


@dataclass(frozen=True, eq=False)
class UnitRows:
    """The rows that `in_metric` gives for "cosine", in only the memory of their float32 `values`.

    A row is (x·a + x·b)·c, where a + b is 1/max|x| to 80 bits. That is so near that the sum rounds
    as the quotient would, and far faster than a division.
    """

    values: NDArray[Any]
    factors: Floats  # (n, 3): a, b and c; c is NaN for a row without a direction
    dtype = np.dtype(np.float64)

    @classmethod
    @np.errstate(invalid="ignore", divide="ignore")
    def of(cls, values: NDArray[Any]) -> UnitRows:
        factors = np.empty((len(values), 3))
        for rows in batches(values):
            largest, _, to_unit = _directions(values[rows])
            leading = ((1 / largest).view(np.int64) & _LEADING_BITS).view(np.float64)
            factors[rows] = np.hstack([leading, (1 - leading * largest) / largest, to_unit])
        return cls(np.ascontiguousarray(values), factors)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    @np.errstate(invalid="ignore")
    def __getitem__(self, key: Any) -> Floats:
        """`key` chooses rows, and perhaps then axes."""
        values = self.values[key].astype(np.float64)
        factors = np.moveaxis(self.factors[key[0] if isinstance(key, tuple) else key], -1, 0)
        a, b, c = factors.reshape(factors.shape + (1,) * (values.ndim + 1 - factors.ndim))
        units: Floats = values * a
        values *= b
        units += values
        units *= c
        return units

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        units = np.empty(self.shape, dtype)
        for rows in batches(self):
            units[rows] = self[rows]
        return units


#: The rows of a cloud, as screening reads them.
type Points = NDArray[Any] | UnitRows


def batches(points: Points) -> list[slice]:
    """Runs of rows that stay in the cache while NumPy works on them."""
    return [slice(*span) for span in spans(len(points), 1 + _BATCH_VALUES // points.shape[1])]


def widened(points: Points, rows: Any) -> Floats:
    """Some rows, as a contiguous array of float64."""
    return np.ascontiguousarray(points[rows], np.float64)


def for_kernels(points: Points) -> Any:
    """A view that cannot be written, so that kernels are compiled for one kind of array."""
    if isinstance(points, UnitRows):
        return ScaledRows(for_kernels(points.values), for_kernels(points.factors), points.shape)
    view = points.view()
    view.flags.writeable = False
    return view


def is_narrow(points: Points) -> bool:
    """Whether these are float32 in so many axes that they may be screened, and so stay float32."""
    return points.dtype == np.float32 and points.shape[1] > MAX_KEYS


def own_copy(points: Any, name: str, keep_narrow: bool) -> NDArray[Any]:
    """`checked_points` as a new array: of float64, unless they are narrow and to be kept so."""
    array = checked_points(points, name)
    if not (keep_narrow and is_narrow(array)):
        return np.array(array, np.float64, order="C")
    is_new = isinstance(points, np.ndarray) and not np.may_share_memory(array, points)
    return np.ascontiguousarray(array) if is_new else array.copy()


@np.errstate(over="ignore")
def narrowed(points: NDArray[Any]) -> NDArray[Any]:
    """Points in many axes as float32, if that changes none of them."""
    if points.shape[1] <= MAX_KEYS:
        return points
    return rounded if np.array_equal(rounded := points.astype(np.float32), points) else points


def taken(points: Points, rows: Any) -> Points:
    """Some rows, held as all of them are."""
    if isinstance(points, UnitRows):
        return UnitRows(points.values[rows], points.factors[rows])
    return np.asarray(points[rows])


def held_in_metric(points: NDArray[Any], metric: str) -> Points:
    """`in_metric`, without a float64 copy of narrow points."""
    if metric == "cosine" and is_narrow(points):
        return UnitRows.of(points)
    return in_metric(points, metric)


def in_metric(points: NDArray[Any], metric: str) -> NDArray[Any]:
    """Return the points between which `metric` measures Euclidean distances.

    For "cosine" they are the rows at length 1, in float64. A row of zeros becomes NaN.
    """
    if metric != "cosine":
        return points
    units = np.empty(points.shape)
    for rows in batches(points):
        _, shares, to_unit = _directions(points[rows])
        np.multiply(shares, to_unit, out=units[rows])
    return units


@np.errstate(invalid="ignore")
def _directions(rows: NDArray[Any]) -> tuple[Floats, Floats, Floats]:
    """Each row's largest absolute value, the row over that, and what brings that to length 1.

    Dividing first keeps the squares in range, and makes copies of rows that are multiples.
    """
    largest = np.abs(rows).max(axis=1, keepdims=True).astype(np.float64)
    shares = np.divide(rows, largest, order="C")
    return largest, shares, 1 / np.sqrt(np.square(shares).sum(axis=1, keepdims=True))


def checked_points(points: Any, name: str = "points") -> NDArray[Any]:
    """Return `points` as an array (n, D), copied only if need be. Masked values become NaN.

    It is float32 if they are that or float16, and otherwise float64.
    """
    import xarray as xr

    if isinstance(points, xr.Dataset):
        if "position" not in points.variables:
            raise InputError(f"{name} is a dataset with no `position`. Pass its coordinates.")
        points = points["position"]
    if isinstance(points, xr.DataArray) and points.ndim == 2 and "point" in points.dims:
        points = points.transpose("point", ...)
    if isinstance(points, str) or hasattr(points, "__fspath__"):
        raise InputError(f"{name} is a path. Load it with msvd.read, or use msvd.run.")
    try:
        array = np.asanyarray(points)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        kind = np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64
        array = np.ma.filled(array.astype(kind, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
    if array.shape[:1] == (0,):
        raise InputError(f"{name} is empty. Give at least one point.")
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(
            f"{name} must have the shape (points, axes), not {array.shape}. "
            "Give one row per point, for instance with reshape."
        )
    return np.asarray(array)
