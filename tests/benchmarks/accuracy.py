"""Accuracy at default settings, beside scikit-dimension."""

import os
import warnings
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import skdim
from sklearn.neighbors import NearestNeighbors

import msvd
from msvd import synthetic
from tests import manifolds, ordinary
from tests.benchmarks.harness import Row

PEERS = ("TwoNN", "MLE", "lPCA", "ESS")
# ESS is slow, so it is averaged over this many.
ESS_POINTS = 10
COUNTS = np.geomspace(8, 512, 13).round()
# Seeds from here on played no part in the design of the rule.
SEED = 100


def run(quick):
    fits = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield from _ordinary(quick, fits)
        yield from _shapes(["torus", "sphere-4"] if quick else manifolds.CASES, fits)
        yield _mixtures(list(manifolds.MIXTURES)[: 1 if quick else None], quick)
        yield _published(2 if quick else None, fits)
        yield _nine_sphere(1 if quick else 10)
        yield from _calibration(fits)


def _fit(points, least, most, fits):
    """Fit, and note the fit with its range of right answers in `fits`."""
    fits.append((msvd.MultiscaleSVD().fit(points), least, most))
    return fits[-1][0]


def _ordinary(quick, fits):
    folder = os.environ.get("MSVD_TEST_CASES")
    real = ordinary.BUNDLED | (ordinary.IN_FILES if folder else {})
    kinds = {
        "Ordinary data, generated": (ordinary.generated(name, SEED) for name in ordinary.GENERATED),
        "Ordinary data, real": (ordinary.real(name, Path(folder or "")) for name in real),
    }
    far = Counter()
    for title, sets in kinds.items():
        right = Counter()
        for points, least, most in islice(sets, 2 if quick else None):
            found = {"msvd": _fit(points, least, most, fits).dimension_} | _peers(points)
            right.update(_within(found, least, most) | {"cases": 1})
            near = _within(found, least // 2 + 1, 2 * most - 1)
            far.update({way: 1 - count for way, count in near.items()} | {"cases": 1})
        yield Row(title, _score(right), "≥ 88%")
    yield Row("Ordinary data, off by a factor of two or more", _score(far), "none")


def _calibration(fits):
    sure = [a <= fit.dimension_ <= b for fit, a, b in fits if fit.confidence_ >= 0.5]
    yield Row("Right, among answers with confidence ≥ 0.5", f"{sum(sure)} of {len(sure)}", "≥ 95%")
    near = [
        abs(f.fractional_dimension_ - a) <= 2 * f.dimension_error_ for f, a, b in fits if a == b
    ]
    yield Row(
        "A known dimension within two standard errors", f"{sum(near)} of {len(near)}", "≥ 90%"
    )


def _shapes(names, fits):
    exact, high, noise, ratios = Counter(), Counter(), Counter(), []
    for name in names:
        for level in manifolds.LEVELS:
            cloud = manifolds.case(name, level, seed=SEED)
            fit = _fit(cloud.points, cloud.dimension, cloud.dimension, fits)
            ds = msvd.spectra(cloud.points, estimate=True)
            ours = {"msvd": fit.dimension_, "by point": ds.dimension.median().item()}
            right = _right(ours | _peers(cloud.points), cloud.dimension)
            exact.update(right | {"cases": 1})
            if level == "high":
                high.update(right | {"cases": 1})
            if cloud.dimension == cloud.points.shape[1]:
                continue
            if cloud.noise:
                found = {"msvd": fit.noise_, "by point": ds.noise.median().item()}
                close = {way: int(abs(x / cloud.noise - 1) <= 0.1) for way, x in found.items()}
                noise.update(close | {"cases": 1})
            # A flat shape without noise has no error at any scale.
            if (least := manifolds.tangent_errors(cloud, neighbors=COUNTS).min()) > 0.1:
                ratios.append(_tangent_error(fit, cloud) / least)
    yield Row("Exact dimension, all noise levels", _score(exact), "≥ 95%")
    yield Row("Exact dimension, high noise", _score(high), "≥ 90%")
    yield Row("σ within 10%, where m < D", _score(noise), "≥ 90%")
    spread = f"{np.median(ratios):.2f} (nine cases in ten under {np.quantile(ratios, 0.9):.2f})"
    yield Row("Median tangent error over that of the best scale", spread, "≤ 1.25")


def _tangent_error(fit, cloud):
    if fit.dimension_ != cloud.dimension:
        return 90.0
    return manifolds.tangent_error(fit.tangents_[:200], cloud.tangents()[:200])


def _mixtures(names, quick):
    right = Counter()
    for name in names:
        for noise in (0.01,) if quick else (0, 0.01, 0.05):
            points, true = manifolds.mixture(name, noise, SEED)
            found = {
                "msvd": msvd.MultiscaleSVD().fit(points).dimension_pw_,
                "lPCA": skdim.id.lPCA().fit_transform_pw(points),
                "MLE": skdim.id.MLE().fit_transform_pw(points),
            }
            right.update(_right(found, true) | {"cases": len(true)})
    return Row("Dimension at each point of mixed clouds", _score(right), "≥ 95%")


def _published(limit, fits):
    suite, right = skdim.datasets.BenchmarkManifolds(random_state=SEED), Counter()
    for name, points in list(suite.generate(n=2500).items())[:limit]:
        true = suite.truth.loc[name, "Intrinsic Dimension"]
        found = {"msvd": _fit(points, true, true, fits).dimension_} | _peers(points)
        right.update(_right(found, true) | {"cases": 1})
    return Row("scikit-dimension's benchmark manifolds", _score(right), "≥ 22 of 24")


def _nine_sphere(seeds):
    right = Counter()
    for seed in range(SEED, SEED + seeds):
        points = synthetic.sample(
            synthetic.sphere(9), 1000, ambient=100, noise=0.1, seed=seed
        ).points
        found = {"msvd": msvd.MultiscaleSVD().fit(points).dimension_} | _peers(points)
        right.update(_right(found, 9) | {"cases": 1})
    return Row("S⁹ in R¹⁰⁰, n = 1000, σ = 0.1", _score(right), "every seed")


def _peers(points):
    """Each peer at its defaults, on the distinct rows. One that fails has no answer."""
    points, found = np.unique(points, axis=0), {}
    for name in PEERS:
        try:
            found[name] = _ess(points) if name == "ESS" else _plain_peer(name, points)
        except ValueError, IndexError, ZeroDivisionError:
            found[name] = np.nan
    return found


def _plain_peer(name, points):
    return getattr(skdim.id, name)().fit(points).dimension_


def _ess(points):
    centres = np.random.default_rng(0).permutation(points)[:ESS_POINTS]
    search = NearestNeighbors(n_neighbors=min(101, len(points))).fit(points)
    balls = search.kneighbors(centres, return_distance=False)[:, 1:]
    return np.mean([skdim.id.ESS().fit_once(points[rows]).dimension_ for rows in balls])


def _right(found, true):
    return _within(found, true, true)


def _within(found, least, most):
    rounded = {way: np.round(dimension) for way, dimension in found.items()}
    return {way: int(np.sum((least <= m) & (m <= most))) for way, m in rounded.items()}


def _score(counts):
    """msvd's count, then that of the median over `spectra`'s points and those of the peers."""
    cases = counts["cases"]
    others = [f"{way} {counts[way]}" for way in ("by point", *PEERS) if way in counts]
    return "; ".join([f"{counts['msvd']} of {cases} ({counts['msvd'] / cases:.0%})", *others])
