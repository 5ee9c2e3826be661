"""A cloud stored as tiles, each one file of small cells that can be read by themselves."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.cuts import choose_cuts
from msvd_pipeline.tiles.geometry import Reach, bounds, closest, project, run_bounds
from msvd_pipeline.tiles.records import Records, group
from msvd_pipeline.tiles.workfiles import KeyedFile, Section

_SAMPLE_PER_CELL = 16


class Cells(NamedTuple):
    """The cells of one tile."""

    sections: list[Section]
    boxes: np.ndarray


def write_tile(
    folder: Folder, tile: int, records: Records, axes: np.ndarray, cell_points: int
) -> np.ndarray:
    """Store a tile's records by cell, and return the box about it."""
    projected, serials = project(records["position"], axes), records["serial"]
    n_cells = max(1, len(serials) // cell_points)
    size = min(len(serials), n_cells * _SAMPLE_PER_CELL)
    sample = np.random.default_rng(tile).choice(len(serials), size, replace=False)
    cells = choose_cuts(projected[sample], serials[sample], n_cells).assign(projected, serials)
    records, counts = group(records, cells)
    boxes = run_bounds(project(records["position"], axes), counts)
    write_cells(folder, tile, records, counts, boxes)
    return bounds(boxes.reshape(-1, boxes.shape[2]))


def write_cells(
    folder: Folder, tile: int, records: Records, counts: np.ndarray, boxes: np.ndarray
) -> None:
    """Store a tile whose records are in the order of its cells."""
    file = workfiles.write_keyed(folder, f"{tile}.bin", records, counts)
    workfiles.write_arrays(
        folder, f"{tile}.npz", {"cells": json.dumps(file).encode(), "boxes": boxes}
    )


@dataclass(frozen=True)
class Tiles:
    """The catalogue of a folder of tiles: the axes of the cuts, and each tile's count and box."""

    folder: Folder
    axes: np.ndarray
    counts: np.ndarray
    boxes: np.ndarray

    def save(self) -> None:
        arrays = {"axes": self.axes, "counts": self.counts, "boxes": self.boxes}
        workfiles.write_arrays(self.folder, "catalogue.npz", arrays)

    def cells(self, tile: int | np.integer) -> Cells:
        return _load_cells(self.folder, int(tile))

    def positions(self, cells: Sequence[Section]) -> np.ndarray:
        points = np.empty((workfiles.count_rows(cells), len(self.axes)))
        stop = 0
        found = workfiles.read_each(self.folder, cells, ["position"])
        for cell, records in zip(cells, found, strict=True):
            start, stop = stop, stop + cell.rows
            points[start:stop] = records["position"]
        return points

    def touched(self, balls: Reach) -> tuple[list[Section], np.ndarray]:
        """The cells that some ball touches, and boxes that hold the rest of the cloud."""
        near = balls.boxes_touched(self.boxes)
        found, rest = [], [self.boxes[:, ~near]]
        for tile in np.flatnonzero(near):
            cells = self.cells(tile)
            touched = balls.boxes_touched(cells.boxes)
            found += [cells.sections[cell] for cell in np.flatnonzero(touched)]
            rest.append(cells.boxes[:, ~touched])
        return found, np.concatenate(rest, axis=1)

    def close_to(self, centres: np.ndarray, at_least: int) -> list[Section]:
        """A cell close to each projected centre, and further ones to make `at_least` points."""
        homes = closest(centres, self.boxes)
        chosen = {
            (tile, cell)
            for tile in np.unique(homes)
            for cell in np.unique(closest(centres[homes == tile], self.cells(tile).boxes))
        }
        total = sum(self.cells(tile).sections[cell].rows for tile, cell in sorted(chosen))
        for tile in _by_distance(centres[0], self.boxes):
            if total >= at_least:
                break
            cells = self.cells(tile)
            for cell in _by_distance(centres[0], cells.boxes):
                if total < at_least and (tile, cell) not in chosen:
                    chosen.add((tile, cell))
                    total += cells.sections[cell].rows
        return [self.cells(tile).sections[cell] for tile, cell in sorted(chosen)]


# A folder's name holds its run's random name, so these caches never go stale.
@lru_cache(maxsize=4)
def load_tiles(folder: Folder) -> Tiles:
    return Tiles(folder, **workfiles.read_arrays(folder, "catalogue.npz"))


@lru_cache(maxsize=64)
def _load_cells(folder: Folder, tile: int) -> Cells:
    arrays = workfiles.read_arrays(folder, f"{tile}.npz")
    return Cells(list(KeyedFile(*json.loads(arrays["cells"].item())).sections()), arrays["boxes"])


def _by_distance(point: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    gaps = np.abs(np.clip(point, boxes[0], boxes[1]) / 2 - point / 2).max(axis=1)
    return np.argsort(gaps, kind="stable")
