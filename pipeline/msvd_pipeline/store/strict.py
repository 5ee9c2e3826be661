"""A view of a store in which every chunk must be that of the result that was opened."""

import re
from typing import Any

from zarr.abc.store import Store
from zarr.storage import WrapperStore

from msvd_pipeline.readers.zarr_chunks import DamagedChunkError, MissingChunkError
from msvd_pipeline.storage.locations import redact
from msvd_pipeline.store.checking import MISSING, Expected
from msvd_pipeline.store.metadata import ROOT

_CHUNK = re.compile(r".+/c(/\d+)*")


class StrictStore(WrapperStore):
    """msvd writes every chunk, so one that is absent is lost, and must not read as fill."""

    def __init__(self, store: Store, expected: Expected) -> None:
        super().__init__(store)
        self._expected = expected

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if key == ROOT:
            return prototype.buffer.from_bytes(self._expected.root.text)
        if not _CHUNK.fullmatch(key):
            return await super().get(key, prototype, byte_range)
        found = await super().get(key, prototype)
        problem = self._expected.problem(key, None if found is None else found.as_numpy_array())
        # Without a list of checksums, only the root metadata tell one result from the next.
        if (problem or self._expected.checksums is None) and await self._is_replaced(prototype):
            message = f"{self._store} has been replaced or removed since it was opened."
            raise DamagedChunkError(redact(f"{message} Open it again."))
        if problem:
            message = f"The chunk {key} of {self._store} {problem}. Run its job with --repair."
            raise (MissingChunkError if problem == MISSING else DamagedChunkError)(redact(message))
        return found

    async def _is_replaced(self, prototype: Any) -> bool:
        root = await super().get(ROOT, prototype)
        return root is None or root.to_bytes() != self._expected.root.text
