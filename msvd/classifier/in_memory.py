"""Applying a model to a cloud that lies in memory."""

import os

import numpy as np
import xarray as xr

from msvd.classifier.model import Model
from msvd.cloud import Arrays, Floats
from msvd.errors import InputError
from msvd.kernels.parallel import one_blas_thread


def as_model(given: Model | str | os.PathLike[str]) -> Model:
    if not isinstance(given, Model | str | os.PathLike):
        raise InputError("model must be what msvd.train returns, or the path of its file.")
    return given if isinstance(given, Model) else Model.load(given)


def check_input(model: Model, n_axes: int, cloud: xr.Dataset, centres: xr.Dataset) -> None:
    for label, ds in (("the input", cloud), ("at", centres)):
        model.features.check_input(label, n_axes, _columns(ds))


def classify(
    model: Model,
    spectra: Arrays,
    cloud: tuple[Floats, xr.Dataset],
    centres: tuple[Floats, xr.Dataset],
) -> Arrays:
    """The predictions at the centres. Both they and the cloud are positions and their dataset."""
    extremes_in = model.extremes_of(cloud[0], _columns(cloud[1]))
    with one_blas_thread():  # the matrices are so small that threads only wait for each other
        return model.predict(centres[0], _columns(centres[1]), spectra, extremes_in)


def _columns(ds: xr.Dataset) -> dict[str, np.ndarray]:
    return {
        column.attrs.get("input_column", str(name)): column.values
        for name, column in ds.data_vars.items()
        if column.dims == ("point",) and column.dtype.kind in "biuf"
    }
