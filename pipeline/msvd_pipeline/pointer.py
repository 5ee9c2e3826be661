"""The small JSON file that says which of a job's dated outputs is the latest complete one."""

from collections.abc import Iterable, Mapping
from typing import Any

from msvd_pipeline import locations
from msvd_pipeline.folder import Folder
from msvd_pipeline.templates import pointer_name


class Pointer:
    """Outputs are named relative to the pointer, so that the folder can be moved or mounted."""

    def __init__(self, template: str) -> None:
        folder, _, self._name = pointer_name(locations.absolute(template)).rpartition("/")
        self._folder = Folder(folder)
        self._content = self._folder.read_json(self._name) or {}

    def point_to(self, output: str, date: str) -> None:
        """Publish the result of a whole cloud, unless it only fills in an earlier date."""
        newest = self._content.get("output")
        if date >= self._content.get("date", "") or not (self._folder / str(newest)).names():
            self._publish({"date": date, "output": self._relative(output)})

    def list_files(self, outputs: Mapping[str, str], failed: Iterable[str]) -> None:
        """Publish results by file stem. A file that failed is left out: its result is stale."""
        listed = self._content.get("outputs", {})
        listed = listed | {stem: self._relative(output) for stem, output in outputs.items()}
        failed = sorted(failed)
        current = {stem: listed[stem] for stem in sorted(listed.keys() - failed)}
        self._publish({"outputs": current, "failed": failed})

    def _relative(self, output: str) -> str:
        return locations.absolute(output).removeprefix(f"{self._folder.url}/")

    def _publish(self, content: dict[str, Any]) -> None:
        if content != self._content:
            self._folder.write_json(self._name, content)
