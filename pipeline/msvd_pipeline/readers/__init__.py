"""Reading point clouds from files, stores and arrays."""

from msvd_pipeline.readers.files import NoMatchError, expand, identity
from msvd_pipeline.readers.inputs import Batch, Inputs, Part, Source
from msvd_pipeline.readers.opening import describe, open_centres, open_inputs, read
from msvd_pipeline.readers.table import Column, ReadOptions

__all__ = [
    "Batch",
    "Column",
    "Inputs",
    "NoMatchError",
    "Part",
    "ReadOptions",
    "Source",
    "describe",
    "expand",
    "identity",
    "open_centres",
    "open_inputs",
    "read",
]
