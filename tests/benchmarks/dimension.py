"""The dimension at every point, beside scikit-dimension."""

import numpy as np
import skdim

import msvd
from msvd import synthetic
from msvd.kernels.parallel import available_cores
from tests.benchmarks.harness import Row, timed


def run(quick):
    yield from _at_points(quick)
    yield _of_the_whole(quick)


def _of_the_whole(quick):
    """The size of the Isomap faces."""
    n, ambient = (200, 256) if quick else (698, 1024)
    points = synthetic.sample(synthetic.ripples(3), n, ambient=ambient, noise=0.002).points
    whole, _ = timed(lambda: msvd.MultiscaleSVD().fit(points).dimension_, repeats=2)
    each, _ = timed(lambda: msvd.MultiscaleSVD().fit(points).dimension_pw_)
    return Row(
        f"Dimension of {n} points in {ambient:,}-D as a whole",
        f"{whole:.2f} s, and {each:.1f} s with that of each point",
    )


def _at_points(quick):
    n = 2000 if quick else 20_000
    points = synthetic.sample(synthetic.ripples(4), n, ambient=32, noise=0.02).points
    # Worker processes can cost the peer more than they save, so it gets the better of both ways.
    theirs, found = min(
        (
            timed(lambda jobs=jobs: skdim.id.lPCA().fit_transform_pw(points, n_jobs=jobs))
            for jobs in {1, available_cores()}
        ),
        key=lambda result: result[0],
    )
    ways = {
        "spectra": lambda: msvd.spectra(points, estimate=True).dimension.values,
        "MultiscaleSVD": lambda: msvd.MultiscaleSVD().fit(points).dimension_pw_,
    }
    for name, way in ways.items():
        ours, dimensions = timed(way, repeats=2)
        yield Row(
            f"Dimension at {n:,} points in 32-D, {name}, beside pointwise lPCA",
            f"{theirs / ours:.1f}× ({ours:.2f} s against {theirs:.2f} s; "
            f"{np.mean(dimensions == 4):.0%} right against {np.mean(found == 4):.0%})",
            "≥ 5×",
        )
