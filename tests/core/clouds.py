"""Small clouds that break careless neighbourhood code, each with radii that suit it."""

import numpy as np

UTM = np.array([5e5, 5e6, 300.0])


def grid(*sides, step=1.0):
    return np.stack(np.meshgrid(*map(np.arange, sides), indexing="ij"), -1).reshape(
        -1, len(sides)
    ) * float(step)


def hard_clouds():
    rng = np.random.default_rng(0)
    cube = rng.random((700, 3))
    radii = [0.05, 0.12, 0.3, 0.7, 2.0]
    direction = np.array([1.0, 2.0, 3.0]) / 14**0.5
    holes = cube.copy()
    holes[::7, 1], holes[3], holes[5, 2] = np.nan, np.inf, -np.inf
    return {
        "cube": (cube, radii),
        "utm": (cube + UTM, radii),
        "utm grid": (grid(12, 12, 4, step=0.01) + UTM, [0.01, 0.015, 0.02, 0.03, 0.05]),
        "grid": (grid(9, 9, 9, step=0.1), [0.1, 0.02**0.5, 0.2, 0.3, 0.5]),
        "tiny unit": (cube * 1e-12, np.multiply(radii, 1e-12)),
        "huge unit": (cube * 1e12, np.multiply(radii, 1e12)),
        "far outliers": (np.r_[cube, rng.standard_normal((9, 3)) * 1e12], radii),
        "heaps": (np.r_[cube[:300], np.repeat(cube[:2], 300, axis=0)], radii),
        "few copies": (np.repeat(cube[:150], 4, axis=0), radii),
        "one position": (np.full((300, 3), 0.1), radii),
        "line": (cube[:, :1] * direction + UTM, radii),
        "plane": (cube - np.outer(cube @ direction, direction), radii),
        "thin needle": (cube * [1, 1e-4, 1e-4] @ np.linalg.qr(cube[:3]).Q, radii),
        "non-finite rows": (holes, radii),
        "uneven density": (np.r_[cube[:200], 0.5 + cube * 1e-5], [1e-6, 1e-5, 0.2, 0.6]),
    }
