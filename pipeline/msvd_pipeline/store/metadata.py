"""The root metadata of a store that msvd wrote, and what they tell about its chunks."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.encoding import chunk_key, decode, is_sound

ROOT = "zarr.json"
#: The root attribute that holds the run record.
RECORD = "msvd_run"
#: A subgroup, which xarray passes over and does not copy. So a store that has it is msvd's own.
OWN_GROUP = "msvd_index"
BOUNDS = f"{OWN_GROUP}/chunk_bounds"
#: Holds the record's `inputs` and `at` as JSON, where they are too many for the root.
INPUTS = f"{OWN_GROUP}/inputs"
#: Starts the name of the array that lists every other chunk's checksum. The rest of the name is a
#: digest of the list, so that a reader never takes a later result's list for its own.
CHECKSUMS = f"{OWN_GROUP}/checksums_"


@dataclass(frozen=True)
class Root:
    """The root metadata as they were read."""

    text: bytes
    #: Where they were read.
    folder: Folder | None = None

    @cached_property
    def _document(self) -> dict[str, Any]:
        return json.loads(self.text)

    @property
    def attributes(self) -> dict[str, Any]:
        return self._document["attributes"]

    @cached_property
    def record(self) -> dict[str, Any]:
        """The run record, with all its inputs unless their list is damaged."""
        record = json.loads(self.attributes[RECORD])
        if self.folder and INPUTS in self.members:
            with suppress(FileNotFoundError):
                chunk = np.frombuffer(self.folder.read(chunk_key(INPUTS, 0, 1)), np.uint8)
                record |= json.loads(decode(chunk)) if is_sound(chunk) else {}
        return record

    @property
    def whole_attributes(self) -> dict[str, Any]:
        """Those attributes that the root holds only the start of."""
        if INPUTS not in self.members:
            return {}
        locations = [entry["location"] for entry in self.record["inputs"]]
        return {"inputs": json.dumps(locations), RECORD: json.dumps(self.record)}

    @property
    def members(self) -> dict[str, Any]:
        """The metadata of each array and group, by its path."""
        return self._document["consolidated_metadata"]["metadata"]

    @cached_property
    def checksums_key(self) -> str | None:
        """The chunk that lists the checksums. The stores of msvd 0.1 have none."""
        names = (name for name in self.members if name.startswith(CHECKSUMS))
        return next((chunk_key(name, 0, 1) for name in names), None)

    def chunk_keys(self) -> Iterator[str]:
        """All other chunks, in the order of that list."""
        for name, count in self._chunk_counts.items():
            ndim = len(self.members[name]["shape"])
            yield from (chunk_key(name, number, ndim) for number in range(count))

    def place_of(self, key: str) -> int:
        """Where a chunk stands in that list."""
        name, number = parse_key(key)
        return self._first_places[name] + number

    @cached_property
    def _chunk_counts(self) -> dict[str, int]:
        counts = {}
        for name, member in sorted(self.members.items()):
            if member["node_type"] == "array" and not name.startswith(CHECKSUMS):
                shape, chunk = member["shape"], member["chunk_grid"]["configuration"]["chunk_shape"]
                counts[name] = -(-shape[0] // chunk[0]) if shape else 1
        return counts

    @cached_property
    def _first_places(self) -> dict[str, int]:
        counts = self._chunk_counts
        return dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))


def parse_key(key: str) -> tuple[str, int]:
    """A chunk's array, and its number there."""
    name, _, index = f"{key}/".rpartition("/c/")
    return name, int(index.partition("/")[0] or 0)


def read_root(folder: Folder) -> Root | None:
    """The root metadata of a finished store that msvd wrote, or None for anything else."""
    try:
        root = Root(folder.read(ROOT), folder)
        return root if OWN_GROUP in root.members and RECORD in root.attributes else None
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        return None
