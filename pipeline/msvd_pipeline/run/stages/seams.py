"""The stages of a seamless run that a run of one cloud lacks: many files in, many stores out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers import Inputs, Part
from msvd_pipeline.run.context import Output, Rows, Run, Slab, Work
from msvd_pipeline.run.models import check_input
from msvd_pipeline.run.mosaic import (
    BOX_AXES,
    Member,
    MemberBoxes,
    Mosaic,
    Piece,
    Unusable,
    frame_of,
)
from msvd_pipeline.run.region import ANY_HEIGHT, TooNarrow
from msvd_pipeline.run.stages import publish, read
from msvd_pipeline.run.stages.summarise import summary_of
from msvd_pipeline.run.stages.write import computed_variables
from msvd_pipeline.run.workspace import Attempt
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.locations import absolute, redact
from msvd_pipeline.storage.retries import retrying
from msvd_pipeline.store.destination import Destination
from msvd_pipeline.store.metadata import read_root
from msvd_pipeline.store.template import result_template
from msvd_pipeline.tiles.geometry import bounds, inside
from msvd_pipeline.tiles.records import Records, take
from msvd_pipeline.tiles.watching import needs_watching

# Where its reach is unknown, a file is taken to reach this share of its width.
_FIRST_REACH = 0.25
_STORES_PER_TASK = 8


def read_files(run: Run, work: Work) -> None:
    """Read each file that is needed, once: where a new one lies is known only when it is read."""
    mosaic = _mosaic(run)
    slabs = _read(run, work, "read", mosaic.stale, with_columns=True)
    changed = MemberBoxes({p.member: p.box for p in work.pieces if not p.member.record})
    reached = [
        member
        for member in _unread(mosaic.members, work)
        if changed.members and changed.near(member.seams["box"], member.seams["reach"])
    ]
    slabs += _read(run, work, "read-reached", reached, with_columns=True)
    work.groups = np.array([piece.first for piece in work.pieces])
    atlas = _atlas(mosaic, work)
    near = {m for p in work.pieces for m in atlas.near(p.box, _guess_reach(run, p))}
    around = _unread([member for member in mosaic.members if member in near], work)
    windows = _windows(run, work.pieces, around)
    halo = _read(run, work, "read-around", around, bool(run.load.attributes), windows)
    folder, tile_points = run.folder("read"), run.sizes.tile_points
    work.cloud = Rows("", folder, slabs + halo, tile_points)
    work.centres = Rows("-centres", folder, slabs, tile_points) if halo else work.cloud
    if work.cloud.n_valid < max(run.load.method.neighbors or [0]):
        _widen_unless_read(run, work, mosaic.members, np.inf)


def check_reach(run: Run, work: Work) -> None:
    atlas = _atlas(_mosaic(run), work)
    reaches = [work.reach[number] for number in range(len(_computed(work)))]
    near = {m for p, r in zip(work.pieces, reaches, strict=False) for m in atlas.near(p.box, r)}
    _widen_unless_read(run, work, list(near), max(reaches))


def label_files(run: Run, work: Work) -> None:
    values, templates = computed_variables(work), {}
    work.outputs = []
    for number, piece in enumerate(_computed(work)):
        inputs = _inputs(piece.member)
        form = str([inputs.columns, inputs.axes, inputs.crs, inputs.reprojection])
        if form not in templates:
            templates[form] = result_template(inputs, inputs, work.method, values)
        output = Output(str(number), piece.first, inputs.n_rows, piece.chunk_rows, templates[form])
        work.outputs.append(output)


def publish_files(run: Run, work: Work) -> None:
    """Leaves each file's new record with its member."""
    mosaic, pieces = _mosaic(run), _computed(work)
    atlas, shared, stores = _atlas(mosaic, work), publish.shared_record(run, work), []
    for number, (piece, output) in enumerate(zip(pieces, work.outputs, strict=True)):
        member, inputs = piece.member, _inputs(piece.member)
        reach = min(work.reach[number], np.finfo(float).max)  # JSON has no infinity
        seams = {"box": piece.box.tolist(), "reach": reach, "frame": frame_of(inputs)}
        seams["extent"] = _extent(work.written[number].bounds)
        seams["neighbors"] = atlas.digest(piece.box, reach)
        entry = member.recipe["inputs"][0] | {"rows": inputs.n_rows}
        record = member.recipe | shared | {"inputs": [entry], "seams": seams, "whole": {}}
        record |= publish.count_rows(inputs.n_rows, piece.n_valid, piece.n_non_finite)
        record |= publish.describe(output)
        output = output._replace(template=output.template.assign_attrs(origin=inputs.origin))
        store = publish.NewStore.of(run, output, work.written[number], record)
        stores.append((absolute(str(member.settings.output)), store))
    size = min(-(-len(stores) // _STORES_PER_TASK), _STORES_PER_TASK)
    batches = [stores[i : i + size] for i in range(0, len(stores), size)]
    run.check_lock()
    task = partial(_publish, run.attempt._replace(recipe={}), mosaic.lock)
    results = run.tasks.apply("publish", task, batches)
    for piece, record in zip(pieces, (r for records in results for r in records), strict=True):
        piece.member.record = record


def _extent(chunk_boxes: np.ndarray) -> list[list[float]]:
    """The box in plan about all of a file's points, also those that a filter leaves out."""
    return [chunk_boxes[0, :, :2].min(axis=0).tolist(), chunk_boxes[1, :, :2].max(axis=0).tolist()]


def _mosaic(run: Run) -> Mosaic:
    assert run.mosaic is not None
    return run.mosaic


def _inputs(member: Member) -> Inputs:
    assert member.inputs is not None
    return member.inputs


def _computed(work: Work) -> list[Piece]:
    assert work.groups is not None
    return work.pieces[: len(work.groups)]


def _unread(members: Sequence[Member], work: Work) -> list[Member]:
    known = {piece.member for piece in work.pieces}
    return [member for member in members if member not in known]


def _atlas(mosaic: Mosaic, work: Work) -> MemberBoxes:
    recorded = {member: member.seams["box"] for member in mosaic.members if member.record}
    return MemberBoxes(recorded | {piece.member: piece.box for piece in work.pieces})


def _guess_reach(run: Run, piece: Piece) -> float:
    method, known = run.load.method, piece.member.seams.get("reach", 0)
    guess = _FIRST_REACH * np.ptp(piece.box[:, :2], axis=0).max() * needs_watching(method)
    guess = max(guess, run.load.height_reach)
    return float(max(known, guess, _mosaic(run).margin, 1.01 * max(method.radii or [0])))


def _windows(run: Run, computed: list[Piece], around: list[Member]) -> dict[Member, np.ndarray]:
    """Where the reach is known beforehand, a box about the points of each file that it takes in."""
    if needs_watching(run.load.method):
        return {}
    boxes, reach = {p.member: p.box for p in computed}, max(_guess_reach(run, p) for p in computed)
    atlas, windows = MemberBoxes(boxes), {}
    for member in around:
        # A little farther, or rounding could leave a file at the very edge with no neighbour.
        near = np.array([boxes[other] for other in atlas.near(member.seams["box"], 1.01 * reach)])
        windows[member] = np.array([near[:, 0].min(axis=0) - reach, near[:, 1].max(axis=0) + reach])
    return windows


def _widen_unless_read(run: Run, work: Work, needed: Sequence[Member], reach: float) -> None:
    if _unread(needed, work):
        raise TooNarrow(reach, max(_guess_reach(run, piece) for piece in _computed(work)))


def _read(
    run: Run,
    work: Work,
    stage: str,
    members: list[Member],
    with_columns: bool,
    windows: Mapping[Member, np.ndarray] | None = None,
) -> list[Slab]:
    """Read files into the next serials, and add them to `work.pieces`.

    Points outside their file's window are counted, but not kept.
    """
    if not members:
        return []
    _mosaic(run).open(members)
    places = list(_allocate(run, work.pieces, members))
    rows, tasks, of_part = run.sizes.part_rows, [], {}
    # Files share a slab only if they have the same columns.
    for _, alike in groupby(zip(members, places, strict=True), lambda m: _inputs(m[0]).columns):
        parts = []
        for member, (first, _) in alike:
            for part in _inputs(member).parts(rows):
                parts.append(replace(part, start=first + part.start))
                of_part[first + part.start] = (windows or {}).get(member)
        tasks += [[(p, of_part[p.start]) for p in task] for task in read.in_tasks(parts, rows)]
    files, entries = [m.file for m in members], [m.recipe["inputs"][0] for m in members]
    fields = read.all_fields if with_columns else read.position_only
    reader = read.PartReader.of(run, files, run.sizes.tile_points, fields)
    read.forget_if_touched(run, stage, entries)
    results = run.tasks.map(stage, partial(_read_parts, reader), tasks, into=run.folder("read"))
    found: list[list[Any]] = [[] for _ in members]
    firsts = np.array([first for first, _ in places])
    for start, facts in (pair for _, pairs in results for pair in pairs):
        found[firsts.searchsorted(start, "right") - 1].append(facts)
    errors = read.touched_since(entries, files)
    for member, place, facts in zip(members, places, found, strict=True):
        try:
            work.pieces.append(_piece(run, member, place, facts))
        except InputError as error:
            errors.setdefault(member.file, error)
    if errors:
        raise Unusable(errors)
    return read.slabs_of(slabs for slabs, _ in results)


def _allocate(run: Run, earlier: list[Piece], members: list[Member]) -> Iterator[tuple[int, int]]:
    """Each file's first serial and the rows of its chunks. Small files alike share a block."""
    block, columns = run.sizes.block_rows, None
    free = earlier[-1].first + _inputs(earlier[-1].member).n_rows if earlier else 0
    for inputs in map(_inputs, members):
        chunk_rows = min(run.sizes.chunk_rows, inputs.n_rows)
        padded = inputs.n_rows + -inputs.n_rows % chunk_rows
        if inputs.columns != columns or free % block + padded > block:
            free += -free % block
        yield free, chunk_rows
        free, columns = free + padded, inputs.columns


def _read_parts(
    reader: read.PartReader, out: Folder, _: int, task: list[tuple[Part, np.ndarray | None]]
) -> Any:
    """Returns the slabs, and the start of each batch with its box and counts, or its error."""
    windows = {part.start: window for part, window in task}
    facts: list[tuple[int, Any]] = []

    def batches(part: Part) -> Iterator[Records]:
        try:
            for records in reader.batches(part):
                leading, valid = (
                    np.ascontiguousarray(records["position"][:, :BOX_AXES]),
                    records["valid"],
                )
                points = leading if valid.all() else leading[valid]
                counts = len(points), int(np.sum(~records["finite"]))
                facts.append((part.start, (bounds(points).tolist(), *counts)))
                window = windows[part.start]
                yield (
                    records
                    if window is None
                    else take(records, np.flatnonzero(inside(leading, window)))
                )
        except InputError as error:
            facts.append((part.start, str(error)))

    def attempt() -> list[Slab]:
        facts.clear()
        return reader.write(out, [part for part, _ in task], batches)

    return retrying(attempt, "the input"), facts


def _piece(run: Run, member: Member, place: tuple[int, int], facts: list[Any]) -> Piece:
    for message in [each for each in facts if isinstance(each, str)]:
        raise InputError(message)
    boxes, n_valid, n_non_finite = (np.array(each) for each in zip(*facts, strict=True))
    if not n_valid.any():
        cause = f"passes the filter '{run.settings.where}'" if run.settings.where else "is finite"
        raise InputError(f"No point of {redact(member.file)} {cause}. Check that file.")
    box = np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])
    if run.load.height_reach:
        box[:, 2:] = ANY_HEIGHT
    if run.load.model:
        check_input(run.load.model, redact(member.file), _inputs(member))
    return Piece(member, *place, box, int(n_valid.sum()), int(n_non_finite.sum()))


def _publish(
    attempt: Attempt,
    lock: Callable[[str], AbstractContextManager],
    stores: list[tuple[str, publish.NewStore]],
) -> list[dict[str, Any]]:
    def publish_one(pair: tuple[str, publish.NewStore]) -> dict[str, Any]:
        location, store = pair
        output, destination = store.output, Destination(location)
        step = store.record["sizes"]["block_rows"] // output.chunk_rows
        chunks = range(0, -(-output.n_rows // output.chunk_rows), step)
        tallies = [f"{output.name}-{chunk}.tally" for chunk in chunks]
        summary = summary_of(attempt.store, tallies, store.record["scales"])
        store = store._replace(record=store.record | {"summary": summary})

        def check() -> None:
            held.check(afresh=True)
            attempt.check_kept()

        with lock(location) as held:
            root = read_root(destination.folder)
            # A worker may have been lost after it had published this store.
            if root is None or root.record != store.record:
                store.put_in_place(destination, _in_turn, check)
        return store.record

    return list(side_by_side(publish_one, stores, attempt.store.local_path is None))


def _in_turn(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return list(map(function, items))
