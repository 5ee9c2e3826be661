"""Mapping a function over items with Dask: on threads of this process, or on a cluster."""

from __future__ import annotations

import logging
import math
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from dask.system import CPU_COUNT

from msvd.interface import one_blas_thread
from msvd_pipeline.storage.retries import RESUME, RunError

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)

#: Is told, on the calling thread, the index and the result of each item.
OnResult = Callable[[int, Any], None]

# After Ctrl-C, running tasks get this long to finish. They are safe to cut.
_SECONDS_TO_FINISH = 3
# The cost of a Dask task counts for more the more threads wait for it. So a batch may hold one item
# for every so many threads.
_THREADS_PER_ITEM = 8
# A stage's last batches hold this part of a thread's items.
_LAST_SHARE = 16
_LEAST_AHEAD = 1000


@dataclass(frozen=True)
class ThreadExecutor:
    """Dask's local scheduler. The kernels release the GIL, so threads use every core."""

    count: int
    workers_lost = 0

    def map(self, name: str, function: Callable, items: Sequence, on_result: OnResult) -> None:
        from dask.local import get_async

        started: list[Future] = []

        def submit(*call: Any) -> Future:
            started.append(_in_own_thread(*call))
            return started[-1]

        graph = {(name, index): (partial(function, item),) for index, item in enumerate(items)}
        after_each = (None, None, None, lambda key, result, *_: on_result(key[1], result), None)
        patience = None
        try:
            with one_blas_thread():
                get_async(submit, self.count, graph, list(graph), callbacks=[after_each])
        except KeyboardInterrupt:
            patience = _SECONDS_TO_FINISH
            raise
        finally:
            wait(started, patience)


def _in_own_thread(function: Callable, *arguments: Any) -> Future:
    """Unlike the threads of a pool, this one does not hold up the exit after Ctrl-C."""
    future: Future = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, name="msvd", daemon=True).start()
    return future


@dataclass
class ClusterExecutor:
    """A dask.distributed cluster, whose scheduler moves the tasks of a lost worker elsewhere."""

    client: Client
    workers_lost: int = field(default=0, init=False)

    def map(self, name: str, function: Callable, items: Sequence, on_result: OnResult) -> None:
        from distributed import as_completed

        threads = sum(self.client.nthreads().values())
        # Submitted all at once, a huge stage would fill the scheduler's memory before it began.
        ahead = max(_LEAST_AHEAD, 2 * threads)
        batches = in_batches(len(items), threads)
        futures: dict[Any, int] = {}
        finished = as_completed(loop=self.client.loop)

        def submit_more() -> None:
            if len(futures) < ahead and (some := list(islice(batches, ahead))):
                calls = [_Batch(name, function, items[start:stop]) for start, stop in some]
                submitted = self.client.map(_Batch.run, calls, key=[call.key for call in calls])
                futures.update(zip(submitted, (start for start, _ in some), strict=True))
                finished.update(submitted)

        try:
            submit_more()
            for done in finished.batches():
                for future, results in zip(done, self.client.gather(done), strict=True):
                    # The scheduler would compute again a result that it holds on a lost worker.
                    future.release()
                    for index, result in enumerate(results, futures.pop(future)):
                        on_result(index, result)
                submit_more()
        finally:
            for future in futures:
                future.release()

    def notice(self, event: tuple[float, dict[str, Any]]) -> None:
        """Count and log a worker that has gone, among the scheduler's events."""
        if event[1].get("action") == "remove-worker":
            self.workers_lost += 1
            logger.info("Lost the worker at %s; its tasks go to another.", event[1]["worker"])


Executor = ThreadExecutor | ClusterExecutor


def in_batches(n_items: int, threads: int) -> Iterator[tuple[int, int]]:
    """The start and stop of the items that share a Dask task, which costs milliseconds to hand out.

    Each round has a batch for every thread and takes half of what is left, so all end together.
    """
    start, threads = 0, max(threads, 1)
    while start < n_items:
        size = math.ceil(max((n_items - start) / 2, n_items / _LAST_SHARE) / threads)
        size = min(size, max(threads // _THREADS_PER_ITEM, 1))
        for _ in range(min(threads, math.ceil((n_items - start) / size))):
            yield start, (start := min(start + size, n_items))


class _Batch:
    """Holds its items as bytes, so that Dask neither searches, hashes nor unpacks them."""

    def __init__(self, name: str, function: Callable, items: Sequence) -> None:
        from distributed.protocol.pickle import dumps

        self.key = f"msvd-{name}-{uuid.uuid4().hex}"
        self._pickled = dumps((function, items))

    def __dask_tokenize__(self) -> str:
        return self.key

    def run(self) -> list[Any]:
        function, items = pickle.loads(self._pickled)
        return [function(item) for item in items]


def gather(executor: Executor, name: str, function: Callable, items: Sequence) -> list[Any]:
    """The function's result for each item."""
    results: dict[int, Any] = {}
    if items:
        executor.map(name, function, items, results.__setitem__)
    return [results[index] for index in range(len(items))]


@contextmanager
def open_executor(client: Client | None) -> Iterator[Executor]:
    """Within the block, a failure of the cluster becomes an error that says what to do."""
    if client is None:
        yield ThreadExecutor(CPU_COUNT)
        return
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    executor = ClusterExecutor(client)
    try:
        client.subscribe_topic("all", executor.notice)
        yield executor
    except KilledWorker as error:
        raise RunError(
            "one task has killed every worker that ran it, most likely for lack of memory: "
            "give the workers more, or lower tile_points."
        ) from error
    except Exception as error:
        lost = isinstance(error, CancelledError | CommClosedError | ClosedClientError)
        if lost or client.status != "running":
            raise RunError(f"the scheduler has stopped, or dropped the run. {RESUME}") from error
        raise
    finally:
        with suppress(ClosedClientError, ValueError):
            client.unsubscribe_topic("all")
