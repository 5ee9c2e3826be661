"""The temporary folders of an output, in which each attempt at making it has its own subfolder."""

import hashlib
import re
import uuid
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, NamedTuple

from msvd.errors import InputError
from msvd_pipeline.run.sizing.sizes import Sizes
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.retries import RESUME, RunError
from msvd_pipeline.store.destination import PREVIOUS, WORK_SUFFIX, Destination

#: Says what an attempt makes.
MANIFEST = "run.json"
#: Exists for as long as an attempt's tasks may write.
OPEN_SIGN = "open"
_ATTEMPT = re.compile(r"run-[0-9a-f]{32}")
_OURS = re.compile(rf"{_ATTEMPT.pattern}|{PREVIOUS}|run\.json|\w+\.partial|\.DS_Store|\.nfs\w+")


class Attempt(NamedTuple):
    """A run that was begun, and that any number of later runs may resume.

    Its folders have a random name, so that the data of two attempts never mix. They are one folder
    unless `work_dir` is set.
    """

    #: Beside the output, for the manifest and the new store.
    home: Folder
    data: Folder
    recipe: dict[str, Any]
    sizes: Sizes

    @property
    def store(self) -> Folder:
        return self.home / "store"

    def check_kept(self) -> None:
        """If this passes, a later run deletes what the attempt has built before it begins."""
        if self.home.read_json(MANIFEST) is None:
            raise RunError(f"{self.home} was removed by another run. {RESUME}")

    def remove(self) -> None:
        for folder in dict.fromkeys([self.home, self.data]):
            discard(folder)


class Workspace:
    """`home` lies beside the output. So does `data`, unless `work_dir` is set."""

    def __init__(self, destination: Destination, work_dir: str | None) -> None:
        self.home = self.data = destination.beside
        if work_dir is not None:
            digest = hashlib.sha256(str(destination.folder).encode()).hexdigest()[:12]
            name = f"{locations.base_name(destination.folder.url)}-{digest}{WORK_SUFFIX}"
            self.data = Folder(locations.absolute(work_dir)) / name

    def unfinished(self) -> Attempt | None:
        """The attempt that this version of msvd has left here, if any."""
        for name in filter(_ATTEMPT.fullmatch, self.home.names_before_writing()):
            home, data = self._folders(name)
            saved = home.read_json(MANIFEST) or {}
            if saved.get("version") == version("msvd") and data.read_json(OPEN_SIGN):
                return Attempt(home, data, saved["recipe"], Sizes(**saved["sizes"]))
        return None

    def begin(self, recipe: dict[str, Any], sizes: Sizes) -> Attempt:
        name = _new_name()
        (self.data / name).write_json(OPEN_SIGN, True)
        saved = {"version": version("msvd"), "recipe": recipe, "sizes": asdict(sizes)}
        (self.home / name).write_json(MANIFEST, saved)
        return Attempt(*self._folders(name), recipe, sizes)

    def clear(self, but: Attempt | None = None) -> None:
        """Delete all that earlier runs have left, `but` for one attempt."""
        kept = but and locations.base_name(but.home.url)
        for folder in dict.fromkeys([self.home, self.data]):
            names = folder.names_before_writing()
            if not all(map(_OURS.fullmatch, names)):
                raise InputError(
                    f"{folder} is where msvd keeps working data, but it holds something else. "
                    "Move that away, or choose another output."
                )
            for name in names:
                if name != kept:
                    discard(folder / name)
            _remove_if_empty(folder)

    def _folders(self, name: str) -> tuple[Folder, Folder]:
        home, data = self.home / name, self.data / name
        return Folder(home.url, home.local_path), Folder(data.url, data.local_path)


def spare_folder(beside: Folder) -> Folder:
    """A new name in a workspace, under which the next run deletes whatever it finds."""
    return beside / _new_name()


def discard(folder: Folder) -> None:
    """Delete something in a workspace, so that no run can use what is left of it meanwhile."""
    parent = Folder(locations.split(folder.url)[0])
    with suppress(OSError):
        if (path := folder.local_path) is not None:
            folder = Folder(str(path.rename(spare_folder(parent).url)))
        for name in (MANIFEST, OPEN_SIGN):
            folder.remove_file(name)
    folder.tidy()
    _remove_if_empty(parent)


def _remove_if_empty(folder: Folder) -> None:
    if folder.local_path is not None:
        with suppress(OSError):
            folder.local_path.rmdir()


def _new_name() -> str:
    return f"run-{uuid.uuid4().hex}"
