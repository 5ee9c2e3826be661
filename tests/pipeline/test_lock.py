import json
import subprocess
import sys
import threading
import time

import pytest

from msvd.errors import InputError
from msvd_pipeline.jobs import lock
from msvd_pipeline.jobs.lock import OutputBusyError, OutputLock

HOLDER = """
import sys
from msvd_pipeline.jobs.lock import OutputLock
with OutputLock(sys.argv[1]):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.05)


def claim_from_elsewhere(folder, number):
    claim = {"host": "node7", "machine": "node7", "pid": 1}
    folder.write(f".out.zarr.lock/{number}", [json.dumps(claim).encode()])


def test_a_live_holder_refuses_others_and_a_killed_one_does_not(folder):
    output = f"{folder.url}/out.zarr"
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, output], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(OutputBusyError, match=f"process {holder.pid}"), OutputLock(output):
            pass
        holder.kill()
    started = time.monotonic()
    with OutputLock(output):
        assert time.monotonic() - started < lock.LEASE_SECONDS
    assert (folder / ".out.zarr.lock").names() == []


def test_a_silent_holder_on_another_machine_is_taken_over_after_the_lease(folder, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.3)
    claim_from_elsewhere(folder, 1)
    with OutputLock(f"{folder.url}/out.zarr"):
        assert (folder / ".out.zarr.lock").names() == ["2"]


@pytest.mark.usefixtures("quick_beats")
def test_of_many_runs_that_start_together_one_works(folder):
    together, refusals, holders = threading.Barrier(6), threading.Semaphore(0), []

    def contend():
        together.wait()
        try:
            with OutputLock(f"{folder.url}/out.zarr"):
                holders.append(all(refusals.acquire(timeout=20) for _ in range(5)))
        except OutputBusyError:
            refusals.release()

    threads = [threading.Thread(target=contend) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert holders == [True]


@pytest.mark.usefixtures("quick_beats")
def test_a_holder_that_was_taken_for_dead_stops_and_spares_the_new_claim(folder):
    def work(held):
        for _ in range(400):
            held.check()
            time.sleep(0.05)

    with OutputLock(f"{folder.url}/out.zarr") as held:
        claim_from_elsewhere(folder, 2)
        with pytest.raises(OutputBusyError, match="taken over"):
            work(held)
    assert "2" in (folder / ".out.zarr.lock").names()


@pytest.mark.usefixtures("quick_beats")
def test_every_spelling_of_a_path_has_the_same_lock(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    with (
        OutputLock(f"{tmp_path}/out.zarr"),
        pytest.raises(OutputBusyError),
        OutputLock(f"{tmp_path}/link/./out.zarr/"),
    ):
        pass


def test_folders_made_for_the_lock_go_with_it(tmp_path):
    with OutputLock(f"{tmp_path}/a/b/out.zarr"):
        pass
    assert list(tmp_path.iterdir()) == []


def test_an_output_below_a_file_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"), OutputLock(f"{tmp_path}/file/out.zarr"):
        pass
