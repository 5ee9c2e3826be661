"""Gathering records by key, in as many passes as keep the number of requests near linear.

In one pass, each of P files holds a range for each of K keys, and P·K grows as the square of the
cloud. So where both are large, a first pass gathers runs of keys, and later ones split the runs.
"""

import math
from functools import partial

from msvd_pipeline.run.context import Run
from msvd_pipeline.run.sizing.layout import FAN_OUT
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import buckets
from msvd_pipeline.tiles.buckets import Bucket, Segment


def strides(n_files: int, n_keys: int) -> list[int]:
    """How many keys share a range in each pass. The last is 1."""
    if min(n_files, n_keys) <= FAN_OUT:
        return [1]
    passes = math.ceil(math.log(n_keys, FAN_OUT))
    fan = math.ceil(n_keys ** (1 / passes))
    return [fan**power for power in reversed(range(passes))]


def refine(
    run: Run,
    name: str,
    folder: Folder,
    files: list[Bucket],
    field: str,
    units: list[int],
    rows: int,
) -> tuple[Folder, dict[int, list[Segment]]]:
    """Regroup records by `field` // unit for each unit in turn, `rows` to a task.

    Returns where they then are. What they were read from is deleted.
    """
    for number, unit in enumerate(units, 1):
        target = run.folder / f"{name}-{number}"
        groups = buckets.by_key(files).values()
        batches = [batch for segments in groups for batch in buckets.pack(segments, rows)]
        tasks = [
            partial(_regroup, folder, batch, target, str(index), field, unit)
            for index, batch in enumerate(batches)
        ]
        files = [Bucket(*result) for result in run.stage(f"{name}-{number}", tasks)]
        folder.remove()
        folder = target
    return folder, buckets.by_key(files)


def _regroup(
    source: Folder, segments: list[Segment], target: Folder, name: str, field: str, unit: int
) -> Bucket:
    records = buckets.read_all(source, segments)
    return buckets.scatter(target, name, records, records[field] // unit)
