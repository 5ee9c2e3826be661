"""Measure each tile's centres against the whole cloud."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from msvd import interface
from msvd.interface import Method
from msvd_pipeline.events import Notice
from msvd_pipeline.run.context import Run, Work
from msvd_pipeline.run.sizing.sizes import WAVES
from msvd_pipeline.run.sizing.wide_balls import wide_balls_advice
from msvd_pipeline.run.stages.link import linked_at
from msvd_pipeline.run.stages.sort import move_to
from msvd_pipeline.run.stages.summarise import write_tally
from msvd_pipeline.run.stages.write import wanted_chunks
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import shuffle, workfiles
from msvd_pipeline.tiles.catalogue import load_tiles, write_cells
from msvd_pipeline.tiles.measured import for_pools
from msvd_pipeline.tiles.records import Records, concatenate, group, take
from msvd_pipeline.tiles.stored import Ask, StoredCloud
from msvd_pipeline.tiles.watching import REACH, needs_watching, with_reach
from msvd_pipeline.tiles.workfiles import KeyedFile


def choose_radii(run: Run, work: Work) -> None:
    work.method = run.load.method
    if not work.method.scales:
        # The chunks that a repair makes must fit those that stay, whatever would be chosen today.
        stored = run.damaged and run.damaged.expected.root.record["scales"]
        radii = stored or run.tasks.map("choose-radii", _choose_radii, [work.stored])[0]
        work.method = replace(work.method, radii=tuple(radii))
    work.record |= {
        "scale_kind": "neighbors" if work.method.neighbors else "radii",
        "scales": list(work.method.scales),
        "tiles": len(work.cloud_tiles.counts),
    }


def foretell_wide_balls(run: Run, work: Work) -> None:
    """Say so before the long stage, where radii are likely to be in the wrong unit."""
    counts = work.cloud.n_valid, work.centres.n_valid
    if advice := wide_balls_advice(work.stored.probes, run.load.method, *counts):
        run.on_event(Notice(advice))


def measure_pools(run: Run, work: Work) -> None:
    """Store beside each point what an estimate asks about it, for the other tiles to use."""
    if run.sizes.shares_pools(run.load):
        tiles = range(len(work.cloud_tiles.counts))
        run.tasks.map("pools", partial(_pool_tile, work.stored, work.method), tiles)
        work.stored = replace(work.stored, pools=(run.folder("pools"), work.method))


def compute(run: Run, work: Work) -> None:
    """Leaves the values grouped by output block or, if those are many, by runs of blocks."""
    folder, counts = work.centre_tiles
    chunks = np.array(wanted_chunks(run, work)) if run.damaged else None
    watched = work.groups if needs_watching(work.method) else None
    key_rows, chunk_rows = _key_rows(run, work)[0], run.sizes.chunk_rows
    task = _TileTask(
        work.stored,
        work.method,
        folder,
        key_rows,
        chunk_rows,
        chunks,
        watched,
        work.linked,
        run.settings.at is None,
        work.classify,
    )
    firsts = list(accumulate(counts[:-1], initial=0))
    items = firsts if run.settings.order == "spatial" else [None] * len(counts)
    results = [result for result in run.tasks.map("compute", task, items) if result]
    work.values = shuffle.Scattered(run.folder("compute"), [KeyedFile(*f) for f, _ in results])
    # A little more than the radius, since distances that equal it up to rounding are inside.
    work.reach = defaultdict(
        lambda: max(1.001 * max(work.method.radii or [0]), run.load.height_reach)
    )
    for number, reach in (pair for _, reaches in results for pair in reaches):
        work.reach[number] = max(work.reach[number], reach)


def reorder(run: Run, work: Work) -> None:
    """Split the runs of blocks into blocks."""
    if finer := _key_rows(run, work)[1:]:
        # That takes room for a second copy of some values. Otherwise the tiles stay, so that a
        # damaged file of values costs one task.
        tiles = {work.cloud_tiles.folder, work.centre_tiles.folder}
        for folder in tiles | {run.folder("pack"), run.folder("pools")}:
            run.tasks.release(folder)
    rows = run.sizes.block_rows
    blocks = shuffle.refine(run.tasks, "reorder", work.values, "serial", finer, rows, WAVES)
    work.blocks.append(blocks)


def _key_rows(run: Run, work: Work) -> list[int]:
    """The rows of the output that share a key, in each pass of the values' shuffle."""
    counts, rows = work.centre_tiles.counts, run.sizes.block_rows
    # In spatial order, a tile's rows are neighbours in the output too.
    n_blocks = 1 if run.settings.order == "spatial" else -(-sum(counts) // rows)
    return [stride * rows for stride in shuffle.strides(len(counts), n_blocks)]


@dataclass(frozen=True)
class _TileTask:
    """Measures the centres of one tile, or only those that belong in some `chunks`."""

    cloud: StoredCloud
    method: Method
    centres: Folder
    key_rows: int
    chunk_rows: int
    chunks: np.ndarray | None
    #: The first serial of each group of centres whose reach is to be found.
    groups: np.ndarray | None
    linked: Folder | None
    #: Whether the centres are points of the cloud.
    own: bool
    classify: Callable[[Records, Records], Records] | None

    def __call__(self, out: Folder, tile: int, first_serial: int | None) -> Any:
        """Returns the file of values, and the reach of each group that has centres here.

        With a `first_serial`, the centres go to the output in the order of the tile.
        """
        records = workfiles.read_all(self.centres, load_tiles(self.centres).cells(tile).sections)
        if first_serial is not None:
            records = move_to(records, first_serial)
        elif len(records["serial"]) <= self.cloud.batch_rows:
            # Sorting the centres moves fewer bytes than sorting their values would. But several
            # batches must each keep to a small region.
            records, _ = group(records, records["serial"] // self.key_rows)
        if self.chunks is not None:
            wanted = np.isin(records["serial"] // self.chunk_rows, self.chunks)
            if not wanted.any():
                return None
            records = take(records, np.flatnonzero(wanted))
        whole = self.centres == self.cloud.tiles and self.chunks is None
        records, values, reaches = self._measure(records, out / "copies", tile if whole else None)
        if self.linked is not None:
            linked = linked_at(self.cloud, self.linked, records["position"], self.own)
            interface.add_linked(values, linked)
        if self.classify:
            values |= self.classify(records, values)
        write_tally(out, tile, values["n_neighbors"])
        values |= {"serial": records["serial"]} if first_serial is None else records
        return workfiles.scatter(out, str(tile), values, values["serial"] // self.key_rows), reaches

    def _measure(
        self, records: Records, shared: Folder, tile: int | None
    ) -> tuple[Records, Records, list]:
        """The records, in the order of their values; the values; and each group's reach.

        A `tile` is given where the records are all that tile of the cloud.
        """
        ask: Ask = interface.measure if self.own else interface.measure_at
        if self.groups is None:
            values = self.cloud.measure(ask, self.method, records["position"], shared, tile)
            return records, values, []
        records, counts = group(records, self.groups.searchsorted(records["serial"], "right") - 1)
        pieces = {
            number: self.cloud.measure(partial(with_reach, ask), self.method, position, shared)
            for number, position in enumerate(np.split(records["position"], counts.cumsum()))
            if len(position)
        }
        reaches = [(number, float(values.pop(REACH).max())) for number, values in pieces.items()]
        return records, concatenate(list(pieces.values())), reaches


def _choose_radii(_out: Folder, _number: int, cloud: StoredCloud) -> tuple[float, ...]:
    return interface.choose_radii(cloud.open(), cloud.probes())


def _pool_tile(cloud: StoredCloud, method: Method, out: Folder, tile: int, _: int) -> None:
    sections, boxes = load_tiles(cloud.tiles).cells(tile)
    records = workfiles.read_all(cloud.tiles, sections, ["position"])
    records |= cloud.measure(for_pools, method, records["position"], out / "copies")
    write_cells(out, tile, records, np.array([section.rows for section in sections]), boxes)
