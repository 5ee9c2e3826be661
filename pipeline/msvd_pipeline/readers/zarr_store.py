"""A Zarr store that reads alike from every kind of server."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import unquote

from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.storage import WrapperStore

from msvd_pipeline.readers.access import is_refusal
from msvd_pipeline.storage.locations import is_web, zarr_store

METADATA_NAMES = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
_AZURE = ("abfs://", "abfss://", "az://")


class InputStore(WrapperStore[Store]):
    """Notes a `failure` of the storage, which would else be taken for damaged metadata."""

    location = ""
    failure: Exception | None = None

    @classmethod
    def at(cls, location: str) -> InputStore:
        store = cls(zarr_store(location))
        store.location = location
        return store

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        try:
            return await self._get(key, prototype, byte_range)
        except Exception as error:
            # Zarr asks for the metadata of both formats, and a public bucket that may not be
            # listed refuses to say that one is absent.
            if is_web(self.location) and is_refusal(error) and key.endswith(METADATA_NAMES):
                return None
            self.failure = error
            raise

    async def _get(self, key: str, prototype: Any, byte_range: Any) -> Any:
        if isinstance(byte_range, SuffixByteRequest) and self.location.startswith(_AZURE):
            try:  # Azure does not count from the end of an object
                size = await self._store.getsize(key)
            except FileNotFoundError:
                return None
            if not size:
                return prototype.buffer.from_bytes(b"")
            byte_range = RangeByteRequest(max(size - byte_range.suffix, 0), size)
        found = await self._store.get(key, prototype, byte_range)
        # A plain web server sends the whole object, whatever range is asked for.
        match byte_range:
            case SuffixByteRequest(suffix) if found is not None:
                return found[-suffix:]
            case RangeByteRequest(start, end) if found is not None and len(found) > end - start:
                return found[start:end]
        return found

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        try:
            async for name in self._store.list_dir(prefix):
                if not is_web(self.location) or (name := _linked_name(name)):
                    yield name
        except Exception as error:
            if not is_refusal(error):
                self.failure = error
                raise

    async def lists_anything(self, prefix: str) -> bool:
        return bool([name async for name in self.list_dir(prefix)])


def _linked_name(link: str) -> str:
    """The name that a link in a server's listing stands for. Those that sort the page have none."""
    return "" if "?" in link or link in (".", "..") else unquote(link)
