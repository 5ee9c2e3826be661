"""The cloud stored once more for screening, which reads most of it for each batch of centres.

Each tile is cut into cells by k-means. Copies are merged, and coordinates are float32 where that
changes none of them.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np

from msvd.interface import Cell, Held, cell_points, find_cells, find_copies, spans
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.catalogue import load_tiles
from msvd_pipeline.tiles.records import Records
from msvd_pipeline.tiles.workfiles import KeyedFile, Section

# The shares of the memory for the centres' lists, and for the points that those name.
_FOR_LISTS, _FOR_POINTS = 0.3, 0.65
_SAMPLE = 64
_RUN = 8192


def pack_tile(tiles: Folder, out: Folder, tile: int, _: int) -> None:
    catalogue = load_tiles(tiles)
    points = catalogue.positions(catalogue.cells(tile).sections)
    with np.errstate(over="ignore"):
        if np.array_equal(rounded := points.astype(np.float32), points):
            points = rounded
    copies, size = find_copies(points), cell_points(int(catalogue.counts.sum()))
    rows, counts, means = find_cells(points, np.sort(copies.distinct), size)
    records = {"position": points[rows], "copies": copies.counts[copies.positions[rows]]}
    file = workfiles.write_keyed(out, f"{tile}.bin", records, counts)
    workfiles.write_arrays(out, f"{tile}.npz", {"cells": json.dumps(file).encode()})
    workfiles.write_arrays(out, f"{tile}.means", {"means": means})


class PackedTiles:
    """The `CellSource` of packed tiles, within `memory` bytes. Ids count the points cell by cell.

    A cloud that fits is read once, and kept for as long as this object.
    """

    def __init__(self, folder: Folder, n_tiles: int, memory: int) -> None:
        self._folder, self._n_tiles, self._memory = folder, n_tiles, memory
        self._cells = _load_cells(folder, n_tiles)
        self._firsts = np.cumsum([0, *(cell.rows for cell in self._cells)])
        self._dtype = np.result_type(*{cell.fields[0][1] for cell in self._cells})
        [self._n_axes] = self._cells[0].fields[0][2]
        self.n_distinct = int(self._firsts[-1])
        self.most_held = int(_FOR_POINTS * memory) // (self._n_axes * self._dtype.itemsize + 16)

    @cached_property
    def sample(self) -> np.ndarray:
        return next(self._records([len(self._cells) // 2]))["position"][:_SAMPLE].copy()

    @property
    def means(self) -> np.ndarray:
        return _load_means(self._folder, self._n_tiles)

    def batch_rows(self, n_centres: int, centre_bytes: int) -> int:
        most = int(_FOR_LISTS * self._memory) // centre_bytes + 1
        return -(-n_centres // (n_centres // most + 1)) or 1

    def read(self, cells: np.ndarray | None) -> Iterator[Cell]:
        chosen = range(len(self._cells)) if cells is None else cells.tolist()
        if self._whole is not None:
            runs = [self._firsts[cell : cell + 2] for cell in chosen]
            for start, stop in spans(self.n_distinct, _RUN) if cells is None else runs:
                yield Cell(self._whole.points, np.arange(start, stop), 0)
            return
        for cell, records in zip(chosen, self._records(chosen), strict=True):
            points = records["position"]
            yield Cell(points, np.arange(len(points)), int(self._firsts[cell]))

    def hold(self, ids: np.ndarray) -> Held:
        return self._fetch(ids) if self._whole is None else self._whole._replace(places=ids)

    @cached_property
    def _whole(self) -> Held | None:
        if self.n_distinct > self.most_held:
            return None
        return self._fetch(np.arange(self.n_distinct))._replace(ids=None)

    def _fetch(self, ids: np.ndarray) -> Held:
        wanted, places = np.unique(ids, return_inverse=True)
        # The kernels read some row even for a ball that is empty.
        points = np.zeros((len(wanted) or 1, self._n_axes), self._dtype)
        copies, starts = np.ones(len(points), np.int64), np.searchsorted(wanted, self._firsts)
        cells = np.flatnonzero(np.diff(starts)).tolist()
        for cell, records in zip(cells, self._records(cells), strict=True):
            here = slice(starts[cell], starts[cell + 1])
            rows = wanted[here] - self._firsts[cell]
            points[here], copies[here] = records["position"][rows], records["copies"][rows]
        return Held(points, copies if copies.max() > 1 else copies[:0], places, wanted)

    def _records(self, cells: Sequence[int]) -> Iterator[Records]:
        return workfiles.read_each(self._folder, [self._cells[cell] for cell in cells])


# A folder's name holds its run's random name, so these caches never go stale.
@lru_cache(maxsize=1)
def _load_cells(folder: Folder, n_tiles: int) -> list[Section]:
    texts = (workfiles.read_arrays(folder, f"{tile}.npz")["cells"] for tile in range(n_tiles))
    return [cell for text in texts for cell in KeyedFile(*json.loads(text.item())).sections()]


@lru_cache(maxsize=1)
def _load_means(folder: Folder, n_tiles: int) -> np.ndarray:
    names = (f"{tile}.means" for tile in range(n_tiles))
    return np.concatenate([workfiles.read_arrays(folder, name)["means"] for name in names])
