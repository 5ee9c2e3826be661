"""Binary PLY, with coordinates in double precision."""

from __future__ import annotations

import re

import numpy as np

from msvd.errors import InputError
from msvd_pipeline.export.contents import Contents, spatial_fields
from msvd_pipeline.export.naming import flatten, free_name
from msvd_pipeline.readers.crs import parse_crs
from msvd_pipeline.readers.ply import CRS_COMMENT, TYPES
from msvd_pipeline.readers.table import beyond_floats

_TYPE_NAMES = {np.dtype(code): name for name, code in TYPES.items()}
_COMMENT_LENGTH = 200  # readers built on RPly refuse long lines


def write_ply(contents: Contents, path: str) -> None:
    xyz, others = spatial_fields(contents, "PLY")
    empty = flatten({name: contents.fields[name] for name in others})
    taken = set("xyz")
    names = {name: free_name(re.sub(r"\W", "_", name, flags=re.ASCII), taken) for name in empty}
    record = np.dtype(
        [(axis, "<f8") for axis in "xyz"]
        + [
            (names[name], _storage(values.dtype).newbyteorder("<"))
            for name, values in empty.items()
        ]
    )
    with open(path, "wb") as file:
        file.write(_header(contents, record).encode())
        for block in contents.blocks():
            vertices = np.zeros(len(block[xyz[0]]), record)
            for axis, name in zip("xyz", xyz, strict=False):
                vertices[axis] = block[name]
            for name, values in flatten({name: block[name] for name in others}).items():
                _check_exact(name, values)
                vertices[names[name]] = values
            file.write(vertices.data)


def _storage(dtype: np.dtype) -> np.dtype:
    """PLY has no booleans and no 64-bit integers."""
    return np.dtype(dtype if dtype in _TYPE_NAMES else "u1" if dtype.kind == "b" else "f8")


def _check_exact(name: str, values: np.ndarray) -> None:
    if beyond_floats(values):
        raise InputError(
            f"The column {name!r} holds integers that PLY would round. "
            "Export to .laz, .parquet or .csv."
        )


def _header(contents: Contents, record: np.dtype) -> str:
    crs = parse_crs(contents.crs).to_wkt() if contents.crs else ""
    pieces = re.findall(rf".{{1,{_COMMENT_LENGTH}}}", crs)
    lines = [
        "ply",
        "format binary_little_endian 1.0",
        *(CRS_COMMENT + piece for piece in pieces),
        f"element vertex {contents.n_rows}",
        *(f"property {_TYPE_NAMES[record[name]]} {name}" for name in record.names or ()),
        "end_header\n",
    ]
    return "\n".join(lines)
