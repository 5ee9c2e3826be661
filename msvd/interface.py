"""All that the pipeline uses of the mathematics, beside the errors and the table of variables.

The rest of this package can change without a look at the pipeline.
"""

from msvd.cloud import Arrays, Nearest, compact
from msvd.dimension import estimate_whole
from msvd.dimension.points import MOST_AXES_UNPOOLED, POOL
from msvd.footprint import result_bytes
from msvd.index import Index, spectra_from_moments
from msvd.kernels.copies import find_copies
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.parallel import available_cores, spans
from msvd.kernels.tree import MAX_KEYS as MOST_CUT_AXES
from msvd.kernels.tree import principal_frame
from msvd.measure import measure
from msvd.memory import memory_limit, show_bytes
from msvd.method import Method
from msvd.outputs import allocate_results
from msvd.result import FORMAT_VERSION, build_dataset, with_point_index
from msvd.scales import LADDER_COUNTS, LADDER_STEPS, choose_radii, probe_points, sparse_advice

__all__ = [  # noqa: RUF022
    # Computing
    "Method",
    "measure",
    "estimate_whole",
    "choose_radii",
    "probe_points",
    "sparse_advice",
    # Answering as a cloud, from points in memory
    "Arrays",
    "Nearest",
    "compact",
    "Index",
    "spectra_from_moments",
    "find_copies",
    "principal_frame",
    "MOST_CUT_AXES",
    # Labelling
    "FORMAT_VERSION",
    "build_dataset",
    "with_point_index",
    # Sizing
    "allocate_results",
    "result_bytes",
    "memory_limit",
    "show_bytes",
    "LADDER_COUNTS",
    "LADDER_STEPS",
    "POOL",
    "MOST_AXES_UNPOOLED",
    # Loops of the pipeline's own
    "kernel",
    "inlined",
    "spans",
    "available_cores",
]
