"""safetensors files, through their own library."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from msvd_pipeline.readers.access import open_file
from msvd_pipeline.readers.bundles import bundle_table
from msvd_pipeline.readers.table import ReadOptions, Table, import_extra
from msvd_pipeline.storage.locations import is_url, redact

_FORMAT = "safetensors"
#: float32 holds every bfloat16. Floats of eight bits mean nothing without a scale, so are left out.
_DTYPES = {"BOOL": "?", "BF16": "f4", "F16": "f2", "F32": "f4", "F64": "f8"}
_DTYPES |= {f"{kind}{8 * size}": f"{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)}


@dataclass(frozen=True)
class _Tensor:
    view: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.view.get_shape())

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(_DTYPES.get(self.view.get_dtype(), "V1"))

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.view[rows].astype(self.dtype, copy=False)


@contextmanager
def _open(location: str) -> Iterator[dict[str, _Tensor]]:
    import_extra("ml_dtypes", _FORMAT, redact(location))  # teaches NumPy bfloat16
    library = import_extra(_FORMAT, _FORMAT, redact(location))
    with open_file(location, _FORMAT) as file, ExitStack() as stack:
        path = location
        if is_url(location):  # the library maps a local file
            path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/copy"
            with open(path, "wb") as copy:
                shutil.copyfileobj(file, copy)
        opened = stack.enter_context(library.safe_open(path, framework="numpy"))
        names = opened.keys()
        yield {name: _Tensor(opened.get_slice(name)) for name in names}


def open_table(location: str, options: ReadOptions) -> Table:
    return bundle_table(location, _FORMAT, _open, options, splits=not is_url(location))
