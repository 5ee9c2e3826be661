"""The dimension of an input as a whole, or of each label in it, with no store."""

from msvd_pipeline.dimension.answers import find_dimensions

__all__ = ["find_dimensions"]
