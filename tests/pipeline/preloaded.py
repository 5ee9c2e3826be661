"""Importing this loads the libraries and kernels of a run, for processes that are then forked."""

import tempfile

import s3fs  # noqa: F401

from tests.pipeline import chaos

with tempfile.TemporaryDirectory() as folder:
    chaos._run(f"{folder}/out.zarr", chaos.OLD, False)
