"""Gathering records by key, in as many passes as keep the number of requests near linear.

In one pass, each of P files holds a section for each of K keys, and P·K grows as the square of the
cloud. So where both are large, a first pass gathers runs of keys, and later ones split the runs.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from msvd.interface import spans
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.records import Records
from msvd_pipeline.tiles.workfiles import Grouped, KeyedFile, Sections

#: The most sections that one task of a shuffle writes or reads.
FAN_OUT = 256

#: Takes the folder to write in, the task's number, which names its files, and its item.
TaskFunction = Callable[[Folder, int, Any], Any]
#: Makes one set of arrays of several, in a way that can be repeated on its results.
Merge = Callable[[Iterable[Records]], Records]


class Scattered(NamedTuple):
    """The files that the first pass of a shuffle has written."""

    folder: Folder
    files: list[KeyedFile]


class Stages(Protocol):
    """Runs stages, each of which writes in its own subfolder of `folder`."""

    @property
    def folder(self) -> Folder: ...

    def map(
        self, name: str, function: TaskFunction, items: Sequence[Any], into: Folder | None = None
    ) -> list[Any]: ...

    def delete(self, folder: Folder, names: list[str]) -> None: ...

    def release(self, folder: Folder) -> None: ...


def strides(n_files: int, n_keys: int) -> list[int]:
    """How many keys share a section in each pass. The last is 1."""
    if min(n_files, n_keys) <= FAN_OUT:
        return [1]
    passes = math.ceil(math.log(n_keys, FAN_OUT))
    fan = math.ceil(n_keys ** (1 / passes))
    return [fan**power for power in reversed(range(passes))]


def refine(
    stages: Stages,
    name: str,
    written: Scattered,
    field: str,
    units: list[int],
    rows: int,
    waves: int = 1,
) -> Grouped:
    """Regroup records by `field` // unit for each unit in turn, `rows` to a task.

    Each pass takes the files in so many `waves`, and deletes each wave's before the next begins.
    So only one wave's records are ever held twice.
    """
    source, files = written
    for number, unit in enumerate(units, 1):
        target, results = stages.folder / f"{name}-{number}", []
        for wave, (start, stop) in enumerate(spans(len(files), -(-len(files) // waves)), 1):
            groups = workfiles.by_key(source, files[start:stop]).sections.values()
            batches = [batch for sections in groups for batch in sections.packed(rows)]
            task = partial(_regroup, source, field, unit, wave)
            stage = f"{name}-{number}" + f".{wave}" * (waves > 1)
            results += stages.map(stage, task, batches, target)
            if stop < len(files):
                stages.delete(source, [file.name for file in files[start:stop]])
        stages.release(source)
        source, files = target, [KeyedFile(*file) for file in results]
    return workfiles.by_key(source, files)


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
    source: Folder, field: str, unit: int, wave: int, out: Folder, number: int, sections: Sections
) -> KeyedFile:
    records = workfiles.read_all(source, sections)
    return workfiles.scatter(out, f"{wave}-{number}", records, records[field] // unit)
