"""Data as people bring them: clusters, dominant axes, heavy tails, few rows and real sensors.

Each set has the least and the greatest dimension that count as right. For generated data that is
the number of free variables. For real data it spans published values and what the peers agree on.
"""

import zlib
from functools import partial

import numpy as np
from scipy.io import loadmat
from scipy.spatial.distance import pdist
from scipy.stats import special_ortho_group, zscore
from sklearn import datasets

from msvd import synthetic


def lifted(draw, ambient, noise):
    """Turn what `draw` makes at random in more axes, and add white noise."""

    def build(random):
        points = draw(random)
        frame = special_ortho_group.rvs(ambient, random_state=random)[: points.shape[1]]
        return random.normal(points @ frame, noise)

    return build


def shape(manifold, n):
    return lambda random: manifold.embed(manifold.draw(random, n))


def blobs(axes, count, apart, n=2000):
    """Unit Gaussians, of which the closest two lie `apart`."""

    def build(random):
        means = random.normal(size=(count, axes))
        return random.normal(random.choice(means * apart / pdist(means).min(), n))

    return build


def stretched(spreads, n=2000):
    return lambda random: random.normal(0, spreads, (n, len(spreads)))


def common_factor(axes, strength=1.0, n=2000):
    return lambda random: random.normal(random.normal(0, strength, (n, 1)), 1, (n, axes))


def independent(law, axes, *parameters, n=2000):
    return lambda random: getattr(random, law)(*parameters, size=(n, axes))


def log_counts(factors, genes, level, n=1500):
    """Counts whose rates follow a few factors, as in single-cell data."""

    def build(random):
        effects = random.normal(size=(n, factors)) @ random.normal(0, 0.4, (factors, genes))
        return np.log1p(random.poisson(level * np.exp(effects)))

    return build


def cell_types(factors, types, genes, n=1500):
    """Counts as above, whose factors form clusters."""

    def build(random):
        states = random.normal(random.choice(random.normal(0, 3, (types, factors)), n))
        return np.log1p(
            random.poisson(np.exp(1 + states @ random.normal(0, 0.12, (factors, genes))))
        )

    return build


def unequal_blobs(axes):
    def build(random):
        parts = (1, 1200), (0.3, 500), (2, 300), (0.6, 60)
        return np.vstack([random.normal(random.normal(0, 4, axes), s, (n, axes)) for s, n in parts])

    return build


def with_near_copies(draw, share):
    def build(random):
        points = draw(random)
        return np.vstack([points, random.normal(points[: int(share * len(points))], 1e-4)])

    return build


def network(latent, width, ambient, n=2000):
    """The output of a random network with one hidden layer, as a stand-in for an embedding."""

    def build(random):
        hidden = random.normal(size=(n, latent)) @ random.normal(0, latent**-0.5, (latent, width))
        return np.tanh(hidden) @ random.normal(size=(width, ambient))

    return build


def uneven_noise(draw, least, most):
    def build(random):
        points = draw(random)
        return random.normal(points, np.geomspace(least, most, points.shape[1]))

    return build


def with_strays(draw, share):
    def build(random):
        points = draw(random)
        strays = int(share * len(points))
        points[:strays] = random.uniform(points.min(), points.max(), points[:strays].shape)
        return points

    return build


def rounded(draw, step):
    return lambda random: np.round(draw(random) / step) * step


GENERATED = {
    "blobs-far": (8, 8, blobs(8, 4, 15)),
    "blobs-near": (6, 6, blobs(6, 3, 4)),
    "blobs-pair": (12, 12, blobs(12, 2, 6)),
    "blobs-many": (5, 5, blobs(5, 30, 4)),
    "blobs-wide": (27, 30, blobs(30, 8, 7)),
    "blobs-plane": (2, 2, blobs(2, 5, 4)),
    "blobs-lifted": (4, 4, lifted(blobs(4, 6, 5), 40, 0.05)),
    "blobs-lifted-8": (8, 8, lifted(blobs(8, 3, 8), 25, 0.1)),
    "factor-5": (5, 5, common_factor(5)),
    "factor-20": (18, 20, common_factor(20)),
    "factor-strong": (8, 8, common_factor(8, 2)),
    "factor-lifted": (6, 6, lifted(common_factor(6), 30, 0.02)),
    "one-long-axis": (6, 6, stretched([5, 1, 1, 1, 1, 1])),
    "two-long-axes": (8, 8, stretched([3, 3, 1, 1, 1, 1, 1, 1])),
    "tapering": (5, 6, stretched(np.geomspace(1, 0.2, 6))),
    "lognormal": (4, 4, independent("lognormal", 4)),
    "student": (7, 8, independent("standard_t", 8, 3)),
    "cauchy": (4, 5, independent("standard_cauchy", 5)),
    "exponential": (9, 10, independent("exponential", 10)),
    "pareto-lifted": (3, 3, lifted(independent("pareto", 3, 2.5), 15, 0.002)),
    "student-lifted": (6, 6, lifted(independent("standard_t", 6, 2), 30, 0.05)),
    "power-law": (9, 20, stretched(1 / np.arange(1, 61))),
    "power-law-steep": (4, 9, stretched(np.arange(1, 51) ** -1.5)),
    "geometric-decay": (7, 14, stretched(0.8 ** np.arange(40))),
    "counts-2": (2, 2, log_counts(2, 60, 8)),
    "counts-5": (5, 5, log_counts(5, 200, 3)),
    "network-3": (3, 3, network(3, 32, 64)),
    "network-8": (7, 9, network(8, 64, 128)),
    "uneven-noise": (
        3,
        3,
        uneven_noise(lifted(shape(synthetic.sphere(3), 2000), 20, 0), 0.01, 0.06),
    ),
    "strays": (2, 2, with_strays(lifted(shape(synthetic.torus(), 2000), 10, 0.02), 0.1)),
    "rounded": (4, 4, rounded(stretched([1] * 4), 0.25)),
    "unequal-blobs": (7, 7, unequal_blobs(7)),
    "cell-types": (6, 6, cell_types(6, 8, 300)),
    "near-copies": (5, 5, with_near_copies(lifted(stretched([1] * 5), 20, 0.01), 0.2)),
    "shares": (7, 7, lambda random: random.dirichlet([2] * 8, 2000)),
    "few-circle": (1, 1, lifted(shape(synthetic.sphere(1), 30), 5, 0.01)),
    "few-plane": (2, 2, lifted(shape(synthetic.cube(2), 30), 10, 0.01)),
    "few-sphere": (2, 2, shape(synthetic.sphere(2), 50)),
    "few-solid": (3, 3, stretched([1] * 3, 30)),
    "few-solid-6": (5, 6, stretched([1] * 6, 60)),
    "few-gaussian-5": (5, 5, lifted(stretched([1] * 5, 30), 100, 0.02)),
    "few-gaussian-15": (15, 15, lifted(stretched([1] * 15, 80), 300, 0.05)),
    "few-sphere-3": (3, 3, lifted(shape(synthetic.sphere(3), 60), 20, 0.01)),
    "few-sphere-8": (8, 8, lifted(shape(synthetic.sphere(8), 200), 40, 0.02)),
    "few-roll": (2, 2, shape(synthetic.swiss_roll(), 200)),
    "few-torus": (2, 2, shape(synthetic.torus(), 150)),
}


def _digit(digit, rows, folder):
    with np.load(folder / "mnist_5k.npz") as stored:
        return stored["X"][stored["y"] == digit][:rows]


# Real data come with scikit-learn, or lie in the folder of public files.
BUNDLED = {
    "iris": (2, 4, lambda _: datasets.load_iris().data),
    "wine": (5, 10, lambda _: zscore(datasets.load_wine().data)),
    "breast-cancer": (6, 12, lambda _: zscore(datasets.load_breast_cancer().data)),
    "diabetes": (5, 9, lambda _: datasets.load_diabetes().data),
    "digits": (7, 13, lambda _: datasets.load_digits().data),
}
IN_FILES = {
    "mnist-1": (6, 12, partial(_digit, 1, 500)),
    "mnist-2": (10, 16, partial(_digit, 2, 500)),
    "mnist-7-few": (6, 14, partial(_digit, 7, 60)),
    "faces": (3, 4, lambda folder: loadmat(folder / "isomap_faces.mat")["dataY"].T),
    "cyclooctane": (2, 2, lambda folder: loadmat(folder / "cyclooctane.mat")["pointsCycloOctane"]),
}


def generated(name, seed=0):
    """Return the points, and the least and greatest right answer."""
    least, most, build = GENERATED[name]
    return build(np.random.default_rng([seed, zlib.crc32(name.encode())])), least, most


def real(name, folder=None):
    """Return the points, and the least and greatest right answer."""
    least, most, load = (BUNDLED | IN_FILES)[name]
    return np.asarray(load(folder), float), least, most
