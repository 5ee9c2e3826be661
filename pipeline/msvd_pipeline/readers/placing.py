"""Settling the frame of a cloud or of its centres, from what their files say and where they lie."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.readers import local_systems, names
from msvd_pipeline.readers.crs import adds_only_heights, crs_name, parse_crs, same_crs
from msvd_pipeline.readers.footprints import bounding_box, outline
from msvd_pipeline.readers.frames import (
    Declared,
    Frame,
    choose_frame,
    different_systems,
    local_frame,
    system_factors,
)
from msvd_pipeline.readers.geodesy import find_places, globe_of
from msvd_pipeline.readers.layout import Layout
from msvd_pipeline.readers.local_systems import Footprint, LocalSystem, is_on_earth
from msvd_pipeline.readers.table import ReadOptions, Table

Factors = tuple[float, ...]

_FAR = 2e6  # metres; a point further than this from a cloud's middle has nothing to do with it


@dataclass(frozen=True)
class Unplaced:
    """One input, before its frame is settled. Coordinates are as they are read."""

    declared: Declared
    on_map: bool
    #: What msvd recorded, if it wrote this input.
    origin: dict[str, Any]
    #: The lowest and highest of the first axes, if the file states them.
    box: np.ndarray | None
    sample: Callable[[], np.ndarray]
    #: Reads all points that count. The filter sees their coordinates times the given factors.
    positions: Callable[[Factors], Iterator[np.ndarray]]


@dataclass(frozen=True)
class Placement:
    """The frame of a cloud, and how it came about."""

    frame: Frame
    #: For each input, from the coordinates that are read to those that `where` and `viewpoint`
    #: are given in: its own, in one unit. None with `to_crs`, where they are given in that system.
    given_factors: Sequence[Factors | None]
    #: What coordinates without a system are taken to be in.
    original: Declared
    local: LocalSystem | None = None
    footprint: Footprint | None = None

    def to_json(self) -> dict[str, Any]:
        """For `origin`. A store that has it is not examined again."""
        return {"local": self.local and self.local._asdict()}

    def locate(self, point: np.ndarray) -> np.ndarray:
        """A point in the coordinates that `where` sees, in the frame."""
        if self.given_factors[0] is None or (self.local and self.is_local(point)):
            return point
        own = choose_frame([self.original], None)
        frame = local_frame([self.original], self.local.crs) if self.local else own
        return frame.conversions[0].apply(point[None] / np.abs(own.conversions[0].factors))[0]

    def is_local(self, point: np.ndarray) -> bool:
        """Whether a point lies nearer to the cloud in the local system than in the original."""
        assert self.local is not None
        (conversion,) = local_frame([self.original], self.local.crs).conversions
        converted = dataclasses.replace(conversion, strict=False).apply(point[None])[0]
        as_local, as_original = (np.hypot(*p[:2] - self.local.middle) for p in (point, converted))
        return bool(as_local < np.nan_to_num(as_original, nan=_FAR))


def declare(table: Table, layout: Layout, options: ReadOptions) -> Declared:
    """An input's system: the one given, or else its own, or else what its columns imply."""
    units, downward = layout.units, layout.coordinates[-1].field in table.downward
    if options.crs is not None:
        # The named system brings its own unit. Only a difference between the axes still holds.
        units = units if len(set(units)) > 1 else (None,) * len(units)
        crs = None if str(options.crs).lower() == "none" else str(options.crs)
    else:
        crs = _own_system(table, layout)
    if crs and not layout.on_map and not parse_crs(crs).is_projected and is_on_earth(crs):
        chosen = [ref.name for ref in layout.coordinates]
        horizontal = {role for pair in names.HORIZONTAL for role in pair}
        if set(chosen) & set(table.fixed_axes[:2]) or horizontal & set(map(names.role, chosen)):
            raise InputError(
                f"{table.label} is in {crs_name(crs)}, where {', '.join(chosen[:9])} do not give "
                "true lengths. Start --columns with the two horizontal coordinates."
            )
        crs = None  # of an embedding, say, beside the place that it describes
    if crs and parse_crs(crs).is_geographic:
        units = (None, None, *units[2:])  # a unit stated for the whole file is that of heights
    return Declared(table.label, crs, units, downward)


def _own_system(table: Table, layout: Layout) -> str | None:
    if table.crs is None:
        return "EPSG:4326" if layout.geographic else None
    try:
        system = parse_crs(table.crs)
    except InputError:
        raise InputError(
            f"{table.label} declares a coordinate system that cannot be understood "
            f"({table.crs[:60]!r}). Name the right one with --crs."
        ) from None
    # Longitude and latitude often come beside the projected coordinates that the system is for.
    return globe_of(table.crs) if layout.geographic and system.is_projected else table.crs


def place(inputs: Sequence[Unplaced], options: ReadOptions) -> Placement:
    """The frame of `to_crs`, or else the inputs' own if its lengths are true, or a local one."""
    declared = [each.declared for each in inputs]
    if options.to_crs is not None:
        return _place_as_asked(inputs, str(options.to_crs))
    frame = choose_frame(declared, None)
    factors = [tuple(map(abs, conversion.factors)) for conversion in frame.conversions]
    given = None if options.local_crs is None else str(options.local_crs)
    if given is None and all("local" in each.origin for each in inputs):
        return _as_recorded(Placement(frame, factors, declared[0]), inputs[0].origin)
    crs = frame.original_crs
    if crs is None or not is_on_earth(crs) or not all(each.on_map for each in inputs):
        return Placement(frame, factors, declared[0])
    outlines = [
        (each.declared.label, _outline(each, crs, own))
        for each, own in zip(inputs, factors, strict=True)
    ]
    footprint = local_systems.find_footprint(crs, outlines)
    if footprint is None and not parse_crs(crs).is_projected:
        raise InputError(
            f"{declared[0].label} has no point that is finite and passes --where, so no local "
            "system can be chosen for it. Check the file and the filter."
        )
    local = local_systems.choose_local(footprint, given) if footprint else None
    if local:
        frame = local_frame(declared, local.crs)
        # Only strays and points that are left out can lie beyond the local system's reach.
        lenient = tuple(dataclasses.replace(each, strict=False) for each in frame.conversions)
        frame = dataclasses.replace(frame, conversions=lenient)
    return Placement(frame, factors, declared[0], local, footprint)


def _outline(unplaced: Unplaced, crs: str, filter_factors: Factors) -> np.ndarray:
    factors = np.array(system_factors(unplaced.declared)[:3])

    def positions() -> Iterator[np.ndarray]:
        for position in unplaced.positions(filter_factors):
            yield position[:, :3] if (factors == 1).all() else position[:, :3] * factors

    box = None if unplaced.box is None else unplaced.box * factors
    return outline(unplaced.declared.label, crs, box, positions)


def _as_recorded(placement: Placement, origin: dict[str, Any]) -> Placement:
    """An ingested cloud remembers the system that it came from, for centres given in that."""
    if not origin["local"]:
        return placement
    bare = (None,) * len(placement.original.units)
    original = Declared(placement.original.label, origin["crs"], bare)
    return dataclasses.replace(placement, original=original, local=LocalSystem(**origin["local"]))


def _place_as_asked(inputs: Sequence[Unplaced], to_crs: str) -> Placement:
    """The user's choice stands, so the first rows are enough to warn of a poor one."""
    declared = [each.declared for each in inputs]
    frame = choose_frame(declared, to_crs)
    sample = inputs[0].sample()
    sample = sample[np.isfinite(sample).all(axis=1)]
    if len(sample) and is_on_earth(to_crs):
        middle, first = np.median(sample, axis=0, keepdims=True), declared[0]
        if first.crs and parse_crs(first.crs).is_geocentric and not same_crs(first.crs, to_crs):
            find_places(first.label, first.crs, middle * system_factors(first))
        site = dataclasses.replace(frame.conversions[0], strict=False).apply(middle)
        if np.isfinite(site).all() and (fault := local_systems.fault_at(to_crs, site)):
            message = f"--to-crs {crs_name(to_crs)} {fault}. Leave it out to get true lengths."
            warnings.warn(message, MsvdWarning, stacklevel=2)
    original = declared[0]
    if frame.original_crs is None:  # the inputs share no system but the one computed in
        original = Declared(original.label, frame.crs, (None,) * len(original.units))
    return Placement(frame, [None] * len(inputs), original)


def place_centres(inputs: Sequence[Unplaced], cloud: Placement, options: ReadOptions) -> Placement:
    """The cloud's frame. Centres that name no system are in the cloud's own coordinates."""
    model = cloud.original
    declared = [
        Declared(
            own.label,
            own.crs if own.crs and model.crs else model.crs,
            own.units if own.crs or any(own.units) else model.units,
            own.downward or (model.downward and not own.crs),
        )
        for own in (each.declared for each in inputs)
    ]
    if cloud.local is None:
        to_crs = None if options.to_crs is None else str(options.to_crs)
        frame = choose_frame([model, *declared], to_crs)
        frame = dataclasses.replace(
            frame, conversions=frame.conversions[1:], input_crs=frame.input_crs[1:]
        )
    else:
        declared = [_in_either_system(*pair, cloud) for pair in zip(inputs, declared, strict=True)]
        frame = local_frame(declared, cloud.local.crs)
        frame = dataclasses.replace(frame, crs=cloud.frame.crs)
    return Placement(frame, [None] * len(inputs), model, cloud.local)


def _in_either_system(centres: Unplaced, declared: Declared, cloud: Placement) -> Declared:
    """Centres come from the input's files, or from a result, which is in the local system."""
    if _agree(declared.crs, cloud.frame.crs):
        return declared
    if not _agree(declared.crs, cloud.original.crs):
        raise different_systems(cloud.original, declared)
    n_axes = len(declared.units)
    middle = bounding_box(centres.positions((1.0,) * n_axes)).mean(axis=0)
    if cloud.is_local(middle):
        return Declared(declared.label, cloud.frame.crs, (None,) * n_axes)
    return declared


def _agree(first: str | None, second: str | None) -> bool:
    return (
        same_crs(first, second)
        or adds_only_heights(first, second)
        or adds_only_heights(second, first)
    )
