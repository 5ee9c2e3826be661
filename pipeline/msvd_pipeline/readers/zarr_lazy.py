"""Checking the chunks of Zarr arrays that lie behind Dask and xarray objects."""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass, field
from typing import Any

import zarr

from msvd_pipeline.readers.zarr_chunks import CheckedArray, constant_columns

#: The modules of the tasks and lazy views through which Dask and xarray reach an array.
_WRAPPERS = (
    *("dask._task_spec", "xarray.core.variable", "xarray.core.indexing"),
    *("xarray.coding.", "xarray.backends.zarr"),
)


@dataclass
class ChunkGuard:
    """Puts a CheckedArray in the place of each Zarr array that the variables in `names` read."""

    accept_missing: bool
    names: set[str] = field(default_factory=set)
    _checked: dict[int, CheckedArray] = field(default_factory=dict)

    def checked[T](self, name: str, lazy: T) -> T:
        """A copy of a variable or its tasks. It shares the data, and the original is untouched."""
        if name not in self.names:
            return lazy
        shared: list[Any] = []

        # Pickle knows the way through every such object, and lets us step in at each one.
        class Writer(pickle.Pickler):
            def persistent_id(self, item: Any) -> int | None:
                if type(item) in (dict, list, tuple) or type(item).__module__.startswith(_WRAPPERS):
                    return None
                shared.append(item)
                return len(shared) - 1

        class Reader(pickle.Unpickler):
            def persistent_load(self, index: int) -> Any:
                return shared[index]

        Writer(written := io.BytesIO(), protocol=pickle.HIGHEST_PROTOCOL).dump(lazy)
        if not any(isinstance(item, zarr.Array) for item in shared):
            return lazy
        shared = [self._check(item) if isinstance(item, zarr.Array) else item for item in shared]
        return Reader(io.BytesIO(written.getvalue())).load()

    def _check(self, array: zarr.Array) -> CheckedArray:
        if id(array) not in self._checked:
            location = str(getattr(array.store, "path", array.store))
            constant = None
            if not self.accept_missing:
                # One array of a single column may be stacked beside others, as z often is.
                alone = array.shape[1:] not in ((), (1,))
                constant = constant_columns({"": array}, location, alone=alone)[""]
            self._checked[id(array)] = CheckedArray(array, location, constant)
        return self._checked[id(array)]
