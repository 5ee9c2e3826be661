"""A job's exports and report, kept in step with its result.

A hidden receipt beside each file says which result and options it was made from. So a run that
was killed before its exports makes them next time, and a job replaces only files of its own.
"""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Mapping
from typing import Any

from msvd.errors import InputError
from msvd_pipeline import readers
from msvd_pipeline.config import Settings
from msvd_pipeline.events import OnEvent, StageFinished, StageStarted
from msvd_pipeline.jobs.templates import can_name
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.folder import Folder, split_location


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

        check_request(path, **settings.export_options(), method=settings.method())
    for path in settings.products:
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


def write_products(settings: Settings, record: Mapping[str, Any], on_event: OnEvent) -> list[str]:
    """Write those that are missing or out of date, and return their paths."""
    written = []
    for path in settings.products:
        stage = "export" if path in settings.exports else "report"
        options = settings.export_options() if stage == "export" else {}
        source = [record[key] for key in ("inputs", "settings", "finished")]
        digest = hashlib.sha256(json.dumps([source, options], sort_keys=True).encode()).hexdigest()
        if _read_receipt(path) == digest and _exists(path):
            continue
        started = time.perf_counter()
        on_event(StageStarted(stage, 1))
        _write_receipt(path, "unfinished")
        locations.remove_drafts(path)
        _write(stage, str(settings.output), path, options)
        _write_receipt(path, digest)
        on_event(StageFinished(stage, time.perf_counter() - started))
        written.append(path)
    return written


def _write(stage: str, result: str, path: str, options: Mapping[str, Any]) -> None:
    if stage == "export":
        from msvd_pipeline.export import export

        export(result, path, overwrite=True, **options)
    else:
        from msvd_pipeline.report import write_report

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
