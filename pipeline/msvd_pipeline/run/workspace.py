"""A run's temporary folder: what the run is, its working data, and a receipt for each task."""

import hashlib
import re
import uuid
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, NamedTuple

from msvd.errors import InputError
from msvd_pipeline.run.sizing.layout import Layout
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.store.destination import WORK_SUFFIX

MANIFEST = "run.json"
_OURS = re.compile(r"run\.json|run-[0-9a-f]{32}|[0-9a-f]{32}\.partial|\.DS_Store|\.nfs\w+")
#: Exists for as long as a run's tasks may write in its folder.
OPEN_SIGN = "open"


class Manifest(NamedTuple):
    """A run that was begun. Its folder has a random name, so two runs' data can never mix."""

    folder: Folder
    recipe: dict[str, Any]
    layout: Layout


class Workspace:
    """The manifest lies in `home`, beside the output. So do the data, unless `work_dir` is set."""

    def __init__(self, output: str, work_dir: str | None) -> None:
        self.home = self.folder = Folder(output + WORK_SUFFIX)
        if work_dir is not None:
            digest = hashlib.sha256(locations.redact(output).encode()).hexdigest()[:12]
            name = f"{locations.base_name(output)}-{digest}{WORK_SUFFIX}"
            self.folder = Folder(locations.absolute(work_dir)) / name

    def unfinished(self) -> Manifest | None:
        """The run that this version of msvd has left here, if any."""
        saved = self.home.read_json(MANIFEST)
        if not isinstance(saved, dict) or saved.get("version") != version("msvd"):
            return None
        folder = self.folder / saved["name"]
        if not folder.read_json(OPEN_SIGN):
            return None
        return Manifest(folder, saved["recipe"], Layout(**saved["layout"]))

    def begin(self, recipe: dict[str, Any], layout: Layout) -> Manifest:
        name = f"run-{uuid.uuid4().hex}"
        (self.folder / name).write_json(OPEN_SIGN, True)
        saved = {"name": name, "version": version("msvd"), "recipe": recipe}
        self.home.write_json(MANIFEST, saved | {"layout": asdict(layout)})
        return Manifest(self.folder / name, recipe, layout)

    def remove(self) -> None:
        for folder in dict.fromkeys([self.home, self.folder]):
            names = folder.names_before_writing()
            if not all(map(_OURS.fullmatch, names)):
                raise InputError(
                    f"{folder} is where msvd keeps working data, but it holds something else. "
                    "Move that away, or choose another output."
                )
            # First, so that nothing is resumed from half-deleted data.
            if MANIFEST in names:
                folder.remove(MANIFEST)
            folder.remove()
