"""Finding out whether there is anything to do, and then beginning an attempt or resuming one."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from msvd.errors import InputError
from msvd_pipeline.config import Settings
from msvd_pipeline.events import Notice, OnEvent
from msvd_pipeline.run import recipe as recipes
from msvd_pipeline.run.context import Damage, Run
from msvd_pipeline.run.executors import ClusterExecutor, Executor, ThreadExecutor, gather
from msvd_pipeline.run.mosaic import Mosaic, Unusable
from msvd_pipeline.run.recipe import RESULT, Kind, Recipe
from msvd_pipeline.run.region import TooNarrow
from msvd_pipeline.run.sizing.budget import Budget, find_budget
from msvd_pipeline.run.sizing.disk import check_disk
from msvd_pipeline.run.sizing.sizes import Sizes, choose_sizes, refit
from msvd_pipeline.run.sizing.workload import Workload
from msvd_pipeline.run.tasks import Tasks
from msvd_pipeline.run.visibility import check_inputs_visible, check_work_visible
from msvd_pipeline.run.workspace import Attempt, Workspace
from msvd_pipeline.store.checking import Expected
from msvd_pipeline.store.destination import Destination
from msvd_pipeline.store.metadata import OWN_GROUP

#: No output yet; one that is up to date; one of other input or settings; one that another release
#: made and that this one would make differently; and one with damaged chunks, if asked to look.
Status = Literal["absent", "current", "changed", "outdated", "damaged"]

_CHUNKS_PER_TASK = 64


@dataclass(frozen=True)
class Situation:
    """How an output stands to the settings. `record` is the stored one, and empty without any."""

    settings: Settings
    kind: Kind
    destination: Destination
    workspace: Workspace
    recipe: Recipe
    record: dict[str, Any]
    status: Status
    damage: Damage | None
    started: float
    #: How far around `bounds`, or around the files of a `mosaic`, to read; 0 for a first guess.
    margin: float = 0
    mosaic: Mosaic | None = None

    @property
    def is_refused(self) -> bool:
        return self.status == "changed" and not self.settings.overwrite

    def check_allowed(self) -> None:
        """Refuse to replace a result without leave, or where it cannot be deleted."""
        if self.is_refused:
            raise InputError(
                f"{self.destination.folder} was made from other input or settings: "
                f"{recipes.changes(self.record, self.recipe)}. "
                "Give --overwrite to replace it, or choose another output."
            )
        if self.status not in ("absent", "current"):
            self.destination.check_replaceable()

    @property
    def resumable(self) -> bool:
        earlier = self.workspace.unfinished()
        return earlier is not None and not _mismatch(earlier.recipe, self.recipe, ThreadExecutor(1))

    def as_left(self) -> Situation:
        """With the margin that an unfinished attempt had come to."""
        earlier = self.workspace.unfinished() if self.settings.bounds or self.mosaic else None
        is_same = earlier and not recipes.changes(earlier.recipe, self.recipe)
        return replace(self, margin=earlier.recipe["margin"]) if earlier and is_same else self

    def clean_up(self) -> None:
        """Delete what unfinished runs have left. A finished result stays."""
        self.destination.abandon()
        self.destination.clear_mark()
        self.workspace.clear()


def inspect(settings: Settings, kind: Kind = RESULT, executor: Executor | None = None) -> Situation:
    """Compare the output with the inputs and settings."""
    started, executor = time.time(), executor or ThreadExecutor(1)
    destination = Destination(str(settings.output))
    settings = recipes.pin_inputs(settings)
    workspace = Workspace(destination, settings.work_dir)
    destination.check_apart_from(_files(settings), workspace.data)
    destination.restore_previous()
    root = destination.finished(kind.name)
    recipe, record = recipes.make_recipe(kind, settings, executor), root.record if root else {}
    status: Status = "absent"
    damage = None
    if root is not None:
        recipes.add_contents(recipe, executor, known=record)
        status = "outdated" if recipes.is_outdated(record, recipe) else "current"
        status = "changed" if recipes.changes(record, recipe) else status
    if root is not None and status == "current" and settings.repair:
        damage = _find_damage(destination, Expected.load(destination.folder, root), executor)
        status = "damaged" if damage.keys else status
    return Situation(
        settings, kind, destination, workspace, recipe, record, status, damage, started
    )


def may_need_work(settings: Settings) -> bool:
    """False if a run would only confirm the output, or refuse to replace it."""
    found = inspect(settings.replace(repair=False))
    return not found.is_refused and (found.status != "current" or settings.repair)


def begin(
    found: Situation, executor: Executor, on_event: OnEvent, check_lock: Callable[[], None]
) -> Run:
    """Refuse what cannot be done, and otherwise make all ready for the first stage."""
    settings = found.settings
    _check_replacing(found, on_event)
    cluster = executor.client if isinstance(executor, ClusterExecutor) else None
    if cluster:
        check_inputs_visible(cluster, _files(settings))
    load = found.kind.open(settings, found.margin, cluster)
    budget = find_budget(settings, load, cluster)
    damage, sizes = _mendable(found, load, budget)
    only = damage.keys if damage else found.mosaic.signature if found.mosaic else []
    recipe = found.recipe | {"only": only, "margin": found.margin}
    earlier = _resumable(found, recipe, load, budget, executor, on_event)
    sizes = earlier.sizes if earlier else sizes or choose_sizes(load, budget, settings)
    check_lock()
    found.workspace.clear(but=earlier)
    if not earlier and not (settings.where or settings.bounds):  # those may leave any share
        rows_first = not (damage or found.mosaic) and sizes.writes_rows_first(load, settings.order)
        needs = sizes.work_bytes(load, rows_first), load.output_bytes
        check_disk(found.workspace.data, found.destination.folder, *needs)
    opened = {source.location for each in (load.cloud, load.centres) for source in each.sources}
    recipes.add_contents(recipe, executor, only=opened if load.region else None)
    attempt = earlier or _new_attempt(found.workspace, recipe, sizes)
    if not cluster:
        executor = ThreadExecutor(max(budget.threads_for(sizes.task_bytes(load)), 1))
    run = Run(
        settings=settings,
        recipe=found.recipe,
        load=load,
        sizes=sizes,
        tasks=Tasks(attempt.data, executor, on_event),
        attempt=attempt,
        destination=found.destination,
        on_event=on_event,
        check_lock=check_lock,
        started=found.started,
        resumed=earlier is not None,
        damaged=damage,
        mosaic=found.mosaic and replace(found.mosaic, margin=found.margin),
    )
    if cluster:
        with _discarding_if_refused(run):
            check_work_visible(cluster, attempt)
    if load.cloud.reprojection:
        on_event(Notice(load.cloud.reprojection))
    if settings.tile_points and settings.tile_points < sizes.tile_points:
        reason = "smaller ones would be too many to keep track of in this memory"
        on_event(Notice(f"Tiles hold {sizes.tile_points:,} points, as {reason}."))
    return run


@contextmanager
def keeping_useful_work(run: Run) -> Iterator[None]:
    """Working data outlast the block only if the same command could get further with them."""
    with _discarding_if_refused(run):
        yield
    run.tasks.delete_known_files()
    run.attempt.remove()


@contextmanager
def _discarding_if_refused(run: Run) -> Iterator[None]:
    try:
        yield
    except TooNarrow, Unusable:
        run.attempt.remove()
        raise
    except InputError:
        if not run.resumed:
            run.attempt.remove()
        raise


def _files(settings: Settings) -> list[str]:
    return recipes.paths(settings.input) + recipes.paths(settings.at)


def _check_replacing(found: Situation, on_event: OnEvent) -> None:
    output = found.destination.folder
    found.check_allowed()
    if found.status == "outdated":
        on_event(Notice(f"Computing {output} again, as this release gives other values for it."))
    if found.damage:
        on_event(Notice(f"{len(found.damage.keys):,} chunks of {output} are missing or damaged."))


def _find_damage(destination: Destination, expected: Expected, executor: Executor) -> Damage:
    keys = expected.all_keys()
    batches = [keys[i : i + _CHUNKS_PER_TASK] for i in range(0, len(keys), _CHUNKS_PER_TASK)]
    found = gather(executor, "verify", partial(expected.problems, destination.folder), batches)
    return Damage([key for problems in found for key in problems], expected)


def _mendable(
    found: Situation, load: Workload, budget: Budget
) -> tuple[Damage | None, Sizes | None]:
    """The damage and the result's own sizes, if its chunks can be made again one by one."""
    damage = found.damage
    if found.kind is not RESULT or damage is None or damage.expected.checksums is None:
        return None, None
    sizes = refit(Sizes(**found.record["sizes"]), load, budget)
    of_all_rows = any(key.startswith(f"{OWN_GROUP}/") for key in damage.keys)
    return (None, None) if sizes is None or of_all_rows else (damage, sizes)


def _resumable(
    found: Situation,
    recipe: Recipe,
    load: Workload,
    budget: Budget,
    executor: Executor,
    on_event: OnEvent,
) -> Attempt | None:
    if (earlier := found.workspace.unfinished()) is None:
        return None
    asked, sizes = found.settings.tile_points, refit(earlier.sizes, load, budget)
    reason = _mismatch(earlier.recipe, recipe, executor)
    if not reason and sizes is None:
        reason = "its tasks need more memory than there is now"
    elif not reason and asked and not found.damage:
        fits = earlier.sizes.tile_points <= choose_sizes(load, budget, found.settings).tile_points
        reason = "" if fits else "its tiles are larger than tile_points"
    if reason or sizes is None:
        on_event(Notice(f"Discarding an unfinished run: {reason}."))
        return None
    on_event(Notice("Resuming an unfinished run."))
    return earlier._replace(sizes=sizes)


def _mismatch(earlier: Recipe, recipe: Recipe, executor: Executor) -> str:
    """Why an earlier attempt's work is of no use for this recipe, or "" if it is."""
    if (earlier["kind"], earlier["only"]) != (recipe["kind"], recipe.get("only", [])):
        return "it was to make something else"
    if earlier["margin"] != recipe.get("margin", earlier["margin"]):
        return "it read too little"
    recipes.add_contents(recipe, executor, known=earlier)
    outdated = "it was another release's" if recipes.is_outdated(earlier, recipe) else ""
    return recipes.changes(earlier, recipe) or outdated


def _new_attempt(workspace: Workspace, recipe: Recipe, sizes: Sizes) -> Attempt:
    try:
        return workspace.begin(recipe, sizes)
    except OSError as error:
        raise InputError(
            f"{workspace.data} cannot be written: {error.strerror or error}. "
            "Check the place and your permissions, or give --work-dir."
        ) from None
