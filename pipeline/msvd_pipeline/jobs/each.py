"""A job that takes each file by itself, and owns the results."""

import glob
import json
import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msvd.errors import InputError
from msvd_pipeline import readers, store
from msvd_pipeline.config import Settings
from msvd_pipeline.jobs import pointer, products, templates
from msvd_pipeline.jobs.failures import explain
from msvd_pipeline.jobs.job import Job, JobOutcome
from msvd_pipeline.readers.files import FORMATS, suffixes
from msvd_pipeline.run import planning, resuming
from msvd_pipeline.storage import locations

logger = logging.getLogger(__name__)


def run_each(job: Job) -> JobOutcome:
    outcome = JobOutcome()
    stems = {file: templates.stem_of(file) for file in _arrived(job.settings)}
    prepared = list(_prepared(job, stems, outcome))
    pending = {file: settings for file, settings, needed in prepared if needed}
    local = _local_systems(job, pending) if _chooses_system(job.settings) else {}
    for file, settings, needed in prepared:
        settings = settings.replace(local_crs=local[file]) if file in local else settings
        client = job.client if needed else None  # A cluster that fails is no file's fault.
        with _failing_alone(job, file, outcome):
            if needed:
                logger.info(locations.redact(f"{file} -> {settings.output}"))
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
            logger.info("Nothing has arrived in %s", locations.redact(pattern))
        except InputError:
            if glob.has_magic(pattern) or suffixes(pattern)[0] not in FORMATS:
                raise
            files.append(locations.absolute(pattern))  # One missing file fails alone.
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
            settings = _settings_of(file, common, dates.get(stem) or job.today, job.today)
            needed = resuming.may_need_work(settings)
        if file not in outcome.failures:
            yield file, settings, needed


def _settings_of(file: str, common: Settings, last_date: str, today: str) -> Settings:
    """A file's result keeps the date of its first run, and is replaced when the file changes.

    The result of another file that had the same stem is not this file's to replace.
    """
    stem = templates.stem_of(file)
    record = _record(templates.fill(str(common.output), stem, last_date))
    owned = _sources(record) in ([], [locations.redact(file)])
    settings = templates.fill_settings(common, stem, last_date if owned else today)
    settings = settings.replace(input=file)
    if owned and _chooses_system(common):
        settings = settings.replace(local_crs=_local_crs(record))
    products.check_products(settings)
    return settings.replace(overwrite=owned or common.overwrite)


def _stored_radii(template: str, in_use: list[tuple[str, str]]) -> list[float] | None:
    """The radii of an earlier result, so that one ladder serves all files on all nights."""
    for stem, date in in_use:
        record = _record(templates.fill(template, stem, date))
        made_by_job = [templates.stem_of(source) for source in _sources(record)] == [stem]
        if made_by_job and record.get("scale_kind") == "radii":
            return record["scales"]
    return None


def _chooses_system(settings: Settings) -> bool:
    return settings.to_crs is None and settings.local_crs is None


def _local_systems(job: Job, pending: dict[str, Settings]) -> dict[str, str | None]:
    """The local system of each file to compute, so that one serves all files on all nights."""
    footprints = {}
    for file in pending:
        # A file that cannot be opened is reported by its own run.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            footprints[file] = readers.open_inputs(file, job.settings.read_options()).footprint
    located = {file: footprint for file, footprint in footprints.items() if footprint}
    shared = readers.share_local(located, _stored_systems(job.template)) if located else {}
    return {file: shared.get(file) for file in footprints}


def _stored_systems(template: str) -> list[tuple[str, str]]:
    """The input's own system and the local one, for each local system of the job's results."""
    outputs = (templates.fill(template, stem, date) for stem, date in templates.in_use(template))
    users = {local: output for output in outputs if (local := _local_crs(_record(output)))}
    origins = (store.open_result(output, dask=False).attrs["origin"] for output in users.values())
    own = [json.loads(origin)["crs"] for origin in origins]
    return list(zip(own, users, strict=True))


def _local_crs(record: dict[str, Any]) -> str | None:
    return record.get("settings", {}).get("local_crs")


def _record(output: str) -> dict[str, Any]:
    """The run record of a finished result; empty for anything else."""
    try:
        return store.describe(output)
    except InputError:
        return {}


def _sources(record: dict[str, Any]) -> list[str]:
    return [source["location"] for source in record.get("inputs", [])]


@contextmanager
def _failing_alone(job: Job, file: str, outcome: JobOutcome) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        job.lock.check(afresh=True)
        logger.error("%s failed: %s", locations.base_name(file), explain(error))
        outcome.failures[file] = error
