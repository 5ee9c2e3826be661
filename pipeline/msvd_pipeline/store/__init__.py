"""The Zarr stores that msvd writes: results, and ingested clouds."""

from msvd_pipeline.store.collection import describe, is_msvd_store, open_result, verify

__all__ = ["describe", "is_msvd_store", "open_result", "verify"]
