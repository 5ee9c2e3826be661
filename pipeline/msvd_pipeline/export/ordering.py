"""Sorting blocks by their field `row` in bounded memory, through the shuffle of a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import shuffle, workfiles
from msvd_pipeline.tiles.records import Records, take


@dataclass(frozen=True)
class _InTurn:
    """Runs the tasks of a shuffle one after another."""

    folder: Folder

    def map(
        self,
        name: str,
        function: shuffle.TaskFunction,
        items: Iterable[Any],
        into: Folder | None = None,
    ) -> list[Any]:
        return [function(into or self.folder / name, *task) for task in enumerate(items)]

    def delete(self, folder: Folder, names: list[str]) -> None:
        folder.remove_files(names)

    def release(self, folder: Folder) -> None:
        folder.remove()


def in_row_order(
    blocks: Iterable[Records], rows: int, span: Sequence[int], scratch: str
) -> Iterator[Records]:
    """Blocks of at most `rows` of the rows in `span`, sorted through files in `scratch`."""
    stages, n_keys = _InTurn(Folder(scratch)), -(-len(span) // rows)
    key_rows, *finer = (stride * rows for stride in shuffle.strides(n_keys, n_keys))

    def scatter(out: Folder, number: int, block: Records) -> workfiles.KeyedFile:
        return workfiles.scatter(out, str(number), block, block["row"] // key_rows)

    coarse = shuffle.Scattered(stages.folder / "sort", stages.map("sort", scatter, blocks))
    folder, groups = shuffle.refine(stages, "sort", coarse, "row", finer, rows)
    # A sample leaves most rows out, so several keys may fill one block.
    for batch in workfiles.pack(groups.values(), rows):
        block = workfiles.read_all(folder, [section for group in batch for section in group])
        yield take(block, np.argsort(block["row"], kind="stable"))
