"""Which classes a cloud's labels hold, and a sample of each that is the same in any row order."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from msvd.classifier.model import Label
from msvd.errors import InputError
from msvd.interface import hash_rows
from msvd_pipeline.events import Notice
from msvd_pipeline.run.context import Rows, Run, Slab, Work
from msvd_pipeline.run.stages.read import COLUMN, SlabWriter, slabs_of
from msvd_pipeline.storage.folder import Folder
from msvd_pipeline.tiles import workfiles
from msvd_pipeline.tiles.records import Records, take

MOST_CLASSES = 256
_FEWEST_POINTS = 10
_NEVER_CLASSIFIED = 0


@dataclass(frozen=True)
class Census:
    """The classes to learn, the points of each, and the attributes that are safe to learn from."""

    classes: tuple[Label, ...]
    counts: np.ndarray
    attributes: tuple[str, ...]


def take_census(run: Run, work: Work, labels: str, wanted: Sequence[str] | None) -> Census:
    candidates = run.load.attributes or ()
    task = partial(_count, work.cloud.folder, labels, candidates)
    rows = [row for part in run.tasks.map("count", task, work.cloud.slabs) for row in part]
    table = pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows])
    _check_count(labels, table.index.nunique())
    counts = table.groupby(level=0)[0].sum() if rows else pd.Series()
    counts = counts[_to_learn(run, labels, counts.index.tolist(), wanted)]
    if rare := counts.index[counts < _FEWEST_POINTS].tolist():
        run.on_event(Notice(f"Leaving out {_listed(rare)}: fewer than {_FEWEST_POINTS} points."))
    counts = counts.drop(rare)
    if len(counts) < 2:
        raise InputError(
            f"Training needs two classes of at least {_FEWEST_POINTS} points, and {labels!r} has "
            f"{f'only {_listed(counts.index)}' if len(counts) else 'none'}. Check --labels, and "
            "name the classes with --classes if LAS's class 0 is one of them."
        )
    groups = table.loc[counts.index].drop(columns=0).astype(float).groupby(level=0)
    lowest, highest = groups.min().to_numpy()[:, ::2], groups.max().to_numpy()[:, 1::2]
    # A column with one value in each class is empty, or was made from the labels, as colours are.
    varies = (highest > lowest).any(axis=0)
    for name, values in zip(np.compress(~varies, candidates), lowest.T[~varies], strict=True):
        if pd.Series(values).nunique() > 1:
            run.on_event(Notice(f"Leaving out the column '{name}', which repeats the labels."))
    attributes = tuple(name for name, kept in zip(candidates, varies, strict=True) if kept)
    return Census(tuple(counts.index.tolist()), counts.to_numpy(), attributes)


def draw_examples(run: Run, work: Work, labels: str, census: Census) -> None:
    """Make the centres about equally many points of each class, each with its `target`."""
    shares = run.load.n_centres / len(census.classes) / census.counts
    if run.load.n_centres == run.load.n_rows:
        shares[:] = 1
    tile_points = run.sizes.tile_centres(run.load)
    writer = SlabWriter.of(run, tile_points)
    task = partial(_draw, work.cloud.folder, labels, census, shares, run.settings.seed, writer)
    results = run.tasks.map("sample", task, work.cloud.slabs)
    work.centres = Rows("-centres", run.folder("sample"), slabs_of(results), tile_points)


def _to_learn(
    run: Run, labels: str, found: list[Label], wanted: Sequence[str] | None
) -> list[Label]:
    if wanted is None:
        from_las = labels == "classification" and "las" in json.loads(run.load.cloud.origin)
        return [label for label in found if not (from_las and label == _NEVER_CLASSIFIED)]
    if absent := set(wanted) - set(map(str, found)):
        raise InputError(
            f"No point has the class {_listed(sorted(absent))}. "
            f"Give --classes some of {_listed(found)}."
        )
    return [label for label in found if str(label) in wanted]


def _listed(labels: Any) -> str:
    return ", ".join(map(repr, labels))


def _check_count(labels: str, n_classes: int) -> None:
    if n_classes > MOST_CLASSES:
        raise InputError(
            f"The column {labels!r} has more than {MOST_CLASSES} different values, too many for "
            "classes. Check --labels."
        )


def _labelled(source: Folder, slab: Slab, labels: str, fields: list[str]) -> tuple[Records, Any]:
    """The valid rows that have a label, and their labels as whole numbers or text."""
    sections = list(slab.file.sections())
    records = workfiles.read_all(source, sections, ["valid", COLUMN + labels, *fields])
    values = records.pop(COLUMN + labels)
    is_text = values.dtype.kind not in "biuf"
    if is_text:
        values = pd.Series(values.astype(object)).str.strip().fillna("").to_numpy(object)
    rows = np.flatnonzero(records["valid"] & (values != "" if is_text else values == values))
    values = values[rows]
    if not is_text and (values.astype(float).clip(-(2**53), 2**53).round() != values).any():
        raise InputError(
            f"The column {labels!r} holds fractions or huge numbers, and classes are whole numbers "
            "or text. Check --labels."
        )
    return take(records, rows), values if is_text else values.astype(np.int64)


def _count(
    source: Folder, labels: str, attributes: Sequence[str], _out: Folder, _: int, slab: Slab
) -> list[list[Any]]:
    """For each label: itself, its count, and each attribute's least and greatest value."""
    records, values = _labelled(source, slab, labels, [COLUMN + name for name in attributes])
    del records["valid"]
    groups = pd.DataFrame(records, range(len(values)), dtype=float).groupby(values)
    sizes = groups.size()
    _check_count(labels, len(sizes))
    ranges = groups.agg(["min", "max"]).to_numpy() if attributes else np.empty((len(sizes), 0))
    rows = zip(sizes.index.tolist(), sizes.tolist(), ranges.tolist(), strict=True)
    return [[label, size, *ends] for label, size, ends in rows]


def _draw(
    source: Folder,
    labels: str,
    census: Census,
    shares: np.ndarray,
    seed: int,
    writer: SlabWriter,
    out: Folder,
    _: int,
    slab: Slab,
) -> list[Slab]:
    fields = ["serial", "position", *(COLUMN + name for name in census.attributes)]
    records, values = _labelled(source, slab, labels, fields)
    records["target"] = targets = pd.Index(census.classes).get_indexer(values)
    seeds = np.full(len(targets), float(seed))
    records["hash"] = hash_rows(np.column_stack([records["position"], targets, seeds]))[0]
    rows = np.flatnonzero((targets >= 0) & (records["hash"] / 2.0**64 <= shares[targets]))
    # Copies of a point share their hash, and would all be drawn.
    rows = rows[np.sort(np.unique(records["hash"][rows], return_index=True)[1])]
    return [writer.write(out, take(records, rows))] if len(rows) else []
