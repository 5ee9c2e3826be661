"""Trying again after storage errors that pass, and naming those that do not."""

import errno
import threading
import time
from collections.abc import Callable

import tenacity

from msvd_pipeline.storage.locations import redact

#: Seconds before each further try.
PAUSES = (0.25, 0.5, 1, 2, 4, 8, 16)
RESUME = "Finished work is kept: run the same command again to resume."

# s3fs reports a server's internal error as EREMOTEIO, which only Linux has.
_PASSING_CODES = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.EHOSTUNREACH}
_PASSING_CODES.add(getattr(errno, "EREMOTEIO", errno.EIO))
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# By name, as the clients of object stores are optional and their errors are not all OSErrors.
_PASSING_CLASSES = {
    "ConnectionError",
    "TimeoutError",
    "HTTPClientError",
    "IncompleteReadError",
    "ClientConnectionError",
    "ClientPayloadError",
    "ServiceRequestError",
    "ServiceResponseError",
}
_FULL_CODES = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


class RunError(RuntimeError):
    """A failure outside the input and settings. Once it is mended, the same command resumes."""


class _Tally(threading.local):
    retries = 0

    def add(self, _: object = None) -> None:
        self.retries += 1


_tally = _Tally()


def retries_so_far() -> int:
    """How often this thread has had to try again."""
    return _tally.retries


def retrying[T](action: Callable[[], T], location: str) -> T:
    """The result of an action on `location`, tried for half a minute if the storage fails."""
    try:
        try:
            return action()  # A policy takes longer to set up than a local file to read.
        except Exception as error:
            if not _may_pass(error):
                raise
        _tally.add()
        time.sleep(PAUSES[0])
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            wait=lambda state: (*PAUSES, 0)[state.attempt_number],
            stop=tenacity.stop_after_attempt(len(PAUSES)),
            before_sleep=_tally.add,
        )(action)
    except tenacity.RetryError as error:
        cause = error.last_attempt.exception()
        raise RunError(redact(f"{location} keeps failing ({cause}). {RESUME}")) from cause
    except OSError as error:
        if error.errno not in _FULL_CODES:
            raise
        raise RunError(f"no space is left for {redact(location)}: free some. {RESUME}") from error


def _may_pass(error: BaseException | None) -> bool:
    """Whether an error, or its cause, is a failure of the storage that may end by itself."""
    if not isinstance(error, Exception) or isinstance(error, RunError):
        return False
    # aiohttp, Azure and gcsfs each have their own name for the HTTP status.
    names = (name for name in ("status", "status_code", "code") if hasattr(error, name))
    status = getattr(error, next(names, ""), None)
    return (
        getattr(error, "errno", None) in _PASSING_CODES
        or (isinstance(status, int) and status in _PASSING_STATUSES)
        or any(kind.__name__ in _PASSING_CLASSES for kind in type(error).__mro__)
        or _may_pass(error.__cause__)
    )
