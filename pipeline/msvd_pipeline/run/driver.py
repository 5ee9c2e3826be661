"""One cloud to one output: find out whether there is anything to do, then start or resume it."""

from __future__ import annotations

import json
import platform
import time
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.config import Settings
from msvd_pipeline.events import Notice, OnEvent, ignore
from msvd_pipeline.run import recipe as recipes
from msvd_pipeline.run.context import Run
from msvd_pipeline.run.sizing.budget import Budget, find_budget
from msvd_pipeline.run.sizing.disk import check_disk
from msvd_pipeline.run.sizing.layout import choose_layout, refit
from msvd_pipeline.run.sizing.workload import Workload
from msvd_pipeline.run.stages.sequence import Computation, produce
from msvd_pipeline.run.stages.write import write
from msvd_pipeline.run.visibility import check_visible
from msvd_pipeline.run.workers import Cluster, Threads, Workers
from msvd_pipeline.run.workspace import Manifest, Workspace
from msvd_pipeline.storage.retries import retries_so_far
from msvd_pipeline.store.destination import Destination
from msvd_pipeline.store.metadata import RECORD, build_metadata
from msvd_pipeline.tiles.buckets import DamagedWork

if TYPE_CHECKING:
    from distributed import Client

Status = Literal["absent", "current", "resumable", "changed"]

_LIBRARIES = ("msvd", "numpy", "numba", "dask", "zarr", "xarray")


@dataclass(frozen=True)
class Outcome:
    """`computed` is False where the output was up to date; `record` is then the stored one."""

    output: str
    computed: bool
    record: dict[str, Any]


def compute(
    settings: Settings, client: Client | None = None, on_event: OnEvent | None = None
) -> Outcome:
    """Bring the result at `settings.output` up to date. No client means threads on this machine."""
    return _Update("result", settings, client, on_event or ignore).carry_out()


def ingest(
    settings: Settings, client: Client | None = None, on_event: OnEvent | None = None
) -> Outcome:
    """Store the input's coordinates and columns as one Zarr group, in the order they are read."""
    return _Update("cloud", settings, client, on_event or ignore).carry_out()


def status(settings: Settings) -> Status:
    """How the output stands to these inputs and settings. Nothing is written."""
    return _Update("result", settings, None, ignore).status()


def discard(settings: Settings) -> None:
    """Delete what an unfinished run has left of this output. A finished result stays."""
    assert settings.output is not None
    destination = Destination(settings.output)
    destination.abandon()
    Workspace(destination.folder.url, settings.work_dir).remove()


class _Update:
    """Brings one output up to date. `kind` is "result" or "cloud"."""

    def __init__(
        self, kind: str, settings: Settings, client: Client | None, on_event: OnEvent
    ) -> None:
        assert settings.output is not None
        self.started, self.retries_before = time.time(), retries_so_far()
        self.destination = Destination(settings.output)
        settings = recipes.pin_inputs(settings)
        self.settings, self.client, self.on_event = settings, client, on_event
        self.cluster = None if client is None else Cluster(client, on_event)
        self.workspace = Workspace(self.destination.folder.url, settings.work_dir)
        self.paths = recipes.paths(settings.input) + recipes.paths(settings.at)
        self.destination.check_apart_from(self.paths, self.workspace.folder)
        self.stored = self.destination.finished(kind)
        self.recipe = recipes.make_recipe(kind, settings, self.cluster or Threads(1))
        self.changes = recipes.changes(self.stored, self.recipe) if self.stored else ""

    def status(self) -> Status:
        if self.stored is not None:
            return "changed" if self.changes else "current"
        earlier = self.workspace.unfinished()
        return "resumable" if earlier and earlier.recipe == self.recipe else "absent"

    def carry_out(self) -> Outcome:
        output = str(self.destination.folder)
        if self.stored is not None and not self.changes:
            self.destination.tidy()
            self.workspace.remove()
            return Outcome(output, False, self.stored)
        if self.changes and not self.settings.overwrite:
            raise InputError(
                f"{output} was made from other input or settings: {self.changes}. "
                "Give --overwrite to replace it, or choose another output."
            )
        budget = find_budget(self.settings, self.client)
        computation = Computation.open(self.settings, measured=self.recipe["kind"] == "result")
        try:
            record = self._attempt(
                computation, budget, self._resumable(computation.workload, budget)
            )
        except DamagedWork as error:
            self.on_event(Notice(f"Starting over, as {error}."))
            record = self._attempt(computation, budget, None)
        self.workspace.remove()
        for message in record.get("warnings", []):
            warnings.warn(message, MsvdWarning, stacklevel=3)
        return Outcome(output, True, record)

    def _resumable(self, load: Workload, budget: Budget) -> Manifest | None:
        if (earlier := self.workspace.unfinished()) is None:
            return None
        asked = self.settings.tile_points
        if earlier.recipe != self.recipe:
            reason = recipes.changes(earlier.recipe, self.recipe) or "it was another command's"
        elif (layout := refit(earlier.layout, load, budget)) is None:
            reason = "its tasks need more memory than there is now"
        elif asked and asked < earlier.layout.tile_points:
            reason = "its tiles are larger than tile_points"
        else:
            self.on_event(Notice("Resuming an unfinished run."))
            return earlier._replace(layout=layout)
        self.on_event(Notice(f"Discarding an unfinished run: {reason}."))
        return None

    def _attempt(
        self, computation: Computation, budget: Budget, earlier: Manifest | None
    ) -> dict[str, Any]:
        manifest = earlier or self._begin(computation.workload, budget)
        threads = budget.threads_for(manifest.layout.task_bytes(computation.workload))
        workers: Workers = self.cluster or Threads(max(threads, 1))
        run = Run(manifest, workers, self.on_event)
        try:
            if self.cluster:
                check_visible(self.cluster, self.paths, self.workspace.home, run.folder)
            product = produce(run, computation, self.recipe)
        except InputError:
            if earlier is None:
                self.workspace.remove()
            raise
        attempt = self.destination.clear(run.folder, list(map(str, product.template.variables)))
        bounds = write(
            run, self.destination, attempt, product.sources, product.arrays, product.n_rows
        )
        record = self._record(computation, run, resumed=earlier is not None) | product.facts
        product.template.attrs[RECORD] = json.dumps(record)
        chunk_rows = run.layout.chunk_rows
        files = build_metadata(product.template, product.n_rows, chunk_rows, bounds)
        self.destination.publish(files, attempt)
        return record

    def _begin(self, load: Workload, budget: Budget) -> Manifest:
        layout = choose_layout(load, budget, self.settings)
        self.workspace.remove()
        if self.settings.where is None:  # a filter may leave any share of the rows
            check_disk(self.workspace.folder, self.destination.folder, load, layout)
        try:
            return self.workspace.begin(self.recipe, layout)
        except OSError as error:
            raise InputError(
                f"{self.workspace.folder} cannot be written: {error.strerror or error}. "
                "Check the place and your permissions, or give --work-dir."
            ) from None

    def _record(self, computation: Computation, run: Run, resumed: bool) -> dict[str, Any]:
        record = dict(self.recipe)
        for key, inputs in (("inputs", computation.cloud), ("at", computation.centres)):
            pairs = zip(record[key], inputs.sources, strict=False)
            record[key] = [entry | {"rows": source.n_rows} for entry, source in pairs]
        now = time.time()
        return record | {
            "stages": run.seconds,
            "retries": run.retries + retries_so_far() - self.retries_before,
            "resumed": resumed,
            "started": _timestamp(self.started),
            "finished": _timestamp(now),
            "seconds": round(now - self.started, 3),
            "versions": {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
        }


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
