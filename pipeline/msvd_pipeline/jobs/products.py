"""A job's exports and report, kept in step with its result.

A hidden receipt beside each file says which result and options it was made from. So a run that
was killed before its exports makes them next time, and a job replaces only files of its own.
"""

from __future__ import annotations

import hashlib
import json
import threading
import time
from collections.abc import Mapping
from typing import Any

from msvd.errors import InputError
from msvd_pipeline import readers
from msvd_pipeline.config import Settings
from msvd_pipeline.events import OnEvent, StageFinished, StageStarted
from msvd_pipeline.jobs.templates import STEM, can_name
from msvd_pipeline.run.models import method_of
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.folder import Folder, split_location

# Matplotlib draws on one thread at a time.
_drawing = threading.Lock()


def without_own_exports(files: list[str], settings: Settings) -> list[str]:
    """A glob or folder must not feed a job its own exports."""
    return [
        file
        for file in files
        if not (any(can_name(name, file) for name in settings.exports) and _read_receipt(file))
    ]


def check_products(settings: Settings) -> None:
    """Refuse, before any computing, what could not or must not be written afterwards."""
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
    for path in (file for name in settings.products for file in _files(settings, name)):
        if locations.contains(str(settings.output), path):
            raise InputError(f"{path} lies inside the output. Put it beside it.")
        if not _exists(path):
            continue
        named = [cloud for cloud in (settings.input, settings.at) if isinstance(cloud, list)]
        if any(locations.contains(file, path) for c in named for file in readers.expand(c)):
            raise InputError(f"{path} is an input, and is never replaced. Choose another name.")
        if not (settings.overwrite or _read_receipt(path)):
            raise InputError(
                f"{path} exists, and no job wrote it. Choose another name, or set overwrite."
            )


def outdated(settings: Settings, record: Mapping[str, Any]) -> list[str]:
    """The names of files that are missing, or were made from another result or other options."""

    def is_current(name: str) -> bool:
        digest, files = _digest(settings, record, name), _files(settings, name)
        return all(_read_receipt(file) == digest and _exists(file) for file in files)

    return [name for name in settings.products if not is_current(name)]


def write_products(settings: Settings, record: Mapping[str, Any], on_event: OnEvent) -> list[str]:
    """Write those that are outdated, and return their paths."""
    written = []
    for name in outdated(settings, record):
        stage = "export" if name in settings.exports else "report"
        started, files = time.perf_counter(), _files(settings, name)
        on_event(StageStarted(stage, 1))
        for file in files:
            _write_receipt(file, "unfinished")
            locations.remove_drafts(file)
        _write(stage, str(settings.output), name, settings.export_options())
        for file in files:
            _write_receipt(file, _digest(settings, record, name))
        on_event(StageFinished(stage, time.perf_counter() - started))
        written += files
    return written


def _files(settings: Settings, name: str) -> list[str]:
    """A name that still holds {stem} stands for one file for each input of the cloud."""
    source = settings.input if settings.at is None else settings.at
    if STEM not in name or not isinstance(source, list):
        return [name]
    return [name.replace(STEM, readers.stem_of(file)) for file in readers.expand(source)]


def _digest(settings: Settings, record: Mapping[str, Any], path: str) -> str:
    options = settings.export_options() if path in settings.exports else {}
    source = [record.get(key) for key in ("inputs", "settings", "finished", "seams")]
    return hashlib.sha256(json.dumps([source, options], sort_keys=True).encode()).hexdigest()


def _write(stage: str, result: str, path: str, options: Mapping[str, Any]) -> None:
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
