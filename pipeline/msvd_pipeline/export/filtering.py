"""The rows of a result that meet the condition of an export."""

from __future__ import annotations

import tempfile

import numpy as np
import xarray as xr

from msvd.errors import InputError
from msvd.features import column_names
from msvd_pipeline.export.choice import everything
from msvd_pipeline.export.gathering import FieldNames, Gatherer
from msvd_pipeline.readers.filters import parse_filter


def rows_where(result: xr.Dataset, where: str, convention: str) -> np.ndarray:
    """A mask, kept on disk. The condition can name any field, whether it is exported or not."""
    choice, scales = everything(result, convention), result["scale"].to_numpy()
    empty = Gatherer(result.isel(point=slice(0)), choice, FieldNames()).contents()
    dtypes = {name: values.dtype for name, values in empty.fields.items() if values.ndim == 1}
    condition = parse_filter(where, dtypes | {"row": np.dtype(np.int64)})

    def is_used(name: str) -> bool:
        return bool(condition.names & {name, *column_names(name, scales)})

    choice = choice.only(is_used, with_normal=bool(condition.names & {*FieldNames().normal}))
    with tempfile.TemporaryFile() as file:
        keep = np.memmap(file, bool, "w+", shape=max(result.sizes["point"], 1))
    start = 0
    for block in Gatherer(result, choice, FieldNames()).contents().read():
        keep[start : (start := start + len(block["row"]))] = condition.keep(block)
    if start and not keep.any():
        raise InputError(f"No point of the result passes the filter '{where}'. Check --where.")
    return keep
