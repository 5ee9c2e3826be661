"""Finding out before the work starts whether every worker can see what the run needs."""

import posixpath
from functools import partial

from msvd.errors import InputError
from msvd_pipeline.run.workers import Cluster
from msvd_pipeline.run.workspace import MANIFEST, OPEN_SIGN
from msvd_pipeline.storage import locations
from msvd_pipeline.storage.folder import Folder


def check_visible(cluster: Cluster, inputs: list[str], home: Folder, data: Folder) -> None:
    """Have each worker look for an input of each folder, and for the files that mark this run."""
    one_per_folder = {posixpath.dirname(path): path for path in inputs}.values()
    wanted = {path: path for path in one_per_folder}
    wanted[(home / MANIFEST).url] = f"the output's folder {posixpath.dirname(home.url)}"
    wanted[(data / OPEN_SIGN).url] = posixpath.dirname(data.url)
    answers = cluster.ask_each(partial(_first_unseen, wanted))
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
