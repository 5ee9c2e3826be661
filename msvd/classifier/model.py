"""A trained classifier, and its file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from msvd.classifier.feature_set import FeatureSet
from msvd.classifier.network import Ensemble, Layer, Scaling
from msvd.cloud import Arrays, Floats
from msvd.errors import InputError
from msvd.heights.relief import ExtremesIn, held_in_memory
from msvd.method import Method

if TYPE_CHECKING:
    import pandas as pd

#: Raised whenever the features change, as a model of the old ones would be silently wrong.
MODEL_FORMAT = 1
_MARK = "msvd_model"
#: No model file is larger.
MOST_MODEL_BYTES = 200_000_000

Label = int | str


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A classifier of points, as `msvd.train` returns it and the setting `model` takes it.

    Attributes
    ----------
    classes
        The labels that it predicts: whole numbers, or text.
    features
        Its scales and other `settings`, its `units`, and the `attributes` that it reads.
    scores
        A table of each class's points, precision, recall and IoU on blocks that were held out.
    """

    features: FeatureSet
    classes: tuple[Label, ...]
    ensemble: Ensemble
    scores: pd.DataFrame

    def __repr__(self) -> str:
        return f"<msvd.Model of the classes {list(self.classes)}>"

    @property
    def digest(self) -> str:
        """Changes with anything that the model holds."""
        return hashlib.sha256(self.to_json().encode()).hexdigest()[:16]

    def in_units(self, units: str | None) -> Model:
        """The model for a cloud in another unit of length."""
        return replace(self, features=self.features.in_units(units))

    def predict(
        self,
        position: Floats,
        columns: Mapping[str, np.ndarray],
        spectra: Arrays,
        extremes_in: ExtremesIn,
    ) -> Arrays:
        """`predicted_class` and `predicted_probability`. They are unknown without any neighbour."""
        batches = self.features.batches(position, columns, spectra, extremes_in)
        found = [(p.argmax(0), p.max(0)) for p in map(self.ensemble.probabilities, batches)]
        best, probability = map(np.concatenate, zip(*found, strict=True))
        alone = spectra["n_neighbors"][:, -1] == 0
        best[alone], probability[alone] = -1, np.nan
        if isinstance(self.classes[0], str):
            labels: np.ndarray = np.array([*self.classes, ""], np.dtypes.StringDType())
        else:
            labels = np.array([*self.classes, np.nan])
        return {
            "predicted_class": labels[best],
            "predicted_probability": probability.astype(spectra["eigenvalues"].dtype),
        }

    def extremes_of(self, position: Floats, columns: Mapping[str, np.ndarray]) -> ExtremesIn:
        """What `predict` needs of a cloud that lies in memory."""
        if not self.features.has_heights:
            return held_in_memory(np.empty((0, 3)))
        return held_in_memory(self.features.extremes(position, columns))

    def to_json(self) -> str:
        """The text of a model file."""
        content = {
            _MARK: MODEL_FORMAT,
            "classes": self.classes,
            "features": asdict(self.features),
            "scores": json.loads(self.scores.to_json(orient="split")),
            "scaling": self.ensemble.scaling,
            "networks": self.ensemble.networks,
        }
        dumps = partial(json.dumps, default=np.ndarray.tolist)
        return "{\n" + ",\n".join(f'"{key}": {dumps(v)}' for key, v in content.items()) + "\n}\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file."""
        Path(path).write_text(self.to_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Model:
        """Read a model file. It is JSON, so reading it runs no code."""
        try:
            with Path(path).expanduser().open("rb") as file:
                return cls.from_json(file.read(MOST_MODEL_BYTES), os.fspath(path))
        except OSError as error:
            raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None

    @classmethod
    def from_json(cls, data: bytes, label: str) -> Model:
        """The model in the bytes of a file, which messages call `label`."""
        try:
            content = json.loads(data)
            version = content[_MARK]
            model = _parse(content) if version == MODEL_FORMAT else None
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            raise InputError(
                f"{label} is not a model of msvd, or is damaged. Make one with `msvd train`."
            ) from None
        if model is None:
            raise InputError(f"{label} is a model of another release of msvd. Train it again.")
        return model


def _parse(content: dict[str, Any]) -> Model:
    import pandas as pd

    described = content["features"]
    features = FeatureSet(**described | {"attributes": tuple(described["attributes"])})
    networks = [[Layer(*map(_floats, layer)) for layer in net] for net in content["networks"]]
    ensemble = Ensemble(Scaling(*map(_floats, content["scaling"])), networks)
    scores = pd.DataFrame(**content["scores"]).rename_axis("class")
    model = Model(features, tuple(content["classes"]), ensemble, scores)
    _check_shapes(model)
    return model


def _floats(values: Any) -> np.ndarray:
    return np.asarray_chkfinite(values, np.float32)


def _check_shapes(model: Model) -> None:
    """Describe one point, so that parts that do not fit together fail now and not in a task."""
    features, method = model.features, Method(**model.features.settings)
    if not (
        0 < features.length < np.inf and method.scales and len({*map(type, model.classes)}) == 1
    ):
        raise ValueError
    sizes = (1, len(method.scales))
    spectra = dict.fromkeys(["n_neighbors", "radius", "total_variance"], np.ones(sizes))
    spectra |= {"plane_distance": np.ones(sizes), "normal": np.ones((*sizes, 3))}
    spectra["eigenvalues"] = np.ones((*sizes, method.n_components or features.n_axes))
    point, columns = np.zeros((1, features.n_axes)), dict.fromkeys(features.attributes, np.ones(1))
    [table] = features.batches(point, columns, spectra, model.extremes_of(point, columns))
    if len(model.ensemble.probabilities(table)) != len(model.classes):
        raise ValueError
