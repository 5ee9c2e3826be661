"""The log on standard error: progress bars on a terminal, and plain or JSON lines elsewhere."""

from __future__ import annotations

import dataclasses
import datetime
import json
import logging
import math
import sys
import time
from typing import TYPE_CHECKING, Any

from msvd_pipeline.events import Event, Notice, StageFinished, StageStarted, TaskFinished
from msvd_pipeline.storage.locations import redact

if TYPE_CHECKING:
    from rich.progress import Progress

PROGRESS_SECONDS = 8


class Log(logging.Handler):
    """Plain lines, each with its time. Takes the run's events and Python's log records."""

    def __init__(self) -> None:
        super().__init__()
        self._last_progress = self._last_line = time.monotonic()
        self._running: StageStarted | TaskFinished | None = None

    def break_silence(self) -> None:
        """Say what goes on, if nothing has been said for a while."""
        if time.monotonic() - self._last_line < PROGRESS_SECONDS:
            return
        if running := self._running:
            self._last_progress = -math.inf
            self.progress(TaskFinished(running.stage, running.total, running.done))
        else:
            self.write("info", "Still working.")

    def write(self, level: str, message: str, **fields: Any) -> None:
        self._print(f"{_now()} {_labelled(level, message)}")

    def _print(self, line: str) -> None:
        self._last_line = time.monotonic()
        # In one piece, since other threads write lines too.
        print(f"{line}\n", end="", file=sys.stderr, flush=True)

    def result(self, text: str, **fields: Any) -> None:
        """What the command was asked for: `text` for people, `fields` for programs."""
        print(redact(text), flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        wanted = record.levelno >= logging.WARNING or record.name.startswith("msvd")
        if wanted and (message := record.getMessage()):
            self.write(record.levelname.lower(), message)

    def on_event(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.write("info", event.message)
        else:
            self._running = None if isinstance(event, StageFinished) else event
            self.progress(event)

    def progress(self, event: StageStarted | TaskFinished | StageFinished) -> None:
        match event:
            case StageFinished():
                name, text = "stage_finished", f"finished in {event.seconds:.1f} s"
                text += f" with {event.retries} retries" if event.retries else ""
            case TaskFinished() if time.monotonic() - self._last_progress < PROGRESS_SECONDS:
                return
            case _:
                name = "stage_started" if isinstance(event, StageStarted) else "progress"
                text = f"{event.done:,} of {event.total:,} tasks done"
        self._last_progress = time.monotonic()
        self.write("info", f"{event.stage}: {text}", event=name, **dataclasses.asdict(event))


class JsonLog(Log):
    """One JSON object a line."""

    def write(self, level: str, message: str, **fields: Any) -> None:
        line = {"time": _now(), "level": level, "event": "message", "message": message} | fields
        self._print(as_json(line))

    def result(self, text: str, **fields: Any) -> None:
        self.write("info", text.partition("\n")[0], **{"event": "result"} | fields)


class TerminalLog(Log):
    """A bar for the running stage, below the lines so far."""

    _bars: Progress | None = None

    def write(self, level: str, message: str, **fields: Any) -> None:
        self._print(_labelled(level, message))

    def progress(self, event: StageStarted | TaskFinished | StageFinished) -> None:
        if isinstance(event, StageStarted):
            self.close()
            self._bars = _start_bar(event)
        elif isinstance(event, StageFinished):
            self.close()
            super().progress(event)
        elif self._bars:
            self._bars.update(self._bars.task_ids[0], completed=event.done, total=event.total)

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None


def make_log(log_format: str) -> Log:
    if log_format == "json":
        return JsonLog()
    return TerminalLog() if log_format == "auto" and sys.stderr.isatty() else Log()


def as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(_for_json(value), indent=indent, default=str)


def _for_json(value: Any) -> Any:
    """Without credentials, and with null for NaN, which JSON lacks."""
    match value:
        case str():
            return redact(value)
        case dict():
            return {_for_json(key): _for_json(item) for key, item in value.items()}
        case list() | tuple():
            return [_for_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _start_bar(event: StageStarted) -> Progress:
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = [*Progress.get_default_columns(), TimeElapsedColumn()]
    bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bars.add_task(event.stage, total=event.total, completed=event.done)
    bars.start()
    return bars


def _labelled(level: str, message: str) -> str:
    return redact(message if level == "info" else f"{level}: {message}")


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
