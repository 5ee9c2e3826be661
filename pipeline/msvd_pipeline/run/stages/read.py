"""Read each input once, into slabs of raw rows that later stages can read in any order."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from msvd.errors import InputError
from msvd.interface import in_metric, probe_points
from msvd_pipeline.readers import Batch, Inputs, Part
from msvd_pipeline.run import recipe
from msvd_pipeline.run.context import Rows, Run, Slab, Work
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.retries import retrying
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.geometry import magnitudes
from msvd_pipeline.tiles.records import Records
from msvd_pipeline.tiles.workfiles import Grouped, KeyedFile

#: Starts the names of the input's other columns among a record's fields.
COLUMN = "column/"
_SAMPLE_PER_TILE = 512


def read_cloud(run: Run, work: Work) -> None:
    # The result holds the columns of its centres, which with `at` are not the cloud's.
    fields = _all_fields if run.settings.at is None else _position
    work.cloud = work.centres = _read(run, "input", run.load.cloud, run.sizes.tile_points, fields)
    run.load.check_usable(work.cloud.n_valid, run.settings.where)


def read_centres(run: Run, work: Work) -> None:
    if run.settings.at is None:
        return
    tile_points = run.sizes.tile_centres(run.load)
    work.centres = _read(run, "at", run.load.centres, tile_points, _all_fields)
    if not work.centres.n_valid:
        raise InputError("No centre given with --at has finite coordinates. Check that file.")


def read_for_storing(run: Run, work: Work) -> None:
    rows = _read(run, "input", run.load.cloud, run.sizes.tile_points, _with_filter_applied)
    run.load.check_usable(rows.n_valid, run.settings.where)
    work.cloud = work.centres = rows
    work.blocks.append(by_block(rows))


def by_block(rows: Rows) -> Grouped:
    return workfiles.by_key(rows.folder, (slab.file for slab in rows.slabs))


@dataclass(frozen=True)
class SlabWriter:
    """Writes the slabs of one set of `Rows`."""

    block_rows: int
    tile_points: int

    def write(self, out: Folder, records: Records, as_read: Batch | None = None) -> Slab:
        """Store the rows and, beside them, a sample to cut tiles by and the cloud's probes."""
        serials, keep = records["serial"], as_read.keep if as_read else None
        position = _position(as_read)["position"] if as_read else records["position"]
        finite = magnitudes(position) < np.inf
        valid = finite if keep is None else finite & keep
        name = str(serials[0])
        file = workfiles.scatter(out, name, records | {"valid": valid}, serials // self.block_rows)
        if not valid.all():
            position, serials = position[valid], serials[valid]
        random = np.random.default_rng(int(name))
        size = random.binomial(len(serials), min(1, _SAMPLE_PER_TILE / self.tile_points))
        chosen = random.choice(len(serials), size, replace=False)
        sample = {"position": position[chosen], "serial": serials[chosen]}
        workfiles.write_arrays(out, f"{name}.sample", sample | {"probes": probe_points(position)})
        return Slab(file, len(serials), len(finite) - int(finite.sum()))


def slabs_of(results: Iterable[list[Any]]) -> list[Slab]:
    """The slabs that tasks have returned through JSON."""
    return [Slab(KeyedFile(*file), *counts) for slabs in results for file, *counts in slabs]


def _position(batch: Batch) -> Records:
    return {"position": np.require(batch.position, np.float64, ("C", "W"))}


def _all_fields(batch: Batch) -> Records:
    return _position(batch) | {COLUMN + name: values for name, values in batch.columns.items()}


def _with_filter_applied(batch: Batch) -> Records:
    """A stored cloud has no filter, so a row that is left out loses its coordinates."""
    if batch.keep is not None:
        batch = batch._replace(position=np.where(batch.keep[:, None], batch.position, np.nan))
    return _all_fields(batch)


def _read(
    run: Run, setting: str, inputs: Inputs, tile_points: int, fields: Callable[[Batch], Records]
) -> Rows:
    """`setting` is "input" or "at"."""
    suffix, key = ("", "inputs") if setting == "input" else ("-centres", "at")
    name, rows, expected = f"read{suffix}", run.sizes.part_rows, run.recipe[key]
    # An input may have changed while an earlier run read it, and have changed back since.
    stamps = _stamps(expected)
    if run.tasks.folder.read_json(f"{name}.stamps") != stamps:
        run.tasks.forget(name)
        run.tasks.folder.write_json(f"{name}.stamps", stamps)
    writer = SlabWriter(run.sizes.block_rows, tile_points)
    task = partial(_read_part, rows, run.load.method.metric, fields, writer)
    slabs = slabs_of(run.tasks.map(name, task, inputs.parts(rows)))
    if touched := _touched(expected, recipe.identify(getattr(run.settings, setting))):
        run.tasks.forget(name)
        raise InputError(f"While it was read, {touched[0]} changed. Run again once it is complete.")
    return Rows(suffix, run.folder(name), slabs, tile_points)


def _stamps(entries: list[recipe.Entry]) -> list[str | None]:
    return [e["identity"]["stamp"] for e in entries if isinstance(e["identity"], dict)]


def _touched(before: list[recipe.Entry], after: list[recipe.Entry]) -> list[str]:
    return [
        old["location"]
        for old, new in zip(before, after, strict=False)
        if not new["identity"].items() <= old["identity"].items()
    ]


def _read_part(
    rows: int,
    metric: str,
    fields: Callable[[Batch], Records],
    writer: SlabWriter,
    out: Folder,
    _: int,
    part: Part,
) -> list[Slab]:
    def read() -> list[Slab]:
        slabs, start = [], part.start
        for batch in part.batches(rows):
            batch = batch._replace(position=in_metric(batch.position, metric))
            serials = np.arange(start, start := start + len(batch.position))
            slabs.append(writer.write(out, {"serial": serials} | fields(batch), batch))
        return slabs

    return retrying(read, "the input")
