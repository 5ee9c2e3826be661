"""Whether the local disks have room for a run."""

import shutil

from msvd.errors import InputError
from msvd.interface import show_bytes
from msvd_pipeline.storage.folder import Folder


def check_disk(work: Folder, output: Folder, work_bytes: int, output_bytes: int) -> None:
    """Refuse a run that its disks cannot hold, even if the output compresses to a third."""
    needs: dict[int, float] = {}
    for folder, size in ((work, work_bytes), (output, output_bytes / 3)):
        if (path := folder.local_path) is None:
            continue
        existing = next(parent for parent in (path, *path.parents) if parent.exists())
        disk = existing.stat().st_dev
        needs[disk] = needs.get(disk, 0) + size
        if needs[disk] > (free := shutil.disk_usage(existing).free):
            raise InputError(
                f"The run needs {show_bytes(needs[disk])} or more on the disk of {existing}, which "
                f"has {show_bytes(free)} free. Free some space, put --work-dir or the output on "
                "another disk, or store less with fewer scales or --sample."
            )
