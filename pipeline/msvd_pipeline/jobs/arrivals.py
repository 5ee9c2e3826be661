"""Which files an `each` job finds, and which of their results are up to date.

A job may have thousands of files on an object store, and mostly nothing to do for them. So this
takes one request for each file and two for each of its exports, and makes them side by side.
"""

import glob
import logging
from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

from msvd.errors import InputError
from msvd_pipeline import readers
from msvd_pipeline.config import Settings
from msvd_pipeline.jobs import products, templates
from msvd_pipeline.jobs.job import Job
from msvd_pipeline.readers import fingerprint
from msvd_pipeline.readers.files import FORMATS, suffixes
from msvd_pipeline.run import planning, recipe
from msvd_pipeline.run.mosaic import Member
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.concurrency import for_each_file, side_by_side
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
    #: The locations at which there is anything, or were working data.
    begun: set[str]
    #: The job's settings, with the scales that serve all its files.
    common: Settings


def find_arrivals(job: Job) -> Arrivals:
    settings, today = job.settings, job.today
    files, template = _files(settings), str(settings.output)
    begun = templates.in_use(template)
    outputs = [templates.fill(template, stem, date) for stem, date in begun]
    records = for_each_file(_record, outputs, locations.is_url(template))
    stored = {output: record for output, record in zip(outputs, records, strict=True) if record}
    common = _with_scales(settings, files, stored)
    dates, uses = dict(list(begun)), Counter(map(readers.stem_of, files))
    found = Arrivals([], {}, stored, set(outputs), common)
    for file, entry in zip(files, _identify(job, files, stored), strict=True):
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
        is_tidy = not begun.get((stem, date)) or common.seamless
        # Core points are left to each file's own run.
        may_serve = is_tidy and owned and own.at is None and record.get("kind") == "result"
        member = Member(file, own, recipe_for(own, entry), record if may_serve else None)
        found.members.append(member)
    _drop_outdated_records(job, [member for member in found.members if member.record])
    return found


def recipe_for(settings: Settings, entry: recipe.Entry) -> recipe.Recipe:
    return recipe.recipe_of(recipe.RESULT, recipe.RESULT.deciding(settings), [entry], [])


def chooses_system(settings: Settings) -> bool:
    return settings.to_crs is None and settings.local_crs is None


def _identify(job: Job, files: list[str], stored: dict[str, Record]) -> list[Any]:
    """The entry or error of each file. A local one that nothing has touched is not read."""
    known = {
        entry["location"]: (entry["identity"], datetime.fromisoformat(record["started"]))
        for record in stored.values()
        for entry in record["inputs"]
    }

    def as_recorded(file: str) -> recipe.Entry | None:
        identity, started = known[file]
        is_same = fingerprint.is_untouched(file, identity, started.timestamp())
        return {"location": file, "identity": dict(identity)} if is_same else None

    local = [file for file in files if not locations.is_url(file)]
    entries: dict[str, Any] = {file: as_recorded(file) for file in local if file in known}
    others = [file for file in files if not entries.get(file)]
    with job.executor_for(len(set(local).intersection(others))) as executor:
        entries |= zip(others, recipe.identify_each(others, executor), strict=True)
    return [entries[file] for file in files]


def _drop_outdated_records(job: Job, members: list[Member]) -> None:
    def together(recipes: list[Any]) -> recipe.Recipe:
        return {"inputs": [entry for each in recipes for entry in each["inputs"]], "at": []}

    now, before = together([m.recipe for m in members]), together([m.record for m in members])
    pairs = zip(now["inputs"], before["inputs"], strict=True)
    unread = sum("content" in old["identity"].keys() - new["identity"].keys() for new, old in pairs)
    with job.executor_for(unread) as executor:
        recipe.add_contents(now, executor, known=before)
    for member in members:
        record = member.record or {}
        if recipe.changes(record, member.recipe) or recipe.is_outdated(record, member.recipe):
            member.record = None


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
