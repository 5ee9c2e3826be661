"""The eigenvalues of matrices whose structure gives QL sweeps pivots of exactly 0."""

import numpy as np
import pytest

from msvd.index import spectra_from_moments
from msvd.method import Method


def tridiagonals(size, count=800):
    """Few different entries, of very different sizes, so that much cancels and much underflows."""
    random, at = np.random.default_rng(size), np.arange(size)
    entries = np.array([1, 1, 0.5, 0, 1e-8, 1e-14, 1e-20, 1e-29, 1e-45, 1e-160])
    pairs = random.choice(entries, (2, count, 2))
    diagonals, beside = np.take_along_axis(pairs, random.integers(2, size=(2, count, size)), 2)
    beside[::2] = pairs[1, ::2][:, at % 2]
    matrices = np.zeros((count, size, size))
    matrices[:, at[1:], at[:-1]] = matrices[:, at[:-1], at[1:]] = beside[:, 1:]
    diagonals[::3] = 0
    matrices[:, at, at] = diagonals + 2 * beside.max(axis=1, keepdims=True)
    return matrices[matrices.max(axis=(1, 2)) > 0]


@pytest.mark.parametrize("size", [2, 5, 12, 40])
def test_eigenvalues_keep_their_digits(size):
    matrices = tridiagonals(size)
    sums = np.pad(matrices, [(0, 0), (1, 0), (1, 0)])
    sums[:, 0, 0] = 1
    moments = np.c_[sums[:, 0, 0], sums[:, *np.tril_indices(size + 1)]][:, None]
    found = spectra_from_moments(moments, Method(radii=(1,), dtype="float64"))["eigenvalues"][:, 0]
    errors = found - np.linalg.eigvalsh(matrices)[:, ::-1]
    assert (abs(errors).max(axis=1) < 1e-14 * matrices.trace(axis1=1, axis2=2)).all()
