"""A view of a store in which every chunk must exist."""

import re
from typing import Any

from zarr.storage import WrapperStore

from msvd_pipeline.locations import redact
from msvd_pipeline.zarr_chunks import MissingChunkError

_CHUNK = re.compile(r".+/c(/\d+)*")


class StrictStore(WrapperStore):
    """msvd writes every chunk, so one that is absent is lost, and must not read as fill."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        found = await super().get(key, prototype, byte_range)
        if found is None and _CHUNK.fullmatch(key):
            remedy = "Restore it, or delete the result and run again."
            raise MissingChunkError(
                redact(f"The chunk {key} of {self._store} is missing. {remedy}")
            )
        return found
