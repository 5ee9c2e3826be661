"""The rule for coordinate systems: a radius is a true length, and z is up.

An input whose own system breaks the rule is computed in a local one, which is chosen here.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers import geodesy
from msvd_pipeline.readers.crs import (
    Unit,
    axis_units,
    crs_name,
    horizontal_part,
    parse_crs,
    same_crs,
)
from msvd_pipeline.readers.geodesy import TOLERANCE, Places


@dataclass(frozen=True)
class Footprint:
    """Where a cloud lies, and its own system."""

    crs: str
    places: Places
    #: Why that system does not give true lengths there. None if it does.
    fault: str | None

    @property
    def unit(self) -> Unit:
        return axis_units(parse_crs(self.crs))[0]


class LocalSystem(NamedTuple):
    """A projection that gives true lengths, the cloud's middle in it, and why it was chosen."""

    crs: str
    middle: list[float]
    reason: str


def is_on_earth(crs: str | None) -> bool:
    """False without a system, and for that of a building site, whose lengths are true."""
    system = parse_crs(crs) if crs else None
    return bool(system and (system.is_projected or system.is_geographic or system.is_geocentric))


def fault_at(crs: str, sites: np.ndarray) -> str | None:
    """Why a system does not give true lengths at these sites, if it does not."""
    system = parse_crs(crs)
    if system.is_geographic:
        return "is in degrees"
    if system.is_geocentric:
        return "is geocentric, so z is not up"
    error = geodesy.scale_errors(crs, sites).max()
    return f"gives lengths here that are up to {error:.1%} off" if error > TOLERANCE else None


def find_footprint(crs: str, outlines: Sequence[tuple[str, np.ndarray]]) -> Footprint | None:
    """From the label and the sites of each input. None if there are no sites."""
    outlines = [(label, sites) for label, sites in outlines if len(sites)]
    if not outlines:
        return None
    try:
        return _footprint("The input", crs, np.concatenate([sites for _, sites in outlines]))
    except InputError:
        for label, sites in outlines:  # to name the input that is at fault
            _footprint(label, crs, sites)
        raise


def _footprint(label: str, crs: str, sites: np.ndarray) -> Footprint:
    sites = geodesy.onto_map(crs, sites) if parse_crs(crs).is_projected else sites
    return Footprint(crs, geodesy.find_places(label, crs, sites), fault_at(crs, sites))


def _joined(places: Sequence[Places]) -> Places:
    return Places(places[0].globe, np.concatenate([each.degrees for each in places]))


def choose_local(footprint: Footprint, given: str | None) -> LocalSystem | None:
    """The system to compute in: the `given` one, or None if the cloud's own will do."""
    if given is None and footprint.fault is None:
        return None
    places = footprint.places
    own = f"{crs_name(footprint.crs)} {footprint.fault}"
    if given is None:
        crs = geodesy.best_projection(places, footprint.unit)
    elif parse_crs(given).is_projected:
        crs = horizontal_part(parse_crs(given)).to_wkt()
    else:
        raise InputError(f"--local-crs {crs_name(given)} is no map projection. Choose one that is.")
    if crs is None:
        (west, south), (east, north) = places.degrees.min(axis=0), places.degrees.max(axis=0)
        raise InputError(
            f"{own}, and the cloud is too wide for any one system that gives true lengths: it "
            f"spans longitudes {west:.1f} to {east:.1f} and latitudes {south:.1f} to {north:.1f}. "
            "Compute it in parts with --each or --where, or choose a system with --to-crs."
        )
    if (error := geodesy.worst_error(crs, places)) > TOLERANCE:
        raise InputError(
            f"--local-crs {crs_name(crs)} gives lengths at this cloud that are up to {error:.1%} "
            "off. Leave it out, or accept that with --to-crs."
        )
    sites = geodesy.project(crs, places)
    middle = (sites.min(axis=0) + sites.max(axis=0)) / 2
    why = f"because {own}" if footprint.fault else "the local system of the job"
    reason = f"Computing in {crs_name(crs)}, {why}. Exports keep the input's coordinates."
    return LocalSystem(crs, middle.round().tolist(), reason)


def share_local(
    footprints: Mapping[str, Footprint], earlier: Sequence[tuple[str, str]]
) -> dict[str, str]:
    """One local system for the files of a job that need one, as far as one can serve them all.

    `earlier` pairs the own and the local system of results that the job already has. A file whose
    own system would just do goes along with the other files in that system.
    """
    distorted = {own for own, _ in earlier} | {f.crs for f in footprints.values() if f.fault}
    waiting = {
        file: footprint
        for file, footprint in footprints.items()
        if any(same_crs(footprint.crs, own) for own in distorted)
    }
    in_use, chosen = [local for _, local in earlier], {}
    while waiting:
        file, footprint = next(iter(waiting.items()))
        local = next((crs for crs in in_use if _serves(crs, footprint)), None)
        if local is None:
            alike = [f.places for f in waiting.values() if _is_alike(f.crs, footprint)]
            local = geodesy.best_projection(_joined(alike), footprint.unit)
            local = local or geodesy.best_projection(footprint.places, footprint.unit)
            in_use += [local] if local else []
        if local:
            chosen[file] = local
        del waiting[file]
    return chosen


def _is_alike(crs: str, footprint: Footprint) -> bool:
    """Whether a system has the footprint's datum and unit, so that neither would change."""
    same_unit = axis_units(parse_crs(crs))[0] == footprint.unit
    return same_unit and same_crs(geodesy.globe_of(crs), footprint.places.globe)


def _serves(crs: str, footprint: Footprint) -> bool:
    return _is_alike(crs, footprint) and geodesy.worst_error(crs, footprint.places) <= TOLERANCE
