"""A whole job: lock, cluster, results, exports, report and pointer, in that order."""

from __future__ import annotations

import datetime
import logging
from collections import Counter
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msvd.errors import InputError
from msvd_pipeline import locations, products, readers, runner, store, templates
from msvd_pipeline.config import Settings, make_settings
from msvd_pipeline.events import Event, OnEvent, ignore
from msvd_pipeline.failures import explain
from msvd_pipeline.lock import OutputLock
from msvd_pipeline.pointer import Pointer
from msvd_pipeline.retries import RunError

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """One output, its run record, and whether this run computed it or wrote files from it."""

    output: str
    computed: bool
    record: dict[str, Any]
    written: list[str]


@dataclass
class JobOutcome:
    """With `each`, results and failures are keyed by input file; otherwise the one key is ""."""

    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, Exception] = field(default_factory=dict)

    def raise_for_failures(self) -> None:
        if not self.failures:
            return
        bad_input = all(isinstance(error, InputError) for error in self.failures.values())
        names = ", ".join(locations.base_name(file) for file in list(self.failures)[:10])
        raise (InputError if bad_input else RunError)(
            f"{len(self.failures)} of {len(self.failures) + len(self.results)} files failed, "
            f"and will be tried again by the next run: {names}"
        ) from next(iter(self.failures.values()))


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
    _check(settings)
    with ExitStack() as stack:
        job = _Job(settings, client, on_event or ignore, stack)
        return job.run_each() if settings.each else job.run_whole()


def run_ingest(settings: Settings, on_event: OnEvent) -> runner.Outcome:
    """Convert the input to a Zarr store, under the same lock and on the same cluster as a run."""
    _check(settings)
    with ExitStack() as stack:
        job = _Job(settings, None, on_event, stack)
        return runner.ingest(settings, job.client, job.on_event)


def _check(settings: Settings) -> None:
    if settings.input is None or settings.output is None:
        raise InputError("a run needs an input and an output, such as -o out.zarr")
    if settings.each and not isinstance(settings.input, list):
        raise InputError("each takes files, not an array")
    settings.method()
    templates.check_templates(settings)


class _Job:
    """A job under its lock. What it opens is closed with `stack`."""

    def __init__(
        self, settings: Settings, client: Client | None, on_event: OnEvent, stack: ExitStack
    ) -> None:
        self._settings = settings
        self._given_client = client
        self._listener = on_event
        self._stack = stack
        self._template = str(settings.output)
        self._today = (settings.date or datetime.date.today()).isoformat()
        self._lock = stack.enter_context(OutputLock(templates.job_name(self._template)))
        self._dates = templates.dates_in_use(self._template)
        self._radii: tuple[float, ...] = ()
        self._cluster_failed = False

    def on_event(self, event: Event) -> None:
        self._lock.check()
        self._listener(event)

    @cached_property
    def client(self) -> Client | None:
        """Opened at the first need, so that a job with nothing to do starts no workers."""
        if self._given_client is None and not self._names_cluster():
            return None
        from msvd_pipeline.cluster import open_cluster

        self._cluster_failed = True
        client = self._stack.enter_context(open_cluster(self._settings, self._given_client))
        self._cluster_failed = False
        return client

    def _names_cluster(self) -> bool:
        return bool(self._settings.scheduler or self._settings.slurm or self._settings.kubernetes)

    def run_whole(self) -> JobOutcome:
        settings = self._settings
        if settings.exports and isinstance(settings.input, list):
            settings = settings.replace(input=self._without_exports(readers.expand(settings.input)))
        date = self._date_of_whole(settings)
        result = self._update(templates.fill_settings(settings, "", date))
        if templates.DATE in self._template:
            Pointer(self._template).point_to(result.output, date)
        return JobOutcome({"": result})

    def _date_of_whole(self, settings: Settings) -> str:
        """Today, unless the latest output is still current or was cut short."""
        latest = max((d for d in self._dates.get("", []) if d <= self._today), default=self._today)
        if latest == self._today:
            return latest
        earlier = templates.fill_settings(settings, "", latest)
        if runner.status(earlier) in ("current", "resumable"):
            return latest
        with OutputLock(str(earlier.output)):
            runner.discard(earlier)
        return self._today

    def run_each(self) -> JobOutcome:
        outcome = JobOutcome()
        stems = {file: templates.stem_of(file) for file in self._arrived()}
        uses = Counter(stems.values())
        for file, stem in stems.items():
            try:
                if uses[stem] > 1:
                    raise InputError(f"another input has the stem '{stem}' too: rename one")
                outcome.results[file] = self._update_file(file, stem)
            except Exception as error:
                self._lock.check()
                if self._cluster_failed:
                    raise
                logger.error("%s failed: %s", locations.base_name(file), explain(error))
                outcome.failures[file] = error
        if templates.DATE in self._template and stems:
            outputs = {stems[file]: result.output for file, result in outcome.results.items()}
            Pointer(self._template).list_files(outputs, {stems[f] for f in outcome.failures})
        return outcome

    def _arrived(self) -> list[str]:
        files: list[str] = []
        for pattern in self._settings.input:
            try:
                files += readers.expand(pattern)
            except readers.NoMatchError:
                logger.info("nothing has arrived in %s", pattern)
        return self._without_exports(files)

    def _without_exports(self, files: list[str]) -> list[str]:
        """A glob or folder must not feed the job its own exports."""
        return [
            file
            for file in files
            if all(templates.match(name, file) is None for name in self._settings.exports)
            or not products.is_product(file)
        ]

    def _update_file(self, file: str, stem: str) -> Result:
        # A file's result keeps the date of its first run, so each file has exactly one.
        date = max(self._dates.get(stem, [self._today]))
        settings = templates.fill_settings(self._settings, stem, date).replace(input=file)
        if not settings.method().scales:
            settings = settings.replace(radii=self._ladder(settings) or None)
        return self._update(settings)

    def _ladder(self, settings: Settings) -> tuple[float, ...]:
        """One set of radii for all files and nights: an earlier result's, or else this file's."""
        if not self._radii:
            from msvd_pipeline.planning import plan

            self._radii = _stored_radii(self._template) or tuple(plan(settings).scales)
        return self._radii

    def _update(self, settings: Settings) -> Result:
        products.check_products(settings)
        if settings.each:
            settings = settings.replace(overwrite=True)
        idle = self._needs_no_workers(settings)
        if settings.each and not idle:
            logger.info("%s -> %s", settings.input[0], settings.output)
        with self._output_lock(str(settings.output)):
            done = runner.compute(settings, None if idle else self.client, self.on_event)
            written = products.write_products(settings, done.record, self.on_event)
        return Result(str(settings.output), done.computed, done.record, written)

    def _needs_no_workers(self, settings: Settings) -> bool:
        """Whether the runner will only confirm the output, or refuse to replace it."""
        if not (settings.each or self._names_cluster()):
            return False
        status = runner.status(settings)
        return status == "current" or (status == "changed" and not settings.overwrite)

    def _output_lock(self, output: str) -> AbstractContextManager[object]:
        """The lock of a template does not keep out a run that names one of its outputs."""
        return nullcontext() if output == self._template else OutputLock(output)


def _stored_radii(template: str) -> tuple[float, ...]:
    for output in templates.outputs_in_use(template):
        with suppress(InputError):
            record = store.describe(output)
            if record["scale_kind"] == "radii":
                return tuple(record["scales"])
    return ()
