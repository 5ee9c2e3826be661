"""Handing independent tasks to Dask: its threads in this process, or a cluster's workers."""

from __future__ import annotations

import queue
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol

from msvd_pipeline.events import Notice, OnEvent
from msvd_pipeline.storage.retries import RESUME, RunError

if TYPE_CHECKING:
    from distributed import Client, Future

Task = Callable[[], Any]
OnResult = Callable[[int, Any], None]

_RESUBMISSIONS = 2
_SECONDS_BETWEEN_ROLL_CALLS = 2


class Workers(Protocol):
    def run(self, name: str, tasks: Mapping[int, Task], on_result: OnResult) -> int:
        """Run the tasks, report each on this thread, and return the number of workers lost."""


class Threads:
    """Dask's threaded scheduler. The kernels release the GIL, so threads use every core."""

    def __init__(self, count: int) -> None:
        self._count = count

    def run(self, name: str, tasks: Mapping[int, Task], on_result: OnResult) -> int:
        from dask.local import get_async
        from threadpoolctl import threadpool_limits

        def finished(key: tuple[str, int], result: Any, *_: Any) -> None:
            on_result(key[1], result)

        graph = {(name, index): (task,) for index, task in tasks.items()}
        pool = ThreadPoolExecutor(self._count, thread_name_prefix="msvd")
        wait = True
        try:
            with threadpool_limits(1):
                callbacks = [(None, None, None, finished, None)]  # the fourth follows each task
                get_async(pool.submit, self._count, graph, list(graph), callbacks=callbacks)
        except (KeyboardInterrupt, SystemExit):
            wait = False
            raise
        finally:
            pool.shutdown(wait=wait, cancel_futures=True)
        return 0


class Cluster:
    """A dask.distributed cluster, whose scheduler moves the tasks of a lost worker elsewhere."""

    def __init__(self, client: Client, on_event: OnEvent) -> None:
        self._client = client
        self._on_event = on_event
        self._present = set(client.nthreads())

    def run(self, name: str, tasks: Mapping[int, Task], on_result: OnResult) -> int:
        running: dict[int, Future] = {}
        ended: queue.SimpleQueue[int] = queue.SimpleQueue()
        submissions: Counter[int] = Counter()

        def submit(index: int) -> None:
            submissions[index] += 1
            key = f"msvd-{name}-{uuid.uuid4().hex}"
            running[index] = self._client.submit(tasks[index], key=key)
            running[index].add_done_callback(lambda _: ended.put(index))

        lost = 0
        try:
            for index in tasks:
                submit(index)
            while running:
                try:
                    index = ended.get(timeout=_SECONDS_BETWEEN_ROLL_CALLS)
                except queue.Empty:
                    lost += self._roll_call()
                    continue
                if self._collect(running.pop(index), index, on_result, submissions[index]):
                    submit(index)
        finally:
            for future in running.values():
                future.release()
        return lost + self._roll_call()

    def ask_each(self, question: Task) -> dict[str, Any]:
        """The answer of each worker, by its address."""
        return self._client.run(question, on_error="ignore")

    def _collect(self, future: Future, index: int, on_result: OnResult, attempts: int) -> bool:
        """Report a task's result, or return True if the task should be tried again."""
        from distributed import KilledWorker

        try:
            result = future.result()
        except KilledWorker as error:
            if attempts <= _RESUBMISSIONS:
                return True
            raise RunError(
                "one task has killed every worker that ran it, most likely for lack of memory: "
                "give the workers more, or lower tile_points."
            ) from error
        except CancelledError as error:
            raise RunError(f"the scheduler has dropped the run. {RESUME}") from error
        finally:
            # The scheduler would recompute a result that it still holds for us on a lost worker.
            future.release()
        on_result(index, result)
        return False

    def _roll_call(self) -> int:
        """Count and report the workers that have gone since the last call."""
        try:
            present = set(self._client.nthreads())
        except (OSError, AttributeError, RuntimeError) as error:
            raise RunError(f"the scheduler no longer answers. {RESUME}") from error
        gone, self._present = self._present - present, present
        for address in sorted(gone):
            rest = "others take its tasks" if present else "waiting for another to join"
            self._on_event(Notice(f"Lost the worker at {address}; {rest}."))
        return len(gone)
