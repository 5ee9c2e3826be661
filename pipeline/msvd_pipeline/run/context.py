"""Stages of tasks that leave receipts, so that a later run passes over what is finished."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msvd_pipeline.events import OnEvent, StageFinished, StageStarted, TaskFinished
from msvd_pipeline.run.workers import Task, Workers
from msvd_pipeline.run.workspace import OPEN_SIGN, Manifest
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.retries import RESUME, RunError, retries_so_far


class Run:
    """Tasks write their own files, give the same bytes each time, and return only metadata."""

    def __init__(self, manifest: Manifest, workers: Workers, on_event: OnEvent) -> None:
        self.folder = manifest.folder
        self.layout = manifest.layout
        self.seconds: dict[str, float] = {}
        self.retries = 0
        self._workers = workers
        self._on_event = on_event

    def stage(self, name: str, tasks: Sequence[Task], attempt: str = "") -> list[Any]:
        """Each task's result, as JSON gives it back. Receipts count within one `attempt` only."""
        started, retries = time.perf_counter(), 0
        results = self.finished(name + attempt)
        self._on_event(StageStarted(name, len(tasks), len(results)))

        def record(index: int, outcome: tuple[str, int]) -> None:
            nonlocal retries
            results[index] = json.loads(outcome[0])
            retries += outcome[1]
            self._on_event(TaskFinished(name, len(tasks), len(results)))

        waiting = {
            index: partial(_perform, task, self.folder, f"done/{name}{attempt}/{index}")
            for index, task in enumerate(tasks)
            if index not in results
        }
        lost = self._workers.run(name, waiting, record)
        self.retries += retries + lost
        self.seconds[name] = round(time.perf_counter() - started, 3)
        self._on_event(StageFinished(name, self.seconds[name], retries + lost))
        return [results[index] for index in range(len(tasks))]

    def finished(self, stage: str) -> dict[int, Any]:
        """The results of the stage's tasks that have a receipt."""
        folder = self.folder / f"done/{stage}"
        names = [name for name in folder.names() if name.isdecimal()]
        found = folder.read_ranges([(name, 0, None) for name in names]) if names else []
        results = {}
        for name, text in zip(names, found, strict=True):
            # A power cut can leave a receipt empty. Its task then runs again.
            with suppress(ValueError):
                results[int(name)] = json.loads(text)
        return results

    def forget(self, stage: str, index: int) -> None:
        """Have a finished task run again."""
        self.folder.remove(f"done/{stage}/{index}")


def _perform(task: Task, folder: Folder, receipt: str) -> tuple[str, int]:
    before = retries_so_far()
    if not folder.read_json(OPEN_SIGN):
        raise RunError(f"a worker cannot see {folder}: every worker must share it. {RESUME}")
    result = json.dumps(task())
    folder.write(receipt, [result.encode()])
    return result, retries_so_far() - before
