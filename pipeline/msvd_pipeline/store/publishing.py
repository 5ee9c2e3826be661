"""Putting a complete store in the output's place, whole or not at all.

No task writes to the output. Each run builds its store in a folder of its own, and a later run
deletes that folder before it begins. So an earlier run that wakes late has nothing to copy, and
whatever else it puts in the output replaces nothing.
"""

import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from msvd_pipeline.storage import locations
from msvd_pipeline.storage.concurrency import side_by_side
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.retries import RESUME, RunError
from msvd_pipeline.store.destination import PREVIOUS, UNFINISHED, Destination
from msvd_pipeline.store.metadata import ROOT

#: Applies a function to each item, side by side.
Map = Callable[[Callable[[Any], Any], Sequence[Any]], Any]

_FILES_PER_TASK = 64
_AT_FDCWD, _EXCHANGE = -100, 2  # the second is RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS


def can_swap(destination: Destination) -> bool:
    """Objects cannot be renamed, nor can a folder on which a disk is mounted."""
    return not locations.is_url(destination.target) and not os.path.ismount(destination.target)


def swap_in(built: Folder, destination: Destination, names: Sequence[str], spare: Folder) -> bool:
    """Give the output's name to the folder `built`, which holds the files `names`.

    The old store ends up as `spare`. False, with nothing changed, if the output cannot be moved.
    """
    new, output = Path(spare.url), Path(destination.target)
    if replacing := output.exists():
        _keep_other_files(destination, built, names)
        # A disk commits at once all the files that are waited for.
        list(side_by_side(locations.flush, [Path(built.url, name) for name in names], remote=True))
    # Under its new name, nothing but a later run's deleting can touch the folder.
    Path(built.url).rename(new)
    if not all(os.path.isfile(f"{new}/{name}") for name in names):
        raise RunError(f"files of the new result have vanished from {built}. {RESUME}")
    try:
        if not replacing:
            output.parent.mkdir(parents=True, exist_ok=True)
            new.rename(output)
        elif not _exchange(new, output):
            _exchange_in_steps(new, destination)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EXDEV):
            raise
        new.rename(built.url)
        return False
    return True


def copy_in(
    built: Folder,
    destination: Destination,
    names: Sequence[str],
    held: Mapping[str, bytes],
    map: Map,
    check_lock: Callable[[], None],
) -> None:
    """Copy the files `names` over the old store, which stops opening only now. The root is last.

    The old root is covered by a copy too. A deletion would go through even after a takeover.
    Some files are `held` in memory and not yet `built`. Where no object is in their way, they are
    created in the output at once, which halves the requests.
    """
    output, cover = destination.folder, built / UNFINISHED
    found = output.files()
    owned = destination.owned() if found else {UNFINISHED}
    owned |= {name.partition("/")[0] for name in names}
    old = [name for name in found if name.partition("/")[0] in owned - {UNFINISHED}]
    direct = [] if found or output.local_path else [name for name in held if name != ROOT]
    built.write_many({name: [held[name]] for name in held.keys() - direct})
    if ROOT in old:
        cover.write_json(ROOT, {"zarr_format": UNFINISHED})
    check_lock()
    destination.mark_unfinished(owned)
    if ROOT in old:
        output.copy_from(cover, ROOT)
    if found:
        cover.tidy()  # or a stalled run that this one resumes could cover the new root with it
    done = output.side_by_side(lambda name: output.create(name, held[name]), direct)
    created = set(compress(direct, done))
    if in_the_way := set(direct) - created:
        built.write_many({name: [held[name]] for name in in_the_way})
        check_lock()
    copy_files(built, output, [n for n in names if n != ROOT and n not in created], map)
    if stale := sorted(set(old).difference(names)):
        check_lock()
        map(partial(_remove, output), _batches(stale))
    output.copy_from(built, ROOT)
    destination.unmark()


def copy_files(source: Folder, target: Folder, names: Sequence[str], map: Map) -> None:
    map(partial(_copy, source, target), _batches(names))


def _batches(names: Sequence[str]) -> list[Sequence[str]]:
    return [names[i : i + _FILES_PER_TASK] for i in range(0, len(names), _FILES_PER_TASK)]


def _copy(source: Folder, target: Folder, names: Sequence[str]) -> None:
    list(target.side_by_side(partial(target.copy_from, source), names))


def _remove(folder: Folder, names: Sequence[str]) -> None:
    list(folder.side_by_side(folder.remove_file, names))
    for name in names if folder.local_path else ():
        with suppress(OSError):  # only empty folders go
            os.removedirs(Path(folder.url, name).parent)


def _keep_other_files(destination: Destination, built: Folder, names: Sequence[str]) -> None:
    """Copy what someone has put into the old store, and the folder's permissions."""
    own = {name.partition("/")[0] for name in names}
    for name in set(built.names()) - own:  # copied by a run that was cut short
        built.remove(name)
    skipped = {destination.target: own | destination.owned()}
    shutil.copytree(
        destination.target,
        built.url,
        symlinks=True,
        ignore=lambda folder, _: skipped.get(os.fspath(folder), ()),
        dirs_exist_ok=True,
    )


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False where the system cannot, as on Windows and NFS."""
    if sys.platform == "win32":
        return False
    libc, (one, other) = ctypes.CDLL(None, use_errno=True), map(os.fsencode, (first, second))
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _EXCHANGE)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(one, other, _EXCHANGE)
    else:
        return False
    if failed and (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), str(second))
    return not failed


def _exchange_in_steps(new: Path, destination: Destination) -> None:
    previous = Path((destination.beside / PREVIOUS).url)
    previous.parent.mkdir(exist_ok=True)
    os.rename(destination.target, previous)
    try:
        new.rename(destination.target)
    finally:
        destination.restore_previous()
    previous.rename(new)
    with suppress(OSError):
        previous.parent.rmdir()
