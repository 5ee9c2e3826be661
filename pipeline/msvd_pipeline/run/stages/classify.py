"""Give each centre the features of a model, and its class. Heights are those of the whole cloud."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from msvd.classifier import FeatureSet, Model
from msvd.errors import InputError
from msvd.heights.cells import in_box
from msvd_pipeline.run.context import Run, Work
from msvd_pipeline.run.models import read_model
from msvd_pipeline.run.stages.read import COLUMN
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.catalogue import load_tiles
from msvd_pipeline.tiles.geometry import overlap
from msvd_pipeline.tiles.records import Records

_STAGE = "heights"


@dataclass(frozen=True)
class StoredExtremes:
    """The lowest and highest points of each cell in plan, as one file for each of the `tiles`."""

    tiles: Folder
    folder: Folder
    cell: float

    def __call__(self, lower: np.ndarray, upper: np.ndarray) -> list[np.ndarray]:
        boxes = load_tiles(self.tiles).boxes[:, :, :2] / self.cell
        # One tile at least, which gives the number of columns.
        near = np.flatnonzero(overlap(np.array([lower, upper]), boxes)).tolist() or [0]
        parts = (workfiles.read_arrays(self.folder, str(tile))["points"] for tile in near)
        return [in_box(part, lower, upper) for part in parts]


def prepare_model(run: Run, work: Work) -> None:
    if (model := run.load.model) is None:
        return
    if read_model(run.settings.model).digest != run.recipe["settings"]["model"]:
        raise InputError("The model changed while it was read. Run again once it is complete.")
    work.classify = partial(_classify, model, store_extremes(run, work, model.features))


def store_extremes(run: Run, work: Work, features: FeatureSet) -> StoredExtremes:
    tiles, counts = work.cloud_tiles
    if features.has_heights:
        run.tasks.map(_STAGE, partial(_extremes_of_tile, features, tiles), range(len(counts)))
    return StoredExtremes(tiles, run.folder(_STAGE), features.length)


def columns_of(records: Records) -> Records:
    """The input's columns among the fields, under their own names."""
    return {n.removeprefix(COLUMN): values for n, values in records.items() if n.startswith(COLUMN)}


def _extremes_of_tile(features: FeatureSet, tiles: Folder, out: Folder, tile: int, _: int) -> None:
    records = workfiles.read_all(tiles, load_tiles(tiles).cells(tile).sections)
    found = features.extremes(records["position"], columns_of(records))
    workfiles.write_arrays(out, str(tile), {"points": found})


def _classify(model: Model, extremes: StoredExtremes, centres: Records, values: Records) -> Records:
    return model.predict(centres["position"], columns_of(centres), values, extremes)
