"""Reading the model that a run applies."""

from __future__ import annotations

from msvd.classifier.model import MOST_MODEL_BYTES, Model
from msvd.interface import Method
from msvd_pipeline.config import Settings
from msvd_pipeline.readers import Inputs
from msvd_pipeline.readers.access import open_file
from msvd_pipeline.storage.locations import redact
from msvd_pipeline.storage.retries import retrying


def read_model(source: str | Model) -> Model:
    """The model at a path or URL, or the one that is given."""
    if not isinstance(source, str):
        return source

    def read() -> bytes:
        with open_file(source, "model") as file:
            return file.read(MOST_MODEL_BYTES)

    return Model.from_json(retrying(read, source), redact(source))


def method_of(settings: Settings) -> Method:
    """The settings' method, with the scales of their model, in its own unit, if they name one."""
    if settings.model is None:
        return settings.method()
    return read_model(settings.model).features.method(settings.method())


def model_for(source: str | Model, cloud: Inputs, centres: Inputs) -> Model:
    """The model in the cloud's unit, once it is known that the inputs have what it reads."""
    model = read_model(source)
    check_input(model, "the input", cloud)
    check_input(model, "--at", centres)
    return model.in_units(cloud.units)


def check_input(model: Model, label: str, inputs: Inputs) -> None:
    model.features.check_input(label, len(inputs.axes), number_columns(inputs))


def number_columns(inputs: Inputs) -> list[str]:
    """The columns with one number for each point."""
    return [n for n, c in inputs.columns.items() if c.dtype.kind in "biuf" and not c.shape]
