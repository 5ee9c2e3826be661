"""Opening paths and arrays as a cloud, each with the module that reads its format."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
from functools import partial
from typing import Any

from msvd.errors import InputError
from msvd_pipeline.readers.files import expand, format_of, is_location, suffixes
from msvd_pipeline.readers.inputs import Inputs
from msvd_pipeline.readers.table import ReadOptions, Table
from msvd_pipeline.storage.concurrency import for_each_file
from msvd_pipeline.storage.locations import base_name, is_url
from msvd_pipeline.storage.retries import retrying


def open_inputs(inputs: Any, options: ReadOptions | None = None) -> Inputs:
    """Open paths, URLs, globs, folders or arrays as one cloud, without keeping any points."""
    options = options or ReadOptions()
    return Inputs(open_tables(inputs, options), options)


def open_centres(at: Any, cloud: Inputs, options: ReadOptions) -> Inputs:
    """Open the centres of `--at` in the frame of their cloud. The filter is not applied to them."""
    options = dataclasses.replace(options, where=None, keep_withheld=True)
    plain = dataclasses.replace(options, columns=None, variable=None)
    if options != plain:
        # The centres may be laid out like the cloud, or be bare coordinates.
        with contextlib.suppress(InputError):
            return Inputs(open_tables(at, options), options, cloud)
    return Inputs(open_tables(at, plain), plain, cloud)


def stem_of(location: str) -> str:
    """A file's name without its suffixes of format and compression."""
    name = base_name(location)
    return name[: len(name) - len("".join(suffixes(location)))]


def open_tables(inputs: Any, options: ReadOptions) -> list[Table]:
    """A table for each file, store or array that the inputs stand for."""
    is_list = isinstance(inputs, list | tuple) and all(
        is_location(item) or getattr(item, "ndim", 0) == 2 or hasattr(item, "data_vars")
        for item in inputs
    )
    sources = list(inputs) if is_list else [inputs]
    if not all(map(is_location, sources)):
        from msvd_pipeline.readers.objects import open_object

        return [
            table
            for source in sources
            for table in (
                open_tables(source, options)
                if is_location(source)
                else [open_object(source, options)]
            )
        ]
    files = retrying(lambda: expand(sources), "the input")
    return for_each_file(partial(open_table, options=options), files, is_url(files[0]))


def open_table(location: str, options: ReadOptions) -> Table:
    """Open one of the files and stores that `expand` gives."""
    module = importlib.import_module(f"{__package__}.{format_of(location)}")
    return retrying(lambda: module.open_table(location, options), location)
