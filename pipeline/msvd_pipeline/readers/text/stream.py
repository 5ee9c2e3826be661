"""A text file as blocks of whole lines, whatever its compression, encoding and line ends."""

from __future__ import annotations

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from bs4.dammit import EncodingDetector, UnicodeDammit

from msvd.errors import InputError
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.storage.locations import redact

BLOCK_BYTES = 8 << 20
_KIND = "text"
# Named, because detectors that go by statistics misread files of mostly numbers.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def decode(data: bytes) -> str:
    """The text, without a byte order mark."""
    return (UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or "") if data else ""


def count_lines(block: bytes) -> int:
    codes = np.frombuffer(block, np.uint8)
    ends = np.count_nonzero(codes == 10) or np.count_nonzero(codes == 13)
    return int(ends) + (not block.endswith((b"\n", b"\r")))


@dataclass(frozen=True)
class Stream:
    """Offsets count bytes once the file is unpacked and any wide encoding is made UTF-8."""

    location: str
    compression: str = ""
    #: UTF-16 or UTF-32, which cannot be cut at the byte of a line end.
    wide_encoding: str | None = None

    @classmethod
    def of(cls, location: str, compression: str) -> Stream:
        with cls(location, compression).open() as file:
            _, encoding = EncodingDetector.strip_byte_order_mark(file.read(4))
        return cls(location, compression, None if encoding == "utf-8" else encoding)

    @property
    def seekable(self) -> bool:
        return not self.compression and not self.wide_encoding

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with open_file(self.location, _KIND) as raw:
            file = self._unpack(raw)
            if self.wide_encoding:
                file = pa.transcoding_input_stream(
                    pa.PythonFile(file, "r"), self.wide_encoding, "utf-8"
                )
            yield file

    def _unpack(self, file: BinaryIO) -> Any:
        if self.compression == ".zst":
            return pa.CompressedInputStream(file, "zstd")
        if self.compression == ".zip":
            archive = zipfile.ZipFile(file)
            members = [n for n in archive.namelist() if n[-1] != "/" and "__MACOSX" not in n]
            if len(members) != 1:
                raise InputError(
                    f"{redact(self.location)} holds {len(members)} files, not one. Unpack it first."
                )
            return archive.open(members[0])
        openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
        return openers[self.compression](file) if self.compression else file

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        with self.open() as file:
            file.seek(start) if self.seekable else file.read(start)
            rest = b""
            while data := file.read(
                BLOCK_BYTES if stop is None else min(BLOCK_BYTES, stop - start)
            ):
                start += len(data)
                data = rest + data
                is_last = len(data) - len(rest) < BLOCK_BYTES and self.seekable
                cut = len(data) if is_last else _last_record_end(data)
                if not cut and len(data) > 8 * BLOCK_BYTES:
                    raise ValueError("it has no line ends")
                block, rest = data[:cut], data[cut:]
                if block:
                    yield block
            if rest:
                yield rest


def _last_record_end(data: bytes) -> int:
    """Just after the last line end that is not inside quotes."""
    end = b"\n" if b"\n" in data else b"\r"
    last = cut = data.rfind(end, 0, len(data) - (end == b"\r")) + 1
    quotes = data.count(b'"', 0, cut) if b'"' in data else 0
    for _ in range(1000):
        if quotes % 2 == 0:
            return cut
        previous = data.rfind(end, 0, cut - 1) + 1
        quotes -= data.count(b'"', previous, cut)
        cut = previous
    return last  # the odd quote is a stray one, such as a sign for inches
