"""A job that gives each file a result of its own, and owns the results."""

import json
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from msvd_pipeline import readers, store
from msvd_pipeline.config import Settings
from msvd_pipeline.events import OnEvent, ignore
from msvd_pipeline.jobs import pointer, products, templates
from msvd_pipeline.jobs.arrivals import Arrivals, chooses_system, find_arrivals, recipe_for
from msvd_pipeline.jobs.failures import explain
from msvd_pipeline.jobs.job import Job, JobOutcome, update_output
from msvd_pipeline.jobs.jobfile import with_absolute_paths
from msvd_pipeline.jobs.lock import OutputLock
from msvd_pipeline.jobs.products import Surroundings
from msvd_pipeline.run import resuming
from msvd_pipeline.run.driver import Outcome
from msvd_pipeline.run.executors import ThreadExecutor, open_executor
from msvd_pipeline.run.mosaic import Member, MemberBoxes, open_members
from msvd_pipeline.run.per_file import ask_each
from msvd_pipeline.run.seamless import update_seamless
from msvd_pipeline.run.sizing.budget import PROCESS_BYTES, find_budget
from msvd_pipeline.run.tasks import Tasks
from msvd_pipeline.run.visibility import check_inputs_visible
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.destination import Destination

logger = logging.getLogger(__name__)

# So few files take their turns, each on all the workers and with its stages in the log.
_FEW_FILES = 8
# On an object store a file's run mostly waits, so more of them than threads share the memory.
_RUNS_PER_THREAD, _LEAST_RUN_BYTES = 8, 250_000_000
# The run of a file up to this size is too short to be worth resuming.
_SMALL_FILE_BYTES = 4_000_000

#: Brings a file's result or its exports up to date, with the settings that it is given.
Update = tuple[Callable[[Settings], Outcome], Settings]


def run_each(job: Job) -> JobOutcome:
    found, outcome = find_arrivals(job), JobOutcome()
    products.check_options(found.common)
    for file, error in found.failures.items():
        _fail(outcome, file, error)
    members = _check(job, found, outcome)
    if chooses_system(found.common):
        _share_local_system(job, found, [member for member in members if not member.record])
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


def _check(job: Job, found: Arrivals, outcome: JobOutcome) -> list[Member]:
    """Those that can be brought up to date. One whose result needs any work loses its record."""
    doubtful = [m for m in found.members if not m.record or m.settings.repair]
    items = [
        (_for_workers(job, m.settings), job.settings.overwrite, m.settings.output in found.begun)
        for m in doubtful
    ]
    with job.executor_for(len(items)) as executor:
        verdicts = ask_each(executor, "check", _is_current, items, _is_remote(job))
    for member, verdict in zip(doubtful, verdicts, strict=True):
        if isinstance(verdict, Exception):
            _fail(outcome, member.file, verdict)
        elif not verdict:
            member.record = None
    return [member for member in found.members if member.file not in outcome.failures]


def _is_current(item: tuple[Settings, bool, bool]) -> bool | Exception:
    """Or else the reason why the result or its exports must not be written."""
    settings, may_replace_exports, is_begun = item
    try:
        if settings.products:
            products.check_paths(settings.replace(overwrite=may_replace_exports))
        if not is_begun:
            destination = Destination(str(settings.output))
            destination.check_apart_from(settings.input, destination.beside)
            return False
        found = resuming.inspect(settings)
        found.check_allowed()
    except Exception as error:
        return error
    return found.status == "current"


def _share_local_system(job: Job, found: Arrivals, pending: list[Member]) -> None:
    """Give the files to compute a local system, so that one serves all files on all nights."""
    for member in (member for member in pending if member.settings.local_crs):
        member.settings = member.settings.replace(local_crs=None)
    shown = nullcontext() if found.common.seamless else warnings.catch_warnings(action="ignore")
    with job.executor_for(len(pending)) as executor, shown:
        open_members(pending, executor)  # A file that cannot be opened is reported by its own run.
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
        updates = {m.file: (partial(_update_alone, _is_small(m)), m.settings) for m in pending}
        _side_by_side(job, updates, outcome)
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
    around = _surroundings(job, members)
    stale = side_by_side(
        lambda m: products.outdated(m.settings, m.record or {}, around.get(m)),
        members,
        _is_remote(job) and bool(job.settings.products),
    )
    wanted = {
        m.file: (partial(_write_products, around.get(m)), _for_products(job, m))
        for m, names in zip(members, stale, strict=True)
        if names
    }
    if len(wanted) > _FEW_FILES:
        _side_by_side(job, wanted, outcome)
    else:
        for file, (write, settings) in wanted.items():
            with _failing_alone(job, file, outcome):
                outcome.results[file] = write(settings, job.on_event)
    for file in computed.intersection(outcome.results):
        outcome.results[file] = replace(outcome.results[file], computed=True)


def _surroundings(job: Job, members: list[Member]) -> dict[Member, Surroundings]:
    """Nothing, unless the exports of a seamless job hold heights."""
    settings = job.settings
    if not (settings.seamless and settings.exports and members):
        return {}
    from msvd_pipeline.export.heights import reach_of_heights

    units = members[0].seams["frame"]["units"]
    if not (reach := reach_of_heights(settings.features, settings.export_where, units)):
        return {}
    atlas, found = MemberBoxes({member: member.seams["extent"] for member in members}), {}
    for member in members:
        near = [other for other in atlas.near(member.seams["extent"], reach) if other is not member]
        results = [locations.absolute(str(other.settings.output)) for other in near]
        found[member] = Surroundings(results, atlas.digest(member.seams["extent"], reach))
    return found


def _for_products(job: Job, member: Member) -> Settings:
    """The job owns its results, but an export that it has not written may be someone's."""
    return member.settings.replace(overwrite=job.settings.overwrite)


def _side_by_side(job: Job, files: Mapping[str, Update], outcome: JobOutcome) -> None:
    """Make each file one task, with that task's share of the memory."""
    if job.client:
        check_inputs_visible(job.client, [job.lock.claim, *files])
    budget = find_budget(job.settings, None, job.client)
    runs = budget.threads
    if budget.local and locations.is_url(job.template):
        runs *= max(min(_RUNS_PER_THREAD, budget.task_bytes // _LEAST_RUN_BYTES), 1)
    memory = PROCESS_BYTES + budget.task_bytes * budget.threads // runs
    items = [
        (update, _for_workers(job, own).replace(workers=1, memory=memory))
        for update, own in files.values()
    ]
    with open_executor(job.client) as executor:
        executor = ThreadExecutor(runs) if budget.local else executor
        tasks = Tasks(Folder(job.template), executor, job.on_event)
        results = tasks.apply("files", _or_error, items)
    for file, result in zip(files, results, strict=True):
        if isinstance(result, Exception):
            _fail(outcome, file, result)
        else:
            outcome.results[file] = replace(result, output=str(files[file][1].output))


def _for_workers(job: Job, settings: Settings) -> Settings:
    """A worker has its own working directory, where a relative path means another place."""
    return with_absolute_paths(settings) if job.given_client or settings.names_cluster else settings


def _is_small(member: Member) -> bool:
    return bool(member.recipe["inputs"][0]["identity"]["bytes"] <= _SMALL_FILE_BYTES)


def _update_alone(is_small: bool, settings: Settings) -> Outcome:
    output = str(settings.output)
    logger.info(locations.redact(f"{settings.input[0]} -> {output}"))
    with OutputLock(output) as lock, ExitStack() as stack:
        # On an object store, working data would take more requests than the result.
        if is_small and locations.is_url(output) and not settings.work_dir:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="msvd-"))
            settings = settings.replace(work_dir=scratch)
        return update_output(settings, [lock])


def _write_products(
    around: Surroundings | None, settings: Settings, on_event: OnEvent = ignore
) -> Outcome:
    output = str(settings.output)
    products.check_paths(settings)
    with OutputLock(output):
        record = store.describe(output)
        written = products.write_products(settings, record, on_event, around)
        return Outcome(output, False, record, written)


def _or_error(update: Update) -> Outcome | Exception:
    try:
        return update[0](update[1])
    except Exception as error:
        return error


def _is_remote(job: Job) -> bool:
    return any(map(locations.is_url, [job.template, *job.settings.products, *job.settings.input]))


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
