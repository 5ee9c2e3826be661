"""Gathering records by key, in as many passes as keep the number of requests near linear.

In one pass, each of P files holds a section for each of K keys, and P·K grows as the square of the
cloud. So where both are large, a first pass gathers runs of keys, and later ones split the runs.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol

from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.records import Records
from msvd_pipeline.tiles.workfiles import Grouped, KeyedFile, Section

#: The most sections that one task of a shuffle writes or reads.
FAN_OUT = 256

#: Takes the folder to write in, the task's number, which names its files, and its item.
TaskFunction = Callable[[Folder, int, Any], Any]
#: Makes one set of arrays of several, in a way that can be repeated on its results.
Merge = Callable[[Iterable[Records]], Records]


class Stages(Protocol):
    """Runs stages, each of which writes in its own subfolder of `folder`."""

    @property
    def folder(self) -> Folder: ...

    def map(self, name: str, function: TaskFunction, items: Sequence[Any]) -> list[Any]: ...

    def release(self, folder: Folder) -> None: ...


def strides(n_files: int, n_keys: int) -> list[int]:
    """How many keys share a section in each pass. The last is 1."""
    if min(n_files, n_keys) <= FAN_OUT:
        return [1]
    passes = math.ceil(math.log(n_keys, FAN_OUT))
    fan = math.ceil(n_keys ** (1 / passes))
    return [fan**power for power in reversed(range(passes))]


def refine(
    stages: Stages, name: str, records: Grouped, field: str, units: list[int], rows: int
) -> Grouped:
    """Regroup records by `field` // unit for each unit in turn, `rows` to a task.

    Each pass deletes what it has read.
    """
    for number, unit in enumerate(units, 1):
        stage, source = f"{name}-{number}", records.folder
        batches = [b for group in records.sections.values() for b in workfiles.pack(group, rows)]
        files = stages.map(stage, partial(_regroup, source, field, unit), batches)
        records = workfiles.by_key(stages.folder / stage, (KeyedFile(*file) for file in files))
        stages.release(source)
    return records


def merge_down(
    stages: Stages, name: str, folder: Folder, files: list[str], merge: Merge
) -> tuple[Folder, list[str]]:
    """Merge small files of arrays, side by side, until few enough are left for one task to read."""
    level = 0
    while len(files) > FAN_OUT:
        level += 1
        batches = [files[start : start + FAN_OUT] for start in range(0, len(files), FAN_OUT)]
        files = stages.map(f"{name}-{level}", partial(_merge, folder, merge), batches)
        folder = stages.folder / f"{name}-{level}"
    return folder, files


def _merge(source: Folder, merge: Merge, out: Folder, number: int, files: list[str]) -> str:
    workfiles.write_arrays(out, str(number), merge(workfiles.read_many(source, files)))
    return str(number)


def _regroup(
    source: Folder, field: str, unit: int, out: Folder, number: int, sections: list[Section]
) -> KeyedFile:
    records = workfiles.read_all(source, sections)
    return workfiles.scatter(out, str(number), records, records[field] // unit)
