"""Each kind of run as a list of stages, and the steps that bring an output up to date.

To add a stage, write a function `(run, work)` in `stages/`, give `Work` a field for what it leaves,
and put it in a list here.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from msvd.errors import MsvdWarning
from msvd.interface import rehearsed
from msvd_pipeline.config import Settings
from msvd_pipeline.events import Notice, OnEvent, ignore
from msvd_pipeline.run import resuming
from msvd_pipeline.run.context import Run, Work
from msvd_pipeline.run.executors import Executor, ThreadExecutor, open_executor
from msvd_pipeline.run.recipe import CLOUD, RESULT, Kind
from msvd_pipeline.run.region import TooNarrow
from msvd_pipeline.run.resuming import Situation
from msvd_pipeline.run.stages import (
    bounds,
    classify,
    compute,
    link,
    publish,
    read,
    sample,
    screening,
    seams,
    sort,
    summarise,
    write,
)
from msvd_pipeline.tiles.workfiles import DamagedWork

if TYPE_CHECKING:
    from distributed import Client

Stage = Callable[[Run, Work], None]

_READING: list[Stage] = [
    screening.foretell_long_search,
    read.read_cloud,
    read.read_centres,
    bounds.select_inside,
    read.check_cloud,
    sample.draw_sample,
]
_TILING: list[Stage] = [
    sort.build_tiles,
    screening.pack_tiles,
    compute.choose_radii,
    screening.calibrate,
    classify.prepare_model,
]
SPECTRA: list[Stage] = [
    *_READING,
    write.write_rows,
    *_TILING,
    compute.foretell_wide_balls,
    compute.measure_pools,
    link.link_parts,
    compute.compute,
    bounds.check_reach,
    summarise.estimate_cloud,
    summarise.summarise,
    compute.reorder,
    sort.gather_rows,
    write.label_result,
    write.write,
    publish.publish,
]
#: Computes only the rows of a result's damaged chunks.
REPAIR: list[Stage] = [
    *_READING,
    *_TILING,
    link.link_parts,
    compute.compute,
    bounds.check_reach,
    summarise.estimate_cloud,
    compute.reorder,
    sort.gather_rows,
    write.label_result,
    write.write,
    publish.replace_damaged,
]
#: Gives each of many files the values that it has in their whole cloud.
SEAMLESS: list[Stage] = [
    seams.read_files,
    read.check_cloud,
    *_TILING,
    compute.foretell_wide_balls,
    compute.measure_pools,
    compute.compute,
    seams.check_reach,
    summarise.summarise,
    compute.reorder,
    sort.gather_rows,
    seams.label_files,
    write.write,
    seams.publish_files,
]
INGEST: list[Stage] = [
    read.read_for_storing,
    read.check_cloud,
    write.label_cloud,
    write.write,
    publish.publish,
]

# Each round goes back one stage, to what the damaged files were made from.
_MOST_ROUNDS = 16


@dataclass(frozen=True)
class Outcome:
    """One output: whether this run `computed` it, its run record, and files `written` from it."""

    output: str
    computed: bool
    record: dict[str, Any]
    written: list[str] = field(default_factory=list)


def update(
    settings: Settings,
    kind: Kind = RESULT,
    client: Client | None = None,
    on_event: OnEvent = ignore,
    check_lock: Callable[[], None] = lambda: None,
) -> Outcome:
    """Bring `settings.output` up to date, on the `client`'s workers or else on local threads.

    `check_lock` raises an error if the output is no longer this run's.
    """
    with open_executor(client) as executor:
        found = resuming.inspect(settings, kind, executor)
        output = str(found.destination.folder)
        if found.status == "current":
            found.clean_up()
            return Outcome(output, False, found.record)
        return Outcome(output, True, carry_out(found, executor, on_event, check_lock).record)


def carry_out(
    found: Situation, executor: Executor, on_event: OnEvent, check_lock: Callable[[], None]
) -> Work:
    """Run the stages that the situation calls for, again if they prove to have read too little."""
    found = found.as_left()
    while True:
        run = resuming.begin(found, executor, on_event, check_lock)
        try:
            with resuming.keeping_useful_work(run), _rehearsed(run, found.kind, executor):
                work = _run_stages(_stages_for(run, found.kind), run)
            break
        except TooNarrow as short:
            on_event(Notice(f"Balls reach unread points; reading {short.margin:.3g} around."))
            found = replace(found, margin=short.margin)
    for message in work.record.get("warnings", []):
        warnings.warn(message, MsvdWarning, stacklevel=4)
    return work


def _rehearsed(run: Run, kind: Kind, executor: Executor) -> AbstractContextManager[None]:
    """Other processes help to compile, unless the user has set a limit that they would break."""
    here = kind is not CLOUD and isinstance(executor, ThreadExecutor)
    cores = run.settings.workers if here and not run.settings.memory else 1
    return rehearsed(len(run.load.cloud.axes), run.load.method, cores)


def _stages_for(run: Run, kind: Kind) -> list[Stage]:
    if kind is CLOUD:
        return INGEST
    return SEAMLESS if run.mosaic else REPAIR if run.damaged else SPECTRA


def _run_stages(stages: list[Stage], run: Run) -> Work:
    """Finished tasks are passed over, so to start again is to redo only what was damaged."""
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        work = Work()
        try:
            for stage in stages:
                stage(run, work)
            break
        except DamagedWork as damage:
            if not rounds_left:
                raise
            run.on_event(Notice(f"Some {damage}; making them again."))
            run.tasks.forget_damaged(damage.folder)
    return work
