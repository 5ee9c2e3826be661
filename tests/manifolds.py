"""Clouds with known answers, and the measures by which estimates of them are judged."""

import numpy as np

import msvd
from msvd import synthetic

# Shape, ambient dimension and high noise: about 0.3 of the tangent spread in the largest ball that
# is nearly flat, but with the noise vector no longer than that ball's radius.
CASES = {
    "circle": (synthetic.sphere(1), 20, 0.17),
    "helix": (synthetic.helix(), 3, 0.16),
    "trefoil": (synthetic.trefoil(), 40, 0.09),
    "sphere-2": (synthetic.sphere(2), 3, 0.15),
    "cylinder": (synthetic.cylinder(), 3, 0.15),
    "torus": (synthetic.torus(), 3, 0.15),
    "swiss-roll": (synthetic.swiss_roll(), 25, 0.07),
    "moebius": (synthetic.moebius(), 10, 0.16),
    "saddle-3": (synthetic.saddle(3), 4, 0.13),
    "flat-torus-3": (synthetic.flat_torus(3), 8, 0.13),
    "sphere-4": (synthetic.sphere(4), 30, 0.12),
    "flat-torus-4": (synthetic.flat_torus(4), 20, 0.12),
    "gaussian-6-thin": (synthetic.gaussian(6, 0.4), 20, 0.12),
    "ripples-6": (synthetic.ripples(6), 40, 0.17),
    "sphere-7": (synthetic.sphere(7), 50, 0.1),
    "cube-8": (synthetic.cube(8), 40, 0.085),
    "sphere-12": (synthetic.sphere(12), 40, 0.08),
    "cube-12": (synthetic.cube(12), 60, 0.08),
    "gaussian-18": (synthetic.gaussian(18), 50, 0.28),
    "full-disc": (synthetic.ball(2), 2, 0.15),
    "full-ball-3": (synthetic.ball(3), 3, 0.13),
    "full-ball-5": (synthetic.ball(5), 5, 0.11),
    "full-cube-6": (synthetic.cube(6), 6, 0.08),
    "full-gaussian-8": (synthetic.gaussian(8), 8, 0.28),
}
LEVELS = {"none": 0.0, "low": 0.2, "high": 1.0}

# Parts that touch or cross, as (shape, points, size, shift), and the ambient dimension.
MIXTURES = {
    "wire-through-sphere": ([(synthetic.sphere(2), 1500, 1, 0), (synthetic.cube(1), 500, 4, 0)], 3),
    "helix-sheet-ball": (
        [
            (synthetic.helix(), 600, 1, 0),
            (synthetic.cube(2), 800, 3, 0),
            (synthetic.ball(3), 800, 1, -1),
        ],
        12,
    ),
    "spheres-2-and-6": ([(synthetic.sphere(2), 800, 1, 0), (synthetic.sphere(6), 1200, 1, 2)], 25),
}


def case(name, level, n=2000, seed=0):
    shape, ambient, high = CASES[name]
    return synthetic.sample(shape, n, ambient=ambient, noise=high * LEVELS[level], seed=seed)


def mixture(name, noise, seed=0):
    """Return the points and the true dimension at each."""
    parts, ambient = MIXTURES[name]
    points, dimensions = [], []
    for number, (shape, n, size, shift) in enumerate(parts):
        part = size * synthetic.sample(shape, n, seed=10 * seed + number).points
        part[:, 0] += shift
        points.append(np.pad(part, [(0, 0), (0, ambient - part.shape[1])]))
        dimensions.append(np.full(n, shape.dimension))
    clean = np.concatenate(points)
    return np.random.default_rng(seed).normal(clean, noise), np.concatenate(dimensions)


def tangent_error(found, true):
    """The median, in degrees, of the largest angle between bases of shape (point, axis, m)."""
    overlap = np.nan_to_num(found).astype(float).swapaxes(1, 2) @ true
    cosines = np.linalg.svd(overlap, compute_uv=False)[:, -1]
    return np.degrees(np.median(np.arccos(np.minimum(cosines, 1))))


def tangent_errors(cloud, n_centres=200, **scales):
    """The tangent error at each of the scales, over the first points of a `synthetic.Sample`."""
    at, true = cloud.points[:n_centres], cloud.tangents()[:n_centres]
    ds = msvd.spectra(cloud.points, at=at, vectors=True, n_components=cloud.dimension, **scales)
    bases = ds.eigenvectors.transpose("scale", "point", "axis", "component").values
    return np.array([tangent_error(basis, true) for basis in bases])


def sampling_error(m, n, radius):
    """The relative error of the eigenvalues of balls inside an m-cube that holds n points."""
    points = synthetic.sample(synthetic.cube(m), n).points
    inner = points[(abs(points - 0.5) < 0.5 - radius).all(axis=1)][:2000]
    values = msvd.spectra(points, radius, at=inner).eigenvalues.values
    return np.sqrt(np.mean((values / (radius**2 / (m + 2)) - 1) ** 2))
