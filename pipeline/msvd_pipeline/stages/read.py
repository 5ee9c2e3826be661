"""Read each input once, into slabs of raw rows that later stages can read in any order."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from msvd.scales import probe_points
from msvd_pipeline import buckets
from msvd_pipeline.buckets import Bucket, Records
from msvd_pipeline.folder import Folder
from msvd_pipeline.readers import Inputs, Part
from msvd_pipeline.retries import retrying
from msvd_pipeline.tiling.geometry import magnitudes
from msvd_pipeline.work.run import Run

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
class _SlabWriter:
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
        self.folder.write_arrays(f"{name}.sample", sample)
        self.folder.write_arrays(f"{name}.probes", {"position": probe_points(position)})
        return Slab(bucket, len(slots), len(finite) - int(finite.sum()))


def read(
    run: Run, name: str, inputs: Inputs, tile_points: int, with_columns: bool, erase: bool = False
) -> Staged:
    """`name` ends the names of the stages. With `erase`, rows that fail the filter become NaN."""
    writer = _SlabWriter(run.folder / f"read{name}", run.layout.block_rows, tile_points, erase)
    rows = run.layout.part_rows
    tasks = [
        partial(retrying, partial(_read_part, part, rows, with_columns, writer), "the input")
        for part in inputs.parts(rows)
    ]
    return Staged(name, writer.folder, _slabs(run.stage(f"read{name}", tasks)), tile_points)


def draw_sample(run: Run, cloud: Staged, size: int, seed: int, tile_points: int) -> Staged:
    """One valid row at random from each of `size` equal stretches of the valid rows."""
    writer = _SlabWriter(run.folder / "sample", run.layout.block_rows, tile_points)
    firsts = accumulate((slab.n_valid for slab in cloud.slabs), initial=0)
    draw = partial(_draw, cloud.n_valid, min(size, cloud.n_valid), seed)
    tasks = [
        partial(_sample_slab, cloud.folder, slab, partial(draw, first, slab.n_valid), writer)
        for slab, first in zip(cloud.slabs, firsts, strict=False)
    ]
    return Staged("-centres", writer.folder, _slabs(run.stage("sample", tasks)), tile_points)


def _slabs(results: Iterable[list[Any]]) -> list[Slab]:
    return [Slab(Bucket(*bucket), *counts) for slabs in results for bucket, *counts in slabs]


def _read_part(part: Part, rows: int, with_columns: bool, writer: _SlabWriter) -> list[Slab]:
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


def _sample_slab(folder: Folder, slab: Slab, draw: Any, writer: _SlabWriter) -> list[Slab]:
    slots, rows = draw()
    if not len(slots):
        return []
    records = buckets.read_all(folder, list(slab.bucket.segments()))
    records = buckets.take(records, np.flatnonzero(records.pop("valid"))[rows])
    return [writer.write(records | {"row": records["slot"], "slot": slots}, None)]
