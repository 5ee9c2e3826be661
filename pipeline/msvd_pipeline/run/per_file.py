"""A few requests about each of many files: on the workers where there are any, in batches."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msvd.errors import InputError
from msvd.interface import spans
from msvd_pipeline.run.executors import ClusterExecutor, Executor, gather
from msvd_pipeline.storage.concurrency import for_each_file

FILES_PER_TASK = 64


def ask_each[R](
    executor: Executor | None,
    name: str,
    function: Callable[[Any], R],
    items: Sequence[Any],
    remote: bool,
) -> list[R | InputError]:
    """The function's result for each item, or the error that says what is wrong with that file."""
    task = partial(_ask_batch, function, remote)
    if not isinstance(executor, ClusterExecutor) or len(items) <= FILES_PER_TASK:
        return task(items)
    first, *others = (items[start:stop] for start, stop in spans(len(items), FILES_PER_TASK))
    # The first are asked here, for their warnings.
    found = task(first) + [each for batch in gather(executor, name, task, others) for each in batch]
    # So are those that failed: a worker that cannot see a file is no fault of the file.
    failed = [i for i in range(len(first), len(items)) if isinstance(found[i], InputError)]
    for i, answer in zip(failed, task([items[i] for i in failed]), strict=True):
        found[i] = answer
    return found


def without_errors[R](answers: Sequence[R | InputError]) -> list[R]:
    """Raises the first error among them."""
    for answer in answers:
        if isinstance(answer, InputError):
            raise answer
    return [answer for answer in answers if not isinstance(answer, InputError)]


def _ask_batch[R](
    function: Callable[[Any], R], remote: bool, items: Sequence
) -> list[R | InputError]:
    def ask(item: Any) -> R | InputError:
        try:
            return function(item)
        except InputError as error:
            return error

    return for_each_file(ask, items, remote)
