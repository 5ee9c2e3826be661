"""Accuracy of classifiers on IGN's labelled tiles, and the cost of training and applying them."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import jaccard_score

import msvd
from tests.benchmarks.harness import Row
from tests.command import MSVD
from tests.processes import cost_of, radii_flag, run_msvd
from tests.support import CASES
from tests.town import town, write_las

CLASSES = [1, 2, 3, 4, 5, 6]
MEMORY = "--memory=1GB"
DENSITY = 25


def run(quick):
    tiles = sorted(map(str, CASES.glob("ign_*.laz")))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if tiles:
            yield from by_tile(tiles, **{"sample": 3000} if quick else {})
            yield from costs(folder, "IGN's tiles", tiles, quick)
        side, count = (40, 2) if quick else (200, 20)
        files = [
            write_las(
                folder / f"{i}.laz",
                town((side, side), DENSITY, seed=i, corner=np.multiply(divmod(i, 4), side)),
            )
            for i in range(count)
        ]
        yield from costs(folder, f"{count * side**2 * DENSITY:,} points", files, quick)


def by_tile(tiles, **options):
    """Each tile is classified by itself, with a model of the others."""
    truth, predicted, means = [], [], []
    for tile in tiles:
        model = msvd.train([other for other in tiles if other != tile], **options)
        ds = msvd.spectra(msvd.read(tile), model=model)
        ds = ds.isel(point=np.isin(ds["classification"], CLASSES))
        truth.append(ds["classification"].values)
        predicted.append(ds["predicted_class"].values)
        means.append(jaccard_score(truth[-1], predicted[-1], labels=CLASSES, average="macro"))
    pooled = jaccard_score(*map(np.concatenate, (truth, predicted)), labels=CLASSES, average=None)
    measured = f"{pooled.mean():.3f}; by class {_listed(pooled)}; by tile {_listed(means)}"
    yield Row("Mean IoU over classes 1 to 6, each tile held out", measured, "≥ 0.65")


def costs(folder, what, files, quick):
    model, out = folder / "model.json", folder / "out.zarr"
    flags = [MEMORY, "--overwrite", *["--sample=3000"] * quick]
    training = cost_of(MSVD, "train", *files, "-o", model, *flags)
    yield Row(f"Training on {what}, {MEMORY}", str(training), "< 60 s, ≤ 1 GB")

    radii = radii_flag(msvd.Model.load(model).features.settings["radii"])
    plain = run_msvd(files[0], out, *files[1:], radii, "--normals", MEMORY)
    shutil.rmtree(out)
    applied = run_msvd(files[0], out, *files[1:], f"--model={model}", MEMORY)
    ratio = f"{applied}: {applied.seconds / plain.seconds:.1f}× the run without it ({plain})"
    yield Row(f"A run with a model on {what}, {MEMORY}", ratio, "≤ 5×, ≤ 1 GB")

    code = f"import msvd; msvd.open_result({str(out)!r}).msvd.features('height_above_ground')"
    heights = cost_of(sys.executable, "-c", f"{code}.mean().compute()")
    yield Row(f"height_above_ground of {what}", str(heights))
    yield Row(f"msvd explore of {what}", str(cost_of(MSVD, "explore", out)))
    shutil.rmtree(out)


def _listed(values):
    return ", ".join(f"{value:.2f}" for value in values)
