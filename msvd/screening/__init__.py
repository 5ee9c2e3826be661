"""Searches in many axes, where a tree rules little out.

`candidates` screens points in float32 under a proven error bound, and `settling` decides in
float64, so results are exact. With `recall`, a search visits only the nearest `cells`.
"""

from msvd.screening.calibration import approximate, calibrate
from msvd.screening.cloud import focused
from msvd.screening.opening import open_cloud

__all__ = ["approximate", "calibrate", "focused", "open_cloud"]
