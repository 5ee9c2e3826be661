"""A job that gives each file a result of its own, and owns the results."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from msvd_pipeline import readers, store
from msvd_pipeline.config import Settings
from msvd_pipeline.events import OnEvent, ignore
from msvd_pipeline.jobs import pointer, products, templates
from msvd_pipeline.jobs.arrivals import Arrivals, chooses_system, find_arrivals, recipe_for
from msvd_pipeline.jobs.failures import explain
from msvd_pipeline.jobs.job import Job, JobOutcome, update_output
from msvd_pipeline.jobs.lock import OutputLock
from msvd_pipeline.run import resuming
from msvd_pipeline.run.driver import Outcome
from msvd_pipeline.run.executors import ThreadExecutor, open_executor
from msvd_pipeline.run.mosaic import Member, open_members
from msvd_pipeline.run.seamless import update_seamless
from msvd_pipeline.run.sizing.budget import PROCESS_BYTES, find_budget
from msvd_pipeline.run.tasks import Tasks
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.storage.folder import Folder

logger = logging.getLogger(__name__)

# So few files take their turns, each on all the workers and with its stages in the log.
_FEW_FILES = 8
# On an object store a file's run mostly waits, so more of them than threads share the memory.
_RUNS_PER_THREAD, _LEAST_RUN_BYTES = 8, 250_000_000


def run_each(job: Job) -> JobOutcome:
    found, outcome = find_arrivals(job.settings, job.today), JobOutcome()
    for file, error in found.failures.items():
        _fail(outcome, file, error)
    members = _check(job, found.members, outcome)
    if chooses_system(found.common):
        _share_local_system(found, [member for member in members if not member.record])
    if job.settings.seamless:
        _update_together(job, found.common, members, outcome)
    else:
        _update_apart(job, members, outcome)
    files = [member.file for member in members if member.file in outcome.results]
    outcome.results = {file: outcome.results[file] for file in files}
    if templates.DATE in job.template and (outcome.results or outcome.failures):
        outputs = {readers.stem_of(file): done.output for file, done in outcome.results.items()}
        pointer.list_files(job.template, outputs, set(map(readers.stem_of, outcome.failures)))
    return outcome


def _check(job: Job, members: list[Member], outcome: JobOutcome) -> list[Member]:
    """Those that can be brought up to date. One whose result needs any work loses its record."""

    def check(member: Member) -> Exception | None:
        try:
            if not member.record or member.settings.repair:
                products.check_products(_for_products(job, member))
                found = resuming.inspect(member.settings)
                found.check_allowed()
                member.record = member.record if found.status == "current" else None
        except Exception as error:
            return error
        return None

    for member, error in zip(members, _at_once(job, check, members), strict=True):
        if error:
            _fail(outcome, member.file, error)
    return [member for member in members if member.file not in outcome.failures]


def _share_local_system(found: Arrivals, pending: list[Member]) -> None:
    """Give the files to compute a local system, so that one serves all files on all nights."""
    for member in pending:
        member.settings = member.settings.replace(local_crs=None)
    with warnings.catch_warnings(action="default" if found.common.seamless else "ignore"):
        open_members(pending)  # A file that cannot be opened is reported by its own run.
    located = {m.file: m.inputs.footprint for m in pending if m.inputs and m.inputs.footprint}
    shared = readers.share_local(located, _stored_systems(found)) if located else {}
    for member in pending:
        if member.file in shared:
            member.settings = member.settings.replace(local_crs=shared[member.file])
            member.inputs = None
        member.recipe = recipe_for(member.settings, member.recipe["inputs"][0])


def _stored_systems(found: Arrivals) -> list[tuple[str, str]]:
    """The input's own system and the local one, for each local system of the job's results."""
    systems = {output: each["settings"].get("local_crs") for output, each in found.stored.items()}
    users = {local: output for output, local in systems.items() if local}
    origins = (store.open_result(output, dask=False).attrs["origin"] for output in users.values())
    return list(zip((json.loads(origin)["crs"] for origin in origins), users, strict=True))


def _update_apart(job: Job, members: list[Member], outcome: JobOutcome) -> None:
    pending = [member for member in members if not member.record]
    _finish(job, [member for member in members if member.record], set(), outcome)
    if len(pending) > _FEW_FILES:
        _side_by_side(job, _update_alone, {m.file: m.settings for m in pending}, outcome)
        return
    for member in pending:
        # A cluster that fails is no file's fault.
        needed = not job.settings.names_cluster or resuming.may_need_work(member.settings)
        client = job.client if needed else None
        with _failing_alone(job, member.file, outcome):
            logger.info(locations.redact(f"{member.file} -> {member.settings.output}"))
            outcome.results[member.file] = job.update(member.settings, client)


def _update_together(job: Job, common: Settings, members: list[Member], out: JobOutcome) -> None:
    before = {member: member.record for member in members}
    folder, name = locations.split(templates.job_name(job.template))
    settings = common.replace(output=locations.join(folder, f".{name}.seamless"))
    locks = partial(job.lock.check, afresh=True), OutputLock
    errors = update_seamless(members, settings, lambda: job.client, job.on_event, locks)
    for file, error in errors.items():
        _fail(out, file, error)
    done = [member for member in members if member.file not in errors]
    _finish(job, done, {m.file for m in done if m.record is not before[m]}, out)


def _finish(job: Job, members: list[Member], computed: set[str], outcome: JobOutcome) -> None:
    """Enter the results that are up to date, and write the files that are to be made from them."""
    for member in members:
        outcome.results[member.file] = Outcome(
            str(member.settings.output), False, member.record or {}
        )
    stale = _at_once(job, lambda m: products.outdated(m.settings, m.record or {}), members)
    wanted = {
        m.file: _for_products(job, m) for m, names in zip(members, stale, strict=True) if names
    }
    if len(wanted) > _FEW_FILES:
        _side_by_side(job, _write_products, wanted, outcome)
    else:
        for file, settings in wanted.items():
            with _failing_alone(job, file, outcome):
                outcome.results[file] = _write_products(settings, job.on_event)
    for file in computed.intersection(outcome.results):
        outcome.results[file] = replace(outcome.results[file], computed=True)


def _for_products(job: Job, member: Member) -> Settings:
    """The job owns its results, but an export that it has not written may be someone's."""
    return member.settings.replace(overwrite=job.settings.overwrite)


def _side_by_side(
    job: Job, update: Callable[[Settings], Outcome], files: dict[str, Settings], outcome: JobOutcome
) -> None:
    """Make each file one task, with that task's share of the memory."""
    budget = find_budget(job.settings, None, job.client)
    runs = budget.threads
    if budget.local and locations.is_url(job.template):
        runs *= max(min(_RUNS_PER_THREAD, budget.task_bytes // _LEAST_RUN_BYTES), 1)
    memory = PROCESS_BYTES + budget.task_bytes * budget.threads // runs
    items = [settings.replace(workers=1, memory=memory) for settings in files.values()]
    with open_executor(job.client) as executor:
        executor = ThreadExecutor(runs) if budget.local else executor
        tasks = Tasks(Folder(job.template), executor, job.on_event)
        results = tasks.apply("files", partial(_or_error, update), items)
    for file, result in zip(files, results, strict=True):
        if isinstance(result, Exception):
            _fail(outcome, file, result)
        else:
            outcome.results[file] = result


def _update_alone(settings: Settings) -> Outcome:
    logger.info(locations.redact(f"{settings.input[0]} -> {settings.output}"))
    with OutputLock(str(settings.output)) as lock:
        return update_output(settings, [lock])


def _write_products(settings: Settings, on_event: OnEvent = ignore) -> Outcome:
    output = str(settings.output)
    products.check_products(settings)
    with OutputLock(output):
        record = store.describe(output)
        return Outcome(output, False, record, products.write_products(settings, record, on_event))


def _or_error(update: Callable[[Settings], Outcome], settings: Settings) -> Outcome | Exception:
    try:
        return update(settings)
    except Exception as error:
        return error


def _at_once(job: Job, function: Callable, members: list[Member]) -> list:
    """`function` makes a few requests about a member."""
    places = [job.template, *job.settings.products, *job.settings.input]
    return list(side_by_side(function, members, any(map(locations.is_url, places))))


@contextmanager
def _failing_alone(job: Job, file: str, outcome: JobOutcome) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        job.lock.check(afresh=True)
        _fail(outcome, file, error)


def _fail(outcome: JobOutcome, file: str, error: Exception) -> None:
    logger.error("%s failed: %s", locations.base_name(file), explain(error))
    outcome.results.pop(file, None)
    outcome.failures[file] = error
