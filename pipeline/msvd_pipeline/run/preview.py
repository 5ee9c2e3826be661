"""How many neighbours a ball holds, judged from a bounded sample of the input."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from msvd.interface import (
    LADDER_COUNTS,
    LADDER_STEPS,
    Method,
    choose_radii,
    in_metric,
    open_cloud,
    probe_points,
)
from msvd_pipeline.readers import Batch, Inputs
from msvd_pipeline.run.sizing.workload import Workload

_MOST_POINTS = 2_000_000
_MOST_VALUES = 8_000_000
_BLOCKS = 16
_CENTRES = 2048
_NEIGHBORS = 512
_LEAST_PAIRS = 100


@dataclass(frozen=True)
class Preview:
    """`whole` tells whether the sample was the whole cloud. `dimension` is how counts grow."""

    scales: tuple[float, ...]
    neighbors: tuple[float, ...]
    dimension: float
    valid_share: float
    whole: bool


def preview(load: Workload, where: str | None, capacity: int) -> Preview:
    """Reads no more than `capacity` points."""
    inputs, method = load.cloud, load.method
    most = min(capacity, _MOST_POINTS, _MOST_VALUES // len(inputs.axes))
    whole = inputs.n_rows <= most
    batches = list(_read_blocks(inputs, most, whole))
    blocks = [points for batch in batches if len(points := _valid(batch, method.metric))]
    share = sum(map(len, blocks)) / sum(len(batch.position) for batch in batches)
    n_points = round(share * inputs.n_rows)
    if whole:
        load.check_usable(n_points, where)
    radii, counts = _growth(blocks, n_points)
    dimension = float(np.clip(_slope(radii, counts), 1, len(inputs.axes)))
    scales = method.scales
    if method.neighbors:
        neighbors = np.array(scales)
    elif whole:
        points = np.concatenate(blocks)
        index, probes = open_cloud(points), probe_points(points)
        scales = scales or choose_radii(index, probes)
        found = index.spectra(probes[:256], Method(radii=scales, n_components=1))
        neighbors = np.median(found["n_neighbors"], axis=0)
    else:
        if not scales:
            ladder = _follow(np.geomspace(*LADDER_COUNTS, LADDER_STEPS) - 1, counts, radii)
            scales = tuple(sorted({float(f"{radius:.2g}") for radius in ladder if radius > 0}))
        neighbors = np.minimum(1 + _follow(np.array(scales), radii, counts), n_points).round()
    return Preview(
        scales, tuple(neighbors[np.isfinite(neighbors)].tolist()), dimension, share, whole
    )


def _read_blocks(inputs: Inputs, most: int, whole: bool) -> Iterable[Batch]:
    """All rows, or runs of consecutive rows from all over the input."""
    if whole:
        return (batch for part in inputs.parts(most) for batch in part.batches(most))
    parts = inputs.parts(max(most // _BLOCKS, inputs.n_rows // 1024))
    chosen = parts[:: -(-len(parts) // _BLOCKS)]
    return (next(part.batches(most // len(chosen))) for part in chosen)


def _valid(batch: Batch, metric: str) -> np.ndarray:
    position = in_metric(batch.position, metric)
    finite = np.isfinite(position).all(axis=1)
    return position[finite if batch.keep is None else finite & batch.keep]


def _growth(blocks: list[np.ndarray], n_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Ascending radii, and the mean number of other points within each.

    A centre's own block is there in full, and the other blocks stand for all other rows. That
    holds whether the rows are shuffled, or follow a scanner's path.
    """
    n_sampled = sum(map(len, blocks))
    if n_sampled < 2:
        return np.empty(0), np.empty(0)
    centres = [block[:: max(1, n_sampled // _CENTRES)] for block in blocks]
    in_all = _distances(np.concatenate(blocks), np.concatenate(centres))
    n_centres = sum(map(len, centres))
    pairs = np.geomspace(min(_LEAST_PAIRS, len(in_all) / 2), max(len(in_all) / 4, 1), 12)
    radii = np.unique(in_all[pairs.astype(int) - 1])
    radii = radii[(radii > 0) & np.isfinite(radii)]
    counts = np.searchsorted(in_all, radii, "right")
    if n_points > n_sampled:
        in_own = np.sort(np.concatenate(list(map(_distances, blocks, centres, strict=True))))
        own = np.searchsorted(in_own, radii, "right")
        if len(blocks) > 1:
            size = n_sampled / len(blocks)
            counts = own + np.maximum(counts - own, 0) * (n_points - size) / (n_sampled - size)
    return radii, np.maximum.accumulate(counts) / n_centres


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The sorted distances from centres among the points to their nearest others."""
    distances = open_cloud(points).distances(centres, min(_NEIGHBORS, len(points)))
    return np.sort(distances[:, 1:], axis=None)


def _slope(x: np.ndarray, y: np.ndarray) -> float:
    """The exponent of the power law through a rising curve's ends."""
    rises = len(x) > 1 and x[-1] > x[0] and y[-1] > y[0]
    return float(np.log(y[-1] / y[0]) / np.log(x[-1] / x[0])) if rises else 1.0


def _follow(at: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A rising curve's values, by a power law beyond its ends. NaN if the curve is empty."""
    if not len(x):
        return np.full(len(at), np.nan)
    within = np.clip(at, x[0], x[-1])
    logs = np.interp(np.log(within), np.log(x), np.log(y)) + _slope(x, y) * np.log(at / within)
    return np.exp(np.minimum(logs, 700))
