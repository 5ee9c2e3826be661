"""From tangent spaces to geometry: normals, denoising, outliers, orientation and segments."""

from msvd.geometry.linking import link_whole, linkings
from msvd.geometry.points import fit_points, refine_estimates
from msvd.geometry.table import segment_table

__all__ = ["fit_points", "link_whole", "linkings", "refine_estimates", "segment_table"]
