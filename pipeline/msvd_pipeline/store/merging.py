"""The metadata of several results, as if one run had made them from all their files."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from msvd.errors import InputError
from msvd.interface import Method
from msvd_pipeline.readers import join_origins, source_origins
from msvd_pipeline.readers.crs import crs_name, same_crs
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.metadata import RECORD, Root

Results = Sequence[tuple[Folder, Root]]
_COUNTS = ("n_rows", "n_points", "n_non_finite", "n_filtered", "tiles", "retries", "seconds")
_SYSTEM = "coordinate system"


def check_alike(results: Results) -> None:
    """Refuse results whose values do not mean the same."""
    (first, model), *others = [(folder, _meaning(root)) for folder, root in results]
    for folder, meaning in others:
        for name, value in meaning.items():
            pair = (model[name], value)
            if not (same_crs(*pair) if name == _SYSTEM else pair[0] == pair[1]):
                shown = " and ".join(map(crs_name if name == _SYSTEM else str, pair))
                raise InputError(
                    f"{first} and {folder} differ in their {name} ({shown}), so they are not one "
                    "result. Open them apart, or make them with one job."
                )


def _meaning(root: Root) -> dict[str, Any]:
    names = ["msvd_format_version", "axes", "units", *(each.name for each in fields(Method))]
    return {_SYSTEM: _crs(root)} | {name: root.attributes.get(name) for name in names}


def _crs(root: Root) -> str | None:
    return root.members.get("spatial_ref", {}).get("attributes", {}).get("crs_wkt")


def number_files(
    results: Results, records: Sequence[dict[str, Any]]
) -> tuple[list[dict[str, Any]], list[list[int]]]:
    """The files whose rows the results have, and for each result the numbers of its own."""
    files: dict[Any, tuple[int, dict[str, Any]]] = {}
    holders: dict[tuple[Any, str], Folder] = {}
    numbers: list[list[int]] = []
    for (folder, _), record in zip(results, records, strict=True):
        numbers.append([])
        for i, file in enumerate(record["at"] or record["inputs"]):
            is_array = isinstance(file["identity"], str)  # all arrays have one label
            key = (folder.url, i) if is_array else file["location"]
            part = (key, str(record["settings"].get("bounds")))
            if part in holders:
                raise InputError(
                    f"{holders[part]} and {folder} both hold the points of {file['location']}. "
                    "Name one result for each file, such as those of one date."
                )
            holders[part] = folder
            numbers[-1].append(files.setdefault(key, (len(files), file))[0])
    return [file for _, file in files.values()], numbers


def merged_record(records: Sequence[dict[str, Any]], files: list[dict[str, Any]]) -> dict[str, Any]:
    """Medians and whole-cloud estimates do not follow from those of the parts, so are left out."""
    stages: Counter[str] = Counter()
    for record in records:
        stages.update(record["stages"])
    return records[0] | {
        **{name: sum(record[name] for record in records) for name in _COUNTS},
        "n_results": len(records),
        "inputs": files,
        "at": [],
        "summary": [],
        "whole": {},
        "variables": _union(record["variables"] for record in records),
        "warnings": _union(record.get("warnings", []) for record in records),
        "stages": dict(stages),
        "started": min(record["started"] for record in records),
        "finished": max(record["finished"] for record in records),
    }


def merged_attributes(
    results: Results, record: dict[str, Any], numbers: Sequence[Sequence[int]]
) -> dict[str, Any]:
    """The attributes that all share, and those that describe the whole."""
    first, *others = [root.attributes for _, root in results]
    shared = {n: v for n, v in first.items() if all(other.get(n) == v for other in others)}
    shared.pop("coordinates", None)
    origins: dict[int, Any] = {}
    for attributes, own in zip((first, *others), numbers, strict=True):
        origins |= zip(own, source_origins(json.loads(attributes["origin"]), len(own)), strict=True)
    origin = join_origins([origins[number] for number in sorted(origins)], _crs(results[0][1]))
    return shared | {
        RECORD: json.dumps(record),
        "inputs": json.dumps([file["location"] for file in record["inputs"]]),
        "n_non_finite": record["n_non_finite"],
        "origin": json.dumps(origin),
    }


def _union(groups: Any) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))
