"""A job's exports and report, kept in step with its result.

A hidden receipt beside each file says which result and options it was made from. So a run that
was killed before its exports makes them next time, and a job replaces only files of its own.
"""

from __future__ import annotations

import hashlib
import json
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import compress
from typing import Any, NamedTuple

from msvd.errors import InputError
from msvd_pipeline import readers
from msvd_pipeline.config import Settings
from msvd_pipeline.events import OnEvent, StageFinished, StageStarted
from msvd_pipeline.jobs.templates import STEM, can_name
from msvd_pipeline.run.models import method_of
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.storage.folder import Folder, split_location

# Matplotlib draws on one thread at a time.
_drawing = threading.Lock()


class Surroundings(NamedTuple):
    """The other results whose points bear on the heights in a result's exports."""

    results: Sequence[str]
    #: Changes with any of their files.
    digest: str


def without_own_exports(files: list[str], settings: Settings) -> list[str]:
    """A glob or folder must not feed a job its own exports."""
    named = [file for file in files if any(can_name(name, file) for name in settings.exports)]
    own = set(compress(named, _at_once(_read_receipt, named)))
    return [file for file in files if file not in own]


def check_products(settings: Settings) -> None:
    """Refuse, before any computing, what could not or must not be written afterwards."""
    check_options(settings)
    check_paths(settings)


def check_options(settings: Settings) -> None:
    if (settings.features or settings.scales) and not settings.exports:
        raise InputError(
            "features and scales choose what exports hold, and no export is named. "
            "Set exports, or use radii or neighbors for the scales to compute."
        )
    if settings.report and not settings.report.lower().endswith((".html", ".htm")):
        raise InputError(f"The report {settings.report} is a web page. End its name with .html.")
    for path in settings.exports:
        from msvd_pipeline.export import check_request

        check_request(path, **settings.export_options(), method=method_of(settings))


def check_paths(settings: Settings) -> None:
    paths = [file for name in settings.products for file in _files(settings, name)]
    for path in paths:
        if locations.contains(str(settings.output), path):
            raise InputError(f"{path} lies inside the output. Put it beside it.")
    if not (existing := list(compress(paths, _at_once(_exists, paths)))):
        return
    named = [cloud for cloud in (settings.input, settings.at) if isinstance(cloud, list)]
    inputs = locations.Places(file for cloud in named for file in readers.expand(cloud))
    for path in filter(inputs.contain, existing):
        raise InputError(f"{path} is an input, and is never replaced. Choose another name.")
    guarded = [] if settings.overwrite else existing
    for path, receipt in zip(guarded, _at_once(_read_receipt, guarded), strict=True):
        if not receipt:
            raise InputError(
                f"{path} exists, and no job wrote it. Choose another name, or set overwrite."
            )


def outdated(
    settings: Settings, record: Mapping[str, Any], around: Surroundings | None = None
) -> list[str]:
    """The names of files that are missing, or were made from another result or other options."""

    def is_current(name: str) -> bool:
        digest, files = _digest(settings, record, name, around), _files(settings, name)
        return all(_at_once(lambda file: _read_receipt(file) == digest and _exists(file), files))

    return [name for name in settings.products if not is_current(name)]


def write_products(
    settings: Settings,
    record: Mapping[str, Any],
    on_event: OnEvent,
    around: Surroundings | None = None,
) -> list[str]:
    """Write those that are outdated, and return their paths."""
    written, result = [], str(settings.output)
    heights = cache(partial(_with_heights, settings, around))
    for name in outdated(settings, record, around):
        stage = "export" if name in settings.exports else "report"
        started, files = time.perf_counter(), _files(settings, name)
        on_event(StageStarted(stage, 1))
        _at_once(_begin, files)
        _write(stage, heights() if stage == "export" else result, name, settings.export_options())
        _at_once(partial(_write_receipt, digest=_digest(settings, record, name, around)), files)
        on_event(StageFinished(stage, time.perf_counter() - started))
        written += files
    return written


def _with_heights(settings: Settings, around: Surroundings | None) -> Any:
    if around is None:
        return str(settings.output)
    from msvd_pipeline.export.heights import with_heights_among

    names = settings.features, settings.export_where
    return with_heights_among(str(settings.output), around.results, *names)


def _begin(file: str) -> None:
    _write_receipt(file, "unfinished")
    locations.remove_drafts(file)


def _at_once(function: Callable[[str], Any], files: list[str]) -> list[Any]:
    return list(side_by_side(function, files, len(files) > 1 and locations.is_url(files[0])))


def _files(settings: Settings, name: str) -> list[str]:
    """A name that still holds {stem} stands for one file for each input of the cloud."""
    source = settings.input if settings.at is None else settings.at
    if STEM not in name or not isinstance(source, list):
        return [name]
    return [name.replace(STEM, readers.stem_of(file)) for file in readers.expand(source)]


def _digest(
    settings: Settings, record: Mapping[str, Any], path: str, around: Surroundings | None
) -> str:
    options = settings.export_options() if path in settings.exports else {}
    source = [record.get(key) for key in ("inputs", "settings", "finished", "seams")]
    source += [around.digest] if around and options else []
    return hashlib.sha256(json.dumps([source, options], sort_keys=True).encode()).hexdigest()


def _write(stage: str, result: Any, path: str, options: Mapping[str, Any]) -> None:
    if stage == "export":
        from msvd_pipeline.export import export

        export(result, path, overwrite=True, **options)
    else:
        from msvd_pipeline.report import write_report

        with _drawing:
            write_report(result, path, overwrite=True)


def _exists(location: str) -> bool:
    fs, path = locations.filesystem(location)
    return fs.exists(path)


def _receipt(path: str) -> tuple[Folder, str]:
    folder, name = split_location(path)
    return folder, f".{name}.msvd"


def _read_receipt(path: str) -> str | None:
    folder, name = _receipt(path)
    return folder.read_json(name)


def _write_receipt(path: str, digest: str) -> None:
    folder, name = _receipt(path)
    folder.write_json(name, digest)
