"""Which features and scales an export holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from msvd.errors import InputError
from msvd.features import available, column_names, features, optimal
from msvd.features.conventions import find_convention
from msvd.features.datasets import spelled_out, variables_read
from msvd.features.formulas import catalogue
from msvd.heights.named import HEIGHT_NAMES
from msvd.queries.selection import with_scale_dimension
from msvd.variables import VARIABLES, computed
from msvd_pipeline.export import normals
from msvd_pipeline.readers.table import Fields

#: A result's own variables that have one value a point.
PER_POINT = [name for name, v in VARIABLES.items() if v.dims == ("point",) and name != "row"]
_PER_BALL = [name for name, v in VARIABLES.items() if v.dims == ("point", "scale")]
NONE = "none"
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
        unused = [n for n in computed(result) if n in result.data_vars and n not in needed]
        return result.drop_vars(unused)

    def only(self, is_wanted: Callable[[str], bool], with_normal: bool) -> Choice:
        features, stored = (list(filter(is_wanted, each)) for each in (self.features, self.stored))
        return replace(self, features=features, stored=stored, with_normal=with_normal)

    def without(self, unwanted: str) -> Choice:
        return self.only(lambda name: name != unwanted, self.with_normal)

    def fields(self, block: xr.Dataset) -> Fields:
        scales = block["scale"].to_numpy()
        variables = {name: block.variables[name] for name in self.stored}
        if self.features:
            found = features(block, self.features, self.convention)
            variables |= {name: found.variables[name] for name in self.features}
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


def parse_choice(
    given: str | Sequence[str], convention: str, result: xr.Dataset | None = None
) -> Choice:
    """Besides features and stored variables, the names can be any that `result` has added."""
    typed = [str(n).strip() for n in (given.split(",") if isinstance(given, str) else given)]
    known, stored = list(catalogue(find_convention(convention))), _PER_BALL + PER_POINT
    added = [n for n in typed if result is not None and _is_added(result, n, n in known)]
    names = list(dict.fromkeys(spelled_out(n for n in typed if n not in added)))
    for name in names:
        if name not in (options := [*known, _OPTIMAL, _BEST_NORMAL, *stored, NONE]):
            options += HEIGHT_NAMES
            raise InputError(f"There is no feature {name!r}. Choose from {', '.join(options)}.")
    return Choice(
        [name for name in names if name in known],
        [name for name in names if name in stored and name not in known]
        # Those with one value a point are written anyway, as columns.
        + [name for name in added if result is not None and "scale" in result[name].dims],
        convention,
        with_optimal=_OPTIMAL in names,
        with_normal=_BEST_NORMAL in names or {"normal_x", "normal_y", "normal_z"} <= set(names),
    )


def _is_added(result: xr.Dataset, name: str, is_feature: bool) -> bool:
    """Whether a name is that of a variable that the user has assigned, or of an input column."""
    if name not in result.data_vars or name in computed(result):
        return False
    is_plain = set(result[name].dims) in ({"point"}, {"point", "scale"})
    return is_plain and not (is_feature and "input_column" in result[name].attrs)


def choose(result: xr.Dataset, names: str | Sequence[str] | None, convention: str) -> Choice:
    """What is named or, by default, every feature and per-point value that the result allows."""
    own, has_normal = computed(result), bool(normals.sources(result))
    if names is None:
        stored = [name for name in PER_POINT if name in own and name != "source"]
        return Choice(available(result, convention), stored, convention, with_normal=has_normal)
    choice = parse_choice(names, convention, result)
    if choice.with_normal and not has_normal:
        raise InputError(
            "The result holds no normals. Leave them out of --features, or run again on a cloud "
            "of three axes with --estimate or --normals."
        )
    if absent := [name for name in choice.stored if name in VARIABLES and name not in own]:
        raise InputError(
            f"The result holds no {absent[0]!r}. Leave it out of --features, or run again with "
            "the option that adds it, such as --estimate."
        )
    return choice


def everything(result: xr.Dataset, convention: str) -> Choice:
    """The default choice, with the stored variables that it leaves out."""
    stored = [name for name in computed(result) if name in _PER_BALL + PER_POINT]
    usual = choose(result, None, convention)
    return replace(usual, stored=[name for name in stored if name not in usual.features])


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
