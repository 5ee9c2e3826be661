"""Draw a random sample of the valid rows, to serve as centres."""

from functools import partial
from itertools import accumulate

import numpy as np

from msvd_pipeline.run.context import Rows, Run, Slab, Work
from msvd_pipeline.run.stages.read import SlabWriter, slabs_of
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.records import take


def draw_sample(run: Run, work: Work) -> None:
    """One valid row at random from each of `sample` equal stretches of the valid rows."""
    if run.settings.sample is None:
        return
    cloud, tile_points = work.centres, run.sizes.tile_centres(run.load)
    firsts = accumulate((slab.n_valid for slab in cloud.slabs), initial=0)
    draw = partial(_draw, cloud.n_valid, min(run.settings.sample, cloud.n_valid), run.settings.seed)
    task = partial(_sample_slab, cloud.folder, draw, SlabWriter.of(run, tile_points))
    results = run.tasks.map("sample", task, list(zip(cloud.slabs, firsts, strict=False)))
    work.centres = Rows("-centres", run.folder("sample"), slabs_of(results), tile_points)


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
    source: Folder, draw: partial, writer: SlabWriter, out: Folder, _: int, item: tuple[Slab, int]
) -> list[Slab]:
    slab, first = item
    serials, rows = draw(first, slab.n_valid)
    if not len(serials):
        return []
    records = workfiles.read_all(source, list(slab.file.sections()))
    records = take(records, np.flatnonzero(records["valid"])[rows])
    return [writer.write(out, {"row": records["serial"]} | records | {"serial": serials})]
