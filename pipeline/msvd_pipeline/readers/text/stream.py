"""A text file as blocks of whole rows in UTF-8, whatever its compression and encoding."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from bs4.dammit import UnicodeDammit
from fsspec.compression import compr
from fsspec.utils import compressions

from msvd.errors import InputError
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.storage.locations import redact

BLOCK_BYTES = 4 << 20
_MAX_LINE_BYTES = 4 << 20
#: Tables shrink to a twentieth at best. A file that unpacks to far more would only waste time.
_MAX_PACKING, _HARMLESS_BYTES = 300, 16 << 20
# Named, because detectors that go by statistics misread files of mostly numbers.
_ENCODINGS = ("utf-8", "windows-1252", "latin-1")


class Bookmark(NamedTuple):
    """All that is needed to start reading at a block."""

    #: In bytes, once the file is unpacked.
    offset: int = 0
    line: int = 1
    encoding: str = _ENCODINGS[0]
    #: The start of the block's first row, which lies before `offset`.
    carried: bytes = b""
    #: How many bytes at the start of the block are not rows.
    skipped: int = 0


@dataclass(frozen=True)
class TextFile:
    location: str
    #: The suffix, such as ".gz". A compressed file can only be read from its start.
    compression: str = ""

    def blocks(
        self, start: Bookmark, stop_line: int | None = None
    ) -> Iterator[tuple[bytes, Bookmark]]:
        """Each block, and the bookmark of the next."""
        offset, line, encoding, text, skipped = start
        for piece, is_last in self._pieces(offset):
            decoded = UnicodeDammit(piece, user_encodings=[encoding, *_ENCODINGS])
            offset, encoding = offset + len(piece), decoded.original_encoding or encoding
            text += (decoded.unicode_markup or "").encode()
            if b"\0" in text:
                raise InputError(f"{self._at(line)} it holds NUL bytes, so it is not text.")
            cut = len(text) if is_last else _last_row_end(text)
            if len(text) - cut > _MAX_LINE_BYTES:
                raise InputError(f"{self._at(line)} a line is over 4 MB long. Is it a table?")
            if not cut:
                continue
            block, text, skipped = text[skipped:cut], text[cut:], 0
            n_lines = count_lines(block)
            if stop_line is not None and line + n_lines > stop_line:
                n_lines = stop_line - line
                block = b"".join(block.splitlines(keepends=True)[:n_lines])
            line += n_lines
            yield block, Bookmark(offset, line, encoding, text)
            if line == stop_line:
                return

    def _pieces(self, offset: int) -> Iterator[tuple[bytes, bool]]:
        """The bytes from `offset`, cut between characters, and whether each piece is the last."""
        with open_file(self.location, "text") as stored:
            limit = max(_MAX_PACKING * stored.seek(0, os.SEEK_END), _HARMLESS_BYTES)
            stored.seek(offset)
            file, piece = self._unpacked(stored), b""
            while len(piece := piece + file.read(BLOCK_BYTES - len(piece))) == BLOCK_BYTES:
                cut = _last_character_end(piece)
                if (offset := offset + cut) > limit:
                    raise InputError(
                        f"{redact(self.location)} unpacks to over {_MAX_PACKING} times its size. "
                        "If it really is a cloud, unpack it first."
                    )
                yield piece[:cut], False
                piece = piece[cut:]
            yield piece, True

    def _unpacked(self, file: BinaryIO) -> Any:
        member = {}
        if self.compression == ".zip":  # fsspec would read the first file, and drop the others
            names = zipfile.ZipFile(file).namelist()
            names = [name for name in names if name[-1] != "/" and "__MACOSX" not in name]
            if len(names) != 1:
                raise InputError(
                    f"{redact(self.location)} holds {len(names)} files, not one. Unpack it first."
                )
            member = {"filename": names[0]}
        unpack = compr[compressions[self.compression[1:]] if self.compression else None]
        return unpack(file, mode="rb", **member)

    def _at(self, line: int) -> str:
        return f"{redact(self.location)}, at or after line {line}:"


def count_lines(block: bytes) -> int:
    codes = np.frombuffer(block, np.uint8)
    ends = np.count_nonzero(codes == ord("\n")) or np.count_nonzero(codes == ord("\r"))
    return int(ends) + (block[-1:] not in b"\r\n")


def _last_character_end(data: bytes) -> int:
    """No encoding has a character that spans two ASCII bytes at a multiple of four."""
    places = range((len(data) - 1) // 4 * 4, 0, -4)
    return next((i for i in places if data[i - 1 : i + 1].isascii()), len(data))


def _last_row_end(text: bytes) -> int:
    """Just after the last line end that is not inside quotes."""
    end = b"\n" if b"\n" in text else b"\r"
    last = cut = text.rfind(end, 0, len(text) - (end == b"\r")) + 1
    quotes = text.count(b'"', 0, cut) if b'"' in text else 0
    for _ in range(1000):
        if quotes % 2 == 0:
            return cut
        previous = text.rfind(end, 0, cut - 1) + 1
        quotes -= text.count(b'"', previous, cut)
        cut = previous
    return last  # the odd quote is a stray one, such as a sign for inches
