"""What every format provides: named fields of equal length, readable in independent spans."""

from __future__ import annotations

import bisect
import dataclasses
import importlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from msvd.errors import InputError, MsvdWarning
from msvd.interface import spans

TEXT = np.dtypes.StringDType()
SAMPLE_ROWS = 1000
#: The column that holds the place from which each point was scanned, if an input gives it.
STATION = "scanner_position"
COLOURS = ("red", "green", "blue")
_BATCH_BYTES = 32 << 20
# Plain records are unpacked fastest in batches that stay in the processor's cache.
_RECORD_BATCH_BYTES = 256 << 10

Fields = dict[str, np.ndarray]
#: Yields a span's fields, about the given number of rows at a time. Small, and picklable.
Reader = Callable[[int], Iterator[Fields]]


@dataclass(frozen=True)
class ReadOptions:
    """How to read inputs. The names are those of the command's flags."""

    columns: str | Sequence[str | int] | None = None
    variable: str | None = None
    where: str | None = None
    crs: str | int | None = None
    to_crs: str | int | None = None
    local_crs: str | int | None = None
    accept_missing_chunks: bool = False
    #: Set where the points are copied, not measured: those that LAS marks as deleted then stay.
    keep_withheld: bool = False
    #: Set by `read`, which loads everything anyway: text is then parsed once instead of twice.
    in_memory: bool = False


class Column(NamedTuple):
    """The type of a column, and the shape of its value in one row."""

    dtype: np.dtype
    shape: tuple[int, ...] = ()


XYZ = Column(np.dtype(np.float64), (3,))


@dataclass(kw_only=True)
class Table(ABC):
    """One input's metadata."""

    label: str
    format: str
    n_rows: int
    fields: dict[str, Column]
    crs: str | None = None
    #: False where the names of the fields are ours, as in text without a header.
    named: bool = True
    #: Whether the format puts the coordinates first, as XYZ does.
    leads_with_xyz: bool = False
    #: The fields that the format itself defines as the coordinates.
    fixed_axes: tuple[str, ...] = ()
    #: The 2-D field that the format or the user has singled out as the coordinates.
    matrix: str | None = None
    #: Names for the elements of 2-D fields.
    element_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    #: The fields that count downwards, as depths do.
    downward: tuple[str, ...] = ()
    #: The lowest and highest value of fields, where the file states them.
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: For a column of mostly numbers that had to be read as text, where it first holds another.
    faults: dict[str, str] = field(default_factory=dict)
    #: What an export needs to write the same kind of file.
    origin: dict[str, Any] = field(default_factory=dict)
    #: The only rows at which reading can start or, as an int, the stride at which it best does.
    starts: Sequence[int] | int = 1

    @abstractmethod
    def reader(self, start: int, stop: int) -> Reader:
        """A reader of the rows between two of the `cuts`."""

    def require(self, names: Iterable[str]) -> None:  # noqa: B027
        """Learn which fields are coordinates, where a format could read lost data as fill."""

    def cuts(self, max_rows: int) -> list[int]:
        """Edges of spans of at most `max_rows` rows, or as few more as the format allows."""
        if isinstance(self.starts, int):
            return [0, *(last for _, last in self.strides(0, self.n_rows, max_rows))]
        cuts, previous = [0], 0
        for start in [*self.starts, self.n_rows]:
            if start - cuts[-1] > max_rows and previous > cuts[-1]:
                cuts.append(previous)
            previous = start
        return [*cuts, self.n_rows] if self.n_rows > cuts[-1] else cuts

    def strides(self, start: int, stop: int, rows: int) -> list[tuple[int, int]]:
        """Spans of about `rows` rows in whole strides, so that no chunk is decoded twice."""
        assert isinstance(self.starts, int)
        step = max(rows // self.starts, 1) * self.starts
        return [(start + first, start + last) for first, last in spans(stop - start, step)]

    def pieces(self, start: int, stop: int) -> range:
        """Which of the listed `starts` (scans, row groups, blocks) lie between two cuts."""
        assert not isinstance(self.starts, int)
        return range(bisect.bisect_left(self.starts, start), bisect.bisect_left(self.starts, stop))

    @property
    def is_array(self) -> bool:
        """Whether reading all rows at once gives arrays that need no further copy."""
        return self.format in ("NumPy", "HDF5", "Zarr")

    @property
    def batch_rows(self) -> int:
        """How many rows are best read at a time in this process."""
        values = sum(int(np.prod(column.shape)) for column in self.fields.values())
        size = _RECORD_BATCH_BYTES if self.format in ("PLY", "PCD", "E57") else _BATCH_BYTES
        return max(size // (4 * max(values, 1)), 1)

    def sample(self) -> Fields:
        """The first few rows."""
        fields = next(self.reader(0, self.cuts(SAMPLE_ROWS)[1])(SAMPLE_ROWS))
        return {name: values[:SAMPLE_ROWS] for name, values in fields.items()}


@dataclass(kw_only=True)
class _LoadedTable(Table):
    batches: list[Fields]

    def reader(self, start: int, stop: int) -> Reader:
        return lambda rows: iter(self.batches)


def loaded(table: Table) -> Table:
    """The table with its rows in memory, to go through them twice."""
    if isinstance(table, _LoadedTable):
        return table
    facts = {each.name: getattr(table, each.name) for each in dataclasses.fields(Table)}
    batches = list(
        table.reader(0, table.n_rows)(table.n_rows if table.is_array else table.batch_rows)
    )
    facts["starts"] = [0]
    return _LoadedTable(**facts, batches=batches)


def carried_dtype(dtype: np.dtype) -> np.dtype | None:
    """The type in which values travel to the result, or None if they cannot."""
    if dtype.kind in "OSUT":
        return TEXT
    if dtype.kind in "Mm":
        return np.dtype(f"{dtype.kind}8[ns]")
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return dtype.newbyteorder("=") if dtype.kind in "biu" else None


def carried_fields(label: str, fields: Mapping[str, Column]) -> dict[str, Column]:
    """The fields in the types that they travel in. Those that cannot travel are reported."""
    dtypes = {name: carried_dtype(column.dtype) for name, column in fields.items()}
    warn_left_out(label, [name for name, dtype in dtypes.items() if dtype is None])
    return {
        name: Column(dtype, fields[name].shape)
        for name, dtype in dtypes.items()
        if dtype is not None
    }


def warn_left_out(label: str, names: Sequence[str]) -> None:
    if names:
        warnings.warn(
            f"{label}: left out {', '.join(names)}, whose values are not numbers, text or times "
            "of one shape.",
            MsvdWarning,
            stacklevel=2,
        )


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with _2, _3, ... added to repeats."""
    taken: dict[str, None] = {}
    for name in names:
        candidate, count = name, 1
        while candidate in taken:
            count += 1
            candidate = f"{name}_{count}"
        taken[candidate] = None
    return list(taken)


def import_extra(module: str, extra: str, label: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"Reading {label} needs {module}: pip install 'msvd[{extra}]'") from None


def as_text(value: Any) -> str:
    """A stored value as text, empty if it is missing."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return str(value)
    import pandas as pd

    return "" if pd.isna(value) else str(value)


def beyond_floats(values: np.ndarray) -> bool:
    """Whether these are integers, of which a float64 could round some."""
    is_wide = values.dtype.kind in "iu" and values.itemsize == 8
    return is_wide and max(int(values.max(initial=0)), -int(values.min(initial=0))) > 2**53
