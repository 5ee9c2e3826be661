"""A damaged file is read or refused, within seconds and in little memory."""

import io
import os
import struct
import subprocess
import sys

import laspy
import lazrs
import numpy as np
import pytest

from tests import command
from tests.pipeline.clouds import write_las
from tests.pipeline.readers.samples import FRAME, POINTS, WRITERS, write_ply_with_lists
from tests.support import ROOT

# More find more: MSVD_MUTANTS=3000 takes a few minutes.
COUNT = int(os.environ.get("MSVD_MUTANTS", 100))
POSE = "1 2 3\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n1 2 3 1\n"
ROWS = FRAME.to_csv(sep=" ", header=False, index=False)


def write_extended(path):
    """LAS 1.4 with a system in WKT, an extra dimension and an extended record."""
    las = laspy.read(write_las(path, POINTS, "+proj=utm +zone=32", 7, height=POINTS[:, 2]))
    las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("notes", 1, "", b"text")])
    las.write(path)


def write_varying_chunks(path):
    """Chunks of different sizes, as in COPC."""
    las = laspy.read(write_las(path, POINTS, point_format=6))
    record = lazrs.LazVlr.new_for_compression(6, 0, use_variable_size_chunks=True)
    start = path.read_bytes()[: las.header.offset_to_point_data]
    stream = io.BytesIO()
    stream.write(start[: -len(record.record_data())] + record.record_data())
    compressor = lazrs.LasZipCompressor(stream, record)
    compressor.compress_chunks([part.tobytes() for part in np.split(las.points.array, [50, 120])])
    compressor.done()
    path.write_bytes(stream.getvalue())


FAMILIES = {
    "las": {
        "old.las": lambda path: write_las(path, POINTS, 32632),
        "new.las": write_extended,
    },
    "laz": {
        "old.laz": lambda path: write_las(path, POINTS, 32632),
        "new.laz": write_extended,
        "varying.laz": write_varying_chunks,
    },
    "ply and pcd": {
        **{name: WRITERS[name] for name in ("ascii.ply", "little.ply")},
        **{name: WRITERS[name] for name in ("ascii.pcd", "binary.pcd", "compressed.pcd")},
        "lists.ply": lambda path: write_ply_with_lists(path, "binary_big_endian"),
        "text-lists.ply": lambda path: write_ply_with_lists(path, "ascii"),
    },
    "text and numpy": {
        "a.ptx": lambda path: path.write_text(f"100\n3\n{POSE}{ROWS}" * 2),
        "a.obj": lambda path: path.write_text("v 1 2 3\nv 4 5 6 1 1 1\nf 1 2 3\n" * 30),
        "a.pts": lambda path: path.write_text(f"300\n{ROWS}"),
        "a.csv": lambda path: FRAME.assign(name='a, "b"').to_csv(path, index=False),
        "records.npy": WRITERS["records.npy"],
    },
}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
@pytest.mark.parametrize("family", FAMILIES)
def test_mutants_are_read_or_refused(tmp_path, family):
    arguments = []
    for name, write in FAMILIES[family].items():
        (path := tmp_path / name.replace(".", "-") / name).parent.mkdir()
        write(path)
        content = path.read_bytes()
        header = struct.unpack_from("<I", content, 96)[0] + 90 if content[:4] == b"LASF" else 400
        arguments += [path, str(header)]
    program = [sys.executable, "-m", "tests.pipeline.readers.mutants", str(COUNT), "0"]
    done = subprocess.run([*program, *arguments], cwd=ROOT, capture_output=True, text=True)
    failures = [line for line in done.stderr.splitlines() if "failed-" in line or "panick" in line]
    assert (done.returncode, failures) == (0, []), done.stderr[-3000:]
    refused = list(map(int, done.stdout.split()))
    assert len(refused) == len(FAMILIES[family])
    assert all(0 < count < COUNT for count in refused)


def test_a_billion_records_end_the_command_with_status_2(tmp_path):
    content = bytearray(write_las(tmp_path / "a.las", POINTS).read_bytes())
    struct.pack_into("<I", content, 100, 10**9)
    (tmp_path / "a.las").write_bytes(content)
    done = command.msvd("run", "a.las", "-o", "a.zarr", cwd=tmp_path, status=2)
    assert "declares 1000000000 variable-length records" in done.stderr
