"""Height features for an export. They need the whole result, and an export goes block by block."""

import re
import tempfile
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

from msvd.features import features
from msvd.features.datasets import spelled_out
from msvd.heights.named import find_height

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
    used = [*named, *(name for name in re.findall(r"\w+", where or "") if find_height(name))]
    # A variable that the user has assigned stands, but a column of the input may be out of date.
    wanted = [
        n for n in dict.fromkeys(used) if n not in result or "input_column" in result[n].attrs
    ]
    if wanted:
        found = features(in_dask(), wanted)
        variables = _computed([found.variables[name] for name in wanted])
        result = result.assign(dict(zip(wanted, variables, strict=True)))
    return result, [*(others or ()), *named] if named else names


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
