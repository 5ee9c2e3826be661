"""Find what depends on whole connected parts of the cloud: segments, and the side of a surface.

Each tile links its points and merges them as far as it can alone. One task then joins the parts
that lie on borders, so no process holds the whole graph.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from msvd import interface
from msvd.interface import LINKINGS, Graph, Membership, Method
from msvd_pipeline.run.context import Run, Work
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.catalogue import load_tiles, write_cells
from msvd_pipeline.tiles.geometry import Reach, overlap
from msvd_pipeline.tiles.measured import look_up
from msvd_pipeline.tiles.records import Records, take
from msvd_pipeline.tiles.stored import StoredCloud


def link_parts(run: Run, work: Work) -> None:
    """Leaves the cloud's tiles again, with each point's label or side beside it."""
    if not (names := interface.linkings(work.method)):
        return
    tiles = range(len(work.cloud_tiles.counts))
    reaches = run.tasks.map("link", partial(_link_tile, work.stored, work.method), tiles)
    boxes = load_tiles(work.stored.tiles).boxes
    reaching: list[list[int]] = [[] for _ in tiles]
    for tile, reach in enumerate(reaches):
        for other in np.flatnonzero(overlap(np.array(reach), boxes)):
            reaching[other].append(tile)
    files = _Files(names, run.folder("link"), run.folder("merge"), run.folder("join"))
    run.tasks.map("merge", files.merge_tile, reaching)
    run.tasks.map("join", files.join_borders, [len(tiles)])
    run.tasks.map("label", partial(files.label_tile, work.stored.tiles), tiles)
    work.linked = run.folder("label")


def linked_at(cloud: StoredCloud, labels: Folder, centres: np.ndarray, own: bool) -> Records:
    """What `link_parts` left for the cloud's `own` points, or for those nearest the centres."""
    if not own:
        near = cloud.open().nearest(centres, 1)
        centres = near.points[near.indices[:, 0]]
    return look_up(replace(load_tiles(cloud.tiles), folder=labels), centres)


def _positions(tiles: Folder, tile: int) -> np.ndarray:
    sections = load_tiles(tiles).cells(tile).sections
    return workfiles.read_all(tiles, sections, ["position"])["position"]


def _link_tile(cloud: StoredCloud, method: Method, out: Folder, tile: int, _: int) -> Any:
    """Write each linking's graph, and its keys that other tiles know of. Return their box."""
    tiles, points = load_tiles(cloud.tiles), _positions(cloud.tiles, tile)
    traits_at = partial(cloud.measure, interface.measure_traits, method, shared=out / "copies")
    opened = cloud.open(focus=(points, method))
    members, nodes, linked = interface.link_tile(opened, points, method, cloud.capacity, traits_at)
    # Copies of a point on a cut can lie in several tiles.
    is_foreign = Reach.about(members, 0, tiles.axes).touch_any(np.delete(tiles.boxes, tile, axis=1))
    is_used = np.arange(len(members)) <= nodes.max()
    for name, (graph, kept) in linked.items():
        is_used[graph.ends] = True
        workfiles.write_arrays(out, f"{tile}.{name}", graph._asdict())
        workfiles.write_arrays(out, f"{tile}.{name}.kept", kept)
        workfiles.write_arrays(
            out, f"{tile}.{name}.shared", {"keys": graph.keys[is_used & is_foreign]}
        )
    workfiles.write_arrays(out, f"{tile}.nodes", {"nodes": nodes})
    return Reach.about(members[is_used], 0, tiles.axes).window.tolist()


@dataclass(frozen=True)
class _Files:
    """The folders of the stages so far, and the tasks that read them."""

    names: list[str]
    linked: Folder
    merged: Folder
    joined: Folder

    def merge_tile(self, out: Folder, tile: int, reaching: list[int]) -> None:
        """Decide the parts that no other tile bears on, and write the others for joining."""
        for name in self.names:
            graph = Graph(**workfiles.read_arrays(self.linked, f"{tile}.{name}"))
            shared = (workfiles.read_arrays(self.linked, f"{t}.{name}.shared") for t in reaching)
            pinned = np.isin(graph.keys, np.concatenate([each["keys"] for each in shared]))
            membership, parts = interface.reduce_graph(graph, pinned)
            is_open = LINKINGS[name].is_compared(parts)
            is_open[membership.parts[pinned]] = True
            decided = {"values": LINKINGS[name].decide(parts), "is_open": is_open}
            workfiles.write_arrays(out, f"{tile}.{name}", membership._asdict() | decided)
            workfiles.write_arrays(out, f"{tile}.{name}.open", parts.of_nodes(is_open)._asdict())

    def join_borders(self, out: Folder, _: int, n_tiles: int) -> None:
        for name in self.names:
            files = [f"{tile}.{name}.open" for tile in range(n_tiles)]
            pieces = [Graph(**workfiles.read_arrays(self.merged, file)) for file in files]
            for file, values in zip(
                files, interface.settle(pieces, LINKINGS[name].decide), strict=True
            ):
                workfiles.write_arrays(out, file, {"values": values})

    def label_tile(self, tiles: Folder, out: Folder, tile: int, _: int) -> None:
        nodes = workfiles.read_arrays(self.linked, f"{tile}.nodes")["nodes"]
        found: Records = {}
        for name in self.names:
            merged = workfiles.read_arrays(self.merged, f"{tile}.{name}")
            values, is_open = merged.pop("values"), merged.pop("is_open")
            values[is_open] = workfiles.read_arrays(self.joined, f"{tile}.{name}.open")["values"]
            kept = take(workfiles.read_arrays(self.linked, f"{tile}.{name}.kept"), nodes)
            found |= LINKINGS[name].finish(kept, Membership(**merged).spread(values)[nodes])
        sections, boxes = load_tiles(tiles).cells(tile)
        records = {"position": _positions(tiles, tile), **found}
        write_cells(out, tile, records, np.array([section.rows for section in sections]), boxes)
