"""Put the records in their rows and write the new store, each block of chunks by one task."""

from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from msvd.interface import MOST_CUT_AXES
from msvd.variables import VARIABLES
from msvd_pipeline.run.context import Run, Work
from msvd_pipeline.run.sizing.sizes import Sizes
from msvd_pipeline.run.stages.read import COLUMN
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.building import has_points
from msvd_pipeline.store.encoding import checksum_of, chunk_key, encode
from msvd_pipeline.store.metadata import parse_key
from msvd_pipeline.store.template import cloud_template, result_template
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.geometry import run_bounds, run_lengths
from msvd_pipeline.tiles.records import Records, as_items
from msvd_pipeline.tiles.workfiles import Section


class _Array(NamedTuple):
    """An array of the store with one row for each point, and the records' field that fills it."""

    name: str
    field: str
    dtype: np.dtype
    shape: tuple[int, ...]


class _Block(NamedTuple):
    """The `chunks` of a block that are wanted, and where its records lie."""

    number: int
    chunks: list[int]
    records: list[tuple[Folder, list[Section]]]


def label_result(run: Run, work: Work) -> None:
    """The result has each variable that is a field of some records."""
    schemas = (next(iter(each.sections.values()))[0].fields for each in work.blocks)
    values = {
        name: np.empty((0, *shape), dtype)
        for schema in schemas
        for name, dtype, shape in schema
        if name in VARIABLES and name not in ("position", "row")
    }
    cloud, centres = run.load.cloud, run.load.centres
    work.template = result_template(cloud, centres, work.method, values | work.whole)
    if "measured_recall" in work.record:
        work.template.attrs["measured_recall"] = work.record["measured_recall"]
    work.record |= {
        "scale_kind": "neighbors" if work.method.neighbors else "radii",
        "scales": list(work.method.scales),
        "tiles": len(work.cloud_tiles.counts),
    }


def label_cloud(run: Run, work: Work) -> None:
    work.template = cloud_template(run.load.cloud)


def write(run: Run, work: Work) -> None:
    sizes, arrays = run.sizes, []
    for name, variable in work.template.variables.items():
        if has_points(variable):
            column = variable.attrs.get("input_column")
            field = str(name) if column is None else COLUMN + column
            arrays.append(_Array(str(name), field, variable.dtype, variable.shape[1:]))
    per_block = sizes.block_rows // sizes.chunk_rows
    blocks = [
        _Block(n, list(chunks), [(each.folder, each.sections.get(n, [])) for each in work.blocks])
        for n, chunks in groupby(wanted_chunks(run, work), lambda chunk: chunk // per_block)
    ]
    # A machine that lost power may have kept a block's receipt, but not all its chunks.
    run.tasks.forget_damaged(run.attempt.store, "write")
    task = partial(_write_block, arrays, sizes, work.centres.n_rows)
    results = run.tasks.map("write", task, blocks, into=run.attempt.store)
    work.bounds = np.concatenate([bounds for bounds, _ in results], axis=1)
    work.checksums = {key: crc for _, checksums in results for key, crc in checksums.items()}


def wanted_chunks(run: Run, work: Work) -> list[int]:
    """The numbers of the chunks to make: all, or those that are damaged."""
    if run.damaged is None:
        return list(range(-(-work.centres.n_rows // run.sizes.chunk_rows)))
    # Only computed values tell which variables there are, so there must be some.
    first_valid = _first_valid_row(run, work) // run.sizes.chunk_rows
    return sorted({first_valid, *(parse_key(key)[1] for key in run.damaged.keys)})


def _first_valid_row(run: Run, work: Work) -> int:
    if run.settings.order == "spatial":
        return 0
    slab = next(slab.file for slab in work.centres.slabs if slab.n_valid)
    records = workfiles.read_all(work.centres.folder, list(slab.sections()), ["serial", "valid"])
    return int(records["serial"][records["valid"].argmax()])


def _write_block(
    arrays: list[_Array], sizes: Sizes, total_rows: int, out: Folder, _: int, block: _Block
) -> tuple[Any, dict[str, int]]:
    """Returns the box about each chunk's positions in the leading axes, and the checksums."""
    block_rows, chunk_rows = sizes.block_rows, sizes.chunk_rows
    first_row = block.number * block_rows
    # A stored chunk is always whole, so the last is padded.
    n_rows = -(-min(block_rows, total_rows - first_row) // chunk_rows) * chunk_rows
    values = {array.field: _unknown(array, n_rows) for array in arrays}
    if "row" in values:
        values["row"] = np.arange(first_row, first_row + n_rows)
    for folder, sections in block.records:
        for records in workfiles.read_each(folder, sections):
            _place(records, records["serial"] - first_row, values)
    checksums = {}
    for array in arrays:
        for chunk in block.chunks:
            start = chunk * chunk_rows - first_row
            key = chunk_key(array.name, chunk, 1 + len(array.shape))
            out.write(key, pieces := encode(values[array.field][start : start + chunk_rows]))
            checksums[key] = checksum_of(pieces[-1])
    leading = np.ascontiguousarray(values["position"][:, :MOST_CUT_AXES])
    return run_bounds(leading, run_lengths(n_rows, chunk_rows)).tolist(), checksums


def _unknown(array: _Array, n_rows: int) -> np.ndarray:
    """The values of rows that have no ball."""
    shape = (n_rows, *array.shape)
    if unknown := array.field in VARIABLES and VARIABLES[array.field].unknown:
        return np.full(shape, unknown, array.dtype)
    return np.zeros(shape, array.dtype)


def _place(records: Records, rows: np.ndarray, block: Records) -> None:
    consecutive = rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all()
    for field in records.keys() & block.keys():
        values, target = records[field], block[field]
        if consecutive:
            target[rows[0] : rows[-1] + 1] = values
        elif values.ndim > 1 and values.dtype == target.dtype:
            as_items(target)[rows] = as_items(values)
        else:
            target[rows] = values
