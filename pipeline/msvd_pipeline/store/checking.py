"""Whether the chunks in a folder are those of the result that was opened."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.encoding import checksum_of, decode, is_sound
from msvd_pipeline.store.metadata import Root

MISSING, DAMAGED, FOREIGN = "is missing", "is damaged", "belongs to another result"


@dataclass(frozen=True)
class Expected:
    """What a result's chunks must be. `checksums` is None where there is no sound list of them."""

    root: Root
    checksums: np.ndarray | None

    @classmethod
    def load(cls, folder: Folder, root: Root) -> Expected:
        listing = _read(folder, root.checksums_key) if root.checksums_key else None
        if listing is None or not is_sound(listing):
            return cls(root, None)
        return cls(root, np.frombuffer(decode(listing), "<u4"))

    def problem(self, key: str, chunk: np.ndarray | None) -> str:
        """What is wrong with the bytes that were found under a key, or "" if nothing is."""
        if chunk is None:
            return MISSING
        if not is_sound(chunk):
            return DAMAGED
        if self.checksums is None or key == self.root.checksums_key:
            return ""
        return "" if checksum_of(chunk) == self.checksums[self.root.place_of(key)] else FOREIGN

    def all_keys(self) -> list[str]:
        return [*self.root.chunk_keys(), *filter(None, [self.root.checksums_key])]

    def problems(self, folder: Folder, keys: Iterable[str]) -> dict[str, str]:
        """Read these chunks, and say what is wrong with each that is not as expected."""
        return {key: found for key in keys if (found := self.problem(key, _read(folder, key)))}


def _read(folder: Folder, key: str) -> np.ndarray | None:
    try:
        return np.frombuffer(folder.read(key), np.uint8)
    except FileNotFoundError:
        return None
