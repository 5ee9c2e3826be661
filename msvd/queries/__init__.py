"""Spatial questions to a result: a box, the nearest point, and rasters."""

from msvd.chunk_bounds import with_chunk_bounds
from msvd.queries.raster import raster
from msvd.queries.search import nearest, within

__all__ = ["nearest", "raster", "with_chunk_bounds", "within"]
