"""Tasks that leave receipts, so that a later run passes over what is finished."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import google_crc32c

from msvd.interface import spans
from msvd_pipeline.events import OnEvent, StageFinished, StageStarted, TaskFinished
from msvd_pipeline.run.executors import Executor, gather
from msvd_pipeline.run.workspace import OPEN_SIGN
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.retries import RESUME, RunError, retries_so_far
from msvd_pipeline.tiles.shuffle import TaskFunction

#: A task's `result`, and the checksum of each of its `files` by name.
Receipt = dict[str, Any]

_FILES_PER_DELETION = 1000
_RECEIPTS_PER_TASK = 256


class Tasks:
    """Runs the stages of one attempt, and keeps their `seconds`.

    A task writes its own files, gives the same bytes each time, and returns only metadata.
    """

    def __init__(self, folder: Folder, executor: Executor, on_event: OnEvent) -> None:
        self.folder = folder
        self.seconds: dict[str, float] = {}
        self._executor, self._on_event = executor, on_event
        # The names of the files in each folder, by the stage that wrote them.
        self._files: dict[Folder, dict[str, list[str]]] = defaultdict(dict)
        self._retries_in_tasks, self._retries_before = 0, retries_so_far()

    @property
    def retries(self) -> int:
        """Requests that were tried again, and workers that were lost."""
        own = retries_so_far() - self._retries_before
        return own + self._retries_in_tasks + self._executor.workers_lost

    def map(
        self, name: str, function: TaskFunction, items: Sequence[Any], into: Folder | None = None
    ) -> list[Any]:
        """Run a stage, and return each task's result as JSON gives it back.

        The tasks write in the stage's own folder, or else `into` another.
        """
        receipts = self._receipts(name)
        waiting = [(number, item) for number, item in enumerate(items) if number not in receipts]
        out = into or self.folder / name
        perform = partial(_perform, function, out, self.folder, name)
        texts = self.apply(name, perform, waiting, done=len(receipts))
        for (number, _), text in zip(waiting, texts, strict=True):
            receipts[number] = json.loads(text)
        self._files[out][name] = [file for each in receipts.values() for file in each["files"]]
        self._files[self.folder][name] = [f"done/{name}/{number}" for number in receipts]
        return [receipts[number]["result"] for number in range(len(items))]

    def apply(self, name: str, function: Callable, items: Sequence, done: int = 0) -> list[Any]:
        """Run a stage that leaves no receipts, and so is never passed over."""
        results: dict[int, Any] = {}
        total = done + len(items)

        def note(index: int, outcome: tuple[Any, int]) -> None:
            results[index] = outcome[0]
            self._retries_in_tasks += outcome[1]
            self._on_event(TaskFinished(name, total, done + len(results)))

        with self._timed(name, total, done):
            if items:
                self._executor.map(name, partial(_counting_retries, function), items, note)
        return [results[index] for index in range(len(items))]

    def forget(self, name: str) -> None:
        """Have all tasks of a stage run again."""
        self.folder.remove(f"done/{name}")

    def forget_damaged(self, folder: Folder, stage: str = "") -> None:
        """Have those tasks run again whose files in `folder` are not as they wrote them.

        They are those of one `stage`, or of all that have written there during this run.
        """
        for name in [stage] if stage else self._files[folder]:
            receipts = self._receipts(name)
            files = [receipt["files"] for receipt in receipts.values()]
            verdicts = self.apply("verify", partial(_are_sound, folder), files) if files else []
            for number, sound in zip(receipts, verdicts, strict=True):
                if not sound:
                    self.folder.remove_file(f"done/{name}/{number}")

    def release(self, folder: Folder) -> None:
        """Delete a stage's files, which later stages have no more use for."""
        self.delete_known_files([folder])
        folder.tidy()

    def delete(self, folder: Folder, names: list[str]) -> None:
        """Delete some of a stage's files. Those that stay go when its folder is released."""
        if len(names) > _FILES_PER_DELETION:
            self._delete_on_workers({folder: names})
        else:
            folder.remove_files(names)
        gone = set(names)
        for files in self._files[folder].values():
            files[:] = [name for name in files if name not in gone]

    def delete_known_files(self, folders: Sequence[Folder] = ()) -> None:
        """Have the workers delete what tasks wrote, where listing it would take many requests.

        Without `folders`, that is all of it.
        """
        known = {}
        for folder in folders or list(self._files):
            names = [name for stage in self._files[folder].values() for name in stage]
            if len(names) > _FILES_PER_DELETION:
                known[folder] = names
            self._files[folder] = {stage: [] for stage in self._files[folder]}
        self._delete_on_workers(known)

    def _delete_on_workers(self, files: dict[Folder, list[str]]) -> None:
        batches = [
            (folder, names[start:stop])
            for folder, names in files.items()
            for start, stop in spans(len(names), _FILES_PER_DELETION)
        ]
        if batches:
            self.apply("clean", _delete, batches)

    @contextmanager
    def _timed(self, name: str, total: int, done: int) -> Iterator[None]:
        started, retries = time.perf_counter(), self.retries
        self._on_event(StageStarted(name, total, done))
        yield
        seconds = round(time.perf_counter() - started, 3)
        self.seconds[name] = round(self.seconds.get(name, 0) + seconds, 3)
        self._on_event(StageFinished(name, seconds, self.retries - retries))

    def _receipts(self, name: str) -> dict[int, Receipt]:
        folder = self.folder / f"done/{name}"
        numbers = [number for number in folder.names() if number.isdecimal()]
        batches = [numbers[start:stop] for start, stop in spans(len(numbers), _RECEIPTS_PER_TASK)]
        read = partial(_read_files, folder)
        several = len(batches) > 1
        found = gather(self._executor, "resume", read, batches) if several else map(read, batches)
        texts = [text for batch in found for text in batch]
        receipts = {}
        for number, text in zip(numbers, texts, strict=True):
            with suppress(ValueError):  # a power cut can leave one empty; its task then runs again
                receipts[int(number)] = json.loads(text)
        return receipts


@dataclass(frozen=True)
class _NotingFolder(Folder):
    """Notes the checksum of each file that is written to it."""

    checksums: dict[str, int] = field(default_factory=dict, compare=False)

    def write(self, name: str, pieces: Sequence[Any]) -> None:
        super().write(name, pieces)
        self.checksums[name] = 0
        for piece in pieces:
            self.checksums[name] = google_crc32c.extend(self.checksums[name], piece)


def _perform(
    function: TaskFunction, out: Folder, attempt: Folder, stage: str, task: tuple[int, Any]
) -> str:
    if not attempt.read_json(OPEN_SIGN):
        raise RunError(f"{attempt} was removed, or a worker cannot see it. {RESUME}")
    noting = _NotingFolder(out.url, out.scratch)
    receipt = json.dumps({"result": function(noting, *task), "files": noting.checksums})
    attempt.write(f"done/{stage}/{task[0]}", [receipt.encode()])
    return receipt


def _counting_retries(function: Callable[[Any], Any], item: Any) -> tuple[Any, int]:
    before = retries_so_far()
    return function(item), retries_so_far() - before


def _read_files(folder: Folder, names: list[str]) -> list[bytes]:
    return folder.read_ranges([(name, 0, None) for name in names])


def _delete(batch: tuple[Folder, list[str]]) -> None:
    batch[0].remove_files(batch[1])


def _are_sound(folder: Folder, checksums: dict[str, int]) -> bool:
    try:
        return all(google_crc32c.value(folder.read(name)) == crc for name, crc in checksums.items())
    except FileNotFoundError:
        return False
