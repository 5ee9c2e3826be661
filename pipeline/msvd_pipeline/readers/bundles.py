"""What .npz, .mat, safetensors and AnnData share: several named arrays, read by rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from msvd.interface import spans
from msvd_pipeline.readers import arrays
from msvd_pipeline.readers.table import Fields, Reader, ReadOptions, Table
from msvd_pipeline.storage.locations import redact

_DENSE_VALUES = 4 << 20

#: Opens a location. Each array has `shape` and `dtype`, and a slice of it may be sparse.
Opener = Callable[[str], AbstractContextManager[Mapping[str, Any]]]


@dataclass(kw_only=True)
class _BundleTable(arrays.ArrayTable):
    location: str
    opener: Opener
    paths: dict[str, str]

    def reader(self, start: int, stop: int) -> Reader:
        return functools.partial(self._read, start, stop)

    def _read(self, start: int, stop: int, rows: int) -> Iterator[Fields]:
        with self.opener(self.location) as opened:
            width = sum(int(np.prod(column.shape)) for column in self.fields.values())
            for first, last in spans(stop - start, min(rows, _DENSE_VALUES // width + 1)):
                fields: Fields = {}
                for name, path in self.paths.items():
                    values = opened[path][start + first : start + last]
                    dense = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
                    fields |= arrays.as_fields(name, dense, {})
                yield fields


def bundle_table(
    location: str, format: str, opener: Opener, options: ReadOptions, *, splits: bool
) -> Table:
    """A table of the arrays with a row for each point. Unless it `splits`, it is one part.

    So it is with a sparse matrix that is stored by columns, all of which each part would read.
    """
    label = redact(location)
    with opener(location) as opened:
        described = {n: arrays.Array(tuple(a.shape), np.dtype(a.dtype)) for n, a in opened.items()}
        by_columns = {name for name, a in opened.items() if getattr(a, "by_columns", False)}
    paths = arrays.point_arrays(label, described, options)
    facts = arrays.table_metadata(label, described, paths, {}, options, described.__getitem__)
    paths = {n: p for n, p in paths.items() if n in facts["fields"] or described[p].dtype.names}
    return _BundleTable(
        **facts,
        format=format,
        starts=1 if splits and by_columns.isdisjoint(paths.values()) else [0],
        location=location,
        opener=opener,
        paths=paths,
    )
