"""Opening, describing and verifying one result, or several as one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msvd_pipeline.storage import locations
from msvd_pipeline.store import reading
from msvd_pipeline.store.finding import find_results
from msvd_pipeline.store.merging import Results, check_alike, merged_record, number_files
from msvd_pipeline.store.reading import Location

if TYPE_CHECKING:
    import xarray as xr

Locations = Location | Sequence[Location]


def open_result(path: Locations, *, dask: bool = True) -> xr.Dataset:
    """Open one result or several lazily, with `point` numbered and the accessor `.msvd` ready.

    Unlike `xarray.open_zarr`, it raises an error for a chunk that is missing or damaged, or that
    a later run has replaced.

    Parameters
    ----------
    path
        The path or URL of a store that `msvd.run` wrote. Or a folder, glob or list of them, or a
        job's `latest.json`: their rows then follow each other, as if the files were one cloud.
    dask
        If false, variables are lazy but have no task graph, which suits reading by slices.

    Returns
    -------
    xarray.Dataset
        `eigenvalues` of shape (point, scale, component), and the result's other variables.

    Examples
    --------
    >>> west, east = np.random.default_rng(0).random((2, 500, 3))
    >>> _ = msvd.run(west, "results/west.zarr", radii=[0.2, 0.4])
    >>> _ = msvd.run(east + 1, "results/east.zarr", radii=[0.2, 0.4])
    >>> msvd.open_result("results/west.zarr").eigenvalues.shape
    (500, 2, 3)
    >>> msvd.open_result("results").eigenvalues.shape
    (1000, 2, 3)
    """
    results = find_results(path)
    if len(results) < 2:
        return reading.open_result(_only(results, path), dask=dask)
    from msvd_pipeline.store.joining import join

    return join(results, *_merged(results), dask)


def is_msvd_store(path: Location) -> bool:
    """Whether this is a store that msvd began, or stands for results and not for their inputs."""
    if not (results := find_results(path)):
        return reading.is_msvd_store(path)
    sources = (file["location"] for _, root in results for file in root.record["inputs"])
    folder = locations.redact(locations.absolute(path))
    return not any(locations.split(source)[0].rstrip("/") == folder for source in sources)


def describe(path: Locations) -> dict[str, Any]:
    """The record of the run that wrote a store, or the sum of several."""
    results = find_results(path)
    return reading.describe(_only(results, path)) if len(results) < 2 else _merged(results)[0]


def verify(path: Locations) -> list[str]:
    """Read every chunk, and return a line for each that is not as the run wrote it."""
    results = find_results(path)
    if len(results) < 2:
        return reading.verify(_only(results, path))
    return [f"{folder}: {line}" for folder, _ in results for line in reading.verify(folder.url)]


def _only(results: Results, path: Any) -> Location:
    return results[0][0].url if results else path


def _merged(results: Results) -> tuple[dict[str, Any], list[list[int]]]:
    check_alike(results)
    records = [root.record for _, root in results]
    files, numbers = number_files(results, records)
    return merged_record(records, files), numbers
