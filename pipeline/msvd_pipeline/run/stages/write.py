"""Put the records in their rows and write the new store, each block of chunks by one task."""

import posixpath
from collections import defaultdict
from functools import partial
from itertools import groupby, product
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from msvd.interface import MOST_CUT_AXES, STATION, Layout, Method, turn_towards
from msvd.variables import VARIABLES
from msvd_pipeline.run.context import Output, Run, Work, Written
from msvd_pipeline.run.stages.publish import bundle_of
from msvd_pipeline.run.stages.read import COLUMN, by_block
from msvd_pipeline.run.stages.summarise import write_tally
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.building import has_points
from msvd_pipeline.store.encoding import checksum_of, chunk_key, encode
from msvd_pipeline.store.metadata import parse_key
from msvd_pipeline.store.template import cloud_template, result_template
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.geometry import bounds
from msvd_pipeline.tiles.records import Records, as_items
from msvd_pipeline.tiles.workfiles import Grouped, Sections


class _PointArray(NamedTuple):
    """An array of the store with one row for each point, and the records' field that fills it."""

    name: str
    field: str
    dtype: np.dtype
    shape: tuple[int, ...]

    def key(self, chunk: int) -> str:
        return chunk_key(self.name, chunk, 1 + len(self.shape))


class _Share(NamedTuple):
    """An output's `chunks` that lie in one block."""

    name: str
    first: int
    chunk_rows: int
    chunks: list[int]
    bundle: str | None


class _Block(NamedTuple):
    """Consecutive `rows` of the outputs, their arrays, and where their records lie."""

    rows: range
    arrays: list[_PointArray]
    shares: list[_Share]
    records: list[tuple[Folder, Sections]]


def write_rows(run: Run, work: Work) -> None:
    """Write the centres' positions and columns now, so that their slabs can be deleted early."""
    centres = work.centres
    if work.cloud is not centres:
        work.spent.add(work.cloud.folder)
    if run.settings.order == "spatial" and centres.n_valid == centres.n_rows:
        work.spent.add(centres.folder)  # the tiles carry them
    if run.sizes.writes_rows_first(run.load, run.settings.order):
        outputs = [_result(run, work, run.load.method, {})]
        [work.rows_written] = _write(run, work, "write-rows", outputs, [by_block(centres)])
        work.spent.add(centres.folder)


def label_result(run: Run, work: Work) -> None:
    work.outputs = [_result(run, work, work.method, computed_variables(work) | work.whole)]
    if "measured_recall" in work.record:
        work.outputs[0].template.attrs["measured_recall"] = work.record["measured_recall"]


def _result(run: Run, work: Work, method: Method, values: Records) -> Output:
    if run.settings.at is None and len(run.load.file_rows) > 1:
        values = values | {"source": np.empty(0, np.int32)}
    template = result_template(run.load.cloud, run.load.centres, method, values)
    return Output("", 0, work.centres.n_rows, run.sizes.chunk_rows, template)


def label_cloud(run: Run, work: Work) -> None:
    template = cloud_template(run.load.cloud)
    work.outputs = [Output("", 0, work.centres.n_rows, run.sizes.chunk_rows, template)]


def computed_variables(work: Work) -> Records:
    """Each variable that is a field of some records, without any rows."""
    schemas = (next(iter(next(iter(each.sections.values())))).fields for each in work.blocks)
    return {
        name: np.empty((0, *shape), "T" if dtype == "text" else dtype)
        for schema in schemas
        for name, dtype, shape in schema
        if name in VARIABLES and name not in ("position", "row")
    }


def write(run: Run, work: Work) -> None:
    work.written = _write(run, work, "write", work.outputs, work.blocks)
    if early := work.rows_written:
        work.written = [Written(early.bounds, early.checksums | work.written[0].checksums)]


def _write(
    run: Run, work: Work, stage: str, outputs: list[Output], records: list[Grouped]
) -> list[Written]:
    blocks = _blocks(run, work, outputs, records)
    # A machine that lost power may have kept a block's receipt, but not all its chunks.
    run.tasks.forget_damaged(run.attempt.store, stage)
    to_stations = run.load.method.faces_stations(run.load.n_axes, has_stations=True)
    task = partial(_write_block, np.cumsum(run.load.file_rows), to_stations)
    boxes: dict[str, list] = defaultdict(list)
    checksums: dict[str, dict[str, int]] = defaultdict(dict)
    for results in run.tasks.map(stage, task, blocks, into=run.attempt.store):
        for name, more_boxes, more_checksums in results:
            boxes[name] += more_boxes
            checksums[name] |= more_checksums
    return [
        Written(np.array(boxes[name], ndmin=3).swapaxes(0, 1), checksums[name])
        for name, *_ in outputs
    ]


def _blocks(run: Run, work: Work, outputs: list[Output], records: list[Grouped]) -> list[_Block]:
    """The outputs that share a block have the same arrays, and no chunk lies in two blocks."""
    blocks: dict[int, _Block] = {}
    done = work.rows_written.checksums if work.rows_written else {}
    for output in outputs:
        name, first, n_rows, chunk_rows, template = output
        arrays = [a for a in _arrays(template) if a.key(0) not in done]
        every = range(-(-n_rows // chunk_rows))
        wanted = set(wanted_chunks(run, work) if run.damaged else every)
        homes = ((first + chunk * chunk_rows) // run.sizes.block_rows for chunk in every)
        for number, pairs in groupby(zip(homes, every, strict=True), itemgetter(0)):
            chunks = [chunk for _, chunk in pairs]
            if not wanted.intersection(chunks):
                continue
            if number not in blocks:
                own = [(folder, found[number]) for folder, found in records if number in found]
                blocks[number] = _Block(range(0), arrays, [], own)
            # A stored chunk is always whole, so the last is padded.
            rows = range(number * run.sizes.block_rows, first + (chunks[-1] + 1) * chunk_rows)
            blocks[number] = blocks[number]._replace(rows=rows)
            chunks = sorted(wanted.intersection(chunks))
            share = _Share(name, first, chunk_rows, chunks, bundle_of(run, output))
            blocks[number].shares.append(share)
    return list(blocks.values())


def _arrays(template: Layout) -> list[_PointArray]:
    arrays = []
    for name, variable in template.variables.items():
        if has_points(variable):
            column = variable.attrs.get("input_column")
            field = name if column is None else COLUMN + column
            arrays.append(
                _PointArray(name, field, variable.values.dtype, variable.values.shape[1:])
            )
    return arrays


def wanted_chunks(run: Run, work: Work) -> list[int]:
    """The numbers of the chunks that a repair makes."""
    assert run.damaged is not None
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
    file_ends: np.ndarray, to_stations: bool, out: Folder, _: int, block: _Block
) -> list[Any]:
    """Returns each output's name, the box about each of its chunks, and their checksums."""
    start, stop = block.rows.start, block.rows.stop
    values = {array.field: _unknown(array, len(block.rows)) for array in block.arrays}
    for share in block.shares if "row" in values else ():
        first = max(share.first, start)
        values["row"][first - start :] = np.arange(first - share.first, stop - share.first)
    for folder, sections in block.records:
        for records in workfiles.read_each(folder, sections):
            _place(records, records["serial"] - start, values)
    # A row's values first meet its other columns here.
    if to_stations and COLUMN + STATION in values:
        turn_towards(values, values[COLUMN + STATION] - values["position"])
    if "source" in values:
        values["source"][:] = file_ends.searchsorted(values["row"], "right")
    return [_write_share(out, block, values, share) for share in block.shares]


def _write_share(out: Folder, block: _Block, values: Records, share: _Share) -> list[Any]:
    def rows(chunk: int) -> slice:
        first = share.first + chunk * share.chunk_rows - block.rows.start
        return slice(first, first + share.chunk_rows)

    def write_chunk(item: tuple[_PointArray, int]) -> tuple[str, int]:
        array, chunk = item
        key = array.key(chunk)
        pieces = encode(values[array.field][rows(chunk)])
        if share.bundle:
            bundled[key] = np.frombuffer(b"".join(pieces), np.uint8)
        else:
            out.write(posixpath.join(share.name, key), pieces)
        return key, checksum_of(pieces[-1])

    bundled: Records = {}
    each = map if share.bundle else out.side_by_side
    checksums = dict(each(write_chunk, product(block.arrays, share.chunks)))
    if share.bundle:
        workfiles.write_arrays(out, share.bundle, bundled)
    boxes = [
        bounds(np.ascontiguousarray(values["position"][rows(chunk), :MOST_CUT_AXES])).tolist()
        for chunk in (share.chunks if "position" in values else ())
    ]
    if share.name:  # one of several outputs, each of which has its own summary
        own = values["n_neighbors"][rows(share.chunks[0]).start : rows(share.chunks[-1]).stop]
        write_tally(out, f"{share.name}-{share.chunks[0]}", own[own[:, 0] > 0])
    return [share.name, boxes, checksums]


def _unknown(array: _PointArray, n_rows: int) -> np.ndarray:
    """The values of rows that have no ball."""
    shape = (n_rows, *array.shape)
    is_text = array.dtype.kind == "T"
    if unknown := not is_text and array.field in VARIABLES and VARIABLES[array.field].unknown:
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
