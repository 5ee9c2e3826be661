"""`msvd.run`: a whole job as one call, with every setting visible to editors and to `help`."""

from __future__ import annotations

import datetime
import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from numpy.typing import ArrayLike, DTypeLike

from msvd_pipeline import store
from msvd_pipeline.config import GROUPS, Settings, make_settings
from msvd_pipeline.jobs import run_job
from msvd_pipeline.storage.locations import Location

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client


class Keywords(TypedDict, total=False):
    """The settings by name and type, for editors, which do not run the code of `config`."""

    columns: str | Sequence[str | int] | None
    variable: str | None
    where: str | None
    crs: Any
    to_crs: Any
    local_crs: Any
    accept_missing_chunks: bool
    radii: ArrayLike | None
    neighbors: ArrayLike | None
    kernel: Literal["uniform", "epanechnikov", "biweight"]
    center: Literal["mean", "point"]
    metric: Literal["euclidean", "cosine"]
    recall: float | None
    n_components: int | None
    vectors: bool
    normals: bool
    viewpoint: ArrayLike | None
    orient: str | None
    estimate: bool
    denoise: bool
    segment: bool
    model: Any
    dtype: DTypeLike
    overwrite: bool
    repair: bool
    at: Any
    bounds: ArrayLike | None
    sample: int | None
    seed: int
    order: Literal["input", "spatial"]
    workers: int | None
    memory: str | int | None
    tile_points: int | None
    work_dir: Location | None
    scheduler: str | None
    tls_ca_file: Location | None
    tls_cert: Location | None
    tls_key: Location | None
    slurm: Mapping[str, Any] | None
    kubernetes: Mapping[str, Any] | None
    each: bool
    seamless: bool
    date: datetime.date | str | None
    exports: Location | Sequence[Location]
    report: Location | None
    log_format: Literal["auto", "plain", "json"]
    features: str | Sequence[str] | None
    scales: ArrayLike | None
    convention: str
    export_where: str | None
    cell: float | None
    statistic: Literal["mean", "min", "max", "sum", "count", "top"] | None
    fill_gaps: float | None
    coordinates: Literal["original", "denoised"]


def run(
    input: Any, output: Location, client: Client | None = None, **settings: Unpack[Keywords]
) -> xr.Dataset | dict[str, xr.Dataset]:
    """Compute the spectra of a cloud of any size into a Zarr store, and open that lazily.

    An interrupted run resumes, and an output that is up to date is only opened. Each keyword is
    also a flag of `msvd run` and a key of a job file.

    Parameters
    ----------
    input
        One or more paths, globs, folders or URLs; or a NumPy, Zarr, Dask, pandas or xarray object
        of shape (points, axes).
    output
        The path or URL of the Zarr store to write.
    client
        A Dask client on whose workers to compute. The default is this machine's threads.
    {settings}

    Returns
    -------
    xarray.Dataset
        `eigenvalues` of shape (point, scale, component), `n_neighbors` of shape (point, scale),
        and whatever else the settings ask for. With `each`, a dict of these by input file.

    Examples
    --------
    >>> import msvd, numpy as np
    >>> points = np.random.default_rng(0).random((1000, 3))
    >>> msvd.run(points, "cube.zarr", radii=[0.1, 0.2], memory="1GB").eigenvalues.shape
    (1000, 2, 3)
    """
    given = make_settings(input=input, output=output, **settings)
    outcome = run_job(given, client)
    outcome.raise_for_failures()
    opened = {file: store.open_result(result.output) for file, result in outcome.results.items()}
    return opened if given.each else opened[""]


def _spell_out_settings() -> None:
    """Put each setting, with its default and meaning, into the signature and docstring of `run`."""
    *parameters, _ = (signature := inspect.signature(run)).parameters.values()
    names = [name for group in GROUPS.values() for name in group.model_fields]
    entries = []
    for name in [name for name in names if name not in signature.parameters]:
        field = Settings.model_fields[name]
        keyword = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
        parameters.append(keyword)
        entries.append(f"{name}\n    {field.description}")
    vars(run)["__signature__"] = signature.replace(parameters=parameters)
    run.__doc__ = (inspect.getdoc(run) or "").replace("{settings}", "\n".join(entries))


_spell_out_settings()
