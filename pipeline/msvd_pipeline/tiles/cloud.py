"""The Cloud protocol over stored tiles: exact answers about any centres, in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from msvd.interface import Arrays, Index, Method, Nearest, compact
from msvd_pipeline.tiles.catalogue import Tiles
from msvd_pipeline.tiles.geometry import Reach, beyond, inside, project
from msvd_pipeline.tiles.streaming import Answers, CellStream
from msvd_pipeline.tiles.workfiles import Section, count_rows

_TRIAL_CENTRES = 16
# Halos for neighbour counts are this much wider than the typical ball.
_SPARE_HALO = 1.5
# Indexing this many points takes about as long as one centre does if they are streamed.
_POINTS_PER_CENTRE = 128


@dataclass(frozen=True)
class _Question[T]:
    """Something to ask about balls that hold `count` points, or else have a fixed `radius`."""

    ask: Callable[[Index, np.ndarray], T]
    stream: Callable[[CellStream, np.ndarray], Answers[T]]
    count: int
    radius: float
    radii_of: Callable[[T], np.ndarray]


@dataclass(frozen=True)
class _Focus:
    """Points held in memory, and boxes that cover all others."""

    index: Index
    rest: np.ndarray


class TiledCloud:
    """A cloud of which at most `capacity` points are in memory at a time.

    A question goes first to the points in focus. Where a ball reaches beyond them, the cells
    that it touches are loaded; where those are too many, they are streamed. Centres must be finite.
    """

    threads = 1

    def __init__(self, tiles: Tiles, capacity: int) -> None:
        self._tiles = tiles
        self._capacity = capacity
        self._focus: _Focus | None = None
        self.n_points = int(tiles.counts.sum())
        self.n_axes = len(tiles.axes)

    def focus(self, centres: np.ndarray, method: Method, tile: int | None = None) -> None:
        """Hold the centres' surroundings, if they fit. This changes the speed, never an answer.

        Where they are all the points of a `tile`, that is not read again, and one tree serves both.
        """
        radius = method.scales[-1]
        if method.neighbors:
            trial = np.ascontiguousarray(centres[:: max(1, len(centres) // _TRIAL_CENTRES)])
            radius = _SPARE_HALO * np.median(self._upper_bounds(trial, method.neighbors[-1]))
        # An estimate also asks about the balls of a centre's neighbours.
        balls = self._balls(centres, radius * (1.5 if method.estimate else 1))
        cells, rest = self._tiles.touched(balls)
        if not 0 < count_rows(cells) <= self._capacity:
            return
        if tile is None:
            index = self._index(cells, balls)
        else:
            own = self._tiles.cells(tile).sections[0].name
            halo = self._near([cell for cell in cells if cell.name != own], balls)
            index = Index(np.concatenate([centres, halo]), 1, first=centres)
        self._focus = _Focus(index, beyond(balls.window, rest))

    def spectra(self, centres: np.ndarray, method: Method) -> Arrays:
        centres = np.require(centres, np.float64, ("C", "W"))
        streamed = CellStream.by_count if method.neighbors else CellStream.by_radius
        question = _Question(
            ask=lambda index, some: index.spectra(some, method),
            stream=lambda stream, some: streamed(stream, some, method),
            count=method.neighbors[-1] if method.neighbors else 0,
            radius=method.scales[-1],
            radii_of=lambda answer: answer["radius"][:, -1],
        )
        return assemble(self._answers(centres, question), len(centres))

    def nearest(self, centres: np.ndarray, k: int) -> Nearest:
        centres = np.require(centres, np.float64, ("C", "W"))
        question = _Question(
            ask=lambda index, some: compact(index.nearest(some, k)),
            stream=lambda stream, some: stream.nearest(some, k),
            count=k,
            radius=0,
            radii_of=lambda answer: answer.distances[:, -1],
        )
        points, total = [], 0
        indices, distances = np.empty((len(centres), k), np.int64), np.empty((len(centres), k))
        for rows, found in self._answers(centres, question):
            indices[rows], distances[rows] = found.indices + total, found.distances
            points.append(found.points)
            total += len(found.points)
        return compact(Nearest(np.concatenate(points), indices, distances))

    def distances(self, centres: np.ndarray, k: int) -> np.ndarray:
        centres = np.require(centres, np.float64, ("C", "W"))
        question = _Question(
            ask=lambda index, some: {"distances": index.distances(some, k)},
            stream=lambda stream, some: stream.distances(some, k),
            count=k,
            radius=0,
            radii_of=lambda answer: answer["distances"][:, -1],
        )
        return assemble(self._answers(centres, question), len(centres))["distances"]

    def _answers[T](self, centres: np.ndarray, question: _Question[T]) -> Answers[T]:
        """Answers for some rows each. A later answer corrects an earlier one."""
        rows = np.arange(len(centres))
        radii: float | np.ndarray | None = None
        if self._focus is not None and self._focus.index.n_points >= question.count:
            answer = question.ask(self._focus.index, centres)
            radii = question.radii_of(answer) if question.count else question.radius
            yield rows, answer
            rows = rows[self._balls(centres, radii).touch_any(self._focus.rest)]
            if not len(rows):
                return
        asked = centres[rows]
        if not question.count:
            radii = question.radius
        elif radii is None:
            radii = self._upper_bounds(asked, question.count)
        else:
            radii = np.asarray(radii)[rows]
        for part, answer in self._from_cells(asked, self._balls(asked, radii), question):
            yield rows[part], answer

    def _from_cells[T](
        self, centres: np.ndarray, balls: Reach, question: _Question[T]
    ) -> Answers[T]:
        """Exact answers, given balls that are at least as wide as those asked about."""
        for rows, cells in self._batches(balls):
            if self._make_room(count_rows(cells)):
                yield rows, question.ask(self._index(cells, balls[rows]), centres[rows])
                continue
            stream = CellStream(self._tiles, cells, self._capacity // 2)
            for part, answer in question.stream(stream, centres[rows]):
                yield rows[part], answer

    def _batches(self, balls: Reach) -> Iterator[tuple[np.ndarray, list[Section]]]:
        """Rows with the cells that their balls touch, divided for as long as that helps."""
        waiting = [(np.arange(len(balls.centres)), self._tiles.touched(balls)[0])]
        while waiting:
            rows, cells = waiting.pop()
            if count_rows(cells) > self._capacity and len(rows) > 1:
                halves = [rows[half] for half in balls[rows].halves()]
                needs = [self._tiles.touched(balls[half])[0] for half in halves]
                shared_little = sum(map(count_rows, needs)) < 1.6 * count_rows(cells)
                if shared_little or self._fits_in_parts(balls[rows]):
                    waiting += zip(halves, needs, strict=True)
                    continue
            yield rows, cells

    def _fits_in_parts(self, balls: Reach) -> bool:
        """Whether the cells of a small part fit. In many dimensions, one halving gains little."""
        smallest = max(self._capacity // _POINTS_PER_CENTRE, 1)
        if len(balls.centres) <= smallest:
            return False
        while len(balls.centres) > smallest:
            balls = balls[balls.halves()[0]]
        return count_rows(self._tiles.touched(balls)[0]) <= self._capacity

    def _upper_bounds(self, centres: np.ndarray, k: int) -> np.ndarray:
        """Distances within which each centre has at least `k` points."""
        projected = project(centres, self._tiles.axes)
        cells = self._tiles.close_to(projected, k)
        too_many = max(count_rows(cells), len(centres) * k // self.n_axes) > self._capacity // 2
        if too_many and len(centres) > 1:
            return np.concatenate([self._upper_bounds(c, k) for c in np.array_split(centres, 2)])
        self._make_room(count_rows(cells))
        return Index(self._tiles.positions(cells), 1).distances(centres, k)[:, -1].copy()

    def _index(self, cells: list[Section], balls: Reach) -> Index:
        """The points of these cells that are near the balls, and never none."""
        points = self._near(cells, balls)
        if not len(points):
            points = self._tiles.positions(cells or self._tiles.close_to(balls.centres[:1], 1))
        return Index(points, 1)

    def _near(self, cells: list[Section], balls: Reach) -> np.ndarray:
        points = self._tiles.positions(cells)
        near = inside(project(points, self._tiles.axes), balls.window)
        return points if near.all() else points.compress(near, axis=0)

    def _make_room(self, n_points: int) -> bool:
        """Give up the focus if it is in the way, and say whether this many points then fit."""
        if self._focus is not None and self._focus.index.n_points + n_points > self._capacity:
            self._focus = None
        return n_points <= self._capacity

    def _balls(self, centres: np.ndarray, radii: float | np.ndarray) -> Reach:
        return Reach.about(centres, radii, self._tiles.axes)


def assemble(answers: Answers[Arrays], n_rows: int) -> Arrays:
    """The answers as one. Together they must cover every row."""
    whole: Arrays = {}
    for rows, answer in answers:
        for name, values in answer.items():
            if name not in whole and np.array_equal(rows, np.arange(n_rows)):
                whole[name] = values
                continue
            if name not in whole:
                whole[name] = np.empty((n_rows, *values.shape[1:]), values.dtype)
            whole[name][rows] = values
    return whole
