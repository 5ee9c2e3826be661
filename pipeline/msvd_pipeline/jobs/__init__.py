"""A whole job: lock, cluster, results, exports, report and pointer, in that order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msvd_pipeline import store
from msvd_pipeline.config import Settings, make_settings
from msvd_pipeline.events import OnEvent
from msvd_pipeline.jobs.each import run_each
from msvd_pipeline.jobs.job import JobOutcome, Result, open_job
from msvd_pipeline.jobs.whole import run_whole
from msvd_pipeline.run import driver as runner

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client

__all__ = ["JobOutcome", "Result", "run", "run_ingest", "run_job"]


def run(
    input: Any, output: Any, client: Client | None = None, **options: Any
) -> xr.Dataset | dict[str, xr.Dataset]:
    """Compute the spectra of a cloud of any size into a Zarr store, and open that lazily.

    `input` is one or more paths, globs, folders or URLs, or a NumPy, Dask or xarray object.
    `options` are the flags of `msvd run`, such as `radii=[0.5, 1]` or `memory="4GB"`.
    Work runs on local threads, or on the Dask `client`. An interrupted run resumes, and an output
    that is up to date is only opened. With `each=True` the result is a dict by input file.
    """
    settings = make_settings(input=input, output=output, **options)
    outcome = run_job(settings, client)
    outcome.raise_for_failures()
    opened = {file: store.open_result(result.output) for file, result in outcome.results.items()}
    return opened if settings.each else opened[""]


def run_job(
    settings: Settings, client: Client | None = None, on_event: OnEvent | None = None
) -> JobOutcome:
    """Bring everything that the settings name up to date."""
    with open_job(settings, client, on_event) as job:
        return run_each(job) if settings.each else run_whole(job)


def run_ingest(settings: Settings, on_event: OnEvent) -> Result:
    """Convert the input to a Zarr store, under the same lock and on the same cluster as a run."""
    with open_job(settings, None, on_event) as job:
        done = runner.ingest(settings, job.client, job.on_event)
    return Result(str(settings.output), done.computed, done.record, [])
