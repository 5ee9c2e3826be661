"""Jumping between a few places of a remote file, with one request for each."""

from __future__ import annotations

import functools
import io
import os
from typing import Any, BinaryIO, cast

_PAGE_BYTES = 16 << 10


def remembering(file: BinaryIO) -> BinaryIO:
    """The same file, of which the pages last read are kept."""
    return cast(BinaryIO, io.BufferedReader(_Pages(file)))


class _Pages(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size, self._at = file, file.seek(0, os.SEEK_END), 0
        self._page = functools.lru_cache(maxsize=16)(self._fetch)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        number, within = divmod(self._at, _PAGE_BYTES)
        data = self._page(number)[within : within + len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _fetch(self, number: int) -> bytes:
        self._file.seek(number * _PAGE_BYTES)
        return self._file.read(_PAGE_BYTES)
