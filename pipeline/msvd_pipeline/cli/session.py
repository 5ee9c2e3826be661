"""What surrounds every command: its log, signals, error messages and exit status."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
import threading
import traceback
import warnings
from types import TracebackType
from typing import Any, NoReturn, Self

import psutil

from msvd.errors import InputError
from msvd_pipeline.cli.log import make_log
from msvd_pipeline.jobs.failures import explain
from msvd_pipeline.jobs.lock import OutputBusyError
from msvd_pipeline.storage.retries import RESUME

DONE, FAILED, BAD_INPUT, BUSY = 0, 1, 2, 75
# How long a stopped run may take to cancel its tasks, release its lock and close its cluster.
GRACE_SECONDS = 6


class Session:
    """Leaving `with Session()` ends the process; an exception becomes one message and a status."""

    def __init__(self, log_format: str = "auto") -> None:
        self.use_log(log_format)
        self._stopping = False
        self._ended = threading.Event()

    def use_log(self, log_format: str) -> None:
        self.log = make_log(log_format)
        logging.basicConfig(handlers=[self.log], level=logging.WARNING, force=True)

    def __enter__(self) -> Self:
        for name in ("msvd", "msvd_pipeline"):
            logging.getLogger(name).setLevel(logging.INFO)
        warnings.showwarning = self._show_warning
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGTERM, self._stop)
        threading.Thread(target=self._keep_talking, name="msvd-log", daemon=True).start()
        return self

    def _keep_talking(self) -> None:
        while not self._ended.wait(1):
            self.log.break_silence()

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        self._ended.set()
        if error is None:
            self._exit(DONE)
        if self._stopping:
            self._exit(FAILED, f"Stopped. {RESUME}")
        if isinstance(error, BrokenPipeError):  # As in `msvd info x | head`; click ends quietly.
            return
        if os.environ.get("MSVD_DEBUG"):
            self.log.write("debug", "".join(traceback.format_exception(error)))
        statuses = {InputError: BAD_INPUT, OutputBusyError: BUSY}
        status = next((s for cls, s in statuses.items() if isinstance(error, cls)), FAILED)
        self._exit(status, explain(error))

    def _show_warning(self, message: Warning | str, *_: Any, **__: Any) -> None:
        self.log.write("warning", str(message))

    def _stop(self, *_: object) -> None:
        # Each further interruption cuts short the step of cleaning up that hangs.
        pause = 0.5 if self._stopping else GRACE_SECONDS
        timer = threading.Timer(pause, psutil.Process().terminate)
        timer.daemon = self._stopping = True
        timer.start()
        raise KeyboardInterrupt

    def _exit(self, status: int, message: str = "") -> NoReturn:
        self.log.close()
        if status != DONE:
            self.log.write("error", message, event="failed", status=status)
        # Whatever is cut off from here on is nothing that the user needs to hear of.
        logging.disable()
        sys.unraisablehook = lambda _: None
        # Looking for garbage at the exit would add a twentieth to a small run.
        gc.freeze()
        sys.exit(status)
