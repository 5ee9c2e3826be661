"""The cloud stored once more for screening, which reads most of it for each batch of centres.

Each tile is cut into cells by k-means. Copies are merged, and coordinates are float32 where that
changes none of them.
"""

import json
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from msvd.interface import Cell, Held, cell_points, find_cells, find_copies
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.catalogue import load_tiles
from msvd_pipeline.tiles.workfiles import KeyedFile, Section

# The shares of the memory for the centres' lists, and for the points that those name.
_FOR_LISTS, _FOR_POINTS = 0.3, 0.65
_SAMPLE = 64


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
    """The `Source` of packed tiles, within `memory` bytes. Ids count the points cell by cell."""

    def __init__(self, folder: Folder, n_tiles: int, memory: int) -> None:
        self._folder, self._n_tiles, self._memory = folder, n_tiles, memory
        self._cells = [cell for tile in range(n_tiles) for cell in self._cells_of(tile)]
        self._firsts = np.cumsum([0, *(cell.rows for cell in self._cells)])
        self._dtype = np.result_type(*{cell.fields[0][1] for cell in self._cells})
        [self._n_axes] = self._cells[0].fields[0][2]
        self.n_distinct = int(self._firsts[-1])
        self.most_held = int(_FOR_POINTS * memory) // (self._n_axes * self._dtype.itemsize + 16)

    @cached_property
    def sample(self) -> np.ndarray:
        return next(self.read(np.array([len(self._cells) // 2]))).points[:_SAMPLE].copy()

    @cached_property
    def means(self) -> np.ndarray:
        names = (f"{tile}.means" for tile in range(self._n_tiles))
        return np.concatenate([workfiles.read_arrays(self._folder, n)["means"] for n in names])

    def batch_rows(self, n_centres: int, centre_bytes: int) -> int:
        most = int(_FOR_LISTS * self._memory) // centre_bytes + 1
        return -(-n_centres // (n_centres // most + 1)) or 1

    def read(self, cells: np.ndarray | None) -> Iterator[Cell]:
        cells = np.arange(len(self._cells)) if cells is None else cells
        for cell, records in zip(cells, self._records(cells), strict=True):
            points = records["position"]
            yield Cell(points, np.arange(len(points)), int(self._firsts[cell]))

    def hold(self, ids: np.ndarray) -> Held:
        wanted, places = np.unique(ids, return_inverse=True)
        # The kernels read some row even for a ball that is empty.
        points = np.zeros((len(wanted) or 1, self._n_axes), self._dtype)
        copies, starts = np.ones(len(points), np.int64), np.searchsorted(wanted, self._firsts)
        cells = np.flatnonzero(np.diff(starts))
        for cell, records in zip(cells, self._records(cells), strict=True):
            here = slice(starts[cell], starts[cell + 1])
            rows = wanted[here] - self._firsts[cell]
            points[here], copies[here] = records["position"][rows], records["copies"][rows]
        return Held(points, copies if copies.max() > 1 else copies[:0], places, wanted)

    def _records(self, cells: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        return workfiles.read_each(self._folder, [self._cells[cell] for cell in cells])

    def _cells_of(self, tile: int) -> Iterator[Section]:
        text = workfiles.read_arrays(self._folder, f"{tile}.npz")["cells"].item()
        return KeyedFile(*json.loads(text)).sections()


# A folder's name holds its run's random name, so this cache never goes stale.
load_packed = lru_cache(maxsize=1)(PackedTiles)
