"""The output's folder: what is there now, and replacing it without harm to anything else."""

import uuid
from collections.abc import Iterable
from typing import Any

from msvd.errors import InputError
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.retries import RESUME, RunError
from msvd_pipeline.store.metadata import OWN_GROUP, ROOT, members, read_root, record_of

#: Marks a store that msvd has begun to write.
UNFINISHED = "msvd-unfinished"
#: Added to the output's name, names the folder of a run in progress.
WORK_SUFFIX = ".msvd-work"
_STATE = f"{UNFINISHED}/state.json"
_KINDS = {"result": "a result", "cloud": "an ingested cloud"}


class Destination:
    """A store opens once its root metadata exist. So they are deleted first, and written last."""

    def __init__(self, output: str) -> None:
        self.folder = Folder(locations.absolute(output), scratch=UNFINISHED)
        if locations.is_url(output) and "/" not in self.folder.url.partition("://")[2]:
            raise InputError(f"Give the output a name of its own, such as {self.folder}/out.zarr.")

    def check_apart_from(self, inputs: Iterable[str], work: Folder) -> None:
        for path in inputs:
            for what, place in (("output", self.folder), ("working data", work)):
                if locations.contains(place.url, path) or locations.contains(path, place.url):
                    raise InputError(
                        f"The {what} {place} would overlap the input {locations.redact(path)}. "
                        "Choose another place."
                    )
        if locations.contains(self.folder.url, work.url):
            raise InputError(f"work_dir lies inside the output {self.folder}. Put it elsewhere.")

    def finished(self, kind: str) -> dict[str, Any] | None:
        """The record of the store here, or None if there is none yet. Refuses anything else."""
        names = self.folder.names_before_writing()
        if ROOT in names and (root := read_root(self.folder)):
            record = record_of(root)
            if record["kind"] == kind:
                return record
            held = f"{_KINDS[record['kind']]}, not {_KINDS[kind]}"
        elif not names or UNFINISHED in names:
            return None
        else:
            held = f"something other than {_KINDS[kind]} of msvd"
        raise InputError(
            f"{self.folder} holds {held}, and is never overwritten. Choose another output."
        )

    def clear(self, run: Folder, names: list[str]) -> str:
        """Make way for a run's arrays, unless it has done so before. Returns the attempt's name.

        Only what msvd wrote is deleted: a file that someone has put into a result stays.
        """
        state = self.folder.read_json(_STATE) or {}
        if state.get("run") == str(run):
            return state["attempt"]
        old = members(root) if (root := read_root(self.folder)) else {}
        owned = sorted({*state.get("owned", []), *old, *names, OWN_GROUP})
        self.folder.write_json(_STATE, {"owned": owned})
        self.folder.remove(ROOT)
        for name in sorted(set(self.folder.names()).intersection(owned)):
            self.folder.remove(name)
        attempt = f"-{uuid.uuid4().hex}"
        self.folder.write_json(_STATE, {"owned": owned, "run": str(run), "attempt": attempt})
        return attempt

    def check_attempt(self, attempt: str) -> None:
        if (self.folder.read_json(_STATE) or {}).get("attempt") != attempt:
            raise RunError(f"{self.folder} is hidden from a worker, or was removed. {RESUME}")

    def publish(self, files: dict[str, bytes], attempt: str) -> None:
        self.check_attempt(attempt)
        for name in sorted(files, key=ROOT.__eq__):
            self.folder.write(name, [files[name]])
        self.tidy()

    def abandon(self) -> None:
        """Delete the store if it is unfinished."""
        if UNFINISHED in self.folder.names() and read_root(self.folder) is None:
            self.clear(self.folder, [])
            self.tidy()
            if not self.folder.names():
                self.folder.remove()

    def tidy(self) -> None:
        if UNFINISHED in self.folder.names():
            self.folder.remove(UNFINISHED)
