"""Which features and scales an export holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from msvd.errors import InputError
from msvd.features import available, column_names, features, optimal
from msvd.features.conventions import find_convention
from msvd.features.datasets import spelled_out, variables_read
from msvd.features.formulas import catalogue
from msvd.queries.selection import with_scale_dimension
from msvd.variables import VARIABLES
from msvd_pipeline.export import normals
from msvd_pipeline.readers.table import Fields

#: The variables of `--estimate` that have one value a point.
PER_POINT = [name for name, v in VARIABLES.items() if v.dims == ("point",) and name != "row"]
_PER_BALL = [name for name, v in VARIABLES.items() if v.dims == ("point", "scale")]
_OPTIMAL, _BEST_NORMAL = "optimal_scale", "best_normal"


@dataclass(frozen=True)
class Choice:
    features: list[str]
    #: Variables that are written as the result stores them.
    stored: list[str]
    convention: str
    with_optimal: bool = False
    #: Whether each point gets one normal, under the names that other programs look for.
    with_normal: bool = False

    def narrow(self, result: xr.Dataset, also: Sequence[str]) -> xr.Dataset:
        """The result without the variables that the fields do not need, so that none is read."""
        needed = [*also, *self.stored, *variables_read(self.features, self.convention)]
        needed += normals.sources(result) if self.with_normal else []
        return result.drop_vars([n for n in result.data_vars if n in VARIABLES and n not in needed])

    def fields(self, block: xr.Dataset) -> Fields:
        scales = block["scale"].to_numpy()
        variables = {name: block.variables[name] for name in self.stored}
        if self.features:
            computed = features(block, self.features, self.convention)
            variables |= {name: computed.variables[name] for name in self.features}
        fields = {}
        for name, variable in variables.items():
            if "scale" not in variable.dims:
                fields[name] = variable.to_numpy()
                continue
            values = variable.transpose("scale", "point").to_numpy()
            fields |= zip(column_names(name, scales), values, strict=True)
        if self.with_optimal:
            best = optimal(block, self.features or "eigenentropy", self.convention)
            fields[_OPTIMAL] = best[_OPTIMAL].to_numpy()
            fields |= {f"{name}_optimal": best[name].to_numpy() for name in self.features}
        return fields


def parse_choice(given: str | Sequence[str], convention: str) -> Choice:
    names = list(dict.fromkeys(spelled_out(given)))
    known, stored = list(catalogue(find_convention(convention))), _PER_BALL + PER_POINT
    for name in names or [""]:
        if name not in (options := [*known, _OPTIMAL, _BEST_NORMAL, *stored]):
            raise InputError(f"There is no feature {name!r}. Choose from {', '.join(options)}.")
    return Choice(
        [name for name in names if name in known],
        [name for name in names if name in stored],
        convention,
        with_optimal=_OPTIMAL in names,
        with_normal=_BEST_NORMAL in names or {"normal_x", "normal_y", "normal_z"} <= set(names),
    )


def choose(result: xr.Dataset, names: str | Sequence[str] | None, convention: str) -> Choice:
    """What is named or, by default, every feature and per-point value that the result allows."""
    if names is None:
        stored = [name for name in PER_POINT if name in result]
        has_normal = bool(normals.sources(result))
        return Choice(available(result, convention), stored, convention, with_normal=has_normal)
    choice = parse_choice(names, convention)
    if choice.with_normal and not normals.sources(result):
        raise InputError(
            "The result holds no normals. Leave them out of --features, or run again on a cloud "
            "of three axes with --estimate or --normals."
        )
    if absent := [name for name in choice.stored if name not in result]:
        raise InputError(
            f"The result holds no {absent[0]!r}. Leave it out of --features, or run again with "
            "the option that adds it, such as --estimate."
        )
    return choice


def select_scales(result: xr.Dataset, scales: Sequence[float] | None) -> xr.Dataset:
    result = with_scale_dimension(result)
    if scales is None:
        return result
    stored, indices = result["scale"].to_numpy(), set()
    for scale in scales:
        nearest = int(np.abs(stored - scale).argmin())
        if not np.isclose(stored[nearest], scale, rtol=5e-6, atol=0):
            raise InputError(
                f"The result has no scale {scale:.12g}. "
                f"Give --scales some of {', '.join(f'{each:.12g}' for each in stored)}."
            )
        indices.add(nearest)
    # Zarr reads a slice much faster than a list.
    span = slice(min(indices), max(indices) + 1)
    return result.isel(scale=span if span.stop - span.start == len(indices) else sorted(indices))
