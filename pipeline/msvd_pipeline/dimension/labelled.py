"""The usable points of an input, batch by batch, grouped by the values of one column."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from msvd.errors import InputError
from msvd.interface import in_metric, narrowed
from msvd_pipeline.readers import Inputs


@dataclass(frozen=True)
class LabelledInput:
    """Without `by`, and where its value is missing, the label is None."""

    inputs: Inputs
    by: str | None
    batch_rows: int
    metric: str = "euclidean"

    def __post_init__(self) -> None:
        if self.by is None:
            return
        plain = [name for name, column in self.inputs.columns.items() if not column.shape]
        if self.by not in (names := [*plain, *self.inputs.axes]):
            shown = get_close_matches(self.by, names, cutoff=0.7) or plain[:12] or names[-3:]
            raise InputError(
                f"The input has no column {self.by!r} with one value a row. "
                f"Give --by another, such as {', '.join(shown)}."
            )
        if not self.axes:
            raise InputError(f"{self.by!r} is the only coordinate. Name others with --columns.")

    @property
    def axes(self) -> list[str]:
        """A column of labels is no coordinate, even if it holds numbers."""
        return [axis for axis in self.inputs.axes if axis != self.by]

    def __iter__(self) -> Iterator[tuple[Any, np.ndarray]]:
        """Read the input once. A label comes with some points, as given, and may come again."""
        for part in self.inputs.parts(self.inputs.n_rows):
            for position, columns, keep in part.batches(self.batch_rows):
                if self.by in self.inputs.axes:
                    axis = self.inputs.axes.index(self.by)
                    columns, position = {self.by: position[:, axis]}, np.delete(position, axis, 1)
                usable = np.isfinite(position).all(axis=1) & (True if keep is None else keep)
                if self.metric == "cosine":
                    usable &= position.any(axis=1)
                position = narrowed(position[usable])
                if self.by is not None:
                    yield from _grouped(position, columns[self.by][usable])
                elif usable.any():
                    yield None, position

    def points_of(self, label: Any) -> Iterator[np.ndarray]:
        """In the metric, and as float64."""
        own = (points for found, points in self if found == label)
        return (np.asarray(in_metric(points, self.metric), np.float64) for points in own)


def _grouped(points: np.ndarray, labels: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    column = pd.Series(labels.astype(object) if labels.dtype.kind == "T" else labels)
    for label, rows in column.groupby(column, dropna=False, sort=False).indices.items():
        yield _plain(label), points[rows]


def _plain(label: Any) -> Any:
    """A label as a Python value. The class 3 is 3 whether a file stores it as 3 or as 3.0."""
    if pd.isna(label) or label == "":
        return None
    if isinstance(label, float | np.floating):
        return int(label) if float(label).is_integer() else float(str(label))
    return label.item() if isinstance(label, np.integer | np.bool_) else str(label)
