"""Height features for an export. They need the whole result, and an export goes block by block."""

import re
import tempfile
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

from msvd.features import features
from msvd.features.datasets import spelled_out
from msvd.heights.datasets import height_variables, reach_in
from msvd.heights.named import Height, find_height
from msvd_pipeline.store import open_result

Names = str | Sequence[str] | None


def split_heights(names: Names) -> tuple[Names, list[str]]:
    """The names that are no height features, as they were typed, and the height features."""
    if names is None:
        return None, []
    typed = names.split(",") if isinstance(names, str) else names
    heights = [name for name in spelled_out(typed) if find_height(name)]
    return [name for name in typed if next(spelled_out([name])) not in heights], heights


def with_heights(
    result: xr.Dataset, names: Names, where: str | None, in_dask: Callable[[], xr.Dataset]
) -> tuple[xr.Dataset, Names]:
    """The result with the heights that `names` and `where` need, and the names spelled out.

    Lazy heights go to a temporary file in one pass, as each block would find the ground again.
    """
    others, named = split_heights(names)
    # A variable that the user has assigned stands, but a column of the input may be out of date.
    wanted = [
        n for n in _used(names, where) if n not in result or "input_column" in result[n].attrs
    ]
    if wanted:
        found = features(in_dask(), wanted)
        variables = _computed([found.variables[name] for name in wanted])
        result = result.assign(dict(zip(wanted, variables, strict=True)))
    return result, [*(others or ()), *named] if named else names


def with_heights_among(
    result: str, others: Sequence[str], names: Names, where: str | None
) -> xr.Dataset:
    """A stored result with those heights, as they are among the points of other results too."""
    own, heights = open_result(result, dask=False), _used(names, where)
    found = height_variables(open_result([result, *others]), heights, own.sizes["point"])
    return own.assign(dict(zip(found, _computed(list(found.values())), strict=True)))


def reach_of_heights(names: Names, where: str | None, units: str | None) -> float:
    """How far in plan the points lie that bear on those heights. 0 if none is asked for."""
    return reach_in(units, _used(names, where).values())


def _used(names: Names, where: str | None) -> dict[str, Height]:
    words = [*split_heights(names)[1], *re.findall(r"\w+", where or "")]
    return {word: height for word in words if (height := find_height(word))}


def _computed(variables: list[xr.Variable]) -> list[xr.Variable]:
    if not (variables[0].chunks and variables[0].size):
        return variables
    import dask.array as da

    with tempfile.TemporaryFile() as file:  # the mapping outlives the file object
        stored = np.memmap(
            file, variables[0].dtype, "w+", shape=(len(variables), variables[0].size)
        )
    rows = [np.asarray(row) for row in stored]
    da.store([each.data for each in variables], rows, scheduler="threads", lock=False)
    return [each.copy(data=row) for each, row in zip(variables, rows, strict=True)]
