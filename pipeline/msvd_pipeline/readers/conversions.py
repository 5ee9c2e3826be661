"""From one input's coordinates to those that are computed on, and back."""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers.crs import axis_units, crs_name, parse_crs, transformer

if TYPE_CHECKING:
    from pyproj import Transformer

_UNCHANGED_HEIGHTS = "ballpark vertical"  # in PROJ's name for a step that it could not make


@dataclass(frozen=True)
class Conversion:
    """Scale each axis, reproject the first two or three, then scale the height."""

    label: str
    factors: tuple[float, ...]
    reprojection: tuple[str, str] | None = None
    reprojected_axes: int = 0
    height_factor: float = 1.0
    #: Whether a point that cannot be reprojected is an error. Otherwise it becomes NaN.
    strict: bool = True

    @classmethod
    def from_json(cls, saved: dict[str, Any] | None, n_axes: int) -> Conversion:
        """The conversion in a result's `origin`, or one that changes nothing."""
        if saved is None:
            return cls("", (1.0,) * n_axes)
        values: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in saved.items()}
        return cls(**values)

    @property
    def changed_axes(self) -> list[int]:
        return [i for i, f in enumerate(self.factors) if f != 1 or i < self.reprojected_axes]

    def apply(self, position: np.ndarray) -> np.ndarray:
        if not self.changed_axes:
            return position
        moved = position * self.factors
        if self.reprojection:
            self._reproject(moved, "FORWARD")
            moved[:, 2:] *= self.height_factor
            lost = np.isinf(moved[:, 0]) | np.isinf(moved[:, 1])
            refused = position[lost][np.isfinite(position[lost]).all(axis=1)]
            if self.strict and len(refused):
                raise InputError(
                    f"{self.label}: the point {refused[0].tolist()} cannot be reprojected "
                    f"from {crs_name(self.reprojection[0])}. Check --crs, --to-crs, and that "
                    "longitude comes before latitude."
                )
            moved[lost] = np.nan
        return moved

    def restore_shift(self, position: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Small shifts of converted points, as shifts of the input's own coordinates."""
        if not self.reprojection:
            return shift / self.factors
        here, ahead, behind = (self._restore(position + k * shift) for k in (0, 1, -1))
        with np.errstate(invalid="ignore"):
            forward, backward = ahead - here, here - behind
        # A step across the date line comes out as a jump, and the opposite step does not.
        jumps = np.abs(forward[:, 0]) > 2 * np.abs(backward[:, 0])
        return np.where(jumps[:, None], backward, forward)

    def restore_direction(self, position: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Unit vectors at converted points, along the input's axes. Their true slope is kept."""
        signs = np.sign(self.factors)
        if not self.reprojection:
            return direction * signs
        source, target = map(parse_crs, self.reprojection)
        turned = self.restore_shift(position, direction) * np.abs(self.factors)
        with np.errstate(invalid="ignore"):
            if source.is_geocentric:
                return turned / np.linalg.norm(turned, axis=1, keepdims=True)
            if source.is_geographic:
                radians = source.axis_info[0].unit_conversion_factor
                turned[:, 0] *= np.cos(self._restore(position)[:, 1] * radians)
            rise, level = direction[:, 2] * signs[2], np.hypot(direction[:, 0], direction[:, 1])
            if target.is_geocentric:  # whose z is not up
                rise = np.clip(turned[:, 2] * axis_units(source)[1].metres, -1, 1)
                level = np.sqrt(1 - rise**2)
            bearing = np.arctan2(turned[:, 1], turned[:, 0])
        return np.c_[level * np.cos(bearing), level * np.sin(bearing), rise]

    def _restore(self, position: np.ndarray) -> np.ndarray:
        moved = position.astype(np.float64)
        moved[:, 2:] /= self.height_factor
        self._reproject(moved, "INVERSE")
        return moved / self.factors

    def _reproject(self, position: np.ndarray, direction: str) -> None:
        assert self.reprojection is not None
        n = self.reprojected_axes
        chosen: Any = (height_transformer if n == 3 else transformer)(*self.reprojection)
        for axis, values in enumerate(chosen.transform(*position.T[:n], direction=direction)):
            position[:, axis] = values


@functools.lru_cache(maxsize=16)
def height_transformer(source: str, target: str) -> Transformer:
    """Refuses to leave heights as they are under a new name, as PROJ does without a geoid grid."""
    from pyproj.transformer import TransformerGroup

    plain = transformer(source, target)
    with warnings.catch_warnings(action="ignore"):  # of the missing grid
        group = TransformerGroup(source, target, always_xy=True)
    unchanged = [_UNCHANGED_HEIGHTS in each.description for each in group.transformers]
    if not any(unchanged):
        return plain
    if not all(unchanged):
        return transformer(source, target, allow_ballpark=False)
    grids = [
        [grid.short_name for grid in operation.grids if not grid.available]
        for operation in group.unavailable_operations
    ]
    fewest = min(filter(None, grids), key=len, default=None)
    cause = (
        f"needs the grid {' and '.join(fewest)}, which is not installed. Install it with "
        f"`pyproj sync --file {fewest[0]}` on every machine, or give"
        if fewest
        else "is not known to PROJ. Give"
    )
    raise InputError(
        f"The change of heights from {crs_name(source)} to {crs_name(target)} {cause} --to-crs "
        "a projection without heights, which leaves them as they are."
    )
