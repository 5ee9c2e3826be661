"""Trying again after storage errors that pass, and naming those that do not."""

import errno
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from msvd_pipeline.storage.locations import redact

T = TypeVar("T")

PAUSES = (0.25, 0.5, 1, 2, 4, 8, 16)
RESUME = "Finished work is kept: run the same command again to resume."

_PASSING_CODES = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.EHOSTUNREACH}
# By name, as botocore and aiohttp are optional and their errors are not all OSErrors.
_PASSING_CLASSES = {
    "ConnectionError",
    "TimeoutError",
    "HTTPClientError",
    "IncompleteReadError",
    "ClientConnectionError",
    "ClientPayloadError",
}
_FULL_CODES = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


class RunError(RuntimeError):
    """A failure outside the input and settings. Once it is mended, the same command resumes."""


class _Tally(threading.local):
    retries = 0


_tally = _Tally()


def retries_so_far() -> int:
    """How often this thread has had to try again."""
    return _tally.retries


def retrying(action: Callable[[], T], location: str) -> T:
    """The result of an action on `location`, tried for half a minute if the storage fails."""
    pauses = iter(PAUSES)
    while True:
        try:
            return action()
        except RunError:
            raise
        except Exception as error:
            if getattr(error, "errno", None) in _FULL_CODES:
                raise RunError(
                    f"no space is left for {redact(location)}: free some. {RESUME}"
                ) from error
            if not _may_pass(error):
                raise
            if (pause := next(pauses, None)) is None:
                raise RunError(redact(f"{location} keeps failing ({error}). {RESUME}")) from error
        _tally.retries += 1
        time.sleep(pause)


def _may_pass(error: BaseException | None) -> bool:
    return error is not None and (
        getattr(error, "errno", None) in _PASSING_CODES
        or any(kind.__name__ in _PASSING_CLASSES for kind in type(error).__mro__)
        or _may_pass(error.__cause__)
    )
