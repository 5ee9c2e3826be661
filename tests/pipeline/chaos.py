"""Seeded kills, stalls and overlaps of real runs at random moments.

`python -m tests.pipeline.chaos FOLDER_OR_URL FIRST_SEED COUNT` plays any number of them.
"""

import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress

import xarray as xr

import msvd
from msvd_pipeline import jobs, store
from msvd_pipeline.config import make_settings
from msvd_pipeline.events import StageStarted
from msvd_pipeline.jobs import lock
from msvd_pipeline.storage.folder import Folder
from tests.pipeline.runs import terrain

POINTS = terrain(2000)
# The old result, the new one, and that of a run which takes over. Their chunks have equal shapes.
OLD, NEW, OTHER = (0.5, 1), (0.6, 1.1), (0.7, 1.2)
BUSY = 75


def _run(output, radii, overwrite, on_event=None):
    options = {"radii": radii, "overwrite": overwrite, "tile_points": 700, "workers": 2}
    jobs.run_job(make_settings(input=POINTS, output=output, **options), on_event=on_event)


def _child(environment, machine, pipe, *arguments):
    os.environ.update(environment)
    # A run on another machine is taken for dead when it stalls, and here it is soon.
    lock.LEASE_SECONDS, lock._machine = 0.3, lambda: machine
    lock.HEARTBEAT_SECONDS = 0.1
    try:
        _run(*arguments, lambda event: isinstance(event, StageStarted) and pipe.send(event.stage))
    except lock.OutputBusyError:
        sys.exit(BUSY)


class Chaos:
    """Runs are forked from a process that has loaded the libraries, so each takes a moment."""

    def __init__(self, folder):
        self.folder = folder
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(["tests.pipeline.preloaded"])
        self.expected = {}
        with tempfile.TemporaryDirectory() as scratch:
            for radii in (OLD, NEW, OTHER):
                _run(f"{scratch}/out.zarr", radii, True)
                self.expected[radii] = xr.open_zarr(f"{scratch}/out.zarr").load()
        # How long an undisturbed run goes on after these stages begin.
        process, stages = self.start((folder / "timed.zarr").url, NEW, False)
        begun = {stage: _await(stages, stage) for stage in ("read", "write")}
        process.join()
        self.seconds = {stage: time.monotonic() - start for stage, start in begun.items()}

    def start(self, output, radii, overwrite, machine="one"):
        ours, theirs = self.context.Pipe()
        arguments = dict(os.environ), machine, theirs, output, radii, overwrite
        process = self.context.Process(target=_child, args=arguments)
        process.start()
        theirs.close()
        return process, ours

    def finish(self, *arguments):
        process, _stages = self.start(*arguments, machine="two")
        process.join()
        return process.exitcode

    def found(self, output):
        """The radii of the result that opens, which must be whole; None if none does."""
        try:
            plain = xr.open_zarr(output).load()
        except FileNotFoundError:
            return None
        except ValueError as error:
            if "msvd-unfinished" not in str(error):
                raise
            return None
        radii = tuple(plain.scale.values.tolist())
        for name, variable in self.expected[radii].variables.items():
            assert plain[name].values.tobytes() == variable.values.tobytes(), name
        assert store.verify(output) == []
        xr.testing.assert_equal(msvd.open_result(output).drop_vars("point"), plain)
        return radii

    def play(self, seed):
        """One trial. Returns its kind, and what opened after the disturbance."""
        chance, home = random.Random(seed), self.folder / str(seed)
        kind, overwrite = ("kill", "stall", "overlap")[seed % 3], seed % 6 < 3
        output = (home / "out.zarr").url
        if overwrite:
            _run(output, OLD, False)
        process, stages = self.start(output, NEW, overwrite)
        stage = chance.choice(["read", "write", "write"])
        _await(stages, stage)
        time.sleep(chance.uniform(0, self.seconds[stage]))
        last = chance.choice([NEW, OTHER])
        if kind != "overlap":
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
            time.sleep(0.1)  # a request that was sent may still be on its way
        try:
            seen = None if kind == "overlap" else self.found(output)
            if overwrite and home.local_path and kind != "overlap":
                assert seen in (OLD, NEW)
            status = self.finish(output, last, True)
            assert status == 0 or (kind, status) == ("overlap", BUSY)
        finally:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGCONT)
            process.join()
        assert process.exitcode in (0, BUSY, -signal.SIGKILL), process.exitcode
        assert self.found(output) == (NEW if status else last)
        assert self.finish(output, last, True) == 0
        assert self.found(output) == last
        assert not Folder(f"{output}.msvd-work").files()
        return kind, {None: "nothing", OLD: "old", NEW: "new"}[seen]


def _await(stages, name):
    while stages.recv() != name:
        pass
    return time.monotonic()


if __name__ == "__main__":
    from tests.pipeline import chaos

    place, first, count = sys.argv[1], *map(int, sys.argv[2:])
    trials = chaos.Chaos(Folder(place))
    sys.stdout.write(f"{Counter(map(trials.play, range(first, first + count)))}\n")
