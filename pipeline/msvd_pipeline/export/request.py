"""Checking what an export is asked for, and handing it to the writer of its format."""

from __future__ import annotations

import dataclasses
import importlib
import json
import os
from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from msvd.errors import InputError
from msvd.features.conventions import find_convention
from msvd.method import Method
from msvd.result import build_dataset
from msvd_pipeline.export.choice import PER_POINT, parse_choice
from msvd_pipeline.export.contents import Contents
from msvd_pipeline.storage import locations

#: The module and function that write each suffix.
_WRITERS = {
    ".las": ("las", "write_las"),
    ".laz": ("las", "write_laz"),
    ".ply": ("ply", "write_ply"),
    ".parquet": ("tables", "write_parquet"),
    ".pq": ("tables", "write_parquet"),
    ".csv": ("tables", "write_csv"),
}


def check_request(
    path: locations.Location,
    features: str | Sequence[str] | None = None,
    scales: Sequence[float] | None = None,
    convention: str = "default",
    method: Method | None = None,
) -> None:
    """Refuse what can be seen to be wrong before a result is computed, by `method` if given."""
    name = locations.base_name(path).lower()
    if _suffix(path) not in _WRITERS or name.endswith(".copc.laz"):
        raise InputError(
            f"{locations.redact(path)}: that format is not exported. "
            f"End the name with one of: {' '.join(_WRITERS)}."
        )
    if scales is not None and not len(scales):
        raise InputError("Name at least one scale, or leave --scales out to get them all.")
    find_convention(convention)
    if features is not None:
        parse_choice(features, convention)
    if method is None:
        return
    if not method.scales:  # eight radii will be chosen, and may well be those asked for
        method = dataclasses.replace(method, radii=tuple(scales or range(1, 9)))
    contents = Contents(_empty_result(method), features, scales, convention)
    if _WRITERS[_suffix(path)][0] == "las" and len(contents.axes) == 3:
        from msvd_pipeline.export.las_plan import plan_las

        plan_las(contents)


def _empty_result(method: Method) -> xr.Dataset:
    """A result without points, in the three dimensions that allow the most features."""
    from msvd.outputs import allocate_results

    n_axes = max(method.n_components or 0, 3)
    one_row = allocate_results(1, n_axes, method)._asdict()
    empty = {name: values[:0] for name, values in one_row.items() if len(values)}
    if method.estimate:
        empty |= dict.fromkeys(PER_POINT, np.empty(0))
    return build_dataset(empty, np.empty((0, n_axes)), np.empty(0, np.int64), method)


def export(
    result: locations.Location | xr.Dataset,
    path: locations.Location,
    features: str | Sequence[str] | None = None,
    scales: ArrayLike | None = None,
    convention: str = "default",
    overwrite: bool = False,
) -> None:
    """Write a result, or a selection of its points, to the format that the suffix names.

    A result given by its path is written in input order, and a dataset in its own order. The file
    appears only when it is complete.
    """
    ladder = None if scales is None else np.ravel(scales).tolist()
    check_request(path, features, ladder, convention)
    if isinstance(result, xr.Dataset):
        dataset = result
    else:
        from msvd_pipeline.store import open_result

        # Dask would go through the tasks of all chunks for each block.
        dataset = open_result(result, dask=False)
        if locations.contains(result, path):
            raise InputError(f"{locations.redact(path)} lies inside the result. Put it beside it.")
    _check_target(dataset, path, overwrite)
    module, function = _WRITERS[_suffix(path)]
    write = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    contents = Contents(dataset, features, ladder, convention)
    with locations.creating(path) as draft:
        if dataset is not result:
            contents.restore_input_order(scratch=os.path.dirname(draft))
        write(contents, draft)


def _suffix(path: locations.Location) -> str:
    return os.path.splitext(locations.base_name(path))[1].lower()


def _check_target(dataset: xr.Dataset, path: locations.Location, overwrite: bool) -> None:
    label = locations.redact(path)
    record = json.loads(dataset.attrs.get("msvd_run", "{}"))
    for source in [*record.get("inputs", []), *(record.get("at") or [])]:
        if locations.contains(source["location"], path):
            raise InputError(f"{label} is an input, which is never replaced. Choose another name.")
    fs, inner = locations.filesystem(path)
    if not overwrite and fs.isfile(inner):
        raise InputError(f"{label} exists. Choose another name, or pass --overwrite.")
