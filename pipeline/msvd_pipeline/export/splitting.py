"""The contents of an export, cut into those of each input, in one pass over the result."""

from __future__ import annotations

import dataclasses
import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

import numpy as np

from msvd_pipeline.export.contents import Contents
from msvd_pipeline.export.rows import SOURCE
from msvd_pipeline.readers.origins import Origin, source_origins
from msvd_pipeline.readers.table import Fields

_HELD_BYTES = 64 << 20


def by_source(whole: Contents, n_sources: int, scratch: str) -> Iterator[tuple[int, Contents]]:
    """The number and contents of each input that has rows. They last until the next is asked for.

    A writer goes through its rows twice, so they are held, in `scratch` if they are many.
    """
    origins = source_origins(whole.origin, n_sources)
    for source, pieces in itertools.groupby(_pieces(whole), lambda piece: int(piece[SOURCE][0])):
        with tempfile.SpooledTemporaryFile(_HELD_BYTES, dir=scratch) as held:
            sizes = []
            for piece in pieces:
                pickle.dump(piece, held, pickle.HIGHEST_PROTOCOL)
                sizes.append(len(piece[SOURCE]))
            yield (
                source,
                _narrowed(whole, origins[source], sum(sizes), partial(_load, held, len(sizes))),
            )


def _narrowed(
    whole: Contents, origin: Origin, n_rows: int, read: Callable[[], Iterator[Fields]]
) -> Contents:
    """Without the columns that only other inputs have."""
    foreign = set(whole.origin.get("columns", [])) - set(origin.get("columns", []))
    columns = {field: name for field, name in whole.columns.items() if name not in foreign}
    dropped = whole.columns.keys() - columns.keys()
    return dataclasses.replace(
        whole,
        n_rows=n_rows,
        fields={name: values for name, values in whole.fields.items() if name not in dropped},
        columns=columns,
        origin=origin,
        crs=origin.get("crs") or whole.crs,
        read=read,
        skim=lambda _: read(),
    )


def _pieces(whole: Contents) -> Iterator[Fields]:
    for block in whole.read():
        edges = np.flatnonzero(np.diff(block[SOURCE], prepend=-1, append=-1))
        for start, stop in itertools.pairwise(edges):
            yield {name: values[start:stop] for name, values in block.items()}


def _load(held: IO[bytes], count: int) -> Iterator[Fields]:
    held.seek(0)
    return (pickle.load(held) for _ in range(count))
