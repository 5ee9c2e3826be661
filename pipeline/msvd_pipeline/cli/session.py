"""What surrounds every command: its log, signals, error messages and exit status."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
import traceback
import warnings
from types import TracebackType
from typing import Any, NoReturn, Self

from msvd.errors import InputError
from msvd_pipeline.cli.log import make_log
from msvd_pipeline.jobs.failures import explain
from msvd_pipeline.jobs.lock import OutputBusyError
from msvd_pipeline.storage.retries import RESUME

DONE, FAILED, BAD_INPUT, BUSY = 0, 1, 2, 75
# How long a stopped run may take to cancel its tasks, release its lock and close its cluster.
GRACE_SECONDS = 8
STOPPED = f"Stopped. {RESUME}"


class Session:
    """Leaving `with Session()` ends the process; an exception becomes one message and a status."""

    def __init__(self, log_format: str = "auto") -> None:
        self.use_log(log_format)
        self._stopping = False

    def use_log(self, log_format: str) -> None:
        self.log = make_log(log_format)
        logging.basicConfig(handlers=[self.log], level=logging.WARNING, force=True)

    def __enter__(self) -> Self:
        for name in ("msvd", "msvd_pipeline"):
            logging.getLogger(name).setLevel(logging.INFO)
        warnings.showwarning = self._show_warning
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGTERM, self._stop)
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if error is None:
            self._exit(DONE)
        if self._stopping:
            self._exit(FAILED, STOPPED)
        if isinstance(error, BrokenPipeError):  # As in `msvd info x | head`.
            os._exit(FAILED)
        if os.environ.get("MSVD_DEBUG"):
            self.log.write("debug", "".join(traceback.format_exception(error)))
        statuses = {InputError: BAD_INPUT, OutputBusyError: BUSY}
        status = next((s for cls, s in statuses.items() if isinstance(error, cls)), FAILED)
        self._exit(status, explain(error))

    def _show_warning(self, message: Warning | str, *_: Any, **__: Any) -> None:
        self.log.write("warning", str(message))

    def _stop(self, *_: object) -> None:
        if self._stopping:
            self._exit(FAILED, STOPPED)
        self._stopping = True
        threading.Timer(GRACE_SECONDS, self._exit, (FAILED, STOPPED)).start()
        raise KeyboardInterrupt

    def _exit(self, status: int, message: str = "") -> NoReturn:
        try:
            self.log.close()
            if status != DONE:
                self.log.write("error", message, event="failed", status=status)
            sys.stdout.flush()
        finally:
            # An ordinary exit would wait for running tasks, which are safe to cut, and then
            # spend a twentieth of a small run on unloading libraries.
            os._exit(status)
