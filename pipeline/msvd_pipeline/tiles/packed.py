"""The cloud stored once more for screening, which reads most of it for each batch of centres.

Each tile is cut into cells by k-means. Copies are merged, and coordinates are float32 where that
changes none of them. Rows at length 1 are stored as the float32 rows that they were scaled from.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np

from msvd.interface import (
    Cell,
    Held,
    Points,
    UnitRows,
    batches,
    cell_points,
    find_cells,
    find_copies,
    narrowed,
    spans,
)
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import geometry, workfiles
from msvd_pipeline.tiles.catalogue import load_tiles
from msvd_pipeline.tiles.records import Records, take
from msvd_pipeline.tiles.workfiles import KeyedFile, Section

#: Under the cosine metric, the field for the largest absolute coordinate of each row as given.
MAGNITUDE = "magnitude"
# The shares of the memory for the centres' lists, and for the points that those name.
_FOR_LISTS, _FOR_POINTS = 0.3, 0.65
_SAMPLE = 64
_RUN = 8192


def memory_for(point_bytes: int) -> int:
    """The memory with which `PackedTiles` can hold so many bytes of points."""
    return int(point_bytes / _FOR_POINTS)


def pack_tile(tiles: Folder, out: Folder, tile: int, _: int) -> None:
    catalogue = load_tiles(tiles)
    given = workfiles.read_all(tiles, catalogue.cells(tile).sections, ["position", MAGNITUDE])
    points = _for_packing(given.pop("position"), given.get(MAGNITUDE))
    copies, size = find_copies(points), cell_points(int(catalogue.counts.sum()))
    rows, counts, means = find_cells(points, np.sort(copies.distinct), size)
    records = take(_as_records(points), rows) | {"copies": copies.counts[copies.positions[rows]]}
    file = workfiles.write_keyed(out, f"{tile}.bin", records, counts)
    workfiles.write_arrays(out, f"{tile}.npz", {"cells": json.dumps(file).encode()})
    workfiles.write_arrays(out, f"{tile}.means", {"means": means})


@np.errstate(all="ignore")
def _for_packing(points: np.ndarray, magnitudes: np.ndarray | None) -> Points:
    """The same points to the bit, in half the memory if that can be."""
    if magnitudes is None:
        return narrowed(points)
    factors = magnitudes / geometry.magnitudes(points)
    units = UnitRows.of(np.multiply(points, factors[:, None], out=np.empty(points.shape, "f4")))
    is_same = all(np.array_equal(units[rows], points[rows]) for rows in batches(points))
    return units if is_same else points


def _as_records(points: Points) -> Records:
    if isinstance(points, UnitRows):
        return {"position": points.values, "factors": points.factors}
    return {"position": points}


def _as_points(records: Records) -> Points:
    position = records["position"]
    return UnitRows(position, records["factors"]) if "factors" in records else position


class PackedTiles:
    """The `CellSource` of packed tiles, within `memory` bytes. Ids count the points cell by cell.

    A cloud that fits is read once, and kept for as long as this object.
    """

    def __init__(self, folder: Folder, n_tiles: int, memory: int) -> None:
        self._folder, self._n_tiles, self._memory = folder, n_tiles, memory
        self._cells = _load_cells(folder, n_tiles)
        self._firsts = np.cumsum([0, *(cell.rows for cell in self._cells)])
        #: The fields of the points that are held. Tiles that differ in them are widened.
        self._fields = self._cells[0].fields[:-1]
        if not (alike := all(cell.fields[:-1] == self._fields for cell in self._cells)):
            self._fields = [("position", "f8", self._fields[0][2])]
        self._alike = alike
        self.n_distinct = int(self._firsts[-1])
        row_bytes = sum(np.dtype(kind).itemsize * size for _, kind, [size] in self._fields)
        self.most_held = int(_FOR_POINTS * memory) // (row_bytes + 16)

    @cached_property
    def sample(self) -> np.ndarray:
        return _as_points(next(self._records([len(self._cells) // 2])))[:_SAMPLE].copy()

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
            points = _as_points(records)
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
        size = len(wanted) or 1
        held = {name: np.zeros((size, *shape), kind) for name, kind, shape in self._fields}
        copies, starts = np.ones(size, np.int64), np.searchsorted(wanted, self._firsts)
        cells = np.flatnonzero(np.diff(starts)).tolist()
        for cell, records in zip(cells, self._records(cells), strict=True):
            here = slice(starts[cell], starts[cell + 1])
            records = take(records, wanted[here] - self._firsts[cell])
            copies[here] = records["copies"]
            for name, values in held.items():
                values[here] = records[name] if self._alike else _as_points(records)[:]
        return Held(_as_points(held), copies if copies.max() > 1 else copies[:0], places, wanted)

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
