"""The rows that a report is drawn from: bounded in memory, and in how much is read for them."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from msvd.errors import InputError
from msvd.queries.selection import with_scale_dimension
from msvd.variables import VARIABLES, computed

MAX_ROWS = 500_000
MAX_BYTES = 80 << 20
MAX_BYTES_READ = 4 << 30

_SHOWN = ["eigenvalues", "n_neighbors", "total_variance", "radius", "normal"]
_SHOWN += ["dimension", "confidence", "noise", "scale_min", "scale_max"]
_SHOWN += ["segment", "outlier_score"]
_SHOWN += [name for name in VARIABLES if name.startswith("cloud_")]


@dataclass(frozen=True)
class DrawnRows:
    """Rows in memory. `points` holds those of the `n_drawn` rows that have a result."""

    points: xr.Dataset
    n_drawn: int
    n_rows: int
    share_read: float  # of the result's chunks


def draw_sample(result: xr.Dataset) -> DrawnRows:
    """All rows of a small result; of a large one, random rows of evenly spaced chunks."""
    shown = _shown(result)
    n_rows = shown.sizes["point"]
    row_bytes = shown.nbytes / n_rows
    sizes = np.array(shown["eigenvalues"].chunksizes.get("point", (n_rows,)))
    n_read = int(np.clip(len(sizes) * MAX_BYTES_READ / shown.nbytes, 1, len(sizes)))
    chunks = np.linspace(0, len(sizes) - 1, n_read).round().astype(int)
    wanted = max(1, min(MAX_ROWS, int(MAX_BYTES / row_bytes)))
    if wanted < n_rows:
        shown = shown.isel(point=_random_rows(sizes, chunks, wanted))
    drawn = shown.compute()
    known = (drawn["n_neighbors"] > 0).any("scale").values
    points = drawn if known.all() else drawn.isel(point=known)
    return DrawnRows(points, len(known), n_rows, n_read / len(sizes))


def _shown(result: xr.Dataset) -> xr.Dataset:
    if "eigenvalues" not in result or "position" not in result.variables:
        raise InputError("A report needs a result of `msvd run`, and this data has no spectra.")
    result = with_scale_dimension(result)
    if not result.sizes.get("point"):
        raise InputError("A report needs a selection of points, and this one has none.")
    names = [name for name in computed(result) if name in _SHOWN]
    if "eigenvectors" in result and "normal" not in result and result.sizes["axis"] == 3:
        names.append("eigenvectors")
    # Selecting variables by name would drop `position`, whose axis dimension they may lack.
    unused = [name for name in result.data_vars if name not in names]
    return result.drop_vars([*unused, "row"], errors="ignore").transpose("point", "scale", ...)


def _random_rows(sizes: np.ndarray, chunks: np.ndarray, count: int) -> np.ndarray:
    ends = np.cumsum(sizes[chunks])
    picks = np.sort(np.random.default_rng(0).choice(ends[-1], min(count, ends[-1]), replace=False))
    chunk = np.searchsorted(ends, picks, side="right")
    return picks + (np.cumsum(sizes)[chunks] - ends)[chunk]
