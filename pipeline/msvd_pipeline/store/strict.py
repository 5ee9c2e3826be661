"""A view of a store in which every chunk must exist and be sound."""

import re
from typing import Any

from zarr.storage import WrapperStore

from msvd_pipeline.readers.zarr_chunks import DamagedChunkError, MissingChunkError
from msvd_pipeline.storage.locations import redact
from msvd_pipeline.store.chunks import is_sound

_CHUNK = re.compile(r".+/c(/\d+)*")


class StrictStore(WrapperStore):
    """msvd writes every chunk, so one that is absent is lost, and must not read as fill."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        found = await super().get(key, prototype, byte_range)
        if not _CHUNK.fullmatch(key):
            return found
        if found is None:
            raise MissingChunkError(self._advice(key, "missing"))
        if byte_range is None and not is_sound(found.as_numpy_array()):
            raise DamagedChunkError(self._advice(key, "damaged"))
        return found

    def _advice(self, key: str, state: str) -> str:
        remedy = "Restore it, or delete the result and run again."
        return redact(f"The chunk {key} of {self._store} is {state}. {remedy}")
