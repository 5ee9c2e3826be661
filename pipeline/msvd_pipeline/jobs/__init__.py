"""A whole job: lock, cluster, results, exports, report and pointer, in that order."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msvd_pipeline.config import ReadSettings, ResourceSettings, Settings, make_settings
from msvd_pipeline.events import OnEvent
from msvd_pipeline.jobs.each import run_each
from msvd_pipeline.jobs.job import JobOutcome, open_job
from msvd_pipeline.jobs.whole import run_whole
from msvd_pipeline.run.driver import Outcome
from msvd_pipeline.run.recipe import CLOUD

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["JobOutcome", "Outcome", "run_ingest", "run_job"]


def run_job(
    settings: Settings, client: Client | None = None, on_event: OnEvent | None = None
) -> JobOutcome:
    """Bring everything that the settings name up to date."""
    with open_job(settings, client, on_event) as job:
        return run_each(job) if settings.each else run_whole(job)


def run_ingest(settings: Settings, on_event: OnEvent) -> Outcome:
    """Convert the input to a Zarr store, under the same lock and on the same cluster as a run."""
    # A job file may say what to compute as well.
    kept = {
        *ReadSettings.model_fields,
        *ResourceSettings.model_fields,
        "output",
        "overwrite",
        "repair",
    }
    settings = make_settings(
        **{name: getattr(settings, name) for name in kept & settings.model_fields_set}
    )
    with open_job(settings, None, on_event) as job:
        return job.update(settings, job.client, CLOUD)
