"""Writing a result, with a field for each feature and scale, to LAS, PLY, a table or a raster."""

from msvd_pipeline.export.request import check_request, export

__all__ = ["check_request", "export"]
