"""Writing a result's points, with a field for each feature and scale, to LAS, PLY or a table."""

from msvd_pipeline.export.request import check_request, export

__all__ = ["check_request", "export"]
