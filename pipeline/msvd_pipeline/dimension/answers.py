"""Divide the labels of an input so that each fits in memory, and estimate each one's dimension."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from msvd.errors import InputError
from msvd.interface import Arrays, held_in_metric, open_cloud, probe_points, read_whole
from msvd_pipeline.config import Settings
from msvd_pipeline.dimension.labelled import LabelledInput
from msvd_pipeline.dimension.streamed import StreamedCloud
from msvd_pipeline.run.sizing.budget import find_budget
from msvd_pipeline.run.sizing.workload import open_for_measuring

MOST_LABELS = 10_000
_MOST_BATCH_BYTES = 16 << 20
# The widest balls of a streamed cloud may hold this share of the points that it can carry. That
# bounds the passes over the input.
_WIDEST_SHARE = 1 / 16


def find_dimensions(settings: Settings, by: str | None) -> dict[Any, dict[str, Any]]:
    """Return the answer for each value of the column `by`, in order; or one, for the label None."""
    load = open_for_measuring(settings)
    budget = find_budget(settings, load, None)
    threads = max(budget.threads_for(4 * load.solver_bytes), 1)
    room = budget.threads * budget.task_bytes
    batch_rows = max(min(room // 32, _MOST_BATCH_BYTES) // load.row_bytes, 1)
    # Reading and solving take the rest.
    capacity = max(room * 3 // 4 - threads * load.solver_bytes, room // 4) // load.index_bytes
    source = LabelledInput(load.cloud, by, batch_rows, settings.metric)
    answers: dict[Any, dict[str, Any]] = {
        label: {"points": size, "axes": len(source.axes), "units": load.cloud.units} | _plain(whole)
        for label, size, whole in _estimate_each(source, capacity, threads)
    }
    load.check_usable(sum(answer["points"] for answer in answers.values()), settings.where)
    return dict(sorted(answers.items(), key=lambda item: (item[0] is None, item[0])))


def _estimate_each(
    source: LabelledInput, capacity: int, threads: int
) -> Iterator[tuple[Any, int, Arrays]]:
    sizes, held = _count(source, capacity)
    waiting = [label for label, _ in sizes.most_common()]
    while waiting and sizes[waiting[-1]] <= capacity:
        group = [waiting.pop()]
        room = capacity - sizes[group[0]]
        while waiting and (room := room - sizes[waiting[-1]]) >= 0:
            group.append(waiting.pop())
        held = held or _load(source, set(group))
        for label in group:
            points = held_in_metric(np.concatenate(held.pop(label)), source.metric)
            whole = read_whole(open_cloud(points, threads), probe_points(points), "float64")[0]
            yield label, len(points), whole
    for label in waiting:
        logging.getLogger("msvd").info(
            f"{sizes[label]:,} points do not fit in memory, so the input is read several times."
        )
        cloud = StreamedCloud(partial(source.points_of, label), capacity, threads)
        widest = int(cloud.carried * _WIDEST_SHARE)
        yield label, cloud.n_points, read_whole(cloud, cloud.probes, "float64", widest)[0]


def _count(source: LabelledInput, capacity: int) -> tuple[Counter[Any], dict[Any, Any]]:
    """The number of points of each label and, if they fit together, the points."""
    sizes: Counter[Any] = Counter()
    held, total = defaultdict(list), 0
    for label, points in source:
        sizes[label] += len(points)
        held[label].append(points)
        if (total := total + len(points)) > capacity:
            held.clear()
        if len(sizes) > MOST_LABELS:
            raise InputError(
                f"The column {source.by!r} has more than {MOST_LABELS:,} different values. "
                "Give --by a column of labels."
            )
    return sizes, held


def _load(source: LabelledInput, labels: set[Any]) -> dict[Any, Any]:
    held = defaultdict(list)
    for label, points in source:
        if label in labels:
            held[label].append(points)
    return held


def _plain(whole: Arrays) -> dict[str, Any]:
    return {name.removeprefix("cloud_"): values.tolist() for name, values in whole.items()}
