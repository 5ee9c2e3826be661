"""Complete the new store with its metadata and run record, and put it in the output's place."""

import json
import platform
import time
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any

from msvd.errors import InputError
from msvd_pipeline.run import workspace
from msvd_pipeline.run.context import Run, Work
from msvd_pipeline.storage.retries import retrying
from msvd_pipeline.store import building, publishing
from msvd_pipeline.store.encoding import checksum_of
from msvd_pipeline.store.metadata import RECORD

_LIBRARIES = ("msvd", "numpy", "numba", "dask", "zarr", "xarray")


def publish(run: Run, work: Work) -> None:
    built, destination = run.attempt.store, run.destination
    work.record = _record(run, work)
    work.template.attrs |= {"n_non_finite": work.cloud.n_non_finite}
    work.template.attrs[RECORD] = json.dumps(work.record)
    n_rows, chunk_rows = work.centres.n_rows, run.sizes.chunk_rows
    files = building.build_files(work.template, n_rows, chunk_rows, work.bounds, work.checksums)
    for name, data in files.items():
        built.write(name, [data])
    names = [*work.checksums, *files]
    run.check_lock()
    if publishing.can_swap(destination):
        spare = workspace.spare_folder(destination.beside)
        if retrying(partial(publishing.swap_in, built, destination, names, spare), built.url):
            workspace.discard(spare)
            return
    publishing.copy_in(built, destination, names, partial(run.tasks.apply, "publish"))


def replace_damaged(run: Run, work: Work) -> None:
    """Copy the new chunks over the damaged ones. Each stays an error until the list agrees."""
    assert run.damaged is not None
    (damaged, expected), built = run.damaged, run.attempt.store
    root, listed = expected.root, expected.checksums
    assert listed is not None
    checksums = dict(zip(root.chunk_keys(), listed.tolist(), strict=True))
    rows = [key for key in work.checksums if key.startswith("row/")]
    if any(work.checksums[key] != checksums[key] for key in rows):
        raise InputError(
            f"{run.destination.folder} cannot be repaired here, as its rows come out in another "
            "order. Delete it and run again."
        )
    for key, chunk in building.small_chunks(work.template).items():
        built.write(key, [chunk])
        work.checksums[key] = checksum_of(chunk)
    checksums |= {key: work.checksums[key] for key in damaged}
    [(listing, chunk)] = building.checksums_chunk(root, checksums).items()
    built.write(listing, [chunk])
    run.check_lock()
    output = run.destination.folder
    publishing.copy_files(built, output, damaged, partial(run.tasks.apply, "publish"))
    output.copy_from(built, listing)
    work.record = root.record


def _record(run: Run, work: Work) -> dict[str, Any]:
    record, cloud, now = dict(run.recipe), work.cloud, time.time()
    for key, inputs in (("inputs", run.load.cloud), ("at", run.load.centres)):
        pairs = zip(record[key], inputs.sources, strict=False)
        record[key] = [entry | {"rows": source.n_rows} for entry, source in pairs]
    return {
        **record,
        **work.record,
        "n_rows": work.centres.n_rows,
        "n_points": cloud.n_valid,
        "n_non_finite": cloud.n_non_finite,
        "n_filtered": cloud.n_rows - cloud.n_valid - cloud.n_non_finite,
        "n_axes": run.load.n_axes,
        "units": run.load.cloud.units,
        "variables": [str(name) for name in work.template.data_vars],
        "sizes": asdict(run.sizes),
        "stages": dict(run.tasks.seconds),
        "retries": run.tasks.retries,
        "resumed": run.resumed,
        "started": _timestamp(run.started),
        "finished": _timestamp(now),
        "seconds": round(now - run.started, 3),
        "versions": {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
    }


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
