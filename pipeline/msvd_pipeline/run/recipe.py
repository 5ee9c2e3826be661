"""Everything that decides a result's values: the inputs as they are now, and the settings."""

import hashlib
import json
from dataclasses import asdict
from functools import partial
from typing import Any

from msvd_pipeline import readers
from msvd_pipeline.config import ReadSettings, Settings
from msvd_pipeline.run.workers import Workers
from msvd_pipeline.storage.locations import redact
from msvd_pipeline.storage.retries import retrying
from msvd_pipeline.tiles.buckets import raw

Recipe = dict[str, Any]

_HASHED_VALUES = 1 << 20
_NAMED_CHANGES = 6


def pin_inputs(settings: Settings) -> Settings:
    """The settings with globs and folders expanded, so that a late file changes nothing."""
    expanded = {
        name: retrying(partial(readers.expand, source), source[0])
        for name in ("input", "at")
        if (source := paths(getattr(settings, name)))
    }
    return settings.replace(**expanded)


def paths(source: Any) -> list[str]:
    """The files and stores of an `input` or `at` setting; none for an array."""
    return source if isinstance(source, list) else []


def make_recipe(kind: str, settings: Settings, workers: Workers) -> Recipe:
    """`kind` is "result", or "cloud" for points that are stored without being measured."""
    options, inputs, at = settings.read_options(), identify(settings.input), []
    chosen = settings.model_dump(include=set(ReadSettings.model_fields) - {"input"})
    if not inputs:
        inputs = _digest(readers.open_inputs(settings.input, options), workers)
    if kind == "result":
        chosen |= asdict(settings.method()) | {"order": settings.order, "sample": settings.sample}
        chosen["seed"] = settings.seed if settings.sample else None
        at = identify(settings.at)
        if settings.at is not None and not at:
            cloud = readers.open_inputs(settings.input, options)
            at = _digest(readers.open_centres(settings.at, cloud, options), workers)
    return json.loads(json.dumps({"kind": kind, "inputs": inputs, "at": at, "settings": chosen}))


def identify(source: Any) -> list[dict[str, Any]]:
    """Each file or store with its fingerprint; nothing for an array."""
    return [
        {"location": redact(path), "identity": retrying(partial(readers.identity, path), path)}
        for path in paths(source)
    ]


def changes(old: Recipe, new: Recipe) -> str:
    """What differs, in words, or "" if nothing does. `old` may be a whole run record."""
    before, after = dict(old["settings"]), new["settings"]
    # Naming the radii that were chosen changes nothing.
    if not before.get("neighbors") and after.get("radii") == old.get("scales", "unknown"):
        before["radii"] = after["radii"]
    found = [
        f"{name} was {_show(before.get(name))} and is now {_show(value)}"
        for name, value in after.items()
        if before.get(name) != value
    ]
    found += file_changes(old["inputs"], new["inputs"]) + file_changes(old["at"], new["at"])
    if len(found) > _NAMED_CHANGES:
        found[_NAMED_CHANGES:] = [f"and {len(found) - _NAMED_CHANGES} more"]
    return "; ".join(found)


def file_changes(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[str]:
    before, after = ({e["location"]: e["identity"] for e in entries} for entries in (old, new))
    found = [f"{name} is no longer an input" for name in before if name not in after]
    for name, identity in after.items():
        if before.get(name) != identity:
            found.append(f"{name} has changed" if name in before else f"{name} is new")
    if not found and list(before) != list(after):
        return ["the inputs are in another order"]
    return found


def _show(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "not set" if value is None else json.dumps(value)


def _digest(inputs: readers.Inputs, workers: Workers) -> list[dict[str, Any]]:
    """An array's values. Nothing else tells whether the store behind a lazy one has changed."""
    rows = max(1, _HASHED_VALUES // len(inputs.axes))
    parts = inputs.parts(4 * rows)
    digests: dict[int, str] = {}
    tasks = {i: partial(_digest_part, part, rows) for i, part in enumerate(parts)}
    workers.run("identify", tasks, digests.__setitem__)
    text = json.dumps([inputs.axes, inputs.crs, inputs.units, sorted(digests.items())])
    return [{"location": "the array", "identity": hashlib.sha256(text.encode()).hexdigest()}]


def _digest_part(part: readers.Part, rows: int) -> str:
    digest = hashlib.sha256()
    for batch in part.batches(rows):
        for name, values in [("", batch.position), *batch.columns.items()]:
            digest.update(f"{name} {values.dtype}".encode())
            digest.update(raw(values).tobytes())
    return digest.hexdigest()
