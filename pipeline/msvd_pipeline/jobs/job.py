"""What both kinds of job share: the lock, the cluster, and bringing one output up to date."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from msvd.errors import InputError
from msvd_pipeline.config import Settings
from msvd_pipeline.events import Event, OnEvent, ignore
from msvd_pipeline.jobs import products, templates
from msvd_pipeline.jobs.lock import OutputLock
from msvd_pipeline.run import driver, per_file
from msvd_pipeline.run.driver import Outcome
from msvd_pipeline.run.executors import Executor, open_executor
from msvd_pipeline.run.recipe import RESULT, Kind
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.retries import RunError

if TYPE_CHECKING:
    from distributed import Client

_NAMED_FAILURES = 10


@dataclass
class JobOutcome:
    """With `each`, results and failures are keyed by input file; otherwise the one key is ""."""

    results: dict[str, Outcome] = field(default_factory=dict)
    failures: dict[str, Exception] = field(default_factory=dict)

    def raise_for_failures(self) -> None:
        if not self.failures:
            return
        bad_input = all(isinstance(error, InputError) for error in self.failures.values())
        names = ", ".join(map(locations.base_name, list(self.failures)[:_NAMED_FAILURES]))
        raise (InputError if bad_input else RunError)(
            f"{len(self.failures)} of {len(self.failures) + len(self.results)} files failed, "
            f"and will be tried again by the next run: {names}"
        ) from next(iter(self.failures.values()))


@dataclass
class Job:
    """A job under its lock. The names in its settings are still templates."""

    settings: Settings
    lock: OutputLock
    listener: OnEvent
    given_client: Client | None
    resources: ExitStack

    @property
    def template(self) -> str:
        return str(self.settings.output)

    @cached_property
    def today(self) -> str:
        return (self.settings.date or datetime.date.today()).isoformat()

    @cached_property
    def client(self) -> Client | None:
        """Opened at the first need, so that a job with nothing to do starts no workers."""
        if self.given_client is None and not self.settings.names_cluster:
            return None
        from msvd_pipeline.cluster import open_cluster

        return self.resources.enter_context(open_cluster(self.settings, self.given_client))

    def executor_for(self, n_files: int) -> AbstractContextManager[Executor]:
        """For asking about files. So few as make one task are not worth starting a cluster."""
        return open_executor(self.client if n_files > per_file.FILES_PER_TASK else None)

    def on_event(self, event: Event) -> None:
        self.lock.check()
        self.listener(event)

    def update(self, settings: Settings, client: Client | None, kind: Kind = RESULT) -> Outcome:
        """Take the lock of one output, and bring it up to date."""
        output = str(settings.output)
        # The lock of a template does not keep out a run that names one of its outputs.
        with nullcontext(self.lock) if output == self.template else OutputLock(output) as own:
            return update_output(settings, {self.lock, own}, kind, client, self.on_event)


def update_output(
    settings: Settings,
    locks: Iterable[OutputLock],
    kind: Kind = RESULT,
    client: Client | None = None,
    on_event: OnEvent = ignore,
) -> Outcome:
    """Bring an output that the `locks` hold, and the files made from it, up to date."""

    def check_locks() -> None:
        for lock in locks:
            lock.check(afresh=True)

    done = driver.update(settings, kind, client, on_event, check_locks)
    written = products.write_products(settings, done.record, on_event)
    return replace(done, output=str(settings.output), written=written)


@contextmanager
def open_job(settings: Settings, client: Client | None, on_event: OnEvent | None) -> Iterator[Job]:
    if settings.input is None or settings.output is None:
        raise InputError("A run needs an input and an output, such as: in.laz -o out.zarr")
    templates.check_templates(settings)
    settings.method()
    with OutputLock(templates.job_name(settings.output)) as lock, ExitStack() as resources:
        yield Job(settings, lock, on_event or ignore, client, resources)
