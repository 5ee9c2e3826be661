"""From tangent spaces to geometry: normals, denoising, outliers, orientation and segments."""

from msvd.geometry.points import fit_points, refine_estimates

__all__ = ["fit_points", "refine_estimates"]
