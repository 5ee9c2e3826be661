"""Accuracy at default settings, beside scikit-dimension."""

import warnings
from collections import Counter

import numpy as np
import skdim

import msvd
from msvd import synthetic
from tests import manifolds
from tests.benchmarks.harness import Row

PEERS = ("lPCA", "MLE", "TwoNN", "MOM", "CorrInt", "MiND_ML")
COUNTS = np.geomspace(8, 512, 13).round()
# Seeds from here on played no part in the design of the rule.
SEED = 100


def run(quick):
    names = ["torus", "sphere-4"] if quick else manifolds.CASES
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield from _shapes(names)
        yield _mixtures(list(manifolds.MIXTURES)[: 1 if quick else None], quick)
        yield _published(2 if quick else None)
        yield _nine_sphere(1 if quick else 10)


def _shapes(names):
    exact, high, noise, ratios = Counter(), Counter(), Counter(), []
    for name in names:
        for level in manifolds.LEVELS:
            cloud = manifolds.case(name, level, seed=SEED)
            fit = msvd.MultiscaleSVD().fit(cloud.points)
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


def _published(limit):
    suite, right = skdim.datasets.BenchmarkManifolds(random_state=SEED), Counter()
    for name, points in list(suite.generate(n=2500).items())[:limit]:
        found = {"msvd": msvd.MultiscaleSVD().fit(points).dimension_} | _peers(points)
        right.update(_right(found, suite.truth.loc[name, "Intrinsic Dimension"]) | {"cases": 1})
    return Row("scikit-dimension's benchmark manifolds", _score(right), "≥ 20 of 24")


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
    return {name: getattr(skdim.id, name)().fit(points).dimension_ for name in PEERS}


def _right(found, true):
    return {way: int(np.sum(np.round(dimension) == true)) for way, dimension in found.items()}


def _score(right):
    """msvd's score, that of the median over `spectra`'s points, and the best peer's."""
    cases = right["cases"]
    parts = [f"{right['msvd']} of {cases} ({right['msvd'] / cases:.0%})"]
    if "by point" in right:
        parts.append(f"by point {right['by point']}")
    if peers := [name for name in PEERS if name in right]:
        best = max(peers, key=right.get)
        parts.append(f"{best} {right[best]} ({right[best] / cases:.0%})")
    return "; ".join(parts)
