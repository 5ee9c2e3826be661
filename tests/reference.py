"""The definitions, computed by brute force with no code of msvd's."""

import numpy as np

WEIGHTS = {
    "uniform": np.ones_like,
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "biweight": lambda u: np.maximum(1 - u**2, 0) ** 2,
}


def brute_force(points, radii=None, neighbors=None, *, at=None, kernel="uniform", center="mean"):
    """Return counts, radii, weights, covariances and eigenvalues, by centre and scale."""
    points = np.asarray(points, dtype=np.float64)
    centres = points if at is None else np.asarray(at, dtype=np.float64)
    cloud = points[np.isfinite(points).all(axis=1)]
    scales = sorted(radii if neighbors is None else neighbors)
    shape, n_axes = (len(centres), len(scales)), points.shape[1]
    out = {
        "n_neighbors": np.zeros(shape, np.int64),
        "radius": np.full(shape, np.nan),
        "weight": np.zeros(shape),
        "covariance": np.full((*shape, n_axes, n_axes), np.nan),
        "eigenvalues": np.full((*shape, n_axes), np.nan),
    }
    for i in np.flatnonzero(np.isfinite(centres).all(axis=1)):
        offsets = cloud - centres[i]
        with np.errstate(over="ignore"):
            distances = np.sqrt((offsets**2).sum(axis=1))
        ladder = scales if neighbors is None else np.sort(distances)[np.array(scales) - 1]
        for s, r in enumerate(ladder):
            inside = distances <= r + 8 * np.spacing(np.abs(centres[i]).max() + r)
            w = WEIGHTS[kernel](distances[inside] / r if r else np.zeros(inside.sum()))
            out["n_neighbors"][i, s], out["radius"][i, s] = inside.sum(), r
            out["weight"][i, s] = w.sum()
            if w.sum() > 0:
                y = offsets[inside]
                if center == "mean":
                    y = y - np.average(y, axis=0, weights=w)
                covariance = out["covariance"][i, s] = (w * y.T) @ y / w.sum()
                out["eigenvalues"][i, s] = np.maximum(np.linalg.eigvalsh(covariance)[::-1], 0)
    return out


def plane_distances(points, centre, radius, kernel="uniform"):
    """Return the centre's height above its ball's plane, and above that of the other points."""
    offsets = points - centre
    distances = np.linalg.norm(offsets, axis=1)
    heights = []
    for inside in (distances <= radius, (distances <= radius) & (distances > 0)):
        y, w = offsets[inside], WEIGHTS[kernel](distances[inside] / radius)
        normal = np.linalg.eigh(np.cov(y.T, aweights=w, bias=True)).eigenvectors[:, 0]
        heights.append(-np.average(y, axis=0, weights=w) @ normal * np.sign(normal[2]))
    return heights


def assert_exact(ds, points, radii=None, neighbors=None, *, at=None, rows=None, **options):
    """Check a result, or these `rows` of it, against the brute force. Scales default to its own."""
    if radii is None and neighbors is None:
        radii, neighbors = (None, ds.scale.values) if "radius" in ds else (ds.scale.values, None)
    centres = np.asarray(points if at is None else at)
    if rows is not None:
        ds, centres = ds.isel(point=rows), centres[rows]
    want = brute_force(points, radii, neighbors, at=centres, **options)
    np.testing.assert_array_equal(ds.n_neighbors.values, want["n_neighbors"])
    if neighbors is not None:
        np.testing.assert_allclose(ds.radius.values, want["radius"], rtol=1e-6)
    got = ds.eigenvalues.values.astype(np.float64)
    expected = want["eigenvalues"][..., : got.shape[-1]]
    np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
    tolerance = 1e-6 * expected + 1e-9 * want["radius"][..., None] ** 2
    assert not (got < 0).any(), "negative eigenvalue"
    wrong = np.abs(got - expected) > tolerance
    assert not wrong.any(), f"{wrong.sum()} wrong: {got[wrong][:3]} for {expected[wrong][:3]}"
    return want
