"""Whether the local disks have room for a run."""

import shutil

from msvd.errors import InputError
from msvd_pipeline.run.sizing.budget import megabytes
from msvd_pipeline.run.sizing.layout import Layout
from msvd_pipeline.run.sizing.workload import Workload
from msvd_pipeline.storage.folder import Folder


def check_disk(work: Folder, output: Folder, load: Workload, layout: Layout) -> None:
    """Refuse a run that its disks cannot hold, even if the output compresses to a third."""
    needs: dict[int, float] = {}
    for folder, size in ((work, layout.work_bytes(load)), (output, load.output_bytes / 3)):
        if (path := folder.local_path) is None:
            continue
        existing = next(parent for parent in (path, *path.parents) if parent.exists())
        disk = existing.stat().st_dev
        needs[disk] = needs.get(disk, 0) + size
        if needs[disk] > (free := shutil.disk_usage(existing).free):
            raise InputError(
                f"The run needs {megabytes(needs[disk])} or more on the disk of {existing}, which "
                f"has {megabytes(free)} free. Free some space, put --work-dir or the output on "
                "another disk, or store less with fewer scales or --sample."
            )
