"""The seconds that other libraries take for the same spectra, on every core."""

from concurrent.futures import ThreadPoolExecutor

import faiss
import jakteristics
import numpy as np
import pgeof
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from msvd.kernels.parallel import available_cores
from tests.benchmarks.harness import timed


def with_jakteristics(points, radii, share=1):
    """Seconds for one tree and a pass per radius, over runs of one in `share` centres."""
    building, tree = timed(lambda: jakteristics.cKDTree(points))
    centres = points[np.arange(len(points)) // 200 % share == 0]
    options = {"kdtree": tree, "feature_names": ["eigenvalue1", "eigenvalue2", "eigenvalue3"]}
    passes = timed(lambda: [jakteristics.compute_features(centres, r, **options) for r in radii])[0]
    return building + passes * len(points) / len(centres)


def with_pgeof(points, radii):
    local, wanted = np.float32(points - points.mean(axis=0)), [pgeof.EFeatureID.Planarity]
    return timed(
        lambda: [pgeof.compute_features_selected(local, r, 50_000, wanted) for r in radii]
    )[0]


def with_pgeof_counts(points, counts):
    local, k = np.float32(points - points.mean(axis=0)), counts[-1]
    starts = np.arange(len(points) + 1, dtype=np.uint32) * k

    def compute():
        neighbors = pgeof.knn_search(local, local, k)[0].ravel()
        return pgeof.compute_features_multiscale(local, neighbors, starts, counts)

    return timed(compute, 2)[0]


def with_numpy(points, counts):
    """scikit-learn's search, then batched `eigvalsh` of the smaller Gram matrix, on threads."""

    def solve(batch):
        gathered = points[batch]
        for k in counts:
            y = gathered[:, :k] - gathered[:, :k].mean(axis=1, keepdims=True)
            np.linalg.eigvalsh(y @ y.mT if k < points.shape[1] else y.mT @ y)

    def compute():
        search = NearestNeighbors(n_neighbors=counts[-1], n_jobs=-1).fit(points)
        neighbors = search.kneighbors(points, return_distance=False)
        with threadpool_limits(1), ThreadPoolExecutor(available_cores()) as pool:
            list(pool.map(solve, np.array_split(neighbors, len(points) // 128)))

    return timed(compute)[0]


def with_faiss(points, counts, recall=None, share=1):
    """Seconds for a search by faiss and `gram_spectra`, and the recall that the search has.

    The index is flat, or with a `recall` HNSW. Only one in `share` centres is timed.
    """
    k, centres = counts[-1], np.ascontiguousarray(points[::share])
    index = flat = faiss.IndexFlatL2(points.shape[1])
    building, found = timed(lambda: flat.add(points))[0], 1.0
    if recall:
        index, probes = faiss.IndexHNSWFlat(points.shape[1], 32), centres[:500]
        building, true = timed(lambda: index.add(points))[0], flat.search(probes, k)[1]
        for width in np.geomspace(k, 32 * k, 11):
            index.hnsw.efSearch = int(width)
            found = np.mean(list(map(np.isin, true, index.search(probes, k)[1], strict=True)))
            if found >= recall:
                break
    searching, (_, neighbors) = timed(lambda: index.search(centres, k))
    solving = timed(lambda: gram_spectra(points, neighbors, counts))[0]
    return building + (searching + solving) * len(points) / len(centres), found


def gram_spectra(points, neighbors, counts):
    """One float64 Gram matrix for each centre, and batched `eigvalsh` of its corners."""

    def solve(batch):
        y = points[batch].astype(float)
        y -= y[:, :1].copy()
        gram = y @ y.mT
        for k in counts:
            corner = gram[:, :k, :k] - gram[:, :k, :k].mean(axis=1, keepdims=True)
            np.linalg.eigvalsh(corner - corner.mean(axis=2, keepdims=True))

    with threadpool_limits(1), ThreadPoolExecutor(available_cores()) as pool:
        list(pool.map(solve, np.array_split(neighbors, len(neighbors) // 8)))
