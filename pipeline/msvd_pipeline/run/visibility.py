"""Finding out before the work starts whether every worker can see what the run needs."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from msvd.errors import InputError
from msvd_pipeline.run.workspace import MANIFEST, OPEN_SIGN, Attempt
from msvd_pipeline.storage import locations

if TYPE_CHECKING:
    from distributed import Client


def check_inputs_visible(client: Client, inputs: list[str]) -> None:
    """Have each worker look for an input of each folder. Web servers are anyone's to see."""
    one_per_folder = {locations.split(path)[0]: path for path in inputs}.values()
    _check(client, {path: path for path in one_per_folder if not locations.is_web(path)})


def check_work_visible(client: Client, attempt: Attempt) -> None:
    """Have each worker look for the files that mark an attempt."""
    marks = [(attempt.home, MANIFEST), (attempt.data, OPEN_SIGN)]
    _check(client, {(folder / name).url: locations.split(folder.url)[0] for folder, name in marks})


def _check(client: Client, wanted: dict[str, str]) -> None:
    """`wanted` gives, for each location to look at, what to call it."""
    answers = client.run(partial(_first_unseen, wanted), on_error="ignore")
    for worker, problem in sorted(answers.items()):
        if problem:
            raise InputError(
                f"The worker at {worker} cannot see {problem}. Use a shared file system or an "
                "object store, at the same path and with credentials on every worker."
            )


def _first_unseen(wanted: dict[str, str]) -> str:
    for location, name in wanted.items():
        try:
            fs, path = locations.filesystem(location)
            fs.info(path)
        except FileNotFoundError:
            return locations.redact(name)
        except Exception as error:
            return locations.redact(f"{name} ({error})")
    return ""
