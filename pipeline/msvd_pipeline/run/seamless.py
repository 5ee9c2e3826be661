"""Bringing the results of a seamless job up to date, all in one run."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from msvd.errors import InputError
from msvd_pipeline.config import Settings
from msvd_pipeline.events import OnEvent
from msvd_pipeline.run import driver
from msvd_pipeline.run.executors import open_executor
from msvd_pipeline.run.mosaic import Member, Mosaic, Unusable
from msvd_pipeline.run.recipe import RESULT, recipe_of
from msvd_pipeline.run.resuming import Situation
from msvd_pipeline.run.sizing.workload import Workload
from msvd_pipeline.run.workspace import Workspace
from msvd_pipeline.store.destination import Destination

if TYPE_CHECKING:
    from distributed import Client

# A tile is computed with the eight around it, for which the sixteen around those are read.
_READ_FOR_EACH = 25


@dataclass(frozen=True)
class _MosaicWorkload(Workload):
    """One file stands for the form of all. How many are read shows only on the way."""

    @property
    def n_rows(self) -> int:
        return self.n_centres


def update_seamless(
    members: list[Member],
    settings: Settings,
    connect: Callable[[], Client | None],
    on_event: OnEvent,
    locks: tuple[Callable[[], None], Callable[[str], AbstractContextManager]],
) -> dict[str, InputError]:
    """Give each member the record of a result that is up to date, or return its error.

    `settings.output` is a name for the job as a whole. `connect` gives its Dask client, if any.
    `locks` check the job's lock, and take that of one output.
    """
    failures: dict[str, InputError] = {}
    destination = Destination(str(settings.output))
    workspace = Workspace(destination, settings.work_dir)
    while True:
        # A file that cannot be read is not part of the cloud, as for a first run.
        mosaic = Mosaic.of([member for member in members if member.file not in failures], locks[1])
        if not mosaic.stale:
            workspace.clear()
            return failures
        try:
            with open_executor(connect()) as executor:
                mosaic = replace(mosaic, executor=executor)
                mosaic.open(mosaic.stale)
                found = _situation(mosaic, settings, destination, workspace)
                driver.carry_out(found, executor, on_event, locks[0])
            return failures
        except Unusable as unusable:
            failures |= unusable.errors


def _situation(
    mosaic: Mosaic, settings: Settings, destination: Destination, workspace: Workspace
) -> Situation:
    opened = [member.inputs for member in mosaic.stale if member.inputs]
    unchanged = sum(m.record["n_rows"] for m in mosaic.members if m.record and not m.inputs)
    stale = sum(inputs.n_rows for inputs in opened)
    n_rows = min(stale + unchanged, _READ_FOR_EACH * stale)
    model = max(opened, key=lambda inputs: (len(inputs.columns), inputs.n_rows))
    method = settings.method()
    method.check_cloud(stale + unchanged, len(model.axes))
    method = replace(method, viewpoint=model.locate(method.viewpoint))
    load = _MosaicWorkload(model, model, n_rows, method).with_model(settings)
    kind = replace(RESULT, open=lambda *_: load)
    entries = [member.recipe["inputs"][0] for member in mosaic.members]
    recipe = recipe_of(kind, kind.deciding(settings), entries, [])
    settings = settings.replace(input=[member.file for member in mosaic.members])
    return Situation(
        settings, kind, destination, workspace, recipe, {}, "absent", None, time.time(), 0, mosaic
    )
