"""Read spectra: intrinsic dimension, noise, the good range of scales and tangent spaces."""

from msvd.dimension.points import estimate_points
from msvd.dimension.tangents import tangent_size, wants_vectors
from msvd.dimension.whole import estimate_whole

__all__ = ["estimate_points", "estimate_whole", "tangent_size", "wants_vectors"]
