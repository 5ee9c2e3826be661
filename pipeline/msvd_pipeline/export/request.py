"""Checking what an export is asked for, and handing it to the writer of its format."""

from __future__ import annotations

import dataclasses
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr
from dask.utils import format_bytes
from numpy.typing import ArrayLike

from msvd.errors import InputError
from msvd.features.conventions import find_convention
from msvd.interface import Method, allocate_results, lay_out
from msvd.variables import computed
from msvd_pipeline.export import geotiff
from msvd_pipeline.export.choice import NONE, PER_POINT, choose, parse_choice, select_scales
from msvd_pipeline.export.contents import Contents
from msvd_pipeline.export.coordinates import axis_names
from msvd_pipeline.export.filtering import rows_where
from msvd_pipeline.export.formats import FileFormat, export_format
from msvd_pipeline.export.gathering import PREDICTED, Gatherer
from msvd_pipeline.export.heights import split_heights, with_heights
from msvd_pipeline.export.splitting import by_source
from msvd_pipeline.export.targets import STEM, check_targets, file_of_each_input, scratch_folder
from msvd_pipeline.storage import locations

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Export:
    format: FileFormat
    features: str | Sequence[str] | None
    scales: Sequence[float] | None
    convention: str
    coordinates: str
    where: str | None
    raster: geotiff.RasterOptions

    def __post_init__(self) -> None:
        if self.scales is not None and not len(self.scales):
            raise InputError("Name at least one scale, or leave --scales out to get them all.")
        if self.coordinates not in ("original", "denoised"):
            raise InputError(f"coordinates are 'original' or 'denoised', not {self.coordinates!r}.")
        find_convention(self.convention)
        if self.format.is_raster:
            geotiff.check_raster(self.raster)

    def gather(self, result: xr.Dataset, by_source: bool = False) -> Gatherer:
        if not {"eigenvalues", "position", "row"} <= result.variables.keys():
            raise InputError(
                "An export needs the eigenvalues, position and row of a result."
                " Compute one with `msvd run`, and keep those when selecting."
            )
        if "point" not in result.dims:
            raise InputError("An export needs the point dimension: select with a list, as in [17].")
        chosen, features, coordinates = (
            select_scales(result, self.scales),
            self.features,
            self.coordinates,
        )
        if self.format.is_raster:
            names = self.band_names(result)
            features = [name for name in names if name not in axis_names(result)]
            unused = set(result.data_vars) - {*computed(result), *names}
            chosen, coordinates = chosen.drop_vars(unused), "computed"
        choice = choose(chosen, features, self.convention)
        keep = None
        if self.where is not None:
            keep = rows_where(select_scales(result, None), self.where, self.convention)
        return Gatherer(chosen, choice, self.format.names, coordinates, keep, by_source)

    def band_names(self, result: xr.Dataset) -> list[str]:
        if self.features is None:
            return [PREDICTED if PREDICTED in computed(result) else axis_names(result)[-1]]
        names = self.features.split(",") if isinstance(self.features, str) else self.features
        return [name.strip() for name in names if name.strip() != NONE]


def check_request(
    path: locations.Location,
    features: str | Sequence[str] | None = None,
    scales: Sequence[float] | None = None,
    convention: str = "default",
    method: Method | None = None,
    coordinates: str = "original",
    where: str | None = None,
    cell: float | None = None,
    statistic: str | None = None,
    fill_gaps: float | None = None,
) -> None:
    """Refuse what can be seen to be wrong before a result is computed, by `method` if given."""
    raster = geotiff.RasterOptions(cell, statistic, fill_gaps)
    features = split_heights(features)[0]
    request = _Export(export_format(path), features, scales, convention, coordinates, where, raster)
    if request.format.is_raster:  # its bands can be input columns, which are not known yet
        return
    if features is not None:
        parse_choice(features, convention)
    if method is None:
        return
    if not method.scales:  # eight radii will be chosen, and may well be those asked for
        method = dataclasses.replace(method, radii=tuple(scales or range(1, 9)))
    contents = dataclasses.replace(request, where=None).gather(_empty_result(method)).contents()
    if request.format.module == "las" and len(contents.axes) == 3:
        from msvd_pipeline.export.las_plan import plan_las

        plan_las(contents)


def _empty_result(method: Method) -> xr.Dataset:
    """A result without points, in the three dimensions that allow the most features."""
    n_axes = max(method.n_components or 0, 3)
    one_row = allocate_results(1, n_axes, method)._asdict()
    empty = {name: values[:0] for name, values in one_row.items() if len(values)}
    # Whether a model is applied is not the method's to say.
    empty |= {name: np.empty(0) for name in PER_POINT if name.startswith("predicted_")}
    if method.estimate:
        absent = () if method.segment else ("segment", "singularity")
        empty |= {name: np.empty(0) for name in PER_POINT if name not in absent}
        empty["best_normal"] = np.empty((0, n_axes))
    if method.denoise:
        empty["denoised"] = np.empty((0, n_axes))
    return lay_out(empty, np.empty((0, n_axes)), np.empty(0, np.int64), method).dataset()


def export(
    result: locations.Location | xr.Dataset,
    path: locations.Location,
    features: str | Sequence[str] | None = None,
    scales: ArrayLike | None = None,
    convention: str = "default",
    overwrite: bool = False,
    coordinates: str = "original",
    where: str | None = None,
    cell: float | None = None,
    statistic: str | None = None,
    fill_gaps: float | None = None,
) -> list[str]:
    """Write a result, or a selection of its points, to a file that other programs read.

    The file appears only when it is complete. Its coordinates are in the input's own system.

    Parameters
    ----------
    result
        The path or URL of a result, which is written in input order. Or a dataset from
        `msvd.open_result` or `msvd.spectra`, which is written in its own order.
    path
        The file to write. Its suffix names the format: .las, .laz, .ply, .parquet, .csv or .tif.
        With "{stem}" in it, each input of the result gets a file of its own.
    features
        Names of features and stored variables, such as "planarity", "best_normal" or "segment",
        or "none". The default is all that the result allows. For a raster, these are its bands,
        and can be "z" or a column too; the default is the predicted class, or else z.
    scales
        The scales to write, shape (scales,). The default is all of them.
    convention
        Whose formulas the features follow: "default", "cloudcompare", "jakteristics" or "pdal".
    overwrite
        Replace an existing file. An input of the result is never replaced.
    coordinates
        "original", or "denoised" for those of a result that was computed with `denoise`.
    where
        Write only the rows that meet a condition on any field, such as "planarity_1p5 > 0.8".
    cell
        The size of a raster's cells. The default is the smallest radius.
    statistic
        What a raster's cell holds: "mean", "min", "max", "sum", "count", or "top" for the value
        of its highest point. The default is "top" for labels, and otherwise "mean".
    fill_gaps
        Fill a raster's empty cells that lie within this distance of a value.

    Returns
    -------
    list of str
        The files that were written, shape (files,).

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
    ...     (file,) = export(result, f"{folder}/ground.ply", "planarity,best_normal")
    ...     list(msvd.read(file).data_vars)
    ['nx', 'ny', 'nz', 'planarity_1p5', 'planarity_3']
    """
    ladder = None if scales is None else np.ravel(scales).tolist()
    raster = geotiff.RasterOptions(cell, statistic, fill_gaps)
    request = _Export(export_format(path), features, ladder, convention, coordinates, where, raster)
    dataset = _open(result, path)
    path = os.fspath(path)
    is_split = STEM in path
    targets = file_of_each_input(dataset, path) if is_split else [path]
    check_targets(dataset, targets, overwrite)
    is_given = dataset is result
    in_dask = partial(_open, result, path, dask=True)
    dataset, features = with_heights(dataset, features, where, in_dask)
    request = dataclasses.replace(request, features=features)
    gatherer = request.gather(dataset, is_split)
    write = _writer(request, dataset, gatherer, path)
    if not is_split:
        with locations.creating(path) as draft:
            write(gatherer.contents(None if is_given else os.path.dirname(draft)), draft)
        return targets
    written = []
    with tempfile.TemporaryDirectory(prefix=".msvd-", dir=scratch_folder(path)) as scratch:
        for source, contents in by_source(gatherer.contents(scratch), len(targets), scratch):
            with locations.creating(targets[source]) as draft:
                write(contents, draft)
            written.append(targets[source])
    return written


def _open(
    result: locations.Location | xr.Dataset, path: locations.Location, dask: bool = False
) -> xr.Dataset:
    from msvd_pipeline.store import open_result

    if isinstance(result, xr.Dataset):
        return result
    # Dask would go through the tasks of all chunks for each block.
    dataset = open_result(result, dask=dask)
    if locations.contains(result, path):
        raise InputError(f"{locations.redact(path)} lies inside the result. Put it beside it.")
    return dataset


def _writer(
    request: _Export, result: xr.Dataset, gatherer: Gatherer, path: str
) -> Callable[[Contents, str], None]:
    """The function that writes a file. The log is told first how large the export will be."""
    contents, write = gatherer.contents(), request.format.writer()
    what = f"{contents.n_rows:,} points with {len(contents.fields)} fields"
    size = contents.n_rows * request.format.row_bytes(contents)
    if request.format.is_raster:
        unnamed = {*contents.axes, "row"} - set(request.band_names(result))
        bands = [name for name in contents.fields if name not in unnamed]
        radius = min(result.attrs["radii"]) if "radii" in result.attrs else None
        grid = geotiff.plan_grid(contents, bands, request.raster.cell or radius, STEM in path)
        write = partial(write, names=bands, options=request.raster._replace(cell=grid.cell))
        what = (
            f"{grid.shape[1]:,} × {grid.shape[0]:,} cells of {grid.cell:g} in {len(bands)} band(s)"
        )
        size = 4 * len(bands) * grid.shape[0] * grid.shape[1]
    amount = (
        f"about {format_bytes(int(size))}" + " before compression" * request.format.is_compressed
    )
    advice = " Name --features and --scales for less." * (
        request.features is None and not request.format.is_raster
    )
    logger.info(locations.redact(f"Exporting {what} to {path}: {amount}.{advice}"))
    return write
