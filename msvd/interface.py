"""All that the pipeline uses of the code that computes spectra and estimates.

That code can change without a look at the pipeline. What reads a finished result, such as
`msvd.features`, is imported directly.
"""

from msvd.cloud import Arrays, Cloud, Nearest, compact
from msvd.dimension import estimate_whole
from msvd.dimension.by_scale import EXPLANATIONS, describe_scales
from msvd.dimension.points import LARGE_CLOUD, MOST_AXES_UNPOOLED, POOL
from msvd.dimension.whole import LARGEST_COUNT, read_whole
from msvd.footprint import result_bytes
from msvd.geometry.graphs import Graph, Membership, settle
from msvd.geometry.graphs import reduce as reduce_graph
from msvd.geometry.linking import LINKINGS, link_tile, linkings
from msvd.geometry.points import fitting_bytes
from msvd.geometry.table import segment_table
from msvd.index import Index, spectra_from_moments
from msvd.kernels.cache import folders as cache_folders
from msvd.kernels.copies import find_copies
from msvd.kernels.hashing import hash_rows
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.large_balls import MOST_LANE_ROWS
from msvd.kernels.parallel import available_cores, one_blas_thread, spans
from msvd.kernels.processors import FAMILIES, FAMILY, Family
from msvd.kernels.tree import MAX_KEYS as MOST_CUT_AXES
from msvd.kernels.tree import principal_frame
from msvd.measure import add_linked, measure, measure_at, measure_traits
from msvd.memory import memory_limit, show_bytes, workers_that_fit
from msvd.method import STATION, Method
from msvd.outputs import allocate_results, turn_towards
from msvd.points import Points, UnitRows, batches, held_in_metric, in_metric, narrowed
from msvd.rehearsal import rehearsed
from msvd.result import FORMAT_VERSION, Labelled, Layout, label_by_scale, lay_out, with_point_index
from msvd.scales import LADDER_COUNTS, LADDER_STEPS, choose_radii, probe_points, sparse_advice
from msvd.screening import approximate, calibrate, focused, open_cloud
from msvd.screening.calibration import fewest_visited
from msvd.screening.cells import cell_points, find_cells
from msvd.screening.choice import SearchCosts
from msvd.screening.cloud import ScreenedCloud, largest_ball
from msvd.screening.sources import Cell, Held

__all__ = [  # noqa: RUF022
    # Computing
    "Method",
    "measure",
    "measure_at",
    "turn_towards",
    "STATION",
    "estimate_whole",
    "read_whole",
    "LARGE_CLOUD",
    "choose_radii",
    "probe_points",
    "in_metric",
    "sparse_advice",
    # Linking, for segments and the sides of surfaces
    "LINKINGS",
    "linkings",
    "measure_traits",
    "link_tile",
    "Graph",
    "Membership",
    "reduce_graph",
    "settle",
    "add_linked",
    # Answering as a cloud, from points in memory
    "Arrays",
    "Nearest",
    "compact",
    "Cloud",
    "Index",
    "open_cloud",
    "spectra_from_moments",
    "find_copies",
    "hash_rows",
    "principal_frame",
    "MOST_CUT_AXES",
    # Screening, in many axes
    "ScreenedCloud",
    "SearchCosts",
    "Cell",
    "Held",
    "largest_ball",
    "cell_points",
    "find_cells",
    "fewest_visited",
    "calibrate",
    "approximate",
    "focused",
    "Points",
    "UnitRows",
    "batches",
    "narrowed",
    "held_in_metric",
    # Labelling
    "FORMAT_VERSION",
    "Labelled",
    "Layout",
    "lay_out",
    "label_by_scale",
    "describe_scales",
    "EXPLANATIONS",
    "segment_table",
    "with_point_index",
    # Sizing
    "allocate_results",
    "result_bytes",
    "memory_limit",
    "workers_that_fit",
    "show_bytes",
    "LADDER_COUNTS",
    "LADDER_STEPS",
    "POOL",
    "LARGEST_COUNT",
    "MOST_LANE_ROWS",
    "fitting_bytes",
    "MOST_AXES_UNPOOLED",
    # Compiling
    "rehearsed",
    "cache_folders",
    "Family",
    "FAMILY",
    "FAMILIES",
    # Loops of the pipeline's own
    "kernel",
    "inlined",
    "spans",
    "available_cores",
    "one_blas_thread",
]
