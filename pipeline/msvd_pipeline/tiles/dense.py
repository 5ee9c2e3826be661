"""A cluster of points that is far smaller than the balls, so that few balls cut through it.

Its moments are summed once and added to each ball that holds it. Otherwise each of its tiles would
read all the others.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.catalogue import Tiles, load_tiles
from msvd_pipeline.tiles.geometry import bounds, overlap, reach
from msvd_pipeline.tiles.workfiles import Section, count_rows

_MARGIN = 1e-9


class DenseCluster(NamedTuple):
    """`sums` is Σ (1, y)·(1, y)ᵀ, where y is a point less the lower corner of `box`."""

    box: np.ndarray
    sums: np.ndarray
    other_cells: list[Section]

    @np.errstate(over="ignore")
    def coverage(self, centres: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which balls (n, S) surely hold the whole cluster, and which may hold only a part."""
        nearest = np.linalg.norm(centres.clip(*self.box) - centres, axis=1, keepdims=True)
        corner = np.abs(centres - self.box[:, None]).max(axis=0)
        whole = np.linalg.norm(corner, axis=1, keepdims=True) <= radii * (1 - _MARGIN)
        return whole, ~whole & (nearest <= reach(centres, radii.T).T)

    @np.errstate(over="ignore", invalid="ignore")
    def moments(self, centres: np.ndarray, whole: np.ndarray) -> np.ndarray:
        """What the cluster adds to `Index.moments` under the uniform kernel."""
        sums = _shifted(self.sums, self.box[0] - centres)
        packed = np.c_[sums[:, 0, 0], sums[:, *np.tril_indices(len(self.sums))]]
        return np.where(whole[..., None], packed[:, None], 0)


def find_dense_cluster(
    tiles: Tiles, cells: list[Section], centre: np.ndarray, width: float
) -> DenseCluster | None:
    """The cells in a cube with a diagonal of `width`, if they hold most points of `cells`.

    The cloud must be cut on its own axes.
    """
    cube = centre + np.array([[-0.5], [0.5]]) * width / np.sqrt(len(centre))
    inside, places = {}, set()
    for tile in np.flatnonzero(overlap(cube, tiles.boxes)).tolist():
        sections, boxes = tiles.cells(tile)
        if len(found := np.flatnonzero(((boxes >= cube[0]) & (boxes <= cube[1])).all(axis=(0, 2)))):
            inside[tile] = found, boxes[:, found]
            places |= {(sections[cell].name, sections[cell].key) for cell in found}
    others = [cell for cell in cells if (cell.name, cell.key) not in places]
    if 2 * count_rows(others) >= count_rows(cells):
        return None
    corners = np.concatenate([boxes for _, boxes in inside.values()], axis=1)
    sums = np.concatenate([_cell_sums(tiles.folder, t)[found] for t, (found, _) in inside.items()])
    box = bounds(corners.reshape(-1, len(centre)))
    return DenseCluster(box, _shifted(sums, corners[0] - box[0]).sum(axis=0), others)


@lru_cache(maxsize=2048)
@np.errstate(over="ignore", invalid="ignore")
def _cell_sums(folder: Folder, tile: int) -> np.ndarray:
    """The sums of each cell, about its own lower corner."""
    sections, boxes = load_tiles(folder).cells(tile)
    cells = zip(workfiles.read_each(folder, sections), boxes[0], strict=True)
    rows = (np.insert(cell["position"] - corner, 0, 1, axis=1) for cell, corner in cells)
    return np.array([each.T @ each for each in rows])


def _shifted(sums: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The sums of the same points, with each of `offsets` added to every y."""
    step = np.tile(np.eye(offsets.shape[1] + 1), (len(offsets), 1, 1))
    step[:, 1:, 0] = offsets
    return step @ sums @ step.swapaxes(1, 2)
