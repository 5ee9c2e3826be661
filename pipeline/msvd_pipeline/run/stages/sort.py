"""Sort the valid points into tiles of about equal size."""

from functools import partial
from itertools import accumulate

import numpy as np

from msvd.kernels.tree import principal_frame
from msvd.scales import probe_points
from msvd_pipeline.run.context import Run
from msvd_pipeline.run.stages import shuffle
from msvd_pipeline.run.stages.read import Staged
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import buckets
from msvd_pipeline.tiles.buckets import Bucket, Segment
from msvd_pipeline.tiles.catalogue import Tiles, write_tile
from msvd_pipeline.tiles.cuts import Cuts, choose_cuts
from msvd_pipeline.tiles.geometry import project
from msvd_pipeline.tiles.records import Records, concatenate, take


def build_tiles(run: Run, staged: Staged, whole_rows: bool) -> tuple[Folder, list[int]]:
    """The folder of the tiles, and their counts. With `whole_rows` they carry every column."""
    tiles = run.folder / f"tile{staged.name}"
    slabs = [slab.bucket for slab in staged.slabs if slab.n_valid]
    wanted = -(-staged.n_valid // staged.tile_points)
    cut = partial(_cut, staged.folder, [slab.name for slab in slabs], wanted)
    [n_tiles] = run.stage(f"cut{staged.name}", [cut])

    segments = (segment for slab in slabs for segment in slab.segments())
    batches = list(buckets.pack(segments, run.layout.part_rows))
    stride, *finer = shuffle.strides(len(batches), n_tiles)
    name = f"sort{staged.name}"
    tasks = [
        partial(_sort, staged.folder, batch, run.folder / name, str(index), stride, whole_rows)
        for index, batch in enumerate(batches)
    ]
    files = [Bucket(*bucket) for result in run.stage(name, tasks) for bucket in result]
    source, by_tile = shuffle.refine(
        run, name, run.folder / name, files, "tile", finer, run.layout.part_rows
    )

    cell_points = run.layout.cell_points
    builds = [
        partial(_build_tile, staged.folder, source, segments, tiles, tile, cell_points)
        for tile, segments in enumerate(by_tile.values())
    ]
    boxes = run.stage(f"tile{staged.name}", builds)
    counts = [buckets.count_rows(segments) for segments in by_tile.values()]
    Tiles(tiles, _axes(staged.folder), np.array(counts), np.stack(boxes, axis=1)).save()
    source.remove()
    return tiles, counts


def set_aside(run: Run, staged: Staged) -> tuple[Folder, list[Bucket]]:
    """Give the rows that are in no tile the last slots of a result in spatial order."""
    folder = run.folder / "set-aside"
    counts = [sum(slab.bucket.rows) - slab.n_valid for slab in staged.slabs]
    firsts = accumulate(counts, initial=staged.n_valid)
    tasks = [
        partial(_set_aside, staged.folder, slab.bucket, folder, first, run.layout.block_rows)
        for slab, count, first in zip(staged.slabs, counts, firsts, strict=False)
        if count
    ]
    return folder, [Bucket(*result) for result in run.stage("set-aside", tasks)] if tasks else []


def load_probes(staged: Folder) -> np.ndarray:
    """The whole cloud's probes, once it has been cut."""
    return buckets.read_arrays(staged, "probes")["position"]


def _axes(staged: Folder) -> np.ndarray:
    return buckets.read_arrays(staged, "cuts")["directions"]


def _cut(staged: Folder, slabs: list[str], n_tiles: int) -> int:
    probes = None
    for slab in slabs:
        more = buckets.read_arrays(staged, f"{slab}.probes")["position"]
        probes = more if probes is None else probe_points(np.concatenate([probes, more]))
    assert probes is not None
    axes = principal_frame(probes).basis
    samples = (buckets.read_arrays(staged, f"{slab}.sample") for slab in slabs)
    sample = concatenate([s | {"position": project(s["position"], axes)} for s in samples])
    n_tiles = max(1, min(n_tiles, len(sample["slot"])))
    cuts = choose_cuts(sample["position"], sample["slot"], n_tiles)
    buckets.write_arrays(staged, "probes", {"position": probes})
    buckets.write_arrays(staged, "cuts", {"directions": axes, **cuts._asdict()})
    return n_tiles


def _sort(
    staged: Folder, slabs: list[Segment], target: Folder, name: str, stride: int, whole_rows: bool
) -> list[Bucket]:
    wanted = () if whole_rows else ("position", "slot", "valid")
    records = buckets.read_all(staged, slabs, wanted)
    if not (valid := records.pop("valid")).all():
        records = take(records, np.flatnonzero(valid))
    saved = buckets.read_arrays(staged, "cuts")
    projected = project(records["position"], saved.pop("directions"))
    tiles = Cuts(**saved).assign(projected, records["slot"])
    if stride > 1:
        records["tile"] = tiles
        tiles = tiles // stride
    return [buckets.scatter(target, name, records, tiles)] if len(tiles) else []


def _build_tile(
    staged: Folder, source: Folder, segments: list[Segment], tiles: Folder, tile: int, cell: int
) -> list[list[float]]:
    records = buckets.read_all(source, segments)
    records.pop("tile", None)
    return write_tile(tiles, tile, records, _axes(staged), cell).tolist()


def _set_aside(staged: Folder, slab: Bucket, target: Folder, first: int, block_rows: int) -> Bucket:
    records = buckets.read_all(staged, list(slab.segments()))
    records = move_to(take(records, np.flatnonzero(~records.pop("valid"))), first)
    return buckets.scatter(target, slab.name, records, records["slot"] // block_rows)


def move_to(records: Records, first: int) -> Records:
    """The records in consecutive slots from `first`, each remembering its input row."""
    return {"row": records["slot"], **records, "slot": first + np.arange(len(records["slot"]))}
