"""Bringing every input to one Cartesian frame with one unit."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers.crs import Unit, axis_units, crs_name, parse_crs, same_crs, with_unit

if TYPE_CHECKING:
    from pyproj import Transformer


@dataclass(frozen=True)
class Declared:
    """What one input says about its coordinates. `units` has an entry for each axis."""

    label: str
    crs: str | None
    units: tuple[Unit | None, ...]


@dataclass(frozen=True)
class Conversion:
    """From one input's coordinates to the frame: scale, reproject, then scale the height."""

    label: str
    factors: tuple[float, ...]
    reprojection: tuple[str, str] | None = None
    reprojected_axes: int = 0
    height_factor: float = 1.0

    @property
    def changed_axes(self) -> list[int]:
        return [i for i, f in enumerate(self.factors) if f != 1 or i < self.reprojected_axes]

    def apply(self, position: np.ndarray) -> np.ndarray:
        if not self.changed_axes:
            return position
        moved = position * self.factors
        if self.reprojection:
            n = self.reprojected_axes
            moved[:, :n] = np.transpose(_transformer(*self.reprojection).transform(*moved.T[:n]))
            moved[:, 2:] *= self.height_factor
            finite = np.isfinite(position).all(axis=1)
            lost = finite & ~np.isfinite(moved).all(axis=1)
            if lost.any():
                raise InputError(
                    f"{self.label}: the point {position[lost][0].tolist()} cannot be reprojected "
                    f"from {crs_name(self.reprojection[0])}. Check --crs, --to-crs, and that "
                    "longitude comes before latitude."
                )
        return moved


@dataclass(frozen=True)
class Frame:
    """The system that is computed in, and how each input gets there."""

    crs: str | None
    units: str | None
    conversions: tuple[Conversion, ...]
    original_crs: str | None
    one_original: bool


def choose_frame(inputs: Sequence[Declared], to_crs: str | None) -> Frame:
    """Refuse degrees and differing systems, unless `to_crs` reprojects them."""
    first = inputs[0]
    for declared in inputs:
        _check(declared, to_crs)
    others = [declared for declared in inputs if not same_crs(declared.crs, first.crs)]
    if others and to_crs is None:
        raise InputError(
            f"{first.label} has {crs_name(first.crs)}, but {others[0].label} has "
            f"{crs_name(others[0].crs)}. Reproject them with --to-crs, or, if they are in "
            "the same system, name it with --crs."
        )
    one_original = not others and len({declared.units for declared in inputs}) == 1
    text = to_crs or first.crs
    if text is None:
        unit = next((unit for declared in inputs for unit in declared.units if unit), None)
        conversions = [Conversion(each.label, _factors(each, unit, unit)) for each in inputs]
        return Frame(None, unit.name if unit else None, tuple(conversions), None, one_original)
    target = parse_crs(text)
    if target.is_geographic:
        raise InputError(f"--to-crs {text} is in degrees. Choose a projected system.")
    unit = axis_units(target)[0]
    return Frame(
        crs=with_unit(target, unit).to_wkt(),
        units=unit.name,
        conversions=tuple(_conversion(declared, text) for declared in inputs),
        original_crs=parse_crs(first.crs).to_wkt() if first.crs and not others else None,
        one_original=one_original,
    )


def _check(declared: Declared, to_crs: str | None) -> None:
    if declared.crs is None:
        if to_crs is not None:
            raise InputError(
                f"{declared.label} has no coordinate system to reproject from. Name it with --crs."
            )
        return
    crs = parse_crs(declared.crs)
    if len(crs.axis_info) < 2:
        raise InputError(f"{crs.name} only describes heights. Name a whole system with --crs.")
    if to_crs is not None and len(declared.units) not in (2, 3):
        raise InputError(
            f"{declared.label} has {len(declared.units)} axes, but --to-crs needs 2 or 3. "
            "Choose them with --columns."
        )
    if crs.is_geographic and to_crs is None:
        raise InputError(
            f"{declared.label} is in degrees, {crs_name(declared.crs)}, where a radius has no "
            "meaning. Reproject it with --to-crs, for example to its UTM zone (EPSG:326NN in the "
            "north, EPSG:327NN in the south). If the file is wrong, override it with --crs."
        )


def _factors(declared: Declared, horizontal: Unit | None, height: Unit | None) -> tuple[float, ...]:
    """What brings each axis to the wanted units. An axis's own unit overrides its system's."""
    flat, up = axis_units(parse_crs(declared.crs)) if declared.crs else (None, None)
    factors = []
    for axis, own in enumerate(declared.units):
        has, wanted = (own or up, height) if axis == 2 else (own or flat, horizontal)
        factors.append(has.metres / wanted.metres if has and wanted and axis < 3 else 1.0)
    return tuple(factors)


def _conversion(declared: Declared, to_crs: str) -> Conversion:
    assert declared.crs is not None
    source, target = parse_crs(declared.crs), parse_crs(to_crs)
    source_unit, unit = axis_units(source)[0], axis_units(target)[0]
    if same_crs(declared.crs, to_crs):
        return Conversion(declared.label, _factors(declared, unit, unit))
    geocentric = source.is_geocentric or target.is_geocentric
    has_heights = len(declared.units) == len(source.axis_info) == len(target.axis_info) == 3
    if geocentric or has_heights:
        source, target = source.to_3d(), target.to_3d()
        factors = _factors(declared, source_unit, axis_units(source)[1])
        n_axes, height_factor = len(factors), axis_units(target)[1].metres / unit.metres
    else:
        source, target = source.to_2d(), target.to_2d()
        factors, n_axes, height_factor = _factors(declared, source_unit, unit), 2, 1.0
    reprojection = (source.to_wkt(), target.to_wkt())
    _transformer(*reprojection)
    return Conversion(declared.label, factors, reprojection, n_axes, height_factor)


@functools.lru_cache(maxsize=16)
def _transformer(source: str, target: str) -> Transformer:
    import pyproj

    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        raise InputError(
            f"There is no way to reproject {crs_name(source)} to {crs_name(target)}. "
            "Name the input's system with --crs."
        ) from None
