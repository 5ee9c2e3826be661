"""Complete the new store with its metadata and run record, and put it in the output's place."""

import platform
import time
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple, Self

from msvd.errors import InputError
from msvd_pipeline.run import workspace
from msvd_pipeline.run.context import Output, Run, Work, Written
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.storage.retries import retrying
from msvd_pipeline.store import building, publishing
from msvd_pipeline.store.destination import Destination
from msvd_pipeline.store.encoding import checksum_of
from msvd_pipeline.tiles.workfiles import read_arrays

_LIBRARIES = ("msvd", "numpy", "numba", "dask", "zarr", "xarray")
_MOST_BUNDLED_BYTES = 4_000_000


def publish(run: Run, work: Work) -> None:
    [output], [written] = work.outputs, work.written
    entries = {"inputs": run.load.file_rows, "at": [s.n_rows for s in run.load.centres.sources]}
    inputs = {
        key: [entry | {"rows": n} for entry, n in zip(run.recipe[key], rows, strict=False)]
        for key, rows in entries.items()
    }
    counts = count_rows(work.cloud.n_rows, work.cloud.n_valid, work.cloud.n_non_finite)
    work.record = run.recipe | inputs | shared_record(run, work) | describe(output) | counts
    store = NewStore.of(run, output, written, work.record)
    store.put_in_place(run.destination, partial(run.tasks.apply, "publish"), run.check_lock)


def bundle_of(run: Run, output: Output) -> str | None:
    """The one file in which a small store's chunks wait on an object store, if they do."""
    in_steps = run.damaged or run.sizes.writes_rows_first(run.load, run.settings.order)
    if run.attempt.store.local_path or (in_steps and not run.mosaic):
        return None
    size = output.n_rows * (run.load.row_bytes + run.load.value_bytes)
    is_small = output.n_rows <= output.chunk_rows and size <= _MOST_BUNDLED_BYTES
    return f"{output.name}.chunks" if is_small else None


class NewStore(NamedTuple):
    """An output whose points have been written, in a subfolder or a `bundle` of `folder`."""

    folder: Folder
    bundle: str | None
    output: Output
    written: Written
    record: dict[str, Any]

    @classmethod
    def of(cls, run: Run, output: Output, written: Written, record: dict[str, Any]) -> Self:
        return cls(run.attempt.store, bundle_of(run, output), output, written, record)

    def put_in_place(
        self, destination: Destination, map: publishing.Map, check_lock: Callable[[], None]
    ) -> None:
        """Make all that the store lacks, and publish it."""
        output = self.output
        built = self.folder / output.name if output.name else self.folder
        held = building.build_files(output.template, self.record, output.chunk_rows, *self.written)
        names = [*self.written.checksums, *held]
        if self.bundle:
            held |= {key: a.tobytes() for key, a in read_arrays(self.folder, self.bundle).items()}
        if publishing.can_swap(destination):
            assert built.scratch is not None
            built.write_many({name: [data] for name, data in held.items()})
            held = {}
            check_lock()
            spare = workspace.spare_folder(Folder(str(built.scratch.parent)))
            if retrying(partial(publishing.swap_in, built, destination, names, spare), built.url):
                workspace.discard(spare)
                return
        publishing.copy_in(built, destination, names, held, map, check_lock)


def replace_damaged(run: Run, work: Work) -> None:
    """Copy the new chunks over the damaged ones. Each stays an error until the list agrees."""
    assert run.damaged is not None
    (damaged, expected), built = run.damaged, run.attempt.store
    root, listed = expected.root, expected.checksums
    assert listed is not None
    checksums = dict(zip(root.chunk_keys(), listed.tolist(), strict=True))
    made = work.written[0].checksums
    if any(made[key] != checksums[key] for key in made if key.startswith("row/")):
        raise InputError(
            f"{run.destination.folder} cannot be repaired here, as its rows come out in another "
            "order. Delete it and run again."
        )
    for key, chunk in building.small_chunks(work.outputs[0].template).items():
        built.write(key, [chunk])
        made[key] = checksum_of(chunk)
    checksums |= {key: made[key] for key in damaged}
    [(listing, chunk)] = building.checksums_chunk(root, checksums).items()
    built.write(listing, [chunk])
    run.check_lock()
    output = run.destination.folder
    publishing.copy_files(built, output, damaged, partial(run.tasks.apply, "publish"))
    output.copy_from(built, listing)
    work.record = root.record


def count_rows(n_rows: int, n_valid: int, n_non_finite: int) -> dict[str, int]:
    """The run record's entries about the rows of a cloud."""
    n_filtered = n_rows - n_valid - n_non_finite
    return {"n_points": n_valid, "n_non_finite": n_non_finite, "n_filtered": n_filtered}


def describe(output: Output) -> dict[str, Any]:
    """Its entries about one store."""
    return {"n_rows": output.n_rows, "variables": [str(v) for v in output.template.data_vars]}


def shared_record(run: Run, work: Work) -> dict[str, Any]:
    """Its entries about the run."""
    now = time.time()
    return work.record | {
        "n_axes": run.load.n_axes,
        "units": run.load.cloud.units,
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
