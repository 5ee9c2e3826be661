"""What to compute at each centre: the scales, the weights and the outputs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from msvd.errors import InputError

# Each kernel is (1 − u²) to this power.
KERNEL_POWERS = {"uniform": 0, "epanechnikov": 1, "biweight": 2}
METRICS = ("euclidean", "cosine")
#: The input column with the position of the scanner that saw each point.
STATION = "scanner_position"
MAX_SCALES = 1024
# Squared distances must fit a float64.
RADIUS_RANGE = (1e-150, 1e150)


@dataclass(frozen=True)
class Method:
    """The checked settings of a computation. See `msvd.spectra` for their meaning.

    Scales may be given as one number or any sequence. They are kept ascending and distinct.
    """

    radii: tuple[float, ...] | None = None
    neighbors: tuple[int, ...] | None = None
    kernel: str = "uniform"
    center: str = "mean"
    n_components: int | None = None
    vectors: bool = False
    normals: bool = False
    viewpoint: tuple[float, ...] | None = None
    estimate: bool = False
    dtype: str = "float32"
    orient: str | None = None
    denoise: bool = False
    metric: str = "euclidean"
    recall: float | None = None
    segment: bool = False

    def __post_init__(self) -> None:
        if self.radii is not None and self.neighbors is not None:
            raise InputError("Both radii and neighbors are given. Keep one of them.")
        _check_choice("kernel", self.kernel, KERNEL_POWERS)
        _check_choice("center", self.center, ("mean", "point"))
        _check_choice("metric", self.metric, METRICS)
        cleaners = {
            "radii": _radii,
            "neighbors": _neighbors,
            "n_components": lambda value: positive_integer("n_components", value),
            "viewpoint": _viewpoint,
            "recall": _recall,
        }
        for name, clean in cleaners.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, clean(value))
        object.__setattr__(self, "dtype", _dtype(self.dtype))
        if self.denoise or self.segment:
            object.__setattr__(self, "estimate", True)
        self._check_orientation()

    def _check_orientation(self) -> None:
        if self.orient is not None:
            _check_choice("orient", self.orient, ("up", "scanner", "surface"))
        if self.viewpoint and self.orient not in (None, "scanner"):
            raise InputError(f"Both a viewpoint and orient={self.orient} are given. Keep one.")
        if (self.viewpoint or self.orient) and not (self.vectors or self.normals or self.estimate):
            raise InputError(
                f"{'A viewpoint' if self.viewpoint else 'orient'} turns normals. Ask for normals, "
                "vectors or an estimate as well."
            )

    def faces_stations(self, n_axes: int, has_stations: bool) -> bool:
        """Whether normals turn to each centre's own station. Refuses to where there is none."""
        if self.orient == "scanner" and not (has_stations or self.viewpoint):
            raise InputError(
                "orient=scanner needs each point's station, which E57, PTX and PCD files give and "
                "this input does not. Give a viewpoint, or use orient=surface."
            )
        return (
            has_stations and n_axes == 3 and self.orient in (None, "scanner") and not self.viewpoint
        )

    @property
    def scales(self) -> tuple[float, ...]:
        """The radii or the neighbour counts; empty while the radii are yet to be chosen."""
        return self.radii or self.neighbors or ()

    @property
    def plain(self) -> Method:
        """The same scales with the default weights and outputs, which estimates read."""
        return Method(
            self.radii, self.neighbors, dtype=self.dtype, metric=self.metric, recall=self.recall
        )

    @property
    def for_linking(self) -> Method:
        """The same scales with the estimates that segments and surface orientation start from."""
        return replace(self.plain, estimate=True)

    def check_cloud(self, n_points: int, n_axes: int) -> None:
        """Refuse settings that do not suit a cloud with this many usable points and axes."""
        if n_points == 0:
            usable = "finite coordinates" + (" that are not all 0" * (self.metric == "cosine"))
            raise InputError(f"The cloud is empty: it has no point with {usable}. Check the input.")
        if self.neighbors and self.neighbors[-1] > n_points:
            raise InputError(
                f"neighbors={self.neighbors[-1]} is more than the cloud's {n_points} usable "
                f"points. Use counts up to {n_points}."
            )
        if self.n_components and self.n_components > n_axes:
            raise InputError(
                f"n_components={self.n_components} is more than the cloud's {n_axes} axes. "
                f"Use at most {n_axes}."
            )
        if n_axes != 3 and (self.normals or self.viewpoint or self.orient):
            raise InputError(
                f"Normals and their orientation need 3 axes, and the cloud has {n_axes}. "
                "Ask for vectors instead."
            )


def positive_integer(name: str, value: Any) -> int:
    """Return the setting called `name` as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def _check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def _numbers(name: str, value: Any, example: str) -> list[float]:
    refusal = InputError(f"{name} must be a list of numbers, such as {example}, not {value!r}.")
    try:
        array = np.atleast_1d(value)
    except ValueError:
        raise refusal from None
    if array.ndim != 1 or array.size == 0 or array.dtype.kind not in "iuf":
        raise refusal
    if array.size > MAX_SCALES:
        raise InputError(f"{name} has {array.size} values. Give at most {MAX_SCALES}.")
    return list(array.tolist())


def _radii(value: Any) -> tuple[float, ...]:
    radii = _numbers("radii", value, "[0.5, 1, 2]")
    for radius in radii:
        if not 0 < radius < np.inf:
            raise InputError(f"Every radius must be positive and finite, and {radius:g} is not.")
        if not RADIUS_RANGE[0] <= radius <= RADIUS_RANGE[1]:
            raise InputError(
                f"The radius {radius:g} cannot be squared in float64. Use a unit in which radii "
                f"lie between {RADIUS_RANGE[0]:g} and {RADIUS_RANGE[1]:g}."
            )
    return tuple(sorted({float(radius) for radius in radii}))


def _neighbors(value: Any) -> tuple[int, ...]:
    counts = _numbers("neighbors", value, "[16, 64]")
    for count in counts:
        if not (count >= 1 and float(count).is_integer()):
            raise InputError(f"neighbors must be whole numbers of at least 1, not {count:g}.")
    return tuple(sorted({int(count) for count in counts}))


def _viewpoint(value: Any) -> tuple[float, ...]:
    coordinates = _numbers("viewpoint", value, "[0, 0, 10]")
    if len(coordinates) != 3 or not np.isfinite(coordinates).all():
        raise InputError(f"viewpoint must be three finite coordinates, not {value!r}.")
    return tuple(float(coordinate) for coordinate in coordinates)


def _recall(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise InputError(f"recall must be above 0 and at most 1, such as 0.95, not {value!r}.")
    return float(value)


def _dtype(value: Any) -> str:
    try:
        name = value if value is None else np.dtype(value).name
    except TypeError:
        name = value
    _check_choice("dtype", name, ("float32", "float64"))
    return str(name)
