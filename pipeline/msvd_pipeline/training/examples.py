"""The features of the drawn points, computed through tiles against the whole cloud."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from msvd.classifier import FeatureSet, choose_features
from msvd.classifier.fitting import Examples
from msvd.errors import InputError
from msvd.interface import Method, measure
from msvd_pipeline.run.context import Run, Work
from msvd_pipeline.run.stages import read, screening, sort
from msvd_pipeline.run.stages.classify import StoredExtremes, columns_of, store_extremes
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.catalogue import load_tiles
from msvd_pipeline.tiles.geometry import project
from msvd_pipeline.tiles.records import concatenate
from msvd_pipeline.tiles.stored import StoredCloud
from msvd_pipeline.training.labels import draw_examples, take_census


def gather_examples(
    run: Run, labels: str, classes: tuple[str, ...] | None
) -> tuple[Examples, FeatureSet]:
    """Only the examples' features come to this process, however large the cloud."""
    work = Work()
    read.read_cloud(run, work)
    read.check_cloud(run, work)
    census = take_census(run, work, labels, classes)
    draw_examples(run, work, labels, census)
    sort.build_tiles(run, work)
    screening.pack_tiles(run, work)
    choosing = partial(_choose, run.load.method, run.load.cloud.units, census.attributes)
    [chosen] = run.tasks.map("choose-features", choosing, [work.stored])
    features = FeatureSet(**chosen | {"attributes": census.attributes})

    centres, counts = work.centre_tiles
    task = partial(_describe, features, work.stored, store_extremes(run, work, features), centres)
    run.tasks.map("compute", task, range(len(counts)))
    files = map(partial(workfiles.read_arrays, run.folder("compute")), map(str, range(len(counts))))
    found = concatenate(list(files))
    order = np.unique(found["hash"], return_index=True)[1]
    targets = found["target"][order]
    if lost := [c for i, c in enumerate(census.classes) if i not in targets]:
        raise InputError(
            f"The sample holds no point of the class {lost[0]!r}. Raise --sample, or leave the "
            "class out with --classes."
        )
    table, places = found["table"][order].T, found["place"][order]
    return Examples(table, places, targets, census.classes, census.counts), features


def _choose(
    method: Method,
    units: str | None,
    attributes: tuple[str, ...],
    _out: Folder,
    _number: int,
    cloud: StoredCloud,
) -> dict[str, Any]:
    return asdict(choose_features(cloud.open(), cloud.probes(), method, units, attributes))


def _describe(
    features: FeatureSet,
    cloud: StoredCloud,
    extremes: StoredExtremes,
    centres: Folder,
    out: Folder,
    tile: int,
    _: int,
) -> None:
    records = workfiles.read_all(centres, load_tiles(centres).cells(tile).sections)
    position = records["position"]
    spectra = cloud.measure(measure, features.method(Method()), position, out / "copies")
    table = np.hstack(list(features.batches(position, columns_of(records), spectra, extremes))).T
    # Blocks of a survey are cut in plan: a roof and the street below it are neighbours too.
    axes = load_tiles(cloud.tiles).axes
    place = position[:, :2] if features.has_heights else project(position, axes)
    kept = {name: records[name] for name in ("hash", "target")}
    workfiles.write_arrays(out, str(tile), kept | {"table": table, "place": place})
