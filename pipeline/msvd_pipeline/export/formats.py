"""The formats that are exported, and how large a file of each will be."""

from __future__ import annotations

import importlib
import math
import os
from collections.abc import Callable
from typing import NamedTuple

from msvd.errors import InputError
from msvd_pipeline.export.contents import Contents
from msvd_pipeline.export.gathering import FieldNames
from msvd_pipeline.storage import locations

# LAS has no standard names for normals, and PDAL's are the ones that others follow.
_LAS_NAMES = FieldNames(("NormalX", "NormalY", "NormalZ"), "classification")
_TEXT_BYTES = 16  # a guess, as the values have not been read


class FileFormat(NamedTuple):
    module: str
    function: str
    names: FieldNames = FieldNames()
    is_compressed: bool = False

    @property
    def is_raster(self) -> bool:
        return self.module == "geotiff"

    def writer(self) -> Callable[..., None]:
        return getattr(importlib.import_module(f"{__package__}.{self.module}"), self.function)

    def row_bytes(self, contents: Contents) -> float:
        """Roughly, before any compression."""
        total = 0.0
        for name, values in contents.fields.items():
            size: float = values.itemsize if values.dtype.kind in "biufmM" else _TEXT_BYTES
            if self.function == "write_csv":
                size = 1 + 2.5 * size if values.dtype.kind == "f" else 1 + min(2 * size, 8)
            elif self.module == "las" and name in contents.axes:
                size = 4
            total += size * math.prod(values.shape[1:])
        return total


_FORMATS = {
    ".las": FileFormat("las", "write_las", _LAS_NAMES),
    ".laz": FileFormat("las", "write_laz", _LAS_NAMES, is_compressed=True),
    ".ply": FileFormat("ply", "write_ply"),
    ".parquet": FileFormat("tables", "write_parquet", is_compressed=True),
    ".pq": FileFormat("tables", "write_parquet", is_compressed=True),
    ".csv": FileFormat("tables", "write_csv"),
    ".tif": FileFormat("geotiff", "write_geotiff", is_compressed=True),
    ".tiff": FileFormat("geotiff", "write_geotiff", is_compressed=True),
}


def export_format(path: locations.Location) -> FileFormat:
    name = locations.base_name(path).lower()
    suffix = os.path.splitext(name)[1]
    if suffix not in _FORMATS or name.endswith(".copc.laz"):
        raise InputError(
            f"{locations.redact(path)}: that format is not exported. "
            f"End the name with one of: {' '.join(_FORMATS)}."
        )
    return _FORMATS[suffix]
