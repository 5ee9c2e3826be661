"""Everything that decides a store's values: the inputs as they are now, and the settings."""

import hashlib
import json
from collections.abc import Callable, Container, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

from msvd.errors import InputError
from msvd_pipeline import readers
from msvd_pipeline.config import ReadSettings, Settings
from msvd_pipeline.readers import fingerprint
from msvd_pipeline.readers.access import listed_objects
from msvd_pipeline.readers.files import FORMATS, suffixes
from msvd_pipeline.run.executors import Executor, gather
from msvd_pipeline.run.models import read_model
from msvd_pipeline.run.per_file import ask_each, without_errors
from msvd_pipeline.run.sizing.workload import Workload, open_for_measuring, open_for_storing
from msvd_pipeline.storage.locations import is_url, redact
from msvd_pipeline.storage.retries import retrying
from msvd_pipeline.tiles.workfiles import pack, raw

#: Has the keys `kind`, `inputs`, `at`, `settings` and `revisions`. A run record is one too.
Recipe = dict[str, Any]
#: An input's `location` and `identity`.
Entry = dict[str, Any]

#: How often msvd has changed what it gives for the same input and settings, by the reader or the
#: setting that is concerned. Raise a number, and stores made under the old one are computed again.
REVISIONS = {
    **dict.fromkeys(["las", "e57", "hdf", "parquet", "ply", "zarr_input", "crs", "to_crs"], 1),
    **dict.fromkeys(["estimate", "normals", "vectors"], 1),
}

_HASHED_VALUES = 1 << 20
_NAMED_CHANGES = 6


@dataclass(frozen=True)
class Kind:
    """A kind of store: its name in the record, the settings that decide it, and its inputs."""

    name: str
    deciding: Callable[[Settings], dict[str, Any]]
    open: Callable[..., Workload]


def _of_reading(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(include=set(ReadSettings.model_fields) - {"input"})


def _of_measuring(settings: Settings) -> dict[str, Any]:
    rows: dict[str, Any] = {"order": settings.order, "sample": settings.sample}
    rows |= {"bounds": settings.bounds, "seamless": settings.seamless}
    rows["seed"] = settings.seed if settings.sample else None
    model = {"model": settings.model and read_model(settings.model).digest}
    return _of_reading(settings) | asdict(settings.method()) | model | rows


RESULT = Kind("result", _of_measuring, open_for_measuring)
CLOUD = Kind("cloud", _of_reading, open_for_storing)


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


def make_recipe(kind: Kind, settings: Settings, executor: Executor) -> Recipe:
    """The recipe as far as it is cheap to know. `add_contents` gives the rest."""
    options = settings.read_options()
    inputs, at = (
        without_errors(identify_each(paths(source), executor))
        for source in (settings.input, settings.at)
    )
    if not inputs:
        inputs = _digest(readers.open_inputs(settings.input, options), executor)
    if settings.at is not None and not at:
        cloud = readers.open_inputs(settings.input, options)
        at = _digest(readers.open_centres(settings.at, cloud, options), executor)
    return recipe_of(kind, kind.deciding(settings), inputs, at)


def recipe_of(kind: Kind, chosen: dict[str, Any], inputs: list[Entry], at: list[Entry]) -> Recipe:
    """`chosen` are the settings that decide the values."""
    files = [entry["location"] for entry in inputs + at if isinstance(entry["identity"], dict)]
    used = {FORMATS.get(suffixes(file)[0], "zarr_input") for file in files}
    revisions = {name: n for name, n in REVISIONS.items() if name in used or chosen.get(name)}
    recipe = {"kind": kind.name, "inputs": inputs, "at": at, "revisions": revisions}
    return recipe | {"settings": json.loads(json.dumps(chosen))}


def identify_each(
    files: Sequence[str], executor: Executor | None = None
) -> list[Entry | InputError]:
    """Each file or store with its fingerprint, or an error if it is absent or may not be read."""
    listed = listed_objects(files)
    found: dict[str, Any] = {f: fingerprint.identity(f, listed[f]) for f in files if f in listed}
    others = [file for file in files if file not in listed]
    # Stamps are taken here, as each machine may number the files of a shared disk in its own way.
    stamps = {file: fingerprint.local_stamp(file) for file in others if not is_url(file)}
    answers = ask_each(executor, "identify", _identity, others, any(map(is_url, others)))
    for file, answer in zip(others, answers, strict=True):
        found[file] = answer
        if isinstance(answer, dict) and file in stamps:
            answer["stamp"] = stamps[file]
    return [
        {"location": redact(file), "identity": found[file]}
        if isinstance(found[file], dict)
        else found[file]
        for file in files
    ]


def _identity(file: str) -> fingerprint.Fingerprint:
    return retrying(partial(fingerprint.identity, file), file)


def untouched(files: Sequence[str], entries: Sequence[Entry]) -> list[bool]:
    """Whether each file is still as its entry found it, and has not been written to meanwhile."""
    if files and not any(map(is_url, files)) and all(e["identity"]["stamp"] for e in entries):
        stamps = map(fingerprint.local_stamp, files)
        return [e["identity"]["stamp"] == stamp for e, stamp in zip(entries, stamps, strict=True)]
    return [
        isinstance(new, dict) and new["identity"].items() <= old["identity"].items()
        for old, new in zip(entries, identify_each(files), strict=False)
    ]


def add_contents(
    recipe: Recipe,
    executor: Executor,
    known: Recipe | None = None,
    only: Container[str] | None = None,
) -> None:
    """Give the fingerprints of local inputs, or `only` of some, the checksum of all their bytes.

    With a `known` recipe, give it only to those that could still be taken for unchanged, and take
    it from there where nothing has touched the input.
    """
    before = {e["location"]: e["identity"] for e in _entries(known)} if known else {}
    wanted = []
    for entry in _entries(recipe):
        identity, old = entry["identity"], before.get(entry["location"], "")
        if isinstance(identity, str) or "content" in identity:
            continue
        if only is not None and entry["location"] not in only:
            continue
        if known and (fingerprint.differ(old, identity) or "content" not in old):
            continue
        if known and identity["stamp"] and identity["stamp"] == old["stamp"]:
            identity["content"] = old["content"]
        elif stretches := fingerprint.stretches(entry["location"], identity):
            wanted.append((identity, stretches))
    every = (stretch for _, stretches in wanted for stretch in stretches)
    batches = list(pack(every, fingerprint.STRETCH_BYTES, lambda stretch: stretch.size))
    found = (crc for batch in gather(executor, "identify", _checksums, batches) for crc in batch)
    for identity, stretches in wanted:
        identity["content"] = fingerprint.summary(islice(found, len(stretches)))


def changes(old: Recipe, new: Recipe) -> str:
    """What differs in the inputs and settings, in words, or "" if nothing does."""
    # A setting that is newer than the old recipe had its default there.
    before, after = _defaults() | old["settings"], new["settings"]
    # Naming the radii that were chosen changes nothing.
    if not before.get("neighbors") and after.get("radii") == old.get("scales", "unknown"):
        before["radii"] = after["radii"]
    found = [
        f"{name} was {_show(before[name])} and is now {_show(value)}"
        for name, value in after.items()
        if before[name] != value
    ]
    found += file_changes(old["inputs"], new["inputs"]) + file_changes(old["at"], new["at"])
    if len(found) > _NAMED_CHANGES:
        found[_NAMED_CHANGES:] = [f"and {len(found) - _NAMED_CHANGES} more"]
    return "; ".join(found)


def is_outdated(old: Recipe, new: Recipe) -> bool:
    """Whether another release made `old`, and would give other values than this one."""
    return bool(old.get("revisions", {}) != new["revisions"])


def file_changes(old: list[Entry], new: list[Entry]) -> list[str]:
    before, after = ({e["location"]: e["identity"] for e in entries} for entries in (old, new))
    found = [f"{name} is no longer an input" for name in before if name not in after]
    for name, identity in after.items():
        if name not in before:
            found.append(f"{name} is new")
        elif fingerprint.differ(before[name], identity):
            found.append(f"{name} has changed")
    if not found and list(before) != list(after):
        return ["the inputs are in another order"]
    return found


@cache
def _defaults() -> dict[str, Any]:
    return _of_measuring(Settings())


def _entries(recipe: Recipe) -> list[Entry]:
    return [*recipe["inputs"], *recipe["at"]]


def _checksums(stretches: Sequence[fingerprint.Stretch]) -> list[int]:
    return [retrying(partial(fingerprint.checksum, each), each.path) for each in stretches]


def _show(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "not set" if value is None else json.dumps(value)


def _digest(inputs: readers.Inputs, executor: Executor) -> list[Entry]:
    """An array's values. Nothing else tells whether the store behind a lazy one has changed."""
    rows = max(1, _HASHED_VALUES // len(inputs.axes))
    digests = gather(executor, "identify", partial(_digest_part, rows), inputs.parts(4 * rows))
    text = json.dumps([inputs.axes, inputs.crs, inputs.units, list(enumerate(digests))])
    return [{"location": "the array", "identity": hashlib.sha256(text.encode()).hexdigest()}]


def _digest_part(rows: int, part: readers.Part) -> str:
    digest = hashlib.sha256()
    for batch in part.batches(rows):
        for name, values in [("", batch.position), *batch.columns.items()]:
            digest.update(f"{name} {values.dtype}".encode())
            digest.update(raw(values).tobytes())
    return digest.hexdigest()
