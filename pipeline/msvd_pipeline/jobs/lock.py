"""One run at a time for each output, on local disks, shared file systems and object stores.

The lock is a hidden folder beside the output that holds numbered claims. The highest claim rules,
and each can be created only once, so of several runs that take over from a dead one exactly one
succeeds. Every few seconds a holder rewrites a heartbeat beside its claim, and never the claim, so
one that wakes from a stall cannot bring back a claim that was taken from it. Others judge the
heartbeat by whether it changes, never by a timestamp, so clocks need not agree.
"""

from __future__ import annotations

import errno
import json
import logging
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from msvd.errors import InputError
from msvd_pipeline.storage import locations, objects
from msvd_pipeline.storage.retries import RunError, retrying

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 30.0
ATTEMPTS = 5
_BEAT = ".beat"


class OutputBusyError(RuntimeError):
    """Another run holds the output."""


class OutputLock:
    """Held inside a `with` block. Entering raises OutputBusyError while another run holds it."""

    def __init__(self, output: str) -> None:
        self._output = locations.redact(output)
        self._fs, path = locations.filesystem(output)
        self._local = not locations.is_url(output)
        parent, _, name = (Path(path).resolve().as_posix() if self._local else path).rpartition("/")
        if not name or not (parent or self._local):
            raise InputError(f"The output {self._output} needs a name, such as out.zarr.")
        self._folder = f"{parent}/.{name}.lock"
        self._above = locations.split(output)[0]
        self._new_parents: list[Path] = []
        self._number = 0
        self._beats = 0
        self._lost = False
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_alive, name="msvd-lock", daemon=True)

    def __enter__(self) -> Self:
        if self._local:
            self._new_parents = [p for p in Path(self._folder).parents if not p.exists()]
        try:
            # Each failed attempt means that another run came or went at that very moment.
            if not any(self._try_to_claim() for _ in range(ATTEMPTS)):
                raise OutputBusyError(f"Other runs are contending for {self._output}.")
        except OSError as error:
            self._clear()
            kind = RunError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
            reason = error.strerror or error
            raise kind(f"Cannot write in the folder of {self._output}: {reason}") from error
        self._heart.start()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._released.set()
        self._heart.join()
        try:
            # The run that took over has deleted this one's data, which explains any failure.
            if isinstance(error, Exception):
                self.check(afresh=True)
        finally:
            self._clear()

    def _clear(self) -> None:
        self._withdraw()
        if self._local:
            with suppress(OSError):  # Only empty folders go.
                for folder in [Path(self._folder), *self._new_parents]:
                    folder.rmdir()

    @property
    def claim(self) -> str:
        """A file that exists, for all who share the output's storage, while the lock is held."""
        path = self._path(self._number)
        return path if self._local else f"{self._above}/{path.split('/')[-2]}/{self._number}"

    def check(self, afresh: bool = False) -> None:
        """Stop a run that stalled for so long that another took it for dead.

        It goes by the last heartbeat, unless asked to look `afresh`.
        """
        if afresh and not self._lost:
            with suppress(Exception):  # Storage that is down tells nothing.
                self._lost = self._is_taken_over()
        if self._lost:
            raise OutputBusyError(f"Another run has taken over {self._output}.")

    def _try_to_claim(self) -> bool:
        earlier = retrying(self._numbers, self._output)
        if earlier:
            self._refuse_if_alive(max(earlier))
        create = self._create_file if self._local else self._create_object
        if not create(max(earlier, default=0) + 1):
            return False
        if self._highest() != self._number:
            self._withdraw()
            return False
        for number in earlier:
            self._remove(number)
            self._remove(number, _BEAT)
        return True

    def _create_file(self, number: int) -> bool:
        """Not through fsspec, whose "create" on a disk only looks before it writes."""
        try:
            os.makedirs(self._folder, exist_ok=True)
            with open(self._path(number), "xb") as file:
                self._number = number
                file.write(self._claim())
        except FileExistsError, FileNotFoundError:  # Or the last holder removed the folder.
            return False
        return True

    def _create_object(self, number: int) -> bool:
        try:
            self._fs.pipe_file(self._path(number), self._claim(), mode="create")
        except OSError:
            # Stores differ in how they say that the object exists.
            if self._highest() < number:
                raise
            return False
        self._number = number
        return True

    def _refuse_if_alive(self, number: int) -> None:
        first = self._signs_of_life(number)
        holder = _parse(first[0])
        state = _process_state(holder)
        if first[0] is None or state == psutil.STATUS_DEAD:
            return
        who = f"process {holder.get('pid', '?')} on {holder.get('host', '?')}"
        if state is None:
            logger.info("%s is locked by %s; watching for signs of life.", self._output, who)
        deadline = time.monotonic() + LEASE_SECONDS
        while state != psutil.STATUS_STOPPED and self._signs_of_life(number) == first:
            if time.monotonic() > deadline or state == psutil.STATUS_DEAD:
                return
            time.sleep(HEARTBEAT_SECONDS / 8)
            state = _process_state(holder)
        raise OutputBusyError(
            f"Another run ({who}) holds {self._output}. Try again when it has finished."
        )

    def _keep_alive(self) -> None:
        while not self._lost and not self._released.wait(HEARTBEAT_SECONDS):
            try:
                self._lost |= self._is_taken_over()
                if not self._lost:
                    self._beats += 1
                    self._fs.pipe_file(self._path(self._number, _BEAT), b"%d" % self._beats)
            except Exception:  # Storage that is down now may be back for the next beat.
                logger.debug("could not renew the lock", exc_info=True)

    def _is_taken_over(self) -> bool:
        if self._highest() != self._number:
            return True
        holder = _parse(self._read(self._number))
        return bool(holder) and (holder["machine"], holder["pid"]) != (_machine(), os.getpid())

    def _claim(self) -> bytes:
        claim = {"host": socket.gethostname(), "machine": _machine(), "pid": os.getpid()}
        return json.dumps(claim).encode()

    def _path(self, number: int, suffix: str = "") -> str:
        return f"{self._folder}/{number}{suffix}"

    def _signs_of_life(self, number: int) -> tuple[bytes | None, bytes | None]:
        return self._read(number), self._read(number, _BEAT)

    def _numbers(self) -> list[int]:
        self._fs.invalidate_cache(self._folder)
        entries = objects.entries(self._fs, self._folder)
        names = [entry["name"].rpartition("/")[2] for entry in entries]
        return [int(name) for name in names if name.isdigit()]

    def _highest(self) -> int:
        return max(self._numbers(), default=0)

    def _read(self, number: int, suffix: str = "") -> bytes | None:
        try:
            return self._fs.cat_file(self._path(number, suffix))
        except FileNotFoundError:
            return None

    def _withdraw(self) -> None:
        if self._beats:
            self._remove(self._number, _BEAT)
        if self._number and not self._lost:
            self._remove(self._number)
        self._number = 0

    def _remove(self, number: int, suffix: str = "") -> None:
        with suppress(Exception):  # A claim that stays behind is seen to be abandoned.
            self._fs.rm_file(self._path(number, suffix))


def _parse(claim: bytes | None) -> dict[str, Any]:
    """The claim's fields, or none if it is gone or half written."""
    try:
        return json.loads(claim or b"")
    except ValueError:
        return {}


def _machine() -> str:
    """Equal only where process ids mean the same: one boot of one host, and one container."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _process_state(holder: dict[str, Any]) -> str | None:
    """psutil's status of a holder on this machine; None for one elsewhere."""
    if holder.get("machine") != _machine():
        return None
    try:
        state = psutil.Process(holder["pid"]).status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_DEAD
    return psutil.STATUS_DEAD if state == psutil.STATUS_ZOMBIE else state
