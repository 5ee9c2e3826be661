"""Group points into cells by k-means, so that an approximate search can visit only the nearest."""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.cloud import Floats
from msvd.kernels.jit import kernel
from msvd.kernels.parallel import each, spans
from msvd.kernels.tree import Integers
from msvd.points import Points, widened
from msvd.screening.candidates import Candidates, least_room, start_lists

_LEAST_CELL = 256
_ROUNDS, _SAMPLE_PER_CELL = 4, 32
_BATCH = 1024


def cell_points(n_points: int) -> int:
    """The usual size of a cell. It grows slowly, since each centre is compared with every mean."""
    return max(_LEAST_CELL, int(n_points**0.5) // 4)


def find_cells(
    points: Points, rows: Integers, size: int, threads: int = 1
) -> tuple[Integers, Integers, Floats]:
    """Return the `rows` in order of their cells, and each cell's number of rows and mean."""
    n_cells = max(len(rows) // size, 1)
    sample = np.random.default_rng(0).permutation(rows)[: n_cells * _SAMPLE_PER_CELL]
    means = widened(points, sample[:n_cells])
    for some in [sample] * _ROUNDS + [rows]:
        cells = nearest_cell(points, some, means, threads)
        counts, sums = np.bincount(cells, minlength=len(means)), np.zeros(means.shape)
        for batch in (slice(*span) for span in spans(len(some), _BATCH)):
            _add_shares(widened(points, some[batch]), cells[batch], counts, sums)
        means = sums[counts > 0]
    return rows[np.argsort(cells, kind="stable")], counts[counts > 0], means


def nearest_cell(points: Points, rows: Integers, means: Floats, threads: int) -> Integers:
    """The cell of each row: that of the nearest mean, as far as float32 can tell."""
    cells = np.zeros(len(rows), np.int64)

    def assign(span: tuple[int, int]) -> None:
        lists = nearest_means(widened(points, rows[slice(*span)]), means, 1)
        _least_keys(lists.keys, lists.ids, lists.sizes, cells[slice(*span)])

    each(assign, spans(len(rows) if len(means) > 1 else 0, _BATCH), threads)
    return cells


def nearest_means(centres: Floats, means: Floats, count: int) -> Candidates:
    """List about `count` cells for each centre."""
    lists = start_lists(centres, means, count, 0, least_room(count))
    lists.add(means, np.arange(len(means)), 0, np.arange(len(centres)))
    lists.finish()
    return lists


@kernel
def _least_keys(keys: Any, ids: Any, sizes: Any, out: Any) -> None:
    for row in range(len(out)):
        least = np.inf
        for i in range(sizes[row]):
            if keys[row, i] < least:
                least, out[row] = keys[row, i], ids[row, i]


@kernel
def _add_shares(points: Any, cells: Any, counts: Any, means: Any) -> None:
    """Each point is divided first, so that the sums cannot overflow."""
    for i in range(len(points)):
        point, mean, share = points[i], means[cells[i]], 1 / counts[cells[i]]
        for axis in range(len(point)):
            mean[axis] += share * point[axis]
