"""Prepare the search of a cloud in many axes, where the halo of a tile may be the whole cloud."""

from dataclasses import replace
from functools import partial

from msvd import interface
from msvd.interface import MOST_CUT_AXES, Method, SearchCosts
from msvd_pipeline.events import Notice
from msvd_pipeline.run.context import Run, Work
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.packed import memory_for, pack_tile
from msvd_pipeline.tiles.stored import PROBES, StoredCloud

# Through tiles a tree costs about so many times more, since each task reads and indexes its halo.
_HALO_COST = 4
_LEAST_MEMORY = 8_000_000


def foretell_long_search(run: Run, _work: Work) -> None:
    if advice := run.load.recall_advice(run.settings.workers or interface.available_cores()):
        run.on_event(Notice(advice))


def pack_tiles(run: Run, work: Work) -> None:
    """Store the tiles for screening, unless halos are small enough for a tree to be faster."""
    load, n_points = run.load, work.cloud.n_valid
    if load.n_axes <= MOST_CUT_AXES:
        return
    method = load.method
    k, radius = interface.largest_ball(method) if method.scales else (load.largest_count, 0)
    visited = interface.fewest_visited(n_points, method) / _HALO_COST
    costs = SearchCosts(work.stored.probes(), n_points)
    if costs.favour_screening(k, radius, work.centres.n_valid, visited):
        folder, counts = work.cloud_tiles
        run.tasks.map("pack", partial(pack_tile, folder), range(len(counts)))
        memory = max(run.sizes.capacity * load.index_bytes, _LEAST_MEMORY)
        work.stored = replace(work.stored, packed=(run.folder("pack"), memory))


def for_whole_estimate(run: Run, work: Work) -> StoredCloud:
    """The cloud with exact searches, and with room for a ball that may be wider than any other."""
    cloud = replace(work.stored, visits=0, pools=None)
    if cloud.packed is None:
        return cloud
    folder, memory = cloud.packed
    return replace(cloud, packed=(folder, max(memory, memory_for(run.load.widest_ball_bytes))))


def calibrate(run: Run, work: Work) -> None:
    """With `recall`, settle how wide the searches must be."""
    if work.method.recall is None:
        return
    task = partial(_calibrate, work.method, run.folder(f"cut{work.centres.suffix}"))
    [(visits, measured)] = run.tasks.map("calibrate", task, [work.stored])
    work.stored = replace(work.stored, visits=visits)
    work.record["measured_recall"] = measured


def _calibrate(
    method: Method, cuts: Folder, _out: Folder, _number: int, cloud: StoredCloud
) -> tuple[int, float]:
    probes = workfiles.read_arrays(cuts, PROBES)["position"]
    return interface.calibrate(cloud.open(), probes, method, len(probes))
