"""Opening an input file, and telling a bad file from a failure of its storage."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from msvd.errors import InputError
from msvd_pipeline.storage.locations import Location, filesystem, is_url, is_web, redact

_READ_AHEAD = 4 << 20


@contextmanager
def open_file(location: str, kind: str) -> Iterator[BinaryIO]:
    """Open a file to parse it. Failures of the storage pass unchanged, so that they are retried."""
    with _open(location) as file:
        raw = getattr(file, "raw", None)
        try:
            with _parsing(location, kind):
                yield file
        except InputError:
            failure = raw.failure if isinstance(raw, _RemoteFile) else None
            if isinstance(failure, ValueError):
                raise InputError(
                    f"The server of {redact(location)} sends only whole files. Download it first."
                ) from failure
            if failure:
                raise failure from None
            raise


def missing(location: Location) -> InputError:
    """fsspec takes any failure of a web server for a missing file."""
    other = ", or its server is down or refuses access" if is_web(location) else ""
    return InputError(f"{redact(location)} does not exist{other}. Check the path.")


def damaged(location: str, kind: str, cause: object) -> InputError:
    """The error for a file that is not what its name says."""
    return InputError(
        redact(f"{location} is truncated, damaged or not {kind}: {cause}. Copy or export it again.")
    )


def _open(location: str) -> BinaryIO:
    try:
        if not is_url(location):
            return open(location, "rb")
        fs, path = filesystem(location)
        file = fs.open(path, "rb", block_size=_READ_AHEAD)
        if (file.size or 0) <= _READ_AHEAD:
            with file:
                return io.BytesIO(file.read())
        return cast(BinaryIO, io.BufferedReader(_RemoteFile(file)))
    except FileNotFoundError:
        raise missing(location) from None
    except PermissionError:
        raise InputError(f"{redact(location)} may not be read. Check its permissions.") from None


@contextmanager
def _parsing(location: str, kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into an InputError that names the file."""
    try:
        yield
    except (InputError, MemoryError, ImportError, Warning):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise damaged(location, kind, cause) from error


class _RemoteFile(io.RawIOBase):
    """Remembers a failure of the storage, which parsers would report as a damaged file."""

    def __init__(self, file: Any) -> None:
        self.file = file
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self.file.seek(offset, whence)

    def tell(self) -> int:
        return self.file.tell()

    def readinto(self, buffer: Any) -> int:
        try:
            return self.file.readinto(buffer)
        except Exception as error:
            self.failure = error
            raise

    def close(self) -> None:
        self.file.close()
        super().close()
