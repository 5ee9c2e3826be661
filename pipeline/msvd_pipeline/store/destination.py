"""The output's folder: what is there now, and which of that is msvd's to replace."""

import os
from collections.abc import Iterable
from contextlib import suppress

from msvd.errors import InputError
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.metadata import OWN_GROUP, ROOT, Root, read_root

#: Marks a store into which msvd is copying a result.
UNFINISHED = "msvd-unfinished"
#: Added to the output's name, names the folder of a run in progress.
WORK_SUFFIX = ".msvd-work"
#: In that folder, the old result while it makes way for the new one.
PREVIOUS = "previous"
_STATE = f"{UNFINISHED}/state.json"
_KINDS = {"result": "a result", "cloud": "an ingested cloud"}


class Destination:
    """The output `folder`, and the folder `beside` it in which a new store is built."""

    def __init__(self, output: str) -> None:
        self.folder = Folder(locations.absolute(output))
        if locations.is_url(output) and "/" not in self.folder.url.partition("://")[2]:
            raise InputError(f"Give the output a name of its own, such as {self.folder}/out.zarr.")
        #: Where the output really lies. A new store must be on that disk to take its place.
        self.target = self.folder.url
        if self.folder.local_path and self.folder.local_path.is_symlink():
            self.target = os.path.realpath(self.target)
        self.beside = Folder(self.target + WORK_SUFFIX)

    def check_apart_from(self, inputs: Iterable[str], work: Folder) -> None:
        own = [("output", self.folder), ("working data", work)]
        places = [(what, folder, locations.Place.of(folder.url)) for what, folder in own]
        for path in inputs:
            given = locations.Place.of(path)
            for what, place, ours in places:
                if ours.contains(given) or given.contains(ours):
                    raise InputError(
                        f"The {what} {place} would overlap the input {locations.redact(path)}. "
                        "Choose another place."
                    )
        if locations.contains(self.folder.url, work.url):
            raise InputError(f"work_dir lies inside the output {self.folder}. Put it elsewhere.")

    def finished(self, kind: str) -> Root | None:
        """The root of the store here, or None if there is none yet. Refuses anything else."""
        names = self.folder.names_before_writing() or [""] * self.folder.is_object()
        if ROOT in names and (root := read_root(self.folder)):
            if (found := root.record["kind"]) == kind:
                return root
            held = f"{_KINDS[found]}, not {_KINDS[kind]}"
        elif not names or UNFINISHED in names or (OWN_GROUP in names and ROOT not in names):
            return None
        else:
            held = f"something other than {_KINDS[kind]} of msvd"
        raise InputError(
            f"{self.folder} holds {held}, and is never overwritten. Choose another output."
        )

    def check_replaceable(self) -> None:
        """Refuse an object store on which the old result cannot be deleted."""
        try:
            if self.folder.local_path is None:
                self.folder.remove_file(f"{UNFINISHED}/absent")
        except PermissionError as error:
            raise InputError(
                f"{self.folder} cannot be replaced, as its store forbids deleting. "
                "Allow that, or choose another output."
            ) from error

    def owned(self) -> set[str]:
        """The names in the folder that are msvd's. Anything else is someone's, and is kept."""
        root, state = read_root(self.folder), self.folder.read_json(_STATE) or {}
        members = [name.partition("/")[0] for name in root.members] if root else []
        return {ROOT, OWN_GROUP, UNFINISHED, *members, *state.get("owned", [])}

    def mark_unfinished(self, owned: Iterable[str]) -> None:
        """Leave the store known as msvd's without its root, with what is owned in it."""
        self.folder.write_json(_STATE, {"owned": sorted(owned)})

    def unmark(self) -> None:
        """Take back `mark_unfinished`, where the store allows it."""
        with suppress(OSError):
            self.folder.remove_file(_STATE)
        if self.folder.local_path:
            self.clear_mark()

    def clear_mark(self) -> None:
        if UNFINISHED in self.folder.names():
            self.folder.tidy(UNFINISHED)

    def restore_previous(self) -> None:
        """Put back an old result whose replacement was cut short between two renames."""
        previous = (self.beside / PREVIOUS).local_path
        if previous and previous.exists() and not os.path.exists(self.target):
            previous.rename(self.target)

    def abandon(self) -> None:
        """Delete the store if it is unfinished."""
        names = self.folder.names()
        if UNFINISHED in names and read_root(self.folder) is None:
            for name in sorted(self.owned().intersection(names), key=UNFINISHED.__eq__):
                self.folder.remove(name)
            if not self.folder.names():
                self.folder.remove()
