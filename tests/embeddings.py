"""Data that look like embeddings."""

import numpy as np


def clustered(n_points, n_axes, n_clusters=64, dimension=50, seed=0):
    """Shuffled float32 clusters, each flat in its own directions, and about as wide as apart."""
    random = np.random.default_rng(seed)
    labels = random.integers(n_clusters, size=n_points)
    points = np.empty((n_points, n_axes), np.float32)
    for cluster in range(n_clusters):
        rows = np.flatnonzero(labels == cluster)
        basis = random.standard_normal((dimension, n_axes), np.float32) / dimension**0.5
        flat = random.standard_normal((len(rows), dimension), np.float32) @ basis
        noise = 0.05 * random.standard_normal(flat.shape, np.float32)
        points[rows] = 0.7 * random.standard_normal(n_axes) + flat + noise
    return points
