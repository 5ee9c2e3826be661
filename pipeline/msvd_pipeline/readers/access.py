"""Opening an input file, and telling a bad file from a failure of its storage."""

from __future__ import annotations

import errno
import io
import json
import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast
from urllib.parse import urlsplit

from msvd.errors import InputError
from msvd_pipeline.storage import objects
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.storage.locations import (
    Location,
    absolute,
    filesystem,
    is_url,
    is_web,
    join,
    redact,
    split,
)
from msvd_pipeline.storage.retries import retrying

#: The most, which is also the size up to which a remote file is fetched whole; and the least.
_READ_AHEAD, _LEAST_READ_AHEAD = 4 << 20, 16 << 10
# Python's own buffer would read further ahead than that.
_BUFFER = 8 << 10
# What the system answers when a damaged header sends a parser to an impossible offset.
_BAD_FILE_CODES = (None, errno.EINVAL, errno.EOVERFLOW)
_WORTH_A_LISTING = 32


@contextmanager
def open_file(location: str, kind: str) -> Iterator[BinaryIO]:
    """Open a file to parse it. Failures of the storage pass unchanged, so that they are retried."""
    with reaching(location):
        file = _open(location)
    with file, parsing(location, kind, getattr(file, "raw", None)):
        yield file


@contextmanager
def parsing(location: str, kind: str, storage: object = None) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into an InputError that names the file.

    If `storage` has noted a `failure` meanwhile, the file is not to blame, and that is raised.
    """
    try:
        yield
    except MemoryError, ImportError, Warning:
        raise
    except BaseException as error:
        # A panic in Rust is no Exception, and each library has a class of its own for it.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        if failure := getattr(storage, "failure", None):
            with reaching(location):
                raise failure from failure.__cause__
        if isinstance(error, InputError) or getattr(error, "errno", None) not in _BAD_FILE_CODES:
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise damaged(location, kind, cause) from error


@contextmanager
def reaching(location: Location) -> Iterator[None]:
    """Name an input that is absent or forbidden. Other failures of the storage pass."""
    try:
        with unmasked():
            yield
    except FileNotFoundError:
        raise missing(location) from None
    except Exception as error:
        if not is_refusal(error):
            raise
        raise InputError(
            f"{redact(location)} may not be read. Check its permissions and your credentials."
        ) from None


def is_refusal(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or _status(error) in (401, 403)


def entry_type(location: str) -> str | None:
    """'file', 'directory' or None. Unlike fsspec's `isfile`, this lets a server's failure out."""
    fs, path = filesystem(location)
    try:
        with unmasked():
            return fs.info(path)["type"]
    except FileNotFoundError, NotADirectoryError:
        return None


def listed_objects(sources: Sequence[str]) -> dict[str, dict[str, Any]]:
    """What listings tell of the objects that share a folder with many others, by location."""
    folders = Counter(split(each)[0] for each in sources if is_url(each) and not is_web(each))

    def listing(folder: str) -> dict[str, dict[str, Any]]:
        with suppress(PermissionError):
            found = retrying(lambda: objects.entries(*filesystem(folder)), folder)
            files = (entry for entry in found if entry["type"] == "file")
            return {join(folder, entry["name"].rpartition("/")[2]): entry for entry in files}
        return {}

    crowded = [folder for folder, count in folders.items() if count >= _WORTH_A_LISTING]
    listings = side_by_side(listing, crowded, remote=len(crowded) > 1)
    return {location: entry for each in listings for location, entry in each.items()}


def read_json(location: str, kind: str) -> Any:
    def read() -> Any:
        with open_file(location, kind) as file:
            return json.load(file)

    return retrying(read, location)


def beside(location: str, reference: str) -> str:
    """The file that another refers to. A signed URL's query is passed on to its neighbours."""
    if "://" in reference:
        return absolute(reference)
    reference = reference.replace("\\", "/")
    if not is_url(location):
        return os.path.normpath(os.path.join(os.path.dirname(location), reference))
    url = urlsplit(location)
    path = posixpath.normpath(posixpath.join(posixpath.dirname(url.path), reference))
    return url._replace(path=path).geturl()


def missing(location: Location) -> InputError:
    return InputError(f"{redact(location)} does not exist. Check the path.")


def damaged(location: str, kind: str, cause: object) -> InputError:
    """The error for a file that is not what its name says."""
    return InputError(
        redact(f"{location} is truncated, damaged or not {kind}: {cause}. Copy or export it again.")
    )


def _status(error: BaseException) -> int | None:
    """The HTTP status, as aiohttp and Azure's client give it."""
    return getattr(error, "status", None) or getattr(error, "status_code", None)


@contextmanager
def unmasked() -> Iterator[None]:
    """fsspec reports any failure of a web server as a missing file. Raise the true cause."""
    try:
        yield
    except FileNotFoundError as error:
        cause = error.__cause__
        if cause and (_status(cause) not in (None, 404, 410) or _is_unreachable(cause)):
            raise cause from cause.__cause__
        raise


def _is_unreachable(error: BaseException) -> bool:
    names = {kind.__name__ for kind in type(error).__mro__}
    return bool(names & {"ClientConnectionError", "TimeoutError"})


def _open(location: str) -> BinaryIO:
    if not is_url(location):
        return open(location, "rb")
    fs, path = filesystem(location)
    file = fs.open(path, "rb", block_size=_READ_AHEAD, cache_type="readahead")
    if (file.size or 0) <= _READ_AHEAD:
        with file:
            return io.BytesIO(file.read())
    return cast(BinaryIO, io.BufferedReader(_RemoteFile(file, location), _BUFFER))


class _RemoteFile(io.RawIOBase):
    """Reads ahead only as reading proves sequential, so that an index saves what it should.

    It remembers a failure of the storage, which parsers would report as a damaged file.
    """

    def __init__(self, file: Any, location: str) -> None:
        self.file, self.location = file, location
        self.failure: Exception | None = None
        self._run = range(0)  # the bytes that were last read without a jump

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self.file.seek(offset, whence)

    def tell(self) -> int:
        return self.file.tell()

    def readinto(self, buffer: Any) -> int:
        at = self.file.tell()
        start = self._run.start if 0 <= at - self._run.stop <= _LEAST_READ_AHEAD else at
        self._run = range(start, at + len(buffer))
        self.file.cache.blocksize = min(max((at - start) // 2, _LEAST_READ_AHEAD), _READ_AHEAD)
        try:
            return self.file.readinto(buffer)
        except ValueError:
            self.failure = InputError(
                f"The server of {redact(self.location)} sends only whole files. Download it first."
            )
            raise
        except Exception as error:
            self.failure = error
            raise

    def close(self) -> None:
        self.file.close()
        super().close()
