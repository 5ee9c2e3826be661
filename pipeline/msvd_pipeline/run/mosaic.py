"""Files that form one cloud but have a result each, and which of those a change reaches.

The record of such a result has an entry `seams`: the `box` about the file's points, the `reach`
of its balls beyond that, and a digest of the `neighbors`, the other files within that reach. The
result is up to date for as long as the file and that digest are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.config import Settings
from msvd_pipeline.readers import Inputs, ReadOptions
from msvd_pipeline.readers.crs import crs_name, same_crs
from msvd_pipeline.readers.fingerprint import summary
from msvd_pipeline.readers.opening import open_table
from msvd_pipeline.run.executors import Executor
from msvd_pipeline.run.per_file import ask_each
from msvd_pipeline.run.recipe import Recipe
from msvd_pipeline.storage.locations import is_url, redact
from msvd_pipeline.tiles.geometry import overlap

#: Boxes have at most this many leading axes. Leaving others out only finds more files near.
BOX_AXES = 3


class Unusable(Exception):
    """Some files cannot be read. The run must start again without them."""

    def __init__(self, errors: dict[str, InputError]) -> None:
        self.errors = errors


@dataclass(eq=False)
class Member:
    """A file, and the settings and recipe of its result."""

    file: str
    settings: Settings
    recipe: Recipe
    #: That of its result, if that was made of the file as it is now, with these settings.
    record: dict[str, Any] | None
    inputs: Inputs | None = field(default=None, repr=False)

    @property
    def seams(self) -> dict[str, Any]:
        return self.record["seams"] if self.record else {}

    @property
    def version(self) -> list[Any]:
        [entry] = (self.record or self.recipe)["inputs"]
        return [entry["location"], *(entry["identity"].get(key) for key in ("version", "content"))]


class Piece(NamedTuple):
    """A member that has been read, into the serials from `first`."""

    member: Member
    first: int
    chunk_rows: int
    box: np.ndarray
    n_valid: int
    n_non_finite: int


class MemberBoxes:
    """Where the members lie. They are kept in order of x, so that a search looks at one strip."""

    def __init__(self, boxes: dict[Member, Any]) -> None:
        self.members = sorted(boxes, key=lambda member: boxes[member][0][0])
        ordered = [boxes[member] for member in self.members]
        self._boxes = np.stack(ordered, axis=1) if boxes else np.empty((2, 0, 1))
        self._starts = self._boxes[0, :, 0].copy()
        self._farthest = np.maximum.accumulate(self._boxes[1, :, 0])

    def near(self, box: Any, reach: float) -> list[Member]:
        window = np.asarray(box) + np.array([[-reach], [reach]])
        first = self._farthest.searchsorted(window[0, 0])
        strip = self._boxes[:, first : self._starts.searchsorted(window[1, 0], "right")]
        return [self.members[first + i] for i in np.flatnonzero(overlap(window, strip))]

    def digest(self, box: Any, reach: float) -> str:
        return summary(sorted(member.version for member in self.near(box, reach)))


@dataclass(frozen=True)
class Mosaic:
    members: list[Member]
    #: Those that have changed, or whose result was made with a file that has changed or gone.
    stale: list[Member]
    #: Holds an output while it is replaced.
    lock: Callable[[str], AbstractContextManager]
    margin: float = 0
    executor: Executor | None = None

    @classmethod
    def of(cls, members: list[Member], lock: Callable[[str], AbstractContextManager]) -> Mosaic:
        atlas = MemberBoxes({member: member.seams["box"] for member in members if member.record})

        def is_stale(member: Member) -> bool:
            seams = member.seams
            return not seams or atlas.digest(seams["box"], seams["reach"]) != seams["neighbors"]

        return cls(members, list(filter(is_stale, members)), lock)

    @property
    def signature(self) -> list[str]:
        """The same for two runs that would do the same work on the same files."""
        stale = [member.settings.output for member in self.stale]
        return [summary([stale, [member.seams for member in self.members]])]

    def open(self, members: Sequence[Member]) -> None:
        """Give these members their `inputs`, which must lie in one frame with all the others."""
        errors = open_members(members, self.executor)
        frames = [m.seams["frame"] for m in self.members if m.record][:1]
        frames += [frame_of(m.inputs) for m in self.stale if m.inputs][:1]
        for member in members:
            if member.inputs and not _is_same_frame(found := frame_of(member.inputs), frames[0]):
                errors[member.file] = InputError(
                    f"{redact(member.file)} has {_describe(found)}, but other files have "
                    f"{_describe(frames[0])}. Give --crs or --to-crs, so that all share one."
                )
        if errors:
            raise Unusable(errors)


def open_members(members: Sequence[Member], executor: Executor | None) -> dict[str, InputError]:
    """Open those that are not open yet, and return the error of each that cannot be."""
    closed, errors = [member for member in members if member.inputs is None], {}
    files = [(member.file, member.settings.read_options()) for member in closed]
    opened = ask_each(executor, "open", _open, files, any(is_url(file) for file, _ in files))
    for member, inputs in zip(closed, opened, strict=True):
        if isinstance(inputs, InputError):
            errors[member.file] = inputs
        else:
            member.inputs = inputs
    return errors


def _open(file: tuple[str, ReadOptions]) -> Inputs:
    return Inputs([open_table(*file)], file[1])


def frame_of(inputs: Inputs) -> dict[str, Any]:
    return {"crs": inputs.crs, "units": inputs.units, "axes": len(inputs.axes)}


def _is_same_frame(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return same_crs(one["crs"], other["crs"]) and one | {"crs": ""} == other | {"crs": ""}


def _describe(frame: dict[str, Any]) -> str:
    return f"{frame['axes']} axes in {crs_name(frame['crs'])}, unit {frame['units'] or 'unknown'}"
