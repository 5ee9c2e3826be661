"""Put the records in their slots and write the output, each block of chunks by one task."""

import uuid
from functools import partial
from typing import NamedTuple

import numpy as np

from msvd.kernels.tree import MAX_KEYS
from msvd_pipeline.run.context import Run
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.chunks import Stored, chunk_problem, write_chunk
from msvd_pipeline.store.destination import Destination
from msvd_pipeline.tiles import buckets
from msvd_pipeline.tiles.buckets import Segment
from msvd_pipeline.tiles.geometry import run_bounds, run_lengths
from msvd_pipeline.tiles.records import Records, as_items


class Source(NamedTuple):
    """Records that hold some fields of the output, by block."""

    folder: Folder
    blocks: dict[int, list[Segment]]


def write(
    run: Run,
    destination: Destination,
    attempt: str,
    sources: list[Source],
    arrays: list[Stored],
    n_rows: int,
) -> np.ndarray:
    """Write every chunk, and return the boxes about them in the leading axes."""
    block_rows, chunk_rows = run.layout.block_rows, run.layout.chunk_rows
    starts = range(0, n_rows, block_rows)
    blocks = [range(start, min(start + block_rows, n_rows), chunk_rows) for start in starts]
    # A machine that lost power may have kept a block's receipt, but not all its chunks.
    if written := sorted(run.finished("write" + attempt)):
        checks = [partial(_is_whole, destination.folder, arrays, blocks[i]) for i in written]
        for block, whole in zip(
            written, run.stage("verify", checks, uuid.uuid4().hex), strict=True
        ):
            if not whole:
                run.forget("write" + attempt, block)
    tasks = [
        partial(
            _write_block,
            [(source.folder, source.blocks.get(block, [])) for source in sources],
            arrays,
            rows,
            destination,
            attempt,
        )
        for block, rows in enumerate(blocks)
    ]
    return np.concatenate(run.stage("write", tasks, attempt), axis=1)


def _is_whole(folder: Folder, arrays: list[Stored], rows: range) -> bool:
    keys = (array.key(start // rows.step) for array in arrays for start in rows)
    return not any(chunk_problem(folder, key) for key in keys)


def _write_block(
    sources: list[tuple[Folder, list[Segment]]],
    arrays: list[Stored],
    rows: range,
    destination: Destination,
    attempt: str,
) -> list[list[list[float]]]:
    """`rows` steps from chunk to chunk."""
    # A stored chunk is always whole, so the last is padded.
    n_rows = len(rows) * rows.step
    block = {array.field: _unknown(array, n_rows) for array in arrays}
    if "row" in block:
        block["row"] = np.arange(rows.start, rows.start + n_rows)
    for folder, segments in sources:
        for records in buckets.read_each(folder, segments):
            _place(records, records["slot"] - rows.start, block)
    destination.check_attempt(attempt)
    for array in arrays:
        for start, chunk in zip(rows, np.split(block[array.field], len(rows)), strict=True):
            write_chunk(destination.folder, array.key(start // rows.step), chunk)
    leading = np.ascontiguousarray(block["position"][:, :MAX_KEYS])
    return run_bounds(leading, run_lengths(n_rows, rows.step)).tolist()


def _unknown(array: Stored, n_rows: int) -> np.ndarray:
    """The values of rows that have no ball."""
    shape, dtype = (n_rows, *array.shape), array.dtype
    is_zero = dtype.kind != "f" or array.field in ("weight", "confidence")
    return np.zeros(shape, dtype) if is_zero else np.full(shape, np.nan, dtype)


def _place(records: Records, slots: np.ndarray, block: Records) -> None:
    consecutive = slots[-1] - slots[0] == len(slots) - 1 and (np.diff(slots) == 1).all()
    for field in records.keys() & block.keys():
        values, target = records[field], block[field]
        if consecutive:
            target[slots[0] : slots[-1] + 1] = values
        elif values.ndim > 1 and values.dtype == target.dtype:
            as_items(target)[slots] = as_items(values)
        else:
            target[slots] = values
