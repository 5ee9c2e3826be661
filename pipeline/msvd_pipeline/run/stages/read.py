"""Read each input once, into slabs of raw rows that later stages can read in any order."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from msvd.scales import probe_points
from msvd_pipeline.readers import Inputs, Part
from msvd_pipeline.run.context import Run
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.retries import retrying
from msvd_pipeline.tiles import buckets
from msvd_pipeline.tiles.buckets import Bucket
from msvd_pipeline.tiles.geometry import magnitudes
from msvd_pipeline.tiles.records import Records

#: Starts the names of the input's other columns among a record's fields.
COLUMN = "column/"
_SAMPLE_PER_TILE = 512


class Slab(NamedTuple):
    """Consecutive rows, keyed by output block. The valid ones are finite and pass the filter."""

    bucket: Bucket
    n_valid: int
    n_non_finite: int


@dataclass(frozen=True)
class Staged:
    """Points that have been read, to be cut into tiles of `tile_points`."""

    name: str
    folder: Folder
    slabs: list[Slab]
    tile_points: int

    @property
    def n_rows(self) -> int:
        return sum(sum(slab.bucket.rows) for slab in self.slabs)

    @property
    def n_valid(self) -> int:
        return sum(slab.n_valid for slab in self.slabs)

    @property
    def n_non_finite(self) -> int:
        return sum(slab.n_non_finite for slab in self.slabs)


@dataclass(frozen=True)
class SlabWriter:
    """Writes the slabs of one `Staged`."""

    folder: Folder
    block_rows: int
    tile_points: int
    erase: bool = False

    def write(self, records: Records, keep: np.ndarray | None) -> Slab:
        """Store the rows and, beside them, a sample to cut tiles by and the cloud's probes."""
        position, slots = records["position"], records["slot"]
        finite = magnitudes(position) < np.inf
        valid = finite if keep is None else finite & keep
        if self.erase and keep is not None:
            records = records | {"position": np.where(keep[:, None], position, np.nan)}
        name = str(slots[0])
        blocks = slots // self.block_rows
        bucket = buckets.scatter(self.folder, name, records | {"valid": valid}, blocks)
        if not valid.all():
            position, slots = position[valid], slots[valid]
        random = np.random.default_rng(int(name))
        size = random.binomial(len(slots), min(1, _SAMPLE_PER_TILE / self.tile_points))
        chosen = random.choice(len(slots), size, replace=False)
        sample = {"position": position[chosen], "slot": slots[chosen]}
        buckets.write_arrays(self.folder, f"{name}.sample", sample)
        buckets.write_arrays(self.folder, f"{name}.probes", {"position": probe_points(position)})
        return Slab(bucket, len(slots), len(finite) - int(finite.sum()))


def read(
    run: Run, name: str, inputs: Inputs, tile_points: int, with_columns: bool, erase: bool = False
) -> Staged:
    """`name` ends the names of the stages. With `erase`, rows that fail the filter become NaN."""
    writer = SlabWriter(run.folder / f"read{name}", run.layout.block_rows, tile_points, erase)
    rows = run.layout.part_rows
    tasks = [
        partial(retrying, partial(_read_part, part, rows, with_columns, writer), "the input")
        for part in inputs.parts(rows)
    ]
    return Staged(name, writer.folder, slabs_of(run.stage(f"read{name}", tasks)), tile_points)


def slabs_of(results: Iterable[list[Any]]) -> list[Slab]:
    """The slabs that tasks have returned through JSON."""
    return [Slab(Bucket(*bucket), *counts) for slabs in results for bucket, *counts in slabs]


def _read_part(part: Part, rows: int, with_columns: bool, writer: SlabWriter) -> list[Slab]:
    slabs, start = [], part.start
    for batch in part.batches(rows):
        stop = start + len(batch.position)
        position = np.require(batch.position, np.float64, ("C", "W"))
        records = {"slot": np.arange(start, stop), "position": position}
        if with_columns:
            records |= {COLUMN + name: values for name, values in batch.columns.items()}
        slabs.append(writer.write(records, batch.keep))
        start = stop
    return slabs
