"""Reading point clouds from files, stores and arrays.

Each format's module opens a file as a `Table`. `layout` finds the table's coordinates, and
`placing` the system to compute in. `Inputs` joins tables into one cloud, and cuts it into a `Part`
for each task.
"""

from msvd_pipeline.readers.files import NoMatchError, expand
from msvd_pipeline.readers.fingerprint import identity
from msvd_pipeline.readers.inputs import Inputs, Source
from msvd_pipeline.readers.loading import describe, read
from msvd_pipeline.readers.local_systems import share_local
from msvd_pipeline.readers.opening import open_centres, open_inputs, stem_of
from msvd_pipeline.readers.origins import join_origins, source_origins
from msvd_pipeline.readers.parts import Batch, Part
from msvd_pipeline.readers.table import STATION, Column, ReadOptions

__all__ = [
    "STATION",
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
    "join_origins",
    "open_centres",
    "open_inputs",
    "read",
    "share_local",
    "source_origins",
    "stem_of",
]
