"""A job that takes each file by itself, and owns the results."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msvd.errors import InputError
from msvd_pipeline import locations, planning, readers, store
from msvd_pipeline.config import Settings
from msvd_pipeline.jobs import pointer, products, templates
from msvd_pipeline.jobs.failures import explain
from msvd_pipeline.jobs.job import Job, JobOutcome, needs_computing

logger = logging.getLogger(__name__)


def run_each(job: Job) -> JobOutcome:
    outcome = JobOutcome()
    stems = {file: templates.stem_of(file) for file in _arrived(job.settings)}
    for file, settings, needed in _prepared(job, stems, outcome):
        client = job.client if needed else None  # A cluster that fails is no file's fault.
        with _failing_alone(job, file, outcome):
            if needed:
                logger.info("%s -> %s", file, settings.output)
            outcome.results[file] = job.update(settings, client)
    if templates.DATE in job.template and stems:
        outputs = {stems[file]: result.output for file, result in outcome.results.items()}
        pointer.list_files(job.template, outputs, {stems[file] for file in outcome.failures})
    return outcome


def _arrived(settings: Settings) -> list[str]:
    if not isinstance(settings.input, list):
        raise InputError("each takes files, not an array.")
    files: list[str] = []
    for pattern in settings.input:
        try:
            files += readers.expand(pattern)
        except readers.NoMatchError:
            logger.info("Nothing has arrived in %s", pattern)
    return products.without_own_exports(files, settings)


def _prepared(
    job: Job, stems: dict[str, str], outcome: JobOutcome
) -> Iterator[tuple[str, Settings, bool]]:
    """Each usable file, its settings, and whether it needs computing."""
    in_use = templates.in_use(job.template)
    dates, uses = dict(in_use), Counter(stems.values())
    common = job.settings
    if not common.method().scales:
        common = common.replace(radii=_stored_radii(job.template, in_use))
    for file, stem in stems.items():
        with _failing_alone(job, file, outcome):
            if uses[stem] > 1:
                raise InputError(f"Another input has the stem '{stem}' too. Rename one.")
            if not common.method().scales:
                chosen = planning.plan(common.replace(input=file)).scales
                common = common.replace(radii=chosen or None)
            # A result keeps the date of its first run, so that each file has exactly one.
            date = dates.get(stem) or job.today
            settings = templates.fill_settings(common, stem, date).replace(input=file)
            products.check_products(settings)
            settings = settings.replace(overwrite=True)  # Only now: it covers results alone.
            needed = needs_computing(settings)
        if file not in outcome.failures:
            yield file, settings, needed


def _stored_radii(template: str, in_use: list[tuple[str, str]]) -> list[float] | None:
    """The radii of an earlier result, so that one ladder serves all files on all nights."""
    for stem, date in in_use:
        with suppress(InputError):
            record = store.describe(templates.fill(template, stem, date))
            if record.get("scale_kind") == "radii":
                return record["scales"]
    return None


@contextmanager
def _failing_alone(job: Job, file: str, outcome: JobOutcome) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        job.lock.check()
        logger.error("%s failed: %s", locations.base_name(file), explain(error))
        outcome.failures[file] = error
