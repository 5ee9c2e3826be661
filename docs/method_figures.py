"""Draw the figures of method.md: `python -m docs.method_figures`, from the repository's root."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import msvd
from msvd import synthetic
from tests.manifolds import sampling_error, tangent_errors

COLOURS = "#0072b2", "#d55e00", "#009e73", "#8a929b"


def growth(laws, classic):
    radii = np.geomspace(0.05, 1.2, 14)
    points = synthetic.sample(synthetic.sphere(), 50_000, ambient=10, noise=0.01).points
    ds = msvd.spectra(points, radii, at=points[:200])
    laws.loglog(radii, ds.eigenvalues.mean("point"), ".", color="black", markersize=4)
    curves = {"r²/4": radii**2 / 4, "σ² + r⁴/48": 1e-4 + radii**4 / 48, "σ²": 1e-4 + 0 * radii}
    for (label, values), colour in zip(curves.items(), COLOURS, strict=False):
        laws.plot(radii, values, label=label, color=colour, zorder=1)
    laws.set(xlabel="radius", ylabel="eigenvalue", title="S² in R¹⁰, σ = 0.01: the three laws")
    laws.legend(frameon=False)

    points = synthetic.sample(synthetic.sphere(9), 1000, ambient=100, noise=0.1).points
    msvd.spectra(points, estimate=True).msvd.plot(ax=classic)
    classic.set_title("S⁹ in R¹⁰⁰, n = 1000, σ = 0.1: ds.msvd.plot()")
    classic.legend(loc="lower right", framealpha=0.9, edgecolor="none", fontsize="small")


def errors(tangent, sampling):
    radii = np.geomspace(0.06, 1.6, 16)
    settings = (5000, 0.01), (5000, 0.04), (100_000, 0.01), (100_000, 0.04)
    for (n, noise), colour in zip(settings, COLOURS, strict=True):
        cloud = synthetic.sample(synthetic.ripples(), n, ambient=10, noise=noise)
        angles = tangent_errors(cloud, radii=radii)
        tangent.loglog(radii, angles, color=colour, label=f"n = {n:,}, σ = {noise}")
        tangent.plot(radii[angles.argmin()], angles.min(), "o", color=colour)
    tangent.set(xlabel="radius", ylabel="median error (degrees)", title="Tangents of a wavy sheet")
    tangent.legend(frameon=False, loc="upper right")

    runs = [(n, radius) for n in (30_000, 100_000, 300_000) for radius in (0.05, 0.08, 0.12)]
    for m, colour in zip((2, 3), COLOURS, strict=False):
        sizes = np.array([n * radius**m for n, radius in runs])
        found = np.array([sampling_error(m, n, radius) for n, radius in runs])
        sampling.loglog(sizes, found, "o", color=colour, label=f"m = {m}")
        sampling.plot(sizes, np.median(found * sizes**0.5) / sizes**0.5, color=colour, linewidth=1)
    sampling.set(xlabel="n·rᵐ", ylabel="relative error", title="Eigenvalues; lines: c/√(n·rᵐ)")
    sampling.legend(frameon=False)


if __name__ == "__main__":
    for draw in (growth, errors):
        figure = Figure(figsize=(10, 3.9), layout="constrained")
        draw(*figure.subplots(1, 2))
        figure.savefig(Path(__file__).parent / "images" / f"{draw.__name__}.png", dpi=100)
