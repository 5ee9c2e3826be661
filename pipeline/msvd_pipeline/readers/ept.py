"""Entwine Point Tiles: `ept.json`, a hierarchy of counts, and a LAZ file for each octree node."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.readers import las
from msvd_pipeline.readers.access import beside, damaged, open_file, parsing, read_json
from msvd_pipeline.readers.las_header import read_header
from msvd_pipeline.readers.laz_chunks import decompress, find_chunks
from msvd_pipeline.readers.octrees import node_boxes
from msvd_pipeline.readers.table import Fields, Reader, ReadOptions, Table
from msvd_pipeline.storage.locations import redact

_FORMAT = "EPT"
_ROOT = "0-0-0-0"
_KEY = re.compile(r"\d{1,2}(-\d{1,18}){3}")
_REQUESTS_AT_ONCE = 16


@dataclass(kw_only=True)
class EptTable(Table):
    location: str
    #: Each node's key and number of points, in row order.
    nodes: list[tuple[str, int]]
    #: (node, 2, 3)
    boxes: np.ndarray

    def reader(self, start: int, stop: int) -> Reader:
        nodes = [self.nodes[i] for i in self.pieces(start, stop)]
        return functools.partial(_read, self.location, nodes)


def open_table(location: str, options: ReadOptions) -> Table:
    index = read_json(location, _FORMAT)
    with parsing(location, _FORMAT):
        if index["dataType"] != "laszip":
            raise InputError(
                f"{redact(location)} keeps its points as {index['dataType']!r}, and only 'laszip' "
                "is read. Convert it with `pdal translate`."
            )
        cube = np.array(index["bounds"], float).reshape(2, 3)
        bounds = np.array(index.get("boundsConforming", cube), float).reshape(2, 3)
        steps = [each.get("scale", 0) for each in index["schema"] if each["name"] in tuple("XYZ")]
        margin, declared, crs = np.full(3, 2 * max(steps)), index["points"], _crs(index)
    counts = _hierarchy(location)
    if sum(counts.values()) != declared or not counts:
        cause = f"it declares {declared} points, but its hierarchy lists {sum(counts.values())}"
        raise damaged(location, _FORMAT, cause)
    keys = sorted(tuple(map(int, key.split("-"))) for key in counts)
    nodes = [(name, counts[name]) for name in ("-".join(map(str, key)) for key in keys)]
    smallest = las.open_table(_data(location, min(nodes, key=lambda node: node[1])[0]), options)
    return EptTable(
        label=redact(location),
        format=_FORMAT,
        n_rows=declared,
        fields=smallest.fields,
        crs=crs or smallest.crs,
        fixed_axes=smallest.fixed_axes,
        bounds=dict(zip("xyz", map(tuple, bounds.T.tolist()), strict=True)),
        origin=smallest.origin,
        starts=[0, *itertools.accumulate(count for _, count in nodes[:-1])],
        location=location,
        nodes=nodes,
        boxes=node_boxes(cube, np.array(keys), margin),
    )


def _crs(index: dict[str, Any]) -> str | None:
    system = index.get("srs") or {}
    if system.get("wkt") or not (system.get("authority") and system.get("horizontal")):
        return system.get("wkt") or None
    codes = filter(None, (system["horizontal"], system.get("vertical")))
    return f"{system['authority']}:{'+'.join(map(str, codes))}"


def _hierarchy(location: str) -> dict[str, int]:
    """The points of each node that has any. All are needed to number the rows."""

    def read_page(key: str) -> dict[str, int]:
        page = read_json(name := beside(location, f"ept-hierarchy/{key}.json"), _FORMAT)
        with parsing(name, _FORMAT):
            if not all(_KEY.fullmatch(node) and isinstance(n, int) for node, n in page.items()):
                raise ValueError("it holds more than nodes and their counts")
        return page

    counts: dict[str, int] = {}
    pending = {_ROOT}
    seen = set(pending)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        while pending:
            entries = [entry for page in pool.map(read_page, pending) for entry in page.items()]
            counts |= {key: count for key, count in entries if count > 0}
            pending = {key for key, count in entries if count == -1} - seen
            seen |= pending
    return counts


def _data(location: str, key: str) -> str:
    return beside(location, f"ept-data/{key}.laz")


def _read(location: str, nodes: list[tuple[str, int]], rows: int) -> Iterator[Fields]:
    for key, count in nodes:
        with open_file(_data(location, key), "LAZ") as file:
            header, form = read_header(file)
            if header.point_count != count:
                raise ValueError(
                    f"it holds {header.point_count} points, and its index says {count}"
                )
            records = decompress(file, *find_chunks(file, header), rows)
            yield from map(form.layout.on_grid(header).fields, records)
