"""Going through the rows that are exported, and knowing which input each came from."""

from __future__ import annotations

import json
from collections.abc import Container, Hashable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from msvd.interface import spans

#: The number of each row's input, in a block. No column's name holds a slash.
SOURCE = "/source"

_BLOCK_BYTES = 48 << 20


def run_record(result: xr.Dataset) -> dict[str, Any]:
    return json.loads(result.attrs.get("msvd_run", "{}"))


def source_files(result: xr.Dataset) -> list[str]:
    """The inputs that the rows came from: those of the centres, where they were given."""
    record = run_record(result)
    if files := record.get("at") or record.get("inputs"):
        return [file["location"] for file in files]
    return json.loads(result.attrs.get("inputs", "[]"))


def count_sources(result: xr.Dataset) -> int:
    return max(len(source_files(result)), 1)


class KeptRows:
    """The rows of a result that `keep` marks. Each gains `extra_bytes` on its way to the file."""

    def __init__(self, result: xr.Dataset, keep: np.ndarray | None, extra_bytes: int) -> None:
        self._result, self._keep = result, keep
        stored = sum(v.nbytes for v in result.variables.values()) // max(result.sizes["point"], 1)
        self.block_rows = max(_BLOCK_BYTES // (stored + extra_bytes + 1), 1)
        self._has_sources = "source" in result.coords
        record = run_record(result)
        # Without `source`, the rows are numbered through all inputs.
        counts = [each.get("rows", 0) for each in record.get("at") or record.get("inputs", [])]
        self._ends = np.cumsum(counts[:-1])
        self.n_sources = count_sources(result)

    def empty(self) -> xr.Dataset:
        return self._with_source(self._result.isel(point=slice(0)).compute())

    def blocks(self, names: Container[Hashable] | None = None) -> Iterator[xr.Dataset]:
        """Some variables, with `row` and `SOURCE`. Each chunk is loaded once, and whole."""
        always = ("row", "source") if self._has_sources else ("row",)
        subset = self._result.drop_vars(
            [
                n
                for n in self._result.variables
                if names is not None and n not in names and n not in always
            ]
        )
        rows, chunk = self.block_rows, max(1, *map(_chunk_rows, subset.variables.values()))
        for start, stop in spans(subset.sizes["point"], max(rows // chunk, 1) * chunk):
            if self._keep is not None and not self._keep[start:stop].any():
                continue
            loaded = subset.isel(point=slice(start, stop)).compute(scheduler="threads")
            if self._keep is not None:
                loaded = loaded.isel(point=np.flatnonzero(self._keep[start:stop]))
            for first, last in spans(loaded.sizes["point"], rows):
                yield self._with_source(loaded.isel(point=slice(first, last)))

    def _with_source(self, block: xr.Dataset) -> xr.Dataset:
        if self._has_sources:
            source = block["source"].to_numpy()
        else:
            source = np.searchsorted(self._ends, block["row"].to_numpy(), side="right")
        return block.assign({SOURCE: ("point", source.astype(np.int32))})


class RowOrder:
    """How the rows stand to the order of the inputs, and how many each input has among them."""

    def __init__(self, rows: KeptRows) -> None:
        self.counts = np.zeros(rows.n_sources, np.int64)
        self.is_ascending, last = True, (-1, -1)
        lowest, highest = np.full(rows.n_sources, 2**62), np.full(rows.n_sources, -1)
        for block in rows.blocks([]):
            source, row = block[SOURCE].to_numpy(), block["row"].to_numpy()
            onwards, ahead = np.diff(source, prepend=last[0]), np.diff(row, prepend=last[1])
            self.is_ascending &= bool(((onwards > 0) | ((onwards == 0) & (ahead > 0))).all())
            last = (source[-1], row[-1])
            self.counts += np.bincount(source, minlength=rows.n_sources)
            np.minimum.at(lowest, source, row)
            np.maximum.at(highest, source, row)
        sizes = np.maximum(highest - lowest + 1, 0)
        starts = np.cumsum(sizes) - sizes
        self._shifts, self.span = starts - lowest, int(sizes.sum())
        # Rows are numbered through all inputs or, in joined results, anew in each.
        from_start = ((lowest == starts) | (lowest == 0))[self.counts > 0].all()
        #: Whether the rows are all there, so that in order their numbers say nothing.
        self.is_complete = self.span == self.counts.sum() and from_start

    def places(self, source: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Numbers below `span` that rise with the input and, within it, with the row."""
        return row + self._shifts[source]


def _chunk_rows(variable: xr.Variable) -> int:
    """The rows in a chunk of Dask's or, without Dask, of the store's."""
    stored = variable.encoding.get("preferred_chunks", {}).get("point", 1)
    return variable.chunksizes.get("point", [stored])[0]
