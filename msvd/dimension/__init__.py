"""Read spectra: intrinsic dimension, noise, the good range of scales and tangent spaces."""

from msvd.dimension.points import estimate_points, tangent_size
from msvd.dimension.whole import estimate_whole

__all__ = ["estimate_points", "estimate_whole", "tangent_size"]
