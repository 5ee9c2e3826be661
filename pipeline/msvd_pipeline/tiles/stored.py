"""All that a task needs to open a tiled cloud, and to measure a tile's centres against it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from msvd.interface import Cloud, Method, ScreenedCloud, find_copies, focused
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.catalogue import load_tiles
from msvd_pipeline.tiles.cloud import TiledCloud
from msvd_pipeline.tiles.measured import MeasuredCloud
from msvd_pipeline.tiles.packed import PackedTiles
from msvd_pipeline.tiles.records import Records, concatenate, take

#: Gives the values at some centres, as `msvd.interface.measure` does.
Ask = Callable[[Cloud, np.ndarray, Method], Records]

PROBES = "probes"
_SAMPLE = 256


@dataclass(frozen=True)
class StoredCloud:
    """A task holds `capacity` points of the cloud, and measures `batch_rows` centres at a time."""

    cuts: Folder
    tiles: Folder
    capacity: int
    batch_rows: int
    #: The tiles again with each point's spectra beside it, and the method of those.
    pools: tuple[Folder, Method] | None = None
    #: The tiles again for screening, and the bytes that a task may hold for it.
    packed: tuple[Folder, int] | None = None
    #: The packed cells that an approximate search visits, or 0.
    visits: int = 0

    def open(
        self, focus: tuple[np.ndarray, Method] | None = None, tile: int | None = None
    ) -> Cloud:
        """`focus` gives the centres, which may be all of a `tile`, and the method to come."""
        return self._with_pools(self._open(focus, tile))

    def _open(self, focus: tuple[np.ndarray, Method] | None, tile: int | None) -> Cloud:
        tiles = load_tiles(self.tiles)
        cloud: Cloud
        cloud = tiled = TiledCloud(tiles, self.capacity)
        if self.packed is not None:
            source = PackedTiles(self.packed[0], len(tiles.counts), self.packed[1])
            sizes = tiled.n_points, tiled.n_axes, tiled.threads
            cloud = ScreenedCloud(source, lambda: tiled, *sizes, visits=self.visits)
        elif focus is not None:
            tiled.focus(*focus, tile)
        return cloud

    def _with_pools(self, cloud: Cloud) -> Cloud:
        if self.pools is None:
            return cloud
        folder, method = self.pools
        return MeasuredCloud(cloud, replace(load_tiles(self.tiles), folder=folder), method)

    def probes(self) -> np.ndarray:
        """A sample of the cloud that does not depend on the order of its rows."""
        return workfiles.read_arrays(self.cuts, PROBES)["position"]

    def measure(
        self, ask: Ask, method: Method, centres: np.ndarray, shared: Folder, tile: int | None = None
    ) -> Records:
        """The values at each centre, or at all points of a `tile`. Copies are measured once.

        The copies of one position can fill many tiles, and measuring it reads them all. So its
        values are cached in `shared`, for the tasks of the other tiles.
        """
        sample = centres[:: 1 + len(centres) // _SAMPLE]
        if len(find_copies(sample).counts) > 0.9 * len(sample):
            return self._in_batches(ask, method, centres, tile)
        copies = find_copies(centres)
        fills_tile = copies.counts > len(centres) / 2
        # Kept in their order, the centres of a batch lie close together.
        order = np.lexsort((copies.distinct, fills_tile))
        ordinary, filling = np.split(centres[copies.distinct[order]], [int(np.sum(~fills_tile))])
        pieces = [self._in_batches(ask, method, ordinary)] if len(ordinary) else []
        pieces += [self._cached(ask, method, position + 0.0, shared) for position in filling]
        return take(concatenate(pieces), np.argsort(order)[copies.positions])

    def _cached(self, ask: Ask, method: Method, position: np.ndarray, shared: Folder) -> Records:
        name = hashlib.sha256(position.tobytes()).hexdigest()
        try:
            return workfiles.read_arrays(shared, name)
        except workfiles.DamagedWork:
            values = self._in_batches(ask, method, position[None])
            workfiles.write_arrays(shared, name, values)
            return values

    def _in_batches(
        self, ask: Ask, method: Method, centres: np.ndarray, tile: int | None = None
    ) -> Records:
        cloud = self._open((centres, method), tile)

        def measure(batch: np.ndarray) -> Records:
            return ask(self._with_pools(focused(cloud, batch, method)), batch, method)

        if len(centres) <= self.batch_rows:
            return measure(centres)
        batches = np.array_split(centres, -(-len(centres) // self.batch_rows))
        return concatenate([measure(batch) for batch in batches])
