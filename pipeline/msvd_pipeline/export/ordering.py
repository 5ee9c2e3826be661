"""Sorting blocks by their field `row` in bounded memory."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np

from msvd_pipeline.readers.table import Fields

_FAN_OUT = 64


def in_row_order(
    blocks: Iterable[Fields], rows: int, span: range, scratch: str
) -> Iterator[Fields]:
    """Deal the rows in `span` into files by range, until a range holds at most `rows` of them."""
    width = max(-(-len(span) // _FAN_OUT), min(rows, len(span)))
    ranges = [span[start : start + width] for start in range(0, len(span), width)]
    with ExitStack() as stack:
        # Nameless files: nothing else can write to them, and no kill leaves them behind.
        files = [stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for _ in ranges]
        counts = np.zeros(len(ranges), int)
        for block in blocks:
            bucket = (block["row"] - span.start) // width
            for index in np.unique(bucket):
                members = np.flatnonzero(bucket == index)
                pickle.dump(_take(block, members), files[index], pickle.HIGHEST_PROTOCOL)
                counts[index] += len(members)
        for file, count, part in zip(files, counts, ranges, strict=True):
            if count > rows and len(part) > rows:
                yield from in_row_order(_load(file), rows, part, scratch)
            elif count:
                pieces = list(_load(file))
                whole = {
                    name: np.concatenate([p.pop(name) for p in pieces]) for name in list(pieces[0])
                }
                yield _take(whole, np.argsort(whole["row"], kind="stable"))
            file.close()


def _take(block: Fields, indices: np.ndarray) -> Fields:
    return {name: values[indices] for name, values in block.items()}


def _load(file: IO[bytes]) -> Iterator[Fields]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)
