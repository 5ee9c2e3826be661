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
from msvd_pipeline.export.contents import NORMAL_NAMES, Contents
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
    coordinates: str = "original",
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
    if coordinates not in ("original", "denoised"):
        raise InputError(f"coordinates should be 'original' or 'denoised', not {coordinates!r}.")
    find_convention(convention)
    if features is not None:
        parse_choice(features, convention)
    if method is None:
        return
    if not method.scales:  # eight radii will be chosen, and may well be those asked for
        method = dataclasses.replace(method, radii=tuple(scales or range(1, 9)))
    contents = Contents(
        _empty_result(method), features, scales, convention, coordinates, _normal_names(path)
    )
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
        empty |= dict.fromkeys(PER_POINT, np.empty(0)) | {"best_normal": np.empty((0, n_axes))}
    if getattr(method, "denoise", False):
        empty["denoised"] = np.empty((0, n_axes))
    return build_dataset(empty, np.empty((0, n_axes)), np.empty(0, np.int64), method)


def export(
    result: locations.Location | xr.Dataset,
    path: locations.Location,
    features: str | Sequence[str] | None = None,
    scales: ArrayLike | None = None,
    convention: str = "default",
    overwrite: bool = False,
    coordinates: str = "original",
) -> None:
    """Write a result, or a selection of its points, to a file that other programs read.

    The file appears only when it is complete. Its coordinates are in the input's own system.

    Parameters
    ----------
    result
        The path or URL of a result, which is written in input order. Or a dataset from
        `msvd.open_result` or `msvd.spectra`, which is written in its own order.
    path
        The file to write. Its suffix names the format: .las, .laz, .ply, .parquet or .csv.
    features
        Names of features and stored variables, such as "planarity", "best_normal" or "segment".
        The default is all that the result allows.
    scales
        The scales to write, shape (scales,). The default is all of them.
    convention
        Whose formulas the features follow: "default", "cloudcompare", "jakteristics" or "pdal".
    overwrite
        Replace an existing file. An input of the result is never replaced.
    coordinates
        "original", or "denoised" for those of a result that was computed with `denoise`.

    Returns
    -------
    None

    Raises
    ------
    InputError
        If the result lacks what is asked for, or the format cannot hold it.

    Examples
    --------
    >>> import tempfile, msvd, numpy as np
    >>> from msvd_pipeline.export import export
    >>> ground = np.random.default_rng(0).random((500, 3)) * [10, 10, 0]
    >>> result = msvd.spectra(ground, radii=[1.5, 3], normals=True)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export(result, f"{folder}/ground.ply", features=["planarity", "best_normal"])
    ...     list(msvd.read(f"{folder}/ground.ply").data_vars)
    ['nx', 'ny', 'nz', 'planarity_1p5', 'planarity_3']
    """
    ladder = None if scales is None else np.ravel(scales).tolist()
    check_request(path, features, ladder, convention, coordinates=coordinates)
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
    contents = Contents(dataset, features, ladder, convention, coordinates, _normal_names(path))
    with locations.creating(path) as draft:
        if dataset is not result:
            contents.restore_input_order(scratch=os.path.dirname(draft))
        write(contents, draft)


def _suffix(path: locations.Location) -> str:
    return os.path.splitext(locations.base_name(path))[1].lower()


def _normal_names(path: locations.Location) -> tuple[str, ...]:
    """LAS has no standard names for them, and PDAL's are the ones that others follow."""
    is_las = _WRITERS[_suffix(path)][0] == "las"
    return ("NormalX", "NormalY", "NormalZ") if is_las else NORMAL_NAMES


def _check_target(dataset: xr.Dataset, path: locations.Location, overwrite: bool) -> None:
    label = locations.redact(path)
    record = json.loads(dataset.attrs.get("msvd_run", "{}"))
    for source in [*record.get("inputs", []), *(record.get("at") or [])]:
        if locations.contains(source["location"], path):
            raise InputError(f"{label} is an input, which is never replaced. Choose another name.")
    fs, inner = locations.filesystem(path)
    if not overwrite and fs.isfile(inner):
        raise InputError(f"{label} exists. Choose another name, or pass --overwrite.")
