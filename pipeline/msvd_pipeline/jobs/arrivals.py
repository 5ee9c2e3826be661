"""Which files an `each` job finds, and which of their results are up to date.

A job may have thousands of files on an object store, and mostly nothing to do for them. So this
takes one request for each file and two for each of its exports, and makes them side by side.
"""

import glob
import logging
from collections import Counter
from typing import Any, NamedTuple

from msvd.errors import InputError
from msvd_pipeline import readers
from msvd_pipeline.config import Settings
from msvd_pipeline.jobs import products, templates
from msvd_pipeline.readers.files import FORMATS, suffixes
from msvd_pipeline.run import planning, recipe
from msvd_pipeline.run.executors import ThreadExecutor
from msvd_pipeline.run.mosaic import Member
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.retries import retrying
from msvd_pipeline.store.metadata import read_root

logger = logging.getLogger(__name__)

Record = dict[str, Any]


class Arrivals(NamedTuple):
    """A member has a record if its result is up to date with its own file and the settings."""

    members: list[Member]
    failures: dict[str, Exception]
    #: The record of each result of the job, by its location.
    stored: dict[str, Record]
    #: The job's settings, with the scales that serve all its files.
    common: Settings


def find_arrivals(settings: Settings, today: str) -> Arrivals:
    files, template = _files(settings), str(settings.output)
    begun = templates.in_use(template)
    outputs = [templates.fill(template, stem, date) for stem, date in begun]
    records = side_by_side(_record, outputs, locations.is_url(template))
    stored = {output: record for output, record in zip(outputs, records, strict=True) if record}
    common = _with_scales(settings, files, stored)
    dates, uses = dict(list(begun)), Counter(map(readers.stem_of, files))
    found = Arrivals([], {}, stored, common)
    for file, entry in zip(files, recipe.identify_each(files), strict=True):
        stem = readers.stem_of(file)
        if uses[stem] > 1:
            entry = InputError(f"Another input has the stem '{stem}' too. Rename one.")
        if isinstance(entry, InputError):
            found.failures[file] = entry
            continue
        date = dates.get(stem) or today
        record = stored.get(templates.fill(template, stem, date), {})
        # A file's result keeps the date of its first run. That of another file with the same
        # stem is not this file's to replace.
        owned = _sources(record) in ([], [entry["location"]])
        changes = {"input": file, "overwrite": owned or common.overwrite}
        if owned and chooses_system(common):
            changes["local_crs"] = record.get("settings", {}).get("local_crs")
        own = templates.fill_settings(common, stem, date if owned else today, **changes)
        member = Member(file, own, recipe_for(own, entry), None)
        is_tidy = not begun.get((stem, date)) or common.seamless
        member.record = record if record and is_tidy and _is_current(member, record) else None
        found.members.append(member)
    return found


def recipe_for(settings: Settings, entry: recipe.Entry) -> recipe.Recipe:
    return recipe.recipe_of(recipe.RESULT, recipe.RESULT.deciding(settings), [entry], [])


def chooses_system(settings: Settings) -> bool:
    return settings.to_crs is None and settings.local_crs is None


def _is_current(member: Member, record: Record) -> bool:
    """Core points are left to each file's own run."""
    if member.settings.at is not None or record["kind"] != "result":
        return False
    recipe.add_contents(member.recipe, ThreadExecutor(1), known=record)
    return not recipe.changes(record, member.recipe) and not recipe.is_outdated(
        record, member.recipe
    )


def _files(settings: Settings) -> list[str]:
    if not isinstance(settings.input, list):
        raise InputError("each takes files, not an array.")
    found = side_by_side(_expand, settings.input, any(map(locations.is_url, settings.input)))
    return products.without_own_exports([file for files in found for file in files], settings)


def _expand(pattern: str) -> list[str]:
    try:
        return retrying(lambda: readers.expand(pattern), pattern)
    except readers.NoMatchError:
        logger.info("Nothing has arrived in %s", locations.redact(pattern))
        return []
    except InputError:
        if glob.has_magic(pattern) or suffixes(pattern)[0] not in FORMATS:
            raise
        return [locations.absolute(pattern)]  # One missing file fails alone.


def _with_scales(settings: Settings, files: list[str], stored: dict[str, Record]) -> Settings:
    """Take the radii of an earlier result, or of the first file, so that they serve every night."""
    if settings.method().scales or settings.model:
        return settings
    for output, record in stored.items():
        stems = [readers.stem_of(source) for source in _sources(record)]
        is_own = len(stems) == 1 and templates.can_name(
            str(settings.output).replace(templates.STEM, stems[0]), output
        )
        if is_own and record.get("scale_kind") == "radii":
            return settings.replace(radii=record["scales"])
    for file in files:
        try:
            if scales := planning.plan(settings.replace(input=file)).scales:
                return settings.replace(radii=scales)
        except InputError:
            continue  # Its own run reports it.
    return settings


def _record(output: str) -> Record:
    """The run record of a finished result; empty for anything else."""
    root = read_root(Folder(locations.absolute(output)))
    return root.record if root else {}


def _sources(record: Record) -> list[str]:
    return [source["location"] for source in record.get("inputs", [])]
