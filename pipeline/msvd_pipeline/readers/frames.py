"""Bringing every input to one Cartesian frame with one unit, in which z is up."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from msvd.errors import InputError
from msvd_pipeline.readers.conversions import Conversion, height_transformer
from msvd_pipeline.readers.crs import (
    Unit,
    adds_only_heights,
    axis_units,
    crs_name,
    has_depths,
    parse_crs,
    same_crs,
    transformer,
    with_heights_of,
    with_unit,
)


@dataclass(frozen=True)
class Declared:
    """What one input says about its coordinates. `units` has an entry for each axis."""

    label: str
    crs: str | None
    units: tuple[Unit | None, ...]
    #: Whether the third axis is a depth, whatever the system says.
    downward: bool = False


@dataclass(frozen=True)
class Frame:
    """The system that is computed in, and how each input gets there."""

    crs: str | None
    units: str | None
    conversions: tuple[Conversion, ...]
    #: The WKT of each input's own system, in one spelling for those that are the same.
    input_crs: tuple[str | None, ...]

    @property
    def original_crs(self) -> str | None:
        """The system of all inputs, if they have one."""
        return self.input_crs[0] if len(set(self.input_crs)) == 1 else None


def choose_frame(inputs: Sequence[Declared], to_crs: str | None) -> Frame:
    """The frame of `to_crs` or, without it, of the system that all inputs must share."""
    for declared in inputs:
        _check(declared, to_crs)
    inputs = _with_common_heights(inputs)
    first = inputs[0]
    others = [declared for declared in inputs if not same_crs(declared.crs, first.crs)]
    if others and to_crs is None:
        raise different_systems(first, others[0])
    spellings = {
        crs: crs and parse_crs(str(first.crs) if same_crs(crs, first.crs) else crs).to_wkt()
        for crs in {declared.crs for declared in inputs}
    }
    input_crs = tuple(spellings[declared.crs] for declared in inputs)
    text = to_crs or first.crs
    if text is None:
        unit = next((unit for declared in inputs for unit in declared.units if unit), None)
        conversions = [Conversion(each.label, _factors(each, unit, unit)) for each in inputs]
        return Frame(None, unit.name if unit else None, tuple(conversions), input_crs)
    target = parse_crs(text)
    if target.is_geographic and to_crs is not None:
        raise InputError(f"--to-crs {text} is in degrees. Choose a projected system.")
    unit = axis_units(target)[0]
    return Frame(
        crs=(target if target.is_geographic else with_unit(target, unit)).to_wkt(),
        units=unit.name,
        conversions=tuple(
            dataclasses.replace(
                _conversion(dataclasses.replace(each, label=""), text), label=each.label
            )
            for each in inputs
        ),
        input_crs=input_crs,
    )


def local_frame(inputs: Sequence[Declared], local: str) -> Frame:
    """The frame of a local projection. Heights keep their datum."""
    # A projection moves only the first two axes, however many follow.
    leading = [dataclasses.replace(each, units=each.units[:3]) for each in inputs]
    frame = choose_frame(leading, local)
    conversions = [
        dataclasses.replace(each, factors=each.factors + (1.0,) * len(declared.units[3:]))
        for each, declared in zip(frame.conversions, inputs, strict=True)
    ]
    system = parse_crs(local)
    if frame.original_crs:
        system = with_heights_of(system, parse_crs(frame.original_crs))
    crs = with_unit(system, axis_units(system)[0]).to_wkt()
    return dataclasses.replace(frame, crs=crs, conversions=tuple(conversions))


def different_systems(first: Declared, second: Declared) -> InputError:
    return InputError(
        f"{first.label} has {crs_name(first.crs)}, but {second.label} has "
        f"{crs_name(second.crs)}. Reproject them with --to-crs, or, if they are in "
        "the same system, name it with --crs."
    )


def system_factors(declared: Declared) -> tuple[float, ...]:
    """What brings each axis to the unit that the input's system has for it."""
    assert declared.crs is not None
    system = parse_crs(declared.crs)
    return _factors(declared, *axis_units(system), depths=has_depths(system))


def _with_common_heights(inputs: Sequence[Declared]) -> list[Declared]:
    """Inputs that name no datum for their heights take that of the others."""
    systems = list(dict.fromkeys(each.crs for each in inputs))
    fuller = {
        crs: next((other for other in systems if adds_only_heights(other, crs)), crs)
        for crs in systems
    }
    return [dataclasses.replace(each, crs=fuller[each.crs]) for each in inputs]


def _check(declared: Declared, to_crs: str | None) -> None:
    if declared.crs is None:
        if to_crs is not None:
            raise InputError(
                f"{declared.label} has no coordinate system to reproject from. Name it with --crs."
            )
        return
    crs, n_axes = parse_crs(declared.crs), len(declared.units)
    if len(crs.axis_info) < 2:
        raise InputError(f"{crs.name} only describes heights. Name a whole system with --crs.")
    if to_crs is not None and n_axes not in (2, 3):
        raise InputError(
            f"{declared.label} has {n_axes} axes, but --to-crs needs 2 or 3. "
            "Choose them with --columns."
        )
    if crs.is_geocentric and n_axes < 3:
        raise InputError(
            f"{declared.label} is geocentric, so it needs x, y and z. Give all three to --columns."
        )


def _factors(
    declared: Declared, horizontal: Unit | None, height: Unit | None, depths: bool = False
) -> tuple[float, ...]:
    """What brings each axis to the wanted units. An axis's own unit overrides its system's."""
    system = parse_crs(declared.crs) if declared.crs else None
    flat, up = axis_units(system) if system else (None, None)
    is_downward = declared.downward or bool(system and has_depths(system))
    factors = []
    for axis, own in enumerate(declared.units):
        has, wanted = (own or up, height) if axis == 2 else (own or flat, horizontal)
        factor = has.metres / wanted.metres if has and wanted and axis < 3 else 1.0
        factors.append(-factor if axis == 2 and is_downward != depths else factor)
    return tuple(factors)


@functools.lru_cache(maxsize=64)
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
        factors = _factors(declared, source_unit, axis_units(source)[1], has_depths(source))
        n_axes, height_factor = len(factors), axis_units(target)[1].metres / unit.metres
        height_factor *= -1 if has_depths(target) else 1
    else:
        source, target = source.to_2d(), target.to_2d()
        factors, n_axes, height_factor = _factors(declared, source_unit, unit), 2, 1.0
    reprojection = (source.to_wkt(), target.to_wkt())
    (height_transformer if n_axes == 3 else transformer)(*reprojection)  # refuse before reading
    return Conversion(declared.label, factors, reprojection, n_axes, height_factor)
