"""Read each input once, into slabs of raw rows that later stages can read in any order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from msvd.errors import InputError
from msvd.interface import MOST_CUT_AXES, in_metric, probe_points
from msvd_pipeline.readers import Batch, Inputs, Part
from msvd_pipeline.readers.fingerprint import summary
from msvd_pipeline.run import recipe
from msvd_pipeline.run.context import Rows, Run, Slab, Work
from msvd_pipeline.run.region import SAME_ROWS, Region, own_coordinates
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.locations import is_url
from msvd_pipeline.storage.retries import retrying
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.geometry import inside, magnitudes
from msvd_pipeline.tiles.packed import MAGNITUDE
from msvd_pipeline.tiles.records import Records, concatenate, take
from msvd_pipeline.tiles.workfiles import Grouped, KeyedFile

#: Starts the names of the input's other columns among a record's fields.
COLUMN = "column/"
#: With `bounds`, the field that marks the rows inside the box.
INSIDE = "inside"
_SAMPLE_PER_TILE, _MOST_SAMPLED = (64, 512), 4_000_000
_MOST_FILES = 256

#: Gives the records of a batch, from it and the numbers of its rows.
RecordsOf = Callable[[Batch, np.ndarray], Records]


def read_cloud(run: Run, work: Work) -> None:
    # The result holds the columns of its centres, which with `at` are not the cloud's.
    fields = all_fields if run.settings.at is None or run.load.attributes else position_only
    work.cloud = work.centres = _read(run, "input", run.load.cloud, run.sizes.tile_points, fields)


def read_centres(run: Run, work: Work) -> None:
    if run.settings.at is None:
        return
    tile_points = run.sizes.tile_centres(run.load)
    work.centres = _read(run, "at", run.load.centres, tile_points, all_fields)
    if not work.centres.n_valid and not run.settings.bounds:
        raise InputError("No centre given with --at has finite coordinates. Check that file.")


def read_for_storing(run: Run, work: Work) -> None:
    rows = _read(run, "input", run.load.cloud, run.sizes.tile_points, _with_filter_applied)
    work.cloud = work.centres = rows
    work.blocks.append(by_block(rows))


def check_cloud(run: Run, work: Work) -> None:
    run.load.check_usable(work.cloud.n_valid, run.settings.where)


def by_block(rows: Rows) -> Grouped:
    return workfiles.by_key(rows.folder, (slab.file for slab in rows.slabs))


@dataclass(frozen=True)
class SlabWriter:
    """Writes the slabs of one set of `Rows`."""

    block_rows: int
    #: The share of the rows that goes into the sample.
    sampled: float

    @classmethod
    def of(cls, run: Run, tile_points: int, are_output: bool = True) -> SlabWriter:
        """Only the output's rows are keyed by its blocks, which may be of a few rows each."""
        # One task cuts the tiles, so a huge cloud makes do with a smaller sample for each.
        per_tile = np.clip(_MOST_SAMPLED * tile_points / run.load.n_rows, *_SAMPLE_PER_TILE)
        block_rows = run.sizes.block_rows if are_output else run.sizes.part_rows
        return cls(block_rows, min(1, per_tile / tile_points))

    def write(self, out: Folder, records: Records) -> Slab:
        """Store the rows and, beside them, a sample to cut tiles by and the cloud's probes."""
        position, serials, valid = records["position"], records["serial"], records["valid"]
        n_non_finite = len(valid) - int(records.pop("finite", valid).sum())
        name = str(serials[0])
        file = workfiles.scatter(out, name, records, serials // self.block_rows)
        if not valid.all():
            position, serials = position[valid], serials[valid]
        random = np.random.default_rng(int(name))
        size = random.binomial(len(serials), self.sampled)
        chosen = random.choice(len(serials), size, replace=False)
        sample = {"position": position[chosen], "serial": serials[chosen]}
        workfiles.write_arrays(out, f"{name}.sample", sample | {"probes": probe_points(position)})
        return Slab(file, len(serials), n_non_finite, int(np.sum(records.get(INSIDE, 0))))


@dataclass(frozen=True)
class PartReader:
    """Reads one large part of an input into slabs, or several small parts into one."""

    rows: int
    metric: str
    writer: SlabWriter
    records_of: RecordsOf
    remote: bool
    #: With them, packed tiles can hold rows at length 1 as the float32 that they came from.
    keeps_magnitudes: bool

    @classmethod
    def of(
        cls,
        run: Run,
        files: list[str],
        tile_points: int,
        fields: RecordsOf,
        are_output: bool = True,
    ) -> PartReader:
        writer, remote = SlabWriter.of(run, tile_points, are_output), any(map(is_url, files))
        load, metric = run.load, run.load.method.metric
        packed = metric == "cosine" and load.n_axes > MOST_CUT_AXES and not load.region
        return cls(run.sizes.part_rows, metric, writer, fields, remote, packed)

    def __call__(self, out: Folder, _: int, parts: list[Part]) -> list[Slab]:
        return retrying(lambda: self.write(out, parts, self.batches), "the input")

    def write(
        self, out: Folder, parts: list[Part], batches: Callable[[Part], Iterator[Records]]
    ) -> list[Slab]:
        slabs: Iterable[Records] = batches(parts[0])
        if len(parts) > 1:
            whole = side_by_side(lambda part: list(batches(part)), parts, self.remote)
            pieces = [records for each in whole for records in each]
            slabs = [concatenate(pieces)] if pieces else []
        return [self.writer.write(out, records) for records in slabs if len(records["serial"])]

    def batches(self, part: Part) -> Iterator[Records]:
        start = part.start
        for batch in part.batches(self.rows):
            serials = np.arange(start, start := start + len(batch.position))
            position = in_metric(batch.position, self.metric)
            records = self.records_of(batch._replace(position=position), serials)
            if self.keeps_magnitudes:
                records[MAGNITUDE] = magnitudes(np.require(batch.position, float, ("C", "W")))
            yield records


def in_tasks(parts: Iterable[Part], rows: int) -> list[list[Part]]:
    """Small files share a task. Each counts for some rows at least, as it takes requests."""
    return list(workfiles.pack(parts, rows, lambda part: max(part.n_rows, rows // _MOST_FILES)))


def slabs_of(results: Iterable[list[Any]]) -> list[Slab]:
    """The slabs that tasks have returned through JSON."""
    return [Slab(KeyedFile(*file), *counts) for slabs in results for file, *counts in slabs]


def position_only(batch: Batch, serials: np.ndarray) -> Records:
    position = np.require(batch.position, np.float64, ("C", "W"))
    finite = magnitudes(position) < np.inf
    valid = finite if batch.keep is None else finite & batch.keep
    return {"serial": serials, "position": position, "finite": finite, "valid": valid}


def all_fields(batch: Batch, serials: np.ndarray) -> Records:
    columns = {COLUMN + name: values for name, values in batch.columns.items()}
    return position_only(batch, serials) | columns


def _with_filter_applied(batch: Batch, serials: np.ndarray) -> Records:
    """A stored cloud has no filter, so a row that is left out loses its coordinates."""
    records = all_fields(batch, serials)
    if batch.keep is not None:
        records["position"] = np.where(batch.keep[:, None], batch.position, np.nan)
    return records


def _near_box(
    fields: RecordsOf, region: Region, originals: dict[str, int], batch: Batch, rows: np.ndarray
) -> Records:
    """Only the rows within the margin, and those that are nowhere, so that all can be counted."""
    records = fields(batch, region.rows(rows))
    own = np.ascontiguousarray(own_coordinates(batch, originals, region.inner.shape[1]), float)
    records[INSIDE] = inside(own, region.inner)
    near = inside(own, region.outer) | ~records["finite"]
    return take(records, np.flatnonzero(near))


def _read(run: Run, setting: str, inputs: Inputs, tile_points: int, fields: RecordsOf) -> Rows:
    """`setting` is "input" or "at"."""
    suffix, key = ("", "inputs") if setting == "input" else ("-centres", "at")
    name, rows = f"read{suffix}", run.sizes.part_rows
    if region := run.load.region:
        region = region if setting == "input" else replace(region, rows=SAME_ROWS)
        fields = partial(_near_box, fields, region, inputs.originals)
    files = recipe.paths(getattr(run.settings, setting))
    are_output = run.settings.sample is None and (setting == "at" or run.settings.at is None)
    reader = PartReader.of(run, files, tile_points, fields, are_output)
    forget_if_touched(run, name, run.recipe[key])
    slabs = slabs_of(run.tasks.map(name, reader, in_tasks(inputs.parts(rows), rows)))
    if touched := touched_since(run.recipe[key], files):
        run.tasks.forget(name)
        raise next(iter(touched.values()))
    return Rows(suffix, run.folder(name), slabs, tile_points)


def forget_if_touched(run: Run, stage: str, entries: list[recipe.Entry]) -> None:
    """An input may have changed while an earlier run read it, and have changed back since."""
    stamps = summary(e["identity"]["stamp"] for e in entries if isinstance(e["identity"], dict))
    if run.tasks.folder.read_json(f"{stage}.stamps") != stamps:
        run.tasks.forget(stage)
        run.tasks.folder.write_json(f"{stage}.stamps", stamps)


def touched_since(entries: list[recipe.Entry], files: list[str]) -> dict[str, InputError]:
    """An error for each of the files that is no longer as its entry found it."""
    advice = "Run again once it is complete."
    return {
        file: InputError(f"While it was read, {entry['location']} changed. {advice}")
        for file, entry, same in zip(files, entries, recipe.untouched(files, entries), strict=False)
        if not same
    }
