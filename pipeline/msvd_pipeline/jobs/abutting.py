"""Whether files are the tiles of one survey, and not separate clouds or repeated scans."""

import itertools
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from msvd.errors import InputError
from msvd_pipeline import readers
from msvd_pipeline.config import Settings
from msvd_pipeline.run.region import own_coordinates

# Tiles are named by their place, so the first few by name include neighbours.
_FILES_LOOKED_AT = 8
_BATCH_ROWS = 1 << 18
# Tiles may lie apart by the first share of their width, and overlap by the second.
_MOST_GAP, _MOST_OVERLAP = 0.05, 0.25


def abut(files: Sequence[str], settings: Settings) -> bool:
    """Whether some two of the files meet along an edge in plan."""
    boxes = []
    for file in files[:_FILES_LOOKED_AT]:
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            cloud = readers.open_inputs(file, settings.read_options())
            if len(cloud.axes) in (2, 3):
                boxes.append(_box_in_plan(cloud))
    return any(_meet(*pair) for pair in itertools.combinations(boxes, 2))


def _box_in_plan(cloud: readers.Inputs) -> np.ndarray:
    """In the file's own coordinates, since each may be computed in another local system."""
    box = np.array([[np.inf] * 2, [-np.inf] * 2])
    for batch in (b for part in cloud.parts(_BATCH_ROWS) for b in part.batches(_BATCH_ROWS)):
        plan = own_coordinates(batch, cloud.originals, 2)
        box = np.array([np.fmin(box[0], np.nanmin(plan, 0)), np.fmax(box[1], np.nanmax(plan, 0))])
    return box


def _meet(one: np.ndarray, other: np.ndarray) -> bool:
    widths = np.minimum(one[1] - one[0], other[1] - other[0])
    shared = (np.minimum(one[1], other[1]) - np.maximum(one[0], other[0])) / widths
    return bool(-_MOST_GAP <= shared.min() <= _MOST_OVERLAP and shared.max() > _MOST_OVERLAP)
