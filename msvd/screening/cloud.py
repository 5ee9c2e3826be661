"""The Cloud protocol in many axes: screen all points in float32, then settle a few in float64."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Arrays, Cloud, Floats, Nearest, compact
from msvd.kernels.parallel import each, empty_vectors, one_blas_thread, spans
from msvd.kernels.ranking import shell_counts
from msvd.kernels.tree import Integers
from msvd.kernels.workers import BallSettings
from msvd.method import KERNEL_POWERS, Method
from msvd.outputs import allocate_results, finish_results
from msvd.points import UnitRows, widened
from msvd.screening.candidates import (
    FAILED,
    Candidates,
    IdLists,
    candidate_bytes,
    least_room,
    start_lists,
)
from msvd.screening.cells import nearest_cell, nearest_means
from msvd.screening.choice import SearchCosts
from msvd.screening.rankings import Ranking, Rankings
from msvd.screening.settling import CandidateWorker
from msvd.screening.sources import NO_COPIES, CellSource, Held

_ROOM_FOR_RADII = 2048
# A list that fails is made again, exactly and with so many times the room.
_MORE_ROOM = 8
# An estimate seldom asks for more neighbours than this.
_ESTIMATE_COUNT = 512
# To rank a point takes as long as to screen about so many.
_WORTH_RANKING = 16

#: Measures the balls about some rows, given their candidates and the size of each one's list.
Measure = Callable[[Held, Integers, Integers], None]


@dataclass(frozen=True)
class ScreenedCloud:
    """The cloud of a `source`. `tree` gives the same cloud, for what a tree answers better.

    That includes balls with too many candidates: very large ones, and those among points that
    float32 cannot tell apart. With `visits`, a search is approximate: it visits only so many cells.
    """

    source: CellSource
    tree: Callable[[], Cloud]
    n_points: int
    n_axes: int
    threads: int
    #: Without them, every question is screened.
    costs: SearchCosts | None = None
    visits: int = 0
    rankings: Rankings | None = None

    def screens(self, k: int, radius: float, n_centres: int, visited: int = 0) -> bool:
        """Whether to screen for balls of `k` points, or else of a `radius`."""
        if not n_centres or self.costs is None:
            return n_centres > 0
        return self.costs.favour_screening(k, radius, n_centres, visited or self.n_points)

    def spectra(self, centres: Floats, method: Method) -> Arrays:
        """Return the variables that are indexed by point and scale, one row per centre."""
        k, radius = largest_ball(method)
        if not self.screens(k, radius, len(centres)):
            return self.tree().spectra(centres, method)
        out = allocate_results(len(centres), self.n_axes, method)
        balls = _balls(method.scales, bool(k))._replace(
            power=KERNEL_POWERS[method.kernel], about_mean=method.center == "mean"
        )

        def measure(held: Held, sizes: Integers, rows: Integers) -> None:
            worker = CandidateWorker(held, sizes, centres, rows, balls)
            worker.each_span(CandidateWorker.spectra, out)

        with one_blas_thread():
            unknown = self._measure_known(centres, k, radius, measure)
            left = self._screen(centres, unknown, k, radius, measure)
        if len(left):
            for name, values in self.tree().spectra(centres[left], method).items():
                getattr(out, name)[left] = values
        return finish_results(out, centres, method)

    def nearest(self, centres: Floats, k: int) -> Nearest:
        """Return the `k` nearest points of each centre. Copies may share an index.

        Where the source is an array of float64, the indices are its rows.
        """
        if not self.screens(k, 0, len(centres)):
            return self.tree().nearest(centres, k)
        ids, distances, left = self._rank(centres, k)
        held = self.source.hold(ids.ravel())
        found = Nearest(cast(Floats, held.points), held.places.reshape(ids.shape), distances)
        if isinstance(held.points, UnitRows) or held.points.dtype != np.float64:
            found = compact(found)
            found = found._replace(points=np.asarray(found.points, np.float64))
        if not len(left):
            return found
        more = self.tree().nearest(centres[left], k)
        if not np.may_share_memory(more.points, found.points):
            found, more = compact(found), compact(more)
            more.indices[...] += len(found.points)
            found = found._replace(points=np.concatenate([found.points, more.points]))
        found.indices[left], distances[left] = more.indices, more.distances
        return found

    def distances(self, centres: Floats, k: int) -> Floats:
        """Return the distances from each centre to its `k` nearest points."""
        if not self.screens(k, 0, len(centres)):
            return self.tree().distances(centres, k)
        _, distances, left = self._rank(centres, k)
        if len(left):
            distances[left] = self.tree().distances(centres[left], k)
        return distances

    def _rank(self, centres: Floats, k: int) -> tuple[Integers, Floats, Integers]:
        """The ids and distances of the k nearest points, and the rows that are left open."""
        if self.rankings is None:
            return self._rank_anew(centres, k)
        ids, distances = np.zeros((len(centres), k), np.int64), np.empty((len(centres), k))
        unknown = np.ones(len(centres), bool)
        for known, own, rows in self.rankings.find(centres):
            if k <= known.ids.shape[1]:
                ids[rows], distances[rows] = known.ids[own, :k], known.distances[own, :k]
                unknown[rows] = False
        if not len(rows := np.flatnonzero(unknown)):
            return ids, distances, rows
        asked = centres if len(rows) == len(centres) else centres[rows]
        count = min(self.rankings.count_for(len(rows), k), self.n_points)
        more, farther, left = self._rank_anew(asked, max(count, k))
        ids[rows], distances[rows] = more[:, :k], farther[:, :k]
        if count:
            ranking = Ranking(asked, more, farther)
            done = np.delete(np.arange(len(rows)), left) if len(left) else slice(None)
            self.rankings.keep(Ranking._make(part[done] for part in ranking))
        return ids, distances, rows[left]

    def _rank_anew(self, centres: Floats, k: int) -> tuple[Integers, Floats, Integers]:
        wanted = min(k, self.source.n_distinct)
        ids, distances = np.zeros((len(centres), k), np.int64), np.empty((len(centres), k))
        balls = _balls(shell_counts(wanted), by_count=True)

        def measure(held: Held, sizes: Integers, rows: Integers) -> None:
            own = np.arange(len(rows))
            places, found = np.empty((len(rows), wanted), np.int64), np.empty((len(rows), wanted))
            merged = held._replace(copies=NO_COPIES)
            worker = CandidateWorker(merged, sizes, centres[rows], own, balls)
            worker.each_span(CandidateWorker.nearest, (places, found))
            if len(held.copies):
                reached = np.minimum(np.cumsum(held.copies[places], axis=1), k)
                taken = np.diff(reached, axis=1, prepend=0).ravel()
                places = np.repeat(places, taken).reshape(-1, k)
                found = np.repeat(found, taken).reshape(-1, k)
            ids[rows], distances[rows] = held.ids_of(places), found

        return ids, distances, self._screen(centres, np.arange(len(centres)), k, 0, measure)

    def _measure_known(self, centres: Floats, k: int, radius: float, measure: Measure) -> Integers:
        """Measure the balls that the rankings hold whole, and return the rows of the others."""
        unknown = np.ones(len(centres), bool)
        for known, own, rows in self.rankings.find(centres) if self.rankings else ():
            complete, lists = known.balls(own, k, radius)
            fitting = np.flatnonzero(lists.sizes <= self.source.most_held)
            step = self.source.batch_rows(len(fitting), self._bytes(lists.ids.shape[1]))
            work = partial(self._measure, lists, rows[complete], measure)
            each(work, [fitting[slice(*span)] for span in spans(len(fitting), step)], self.threads)
            unknown[rows[complete[fitting]]] = False
        return np.flatnonzero(unknown)

    def _screen(
        self, centres: Floats, rows: Integers, k: int, radius: float, measure: Measure
    ) -> Integers:
        """Measure those of some rows that screening can, and return the others."""
        k = min(k, self.source.n_distinct)
        room = least_room(k) if k else _ROOM_FOR_RADII
        if self.visits and self.source.batch_rows(len(rows), self._bytes(room)) < len(rows):
            # Centres of one cell visit much the same cells, so they should share a pass.
            cells = nearest_cell(centres, rows, self.source.means, self.threads)
            rows = rows[np.argsort(cells, kind="stable")]
        for visits, size in [(self.visits, room), (0, _MORE_ROOM * room)]:
            size = min(size, least_room(self.source.n_distinct))
            step = self.source.batch_rows(len(rows), self._bytes(size))
            start = partial(start_lists, sample=self.source.sample, k=k, radius=radius)
            failed = np.zeros(len(centres), bool)
            work = partial(self._pass, centres, partial(start, room=size), visits, measure, failed)
            each(work, [rows[slice(*span)] for span in spans(len(rows), step)], self.threads)
            rows = np.flatnonzero(failed)
        return rows

    def _bytes(self, room: int) -> int:
        """Of one centre's lists of points and of cells."""
        rooms = [room, least_room(self.visits)] if self.visits else [room]
        return sum(candidate_bytes(each, self.n_axes) for each in rooms)

    def _pass(
        self,
        centres: Floats,
        start: Callable[[Floats], Candidates],
        visits: int,
        measure: Measure,
        failed: NDArray[np.bool_],
        rows: Integers,
    ) -> None:
        """Read the cells once for some rows, and measure those whose lists are complete."""
        lists, everyone = start(widened(centres, rows)), np.arange(len(rows))
        if visits:
            near = nearest_means(widened(centres, rows), self.source.means, visits)
            lists.sizes[near.sizes == FAILED] = FAILED
            cells, visitors = _by_cell(near.found)
            for cell, some in zip(self.source.read(cells), visitors, strict=True):
                lists.add(*cell, some)
        else:
            for cell in self.source.read(None):
                lists.add(*cell, everyone)
        lists.finish()
        failed[rows] = (lists.sizes == FAILED) | (lists.sizes > self.source.most_held)
        self._measure(lists.found, rows, measure, np.flatnonzero(~failed[rows]))

    def _measure(self, lists: IdLists, rows: Integers, measure: Measure, done: Integers) -> None:
        """Fetch the points of some lists, each of which belongs to one of `rows`, and measure."""
        # Lists that share their first point share many others too.
        done = done[np.argsort(np.where(lists.sizes > 0, lists.ids[:, 0], 0)[done], kind="stable")]
        for some in self._holdable(lists, done):
            measure(self.source.hold(lists.listed(some)), lists.sizes[some], rows[some])

    def _holdable(self, lists: IdLists, centres: Integers) -> Iterator[Integers]:
        """Cut the centres into runs whose candidates can be held together."""
        most, ends = self.source.most_held, np.cumsum(np.r_[0, lists.sizes[centres]])
        if most >= min(self.source.n_distinct, ends[-1]):
            yield from [centres] if len(centres) else []
            return
        previous, start = _previous_places(lists.listed(centres)), 0
        while start < len(centres):
            new = np.flatnonzero(previous[ends[start] :] < ends[start])
            limit = ends[start] + new[most] if len(new) > most else ends[-1]
            stop = int(np.searchsorted(ends, limit, "right")) - 1
            yield centres[start:stop]
            start = stop


def focused(cloud: Cloud, centres: Floats, method: Method) -> Cloud:
    """The same cloud, ready for these centres. If they are few, one search serves an estimate."""
    if not (method.estimate and isinstance(cloud, ScreenedCloud)):
        return cloud
    k = largest_ball(method)[0]
    if cloud.source.n_distinct < _WORTH_RANKING * (count := max(k, _ESTIMATE_COUNT)):
        return cloud
    # Each may take a sixth as much memory as the points that are held do in float32.
    rankings = cloud.rankings or Rankings(k, 4 * cloud.source.most_held * cloud.n_axes // 6)
    cloud = replace(cloud, rankings=rankings)
    if rankings.count_for(len(centres), count) and cloud.screens(count, 0, len(centres)):
        cloud.distances(centres[np.isfinite(centres).all(axis=1)], count)
    return cloud


def largest_ball(method: Method) -> tuple[int, float]:
    """Its count and its radius, of which one is 0."""
    return (method.neighbors[-1], 0.0) if method.neighbors else (0, method.scales[-1])


def _balls(scales: Any, by_count: bool) -> BallSettings:
    radii = empty_vectors(1, len(scales))
    radii[...] = np.reshape(scales, (-1, 1))
    return BallSettings(radii, np.array(scales if by_count else (), np.int64))


def _previous_places(ids: Integers) -> Integers:
    """Where each id was last listed before, or −1."""
    order, previous = np.argsort(ids, kind="stable"), np.full(len(ids), -1)
    again = np.flatnonzero(np.diff(ids[order]) == 0)
    previous[order[again + 1]] = order[again]
    return previous


def _by_cell(near: IdLists) -> tuple[Integers, list[Integers]]:
    """The cells that some centre has listed, and those centres for each."""
    everyone = np.arange(len(near.sizes))
    listed = near.listed(everyone)
    centres = np.repeat(everyone, near.sizes.clip(0))[np.argsort(listed, kind="stable")]
    counts = np.bincount(listed)
    cells = np.flatnonzero(counts)
    return cells, np.split(centres, np.cumsum(counts[cells]))[:-1]
