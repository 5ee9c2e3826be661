"""Multiscale SVD of point clouds."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

from wrapt import when_imported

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

# These load on first use, since the command and the workers need few of their libraries.
_HOMES = {
    "Model": "msvd.classifier",
    "MultiscaleSVD": "msvd.estimator",
    "open_result": "msvd_pipeline.store",
    "read": "msvd_pipeline.readers",
    "run": "msvd_pipeline.api",
    "spectra": "msvd.api",
    "train": "msvd_pipeline.training",
}


@when_imported("xarray")
def _register_accessor(xarray: Any) -> None:
    @xarray.register_dataset_accessor("msvd")
    def accessor(ds: Any) -> Any:
        return import_module("msvd.accessor").MsvdAccessor(ds)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name == "synthetic":
        return import_module("msvd.synthetic")
    raise AttributeError(f"module 'msvd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
