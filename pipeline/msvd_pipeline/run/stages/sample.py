"""Draw a random sample of the valid rows, to serve as centres."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import numpy as np

from msvd_pipeline.run.context import Run
from msvd_pipeline.run.stages.read import Slab, SlabWriter, Staged, slabs_of
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import buckets
from msvd_pipeline.tiles.records import take


def draw_sample(run: Run, cloud: Staged, size: int, seed: int, tile_points: int) -> Staged:
    """One valid row at random from each of `size` equal stretches of the valid rows."""
    writer = SlabWriter(run.folder / "sample", run.layout.block_rows, tile_points)
    firsts = accumulate((slab.n_valid for slab in cloud.slabs), initial=0)
    draw = partial(_draw, cloud.n_valid, min(size, cloud.n_valid), seed)
    tasks = [
        partial(_sample_slab, cloud.folder, slab, partial(draw, first, slab.n_valid), writer)
        for slab, first in zip(cloud.slabs, firsts, strict=False)
    ]
    return Staged("-centres", writer.folder, slabs_of(run.stage("sample", tasks)), tile_points)


def _draw(total: int, size: int, seed: int, first: int, count: int) -> tuple[np.ndarray, ...]:
    """The draws that fall on `count` rows from `first`: their numbers, and those rows from 0.

    Draw i takes the seed's i-th random number, so the division into slabs does not matter.
    """
    stretch = total / size
    start, stop = max(int(first / stretch) - 1, 0), min(int((first + count) / stretch) + 2, size)
    edges = (np.arange(start, stop + 1) * stretch).astype(np.int64)
    if stop == size:
        edges[-1] = total
    fractions = np.random.Generator(np.random.PCG64(seed).advance(start)).random(stop - start)
    rows = edges[:-1] + (fractions * np.diff(edges)).astype(np.int64) - first
    here = (rows >= 0) & (rows < count)
    return np.arange(start, stop)[here], rows[here]


def _sample_slab(
    folder: Folder, slab: Slab, draw: Callable[[], tuple[np.ndarray, ...]], writer: SlabWriter
) -> list[Slab]:
    slots, rows = draw()
    if not len(slots):
        return []
    records = buckets.read_all(folder, list(slab.bucket.segments()))
    records = take(records, np.flatnonzero(records.pop("valid"))[rows])
    return [writer.write(records | {"row": records["slot"], "slot": slots}, None)]
