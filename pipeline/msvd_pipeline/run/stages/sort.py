"""Sort the valid points into tiles of about equal size."""

from collections.abc import Iterable
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from msvd.interface import principal_frame, probe_points
from msvd_pipeline.run.context import Rows, Run, TileSet, Work
from msvd_pipeline.run.stages.read import COLUMN, by_block
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import shuffle, workfiles
from msvd_pipeline.tiles.catalogue import Tiles, write_tile
from msvd_pipeline.tiles.cuts import Cuts, choose_cuts
from msvd_pipeline.tiles.geometry import project
from msvd_pipeline.tiles.packed import MAGNITUDE
from msvd_pipeline.tiles.records import Records, concatenate, take
from msvd_pipeline.tiles.stored import PROBES, StoredCloud
from msvd_pipeline.tiles.workfiles import KeyedFile, Section, Sections

_CUTS = "cuts"


def build_tiles(run: Run, work: Work) -> None:
    """In spatial order the output is made of the centres' tiles, so those carry every column."""
    spatial, own_centres = run.settings.order == "spatial", work.centres is work.cloud
    work.cloud_tiles = _tiles(run, work, work.cloud, with_columns=spatial and own_centres)
    work.centre_tiles = work.cloud_tiles
    if not own_centres:
        work.centre_tiles = _tiles(run, work, work.centres, with_columns=spatial)
    work.stored = StoredCloud(
        run.folder("cut"), work.cloud_tiles.folder, run.sizes.capacity, run.sizes.batch_rows
    )


def gather_rows(run: Run, work: Work) -> None:
    """Find the positions and columns that the tiles have not carried to the output.

    In spatial order those are of the rows that are in no tile, which come last.
    """
    rows = work.centres
    if run.settings.order == "input":
        work.blocks += [] if work.rows_written else [by_block(rows)]
        return
    counts = [sum(slab.file.rows) - slab.n_valid for slab in rows.slabs]
    firsts = accumulate(counts, initial=rows.n_valid)
    items = [(s.file, first) for s, n, first in zip(rows.slabs, counts, firsts, strict=False) if n]
    if items:
        task = partial(_set_aside, rows.folder, run.sizes.block_rows)
        files = (KeyedFile(*file) for file in run.tasks.map("set-aside", task, items))
        work.blocks.append(workfiles.by_key(run.folder("set-aside"), files))


def move_to(records: Records, first: int) -> Records:
    """The records with consecutive serials from `first`, each remembering its input row."""
    serials = records["serial"]
    return {"row": serials, **records, "serial": first + np.arange(len(serials))}


def _tiles(run: Run, work: Work, rows: Rows, with_columns: bool) -> TileSet:
    cut, sort, tile = (name + rows.suffix for name in ("cut", "sort", "tile"))
    slabs = [slab.file for slab in rows.slabs if slab.n_valid]
    samples = [f"{slab.name}.sample" for slab in slabs]
    folder, samples = shuffle.merge_down(run.tasks, cut, rows.folder, samples, _merge_samples)
    cutting = partial(_cut, folder, -(-rows.n_valid // rows.tile_points))
    [n_tiles] = run.tasks.map(cut, cutting, [samples])

    sections = (section for slab in slabs for section in slab.sections())
    batches = list(workfiles.pack(sections, run.sizes.part_rows))
    stride, *finer = shuffle.strides(len(batches), n_tiles)
    attributes = (COLUMN + name for name in run.load.attributes or ())
    fields = ("position", "serial", "valid", MAGNITUDE, *attributes)
    sorting = partial(_sort, rows.folder, run.folder(cut), stride, () if with_columns else fields)
    files = [KeyedFile(*file) for file in run.tasks.map(sort, sorting, batches) if file]
    if rows.folder in work.spent:
        run.tasks.release(rows.folder)
    coarse = shuffle.Scattered(run.folder(sort), files)
    source, by_tile = shuffle.refine(run.tasks, sort, coarse, "tile", finer, run.sizes.part_rows)

    axes = workfiles.read_arrays(run.folder(cut), _CUTS)["directions"]
    building = partial(_build_tile, source, axes, run.sizes.cell_points)
    boxes = run.tasks.map(tile, building, list(by_tile.values()))
    counts = [sections.rows for sections in by_tile.values()]
    Tiles(run.folder(tile), axes, np.array(counts), np.stack(boxes, axis=1)).save()
    run.tasks.release(source)
    return TileSet(run.folder(tile), counts)


def _merge_samples(samples: Iterable[Records]) -> Records:
    pieces = list(samples)
    probes = _merge_probes(piece.pop(PROBES) for piece in pieces)
    return concatenate(pieces) | {PROBES: probes}


def _merge_probes(each: Iterable[np.ndarray]) -> np.ndarray:
    return reduce(lambda probes, more: probe_points(np.concatenate([probes, more])), each)


def _cut(source: Folder, n_tiles: int, out: Folder, _: int, samples: list[str]) -> int:
    probes = _merge_probes(sample[PROBES] for sample in workfiles.read_many(source, samples))
    axes = principal_frame(probes).basis
    # They are read again: in many axes they are too large to keep until the directions are known.
    projected = [
        {"position": project(sample["position"], axes), "serial": sample["serial"]}
        for sample in workfiles.read_many(source, samples)
    ]
    position, serials = concatenate(projected).values()
    n_tiles = max(1, min(n_tiles, len(serials)))
    cuts = choose_cuts(position, serials, n_tiles)
    workfiles.write_arrays(out, PROBES, {"position": probes})
    workfiles.write_arrays(out, _CUTS, {"directions": axes, **cuts._asdict()})
    return n_tiles


def _sort(
    source: Folder,
    cuts: Folder,
    stride: int,
    wanted: tuple[str, ...],
    out: Folder,
    number: int,
    sections: list[Section],
) -> KeyedFile | None:
    records = workfiles.read_all(source, sections, wanted)
    if not (valid := records.pop("valid")).all():
        records = take(records, np.flatnonzero(valid))
    saved = workfiles.read_arrays(cuts, _CUTS)
    projected = project(records["position"], saved.pop("directions"))
    tiles = Cuts(**saved).assign(projected, records["serial"])
    if stride > 1:
        records["tile"] = tiles
        tiles = tiles // stride
    return workfiles.scatter(out, str(number), records, tiles) if len(tiles) else None


def _build_tile(
    source: Folder, axes: np.ndarray, cell: int, out: Folder, tile: int, sections: Sections
) -> list[list[float]]:
    records = workfiles.read_all(source, sections)
    records.pop("tile", None)
    return write_tile(out, tile, records, axes, cell).tolist()


def _set_aside(
    source: Folder, block_rows: int, out: Folder, number: int, item: tuple[KeyedFile, int]
) -> KeyedFile:
    slab, first = item
    records = workfiles.read_all(source, list(slab.sections()))
    records = move_to(take(records, np.flatnonzero(~records.pop("valid"))), first)
    return workfiles.scatter(out, str(number), records, records["serial"] // block_rows)
