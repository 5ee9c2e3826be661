"""The files that an export writes, and what it must never replace."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import xarray as xr

from msvd.errors import InputError
from msvd_pipeline.export.rows import run_record, source_files
from msvd_pipeline.readers import stem_of
from msvd_pipeline.storage import locations

STEM = "{stem}"
_CHECKING_THREADS = 16


def file_of_each_input(result: xr.Dataset, template: str) -> list[str]:
    sources = source_files(result)
    if not sources or any(source.startswith("<") or source == "the array" for source in sources):
        raise InputError(f"{STEM} stands for the name of an input file, and this result has none.")
    stems = list(map(stem_of, sources))
    stem, uses = Counter(stems).most_common(1)[0]
    if uses > 1:
        raise InputError(f"Several inputs have the stem '{stem}'. Export them without {STEM}.")
    return [template.replace(STEM, stem) for stem in stems]


def scratch_folder(template: str) -> str | None:
    """Beside local files, where there is room for them. None stands for the temporary folder."""
    if locations.is_url(template):
        return None
    folder = os.path.dirname(locations.absolute(template.partition(STEM)[0] + "_"))
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return folder if os.access(folder, os.W_OK) else None


def check_targets(result: xr.Dataset, targets: list[str], overwrite: bool) -> None:
    record = run_record(result)
    inputs = [each["location"] for each in [*record.get("inputs", []), *(record.get("at") or [])]]
    inputs = list(dict.fromkeys([*inputs, *source_files(result)]))
    with ThreadPoolExecutor(_CHECKING_THREADS) as pool:
        existing = list(itertools.compress(targets, pool.map(_is_file, targets)))
    files = set(map(_identity, inputs))
    inside_store = any(locations.contains(source, targets[0]) for source in inputs)
    for path in targets:
        if inside_store or _identity(path) in files:
            raise InputError(
                f"{locations.redact(path)} is an input, which is never replaced. "
                "Choose another name."
            )
    if existing and not overwrite:
        raise InputError(
            f"{locations.redact(existing[0])} exists. Choose another name, or pass --overwrite."
        )


def _is_file(location: str) -> bool:
    fs, path = locations.filesystem(location)
    return fs.isfile(path)


def _identity(location: str) -> object:
    """What is the same for all names of one file."""
    if locations.is_url(location):
        return locations.redact(location)
    try:
        status = os.stat(location)
    except OSError:
        return os.path.realpath(location)
    return status.st_dev, status.st_ino
