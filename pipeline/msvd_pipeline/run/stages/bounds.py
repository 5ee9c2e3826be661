"""With `bounds`, take the rows inside the box as centres, and see that their balls were read."""

from functools import partial
from itertools import accumulate

import numpy as np

from msvd_pipeline.run.context import Rows, Run, Slab, Work
from msvd_pipeline.run.region import TooNarrow, nothing_inside
from msvd_pipeline.run.stages.read import INSIDE, SlabWriter, slabs_of
from msvd_pipeline.run.stages.sort import move_to
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.records import take


def select_inside(run: Run, work: Work) -> None:
    if (region := run.load.region) is None:
        return
    rows, slabs = work.centres, [slab for slab in work.centres.slabs if slab.n_inside]
    firsts = accumulate((slab.n_inside for slab in slabs), initial=0)
    task = partial(_select, rows.folder, SlabWriter.of(run, rows.tile_points))
    results = run.tasks.map("select", task, list(zip(slabs, firsts, strict=False)))
    work.centres = Rows("-centres", run.folder("select"), slabs_of(results), rows.tile_points)
    if not work.centres.n_valid:
        raise nothing_inside(region.inner)
    work.groups = np.zeros(1, np.int64)
    if work.cloud.n_valid < max(run.load.method.neighbors or [0]):
        _widen(run, work, np.inf)


def check_reach(run: Run, work: Work) -> None:
    if run.load.region and work.reach[0] > run.load.region.margin:
        _widen(run, work, work.reach[0])


def _widen(run: Run, work: Work, reach: float) -> None:
    region = run.load.region
    if region and work.cloud.n_rows < sum(region.counts):
        raise TooNarrow(reach, region.margin)


def _select(
    source: Folder, writer: SlabWriter, out: Folder, _: int, item: tuple[Slab, int]
) -> list[Slab]:
    slab, first = item
    records = workfiles.read_all(source, list(slab.file.sections()))
    inside = np.flatnonzero(records.pop(INSIDE))
    return [writer.write(out, move_to(take(records, inside), first))]
