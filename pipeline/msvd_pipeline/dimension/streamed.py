"""A cloud too large for memory, which is read again for the neighbours of a few centres.

A thinned copy would be quicker, but it has lost the fine scales, where the answer often lies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from msvd.errors import InputError
from msvd.interface import (
    LADDER_COUNTS,
    Arrays,
    Cloud,
    Method,
    Nearest,
    compact,
    open_cloud,
    probe_points,
)

# This many times the neighbours asked for are kept, so that a ball includes ties at its rim.
_WITH_TIES = 1.25


class StreamedCloud:
    """What `estimate_whole` asks of a cloud, with at most `capacity` points in memory.

    Balls given by a radius may hold up to 512 points. That suffices to count a point's copies.
    """

    def __init__(
        self, read: Callable[[], Iterable[np.ndarray]], capacity: int, threads: int
    ) -> None:
        self._read, self.threads = read, threads
        #: The most points in a piece of the input, and the most that are carried to the next.
        self.carried = capacity // 3
        self._held: tuple[np.ndarray, int, Cloud] | None = None
        self.n_points = 0
        probes: list[np.ndarray] = []
        for piece in self._pieces():
            self.n_points += len(piece)
            probes = [probe_points(np.concatenate([*probes, probe_points(piece)]))]
        self.probes = probes[0]
        self.n_axes = self.probes.shape[1]

    def spectra(self, centres: np.ndarray, method: Method) -> Arrays:
        k = (method.neighbors or LADDER_COUNTS)[-1]
        parts = [index.spectra(some, method) for some, index in self._around(centres, k)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def distances(self, centres: np.ndarray, k: int) -> np.ndarray:
        return np.concatenate(
            [index.distances(some, k) for some, index in self._around(centres, k)]
        )

    def nearest(self, centres: np.ndarray, k: int) -> Nearest:
        parts = [compact(index.nearest(some, k)).points for some, index in self._around(centres, k)]
        points = parts[0] if len(parts) == 1 else np.unique(np.concatenate(parts), axis=0)
        return open_cloud(points, self.threads).nearest(centres, min(k, len(points)))

    def _around(self, centres: np.ndarray, k: int) -> Iterator[tuple[np.ndarray, Cloud]]:
        """Some centres at a time, with points that include the k nearest of each."""
        if (
            self._held
            and k <= self._held[1]
            and np.array_equal(self._held[0][: len(centres)], centres)
        ):
            yield centres, self._held[2]
            return
        # If there is room, the next question is answered from the same pass.
        if len(centres) * LADDER_COUNTS[-1] * _WITH_TIES <= self.carried:
            k = max(k, LADDER_COUNTS[-1])
        kept = min(int(k * _WITH_TIES), self.n_points)
        if not (step := self.carried // kept):
            raise InputError(f"Balls of {kept:,} points do not fit in memory. Raise --memory.")
        for start in range(0, len(centres), step):
            self._held, some = None, centres[start : start + step]
            points = centres[:0]
            for piece in self._pieces():
                points = np.concatenate([points, piece])
                if len(points) > kept:
                    points = compact(open_cloud(points, self.threads).nearest(some, kept)).points
            self._held = some, k, open_cloud(points, self.threads)
            yield some, self._held[2]

    def _pieces(self) -> Iterator[np.ndarray]:
        batches: list[np.ndarray] = []
        size = 0
        for batch in self._read():
            if batches and size + len(batch) > self.carried:
                piece, batches, size = np.concatenate(batches), [], 0
                yield piece
            batches.append(batch)
            size += len(batch)
        yield np.concatenate(batches)
