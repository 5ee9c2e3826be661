"""Multiscale SVD of point clouds."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

from msvd import accessor  # noqa: F401  (registers `ds.msvd`)
from msvd.api import spectra
from msvd.classifier import Model
from msvd.errors import InputError, MsvdWarning

__all__ = [
    "InputError",
    "Model",
    "MsvdWarning",
    "MultiscaleSVD",
    "open_result",
    "read",
    "run",
    "spectra",
    "synthetic",
    "train",
]
__version__ = version("msvd")

# These need Dask, the readers or scikit-learn, so they load on first use.
_HOMES = {
    "MultiscaleSVD": "msvd.estimator",
    "open_result": "msvd_pipeline.store",
    "read": "msvd_pipeline.readers",
    "run": "msvd_pipeline.api",
    "train": "msvd_pipeline.training",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name == "synthetic":
        return import_module("msvd.synthetic")
    raise AttributeError(f"module 'msvd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
