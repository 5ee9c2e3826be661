"""Checking what a training is asked for, and carrying it out."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from msvd.classifier import Model
from msvd.classifier.feature_set import DECIDING, usual_method
from msvd.classifier.fitting import fit_model
from msvd.errors import InputError
from msvd.interface import memory_limit
from msvd_pipeline import readers
from msvd_pipeline.config import ReadSettings, ResourceSettings, Settings, make_settings
from msvd_pipeline.events import Notice, OnEvent, ignore
from msvd_pipeline.jobs.job import open_job
from msvd_pipeline.run import resuming
from msvd_pipeline.run.executors import open_executor
from msvd_pipeline.run.models import number_columns
from msvd_pipeline.run.recipe import RESULT, Kind
from msvd_pipeline.run.sizing.budget import PROCESS_BYTES
from msvd_pipeline.run.sizing.workload import Workload, open_for_measuring
from msvd_pipeline.storage import locations
from msvd_pipeline.training.examples import gather_examples

if TYPE_CHECKING:
    from distributed import Client

#: The settings of a run that training takes.
_TAKEN = {
    *ReadSettings.model_fields,
    *ResourceSettings.model_fields,
    *DECIDING,
    *("output", "overwrite", "sample", "seed", "log_format"),
}
#: What sensors measure. Other columns may hold the labels in another form, or the place and time.
_USUAL_ATTRIBUTES = (
    "intensity",
    "return_number",
    "number_of_returns",
    "red",
    "green",
    "blue",
    "nir",
)
_USUAL_EXAMPLES = 120_000
# Of one example while the networks are fitted, and more for each axis.
_EXAMPLE_BYTES, _AXIS_BYTES = 3000, 24

Names = str | Sequence[Any] | None


def train(
    input: Any,
    labels: str | ArrayLike = "classification",
    output: locations.Location | None = None,
    *,
    classes: Names = None,
    attributes: Names = None,
    client: Client | None = None,
    **settings: Any,
) -> Model:
    """Train a classifier on a labelled cloud of any size, for the setting `model`.

    Parameters
    ----------
    input
        One or more paths, globs, folders or URLs, or an array or dataset, as for `msvd.run`.
    labels
        The column that holds the classes, as whole numbers or text. For points in memory, it may
        be an array of shape (points,). NaN and empty text mean no label.
    output
        The path or URL at which to save the model.
    classes
        Learn only these. The default is all but LAS's class 0, "never classified".
    attributes
        The columns to learn from besides the geometry, or "none". The default is intensity,
        returns and colours, where the input has them.
    client
        A Dask client on whose workers to compute the features.
    **settings
        Those of `msvd.run` that choose the input, the scales and the resources; `overwrite`;
        `sample`, the most points to learn from; and `seed`.

    Returns
    -------
    Model
        With `scores`, a table of shape (classes, 4) from blocks of the cloud that were held out.

    Examples
    --------
    >>> import msvd, numpy as np
    >>> points = np.random.default_rng(0).random((1000, 3)) * [20, 20, 8]
    >>> points[:500, 2] = 0
    >>> model = msvd.train(points, np.where(points[:, 2] > 0, "tree", "ground"))
    >>> msvd.spectra(points, model=model).predicted_class.values[0]
    'ground'
    """
    if not isinstance(labels, str):
        input, labels = _with_labels(input, np.asarray(labels)), "label"
    given = make_settings(input=input, output=output, **settings)
    return train_model(given, labels, classes, attributes, client)


def train_model(
    settings: Settings,
    labels: str,
    classes: Names,
    attributes: Names,
    client: Client | None = None,
    on_event: OnEvent = ignore,
) -> Model:
    """Train, and save the model as the settings' output if they have one."""
    if unknown := sorted(settings.model_fields_set - _TAKEN):
        raise InputError(f"Training has no use for the setting {unknown[0]!r}. Leave it out.")
    request = _Training(labels, _names(classes), _names(attributes))
    if settings.output is None:
        with tempfile.TemporaryDirectory() as folder:
            place = os.path.join(folder, os.path.basename(folder))
            return request.carry_out(settings.replace(output=place), client, on_event)
    _check_output(settings)
    # Working data lie beside the output that a run would have, which training never writes.
    model = request.carry_out(settings.replace(output=f"{settings.output}.train"), client, on_event)
    with locations.creating(settings.output) as draft:
        model.save(Path(draft))
    return model


@dataclass(frozen=True)
class _Training:
    labels: str
    classes: tuple[str, ...] | None
    attributes: tuple[str, ...] | None

    def carry_out(self, settings: Settings, client: Client | None, on_event: OnEvent) -> Model:
        # In spatial order, the centres' tiles carry all their fields.
        settings, kind = (
            settings.replace(order="spatial"),
            Kind("model", self._deciding, self._open),
        )
        with open_job(settings, client, on_event) as job, open_executor(job.client) as executor:
            found = resuming.inspect(settings, kind, executor)
            run = resuming.begin(found, executor, job.on_event, job.lock.check)
            with resuming.keeping_useful_work(run):
                examples, features = gather_examples(run, self.labels, self.classes)
                job.on_event(Notice(f"Learning from {len(examples.targets):,} points."))
                return fit_model(examples, features, settings.seed)

    def _deciding(self, settings: Settings) -> dict[str, Any]:
        own = {"seed": settings.seed, "memory": _memory(settings)}
        return RESULT.deciding(settings) | vars(self) | own

    def _open(self, settings: Settings, margin: float, client: Client | None) -> Workload:
        load = open_for_measuring(settings, margin, client)
        if self.labels in load.cloud.axes:  # a table of numbers, all taken for coordinates
            axes = [axis for axis in load.cloud.axes if axis != self.labels]
            load = open_for_measuring(settings.replace(columns=axes), margin, client)
        cloud, column = load.cloud, load.cloud.columns.get(self.labels)
        if column is None or column.shape or column.dtype.kind not in "biufT":
            raise InputError(
                f"The input has no column {self.labels!r} of labels. Give --labels one of its "
                f"columns: {', '.join(cloud.columns) or 'it has none beside the coordinates'}."
            )
        fitting = (_memory(settings) - PROCESS_BYTES) // (
            _EXAMPLE_BYTES + _AXIS_BYTES * load.n_axes
        )
        n_examples = max(1, min(cloud.n_rows, settings.sample or _USUAL_EXAMPLES, fitting))
        method = usual_method(load.method, cloud.n_rows, load.n_axes)
        return Workload(cloud, cloud, n_examples, method, attributes=self._attributes_of(cloud))

    def _attributes_of(self, cloud: readers.Inputs) -> tuple[str, ...]:
        usable = [name for name in number_columns(cloud) if name != self.labels]
        if self.attributes is None:
            return tuple(name for name in usable if name.lower() in _USUAL_ATTRIBUTES)
        for name in (named := () if self.attributes == ("none",) else self.attributes):
            if name not in usable:
                raise InputError(
                    f"{name!r} is no column of numbers beside the labels. "
                    f"Give --attributes some of: {', '.join([*usable, 'none'])}."
                )
        return named


def _memory(settings: Settings) -> int:
    return min(settings.memory or max(memory_limit() // 2, 2 * PROCESS_BYTES), memory_limit())


def _names(given: Names) -> tuple[str, ...] | None:
    if given is None:
        return None
    items = given.split(",") if isinstance(given, str) else np.ravel(given).tolist()
    return tuple(dict.fromkeys(str(item).strip() for item in items))


def _with_labels(points: Any, labels: np.ndarray) -> xr.Dataset:
    if not isinstance(points, xr.Dataset):
        if np.ndim(points) != 2:
            raise InputError(
                "An array of labels goes with an array of shape (points, axes). For files, give "
                "the name of their column of labels."
            )
        points = xr.Dataset({"position": (("point", "axis"), np.asarray(points))})
    if labels.shape != (n_points := points.sizes.get("point"),):
        raise InputError(f"There are {n_points} points, and labels has the shape {labels.shape}.")
    return points.assign(label=("point", labels))


def _check_output(settings: Settings) -> None:
    output = str(settings.output)
    files = readers.expand(settings.input) if isinstance(settings.input, list) else []
    if any(locations.contains(file, output) for file in files):
        raise InputError(f"{locations.redact(output)} is an input. Choose another output.")
    fs, path = locations.filesystem(output)
    if fs.isdir(path) or (fs.exists(path) and not settings.overwrite):
        remedy = "" if fs.isdir(path) else ", or pass --overwrite"
        raise InputError(f"{locations.redact(output)} exists. Choose another output{remedy}.")
