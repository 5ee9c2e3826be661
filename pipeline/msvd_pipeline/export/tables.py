"""Parquet and CSV, through Arrow."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from msvd_pipeline.export.contents import Contents
from msvd_pipeline.export.naming import flatten
from msvd_pipeline.readers.table import Fields

# A spreadsheet runs a cell that starts like this as a formula, quoted or not.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def write_parquet(contents: Contents, path: str) -> None:
    schema = _table(contents.fields).schema
    if contents.crs:
        schema = schema.with_metadata({"crs": contents.crs})
    repetitive = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(path, schema, use_dictionary=repetitive) as writer:
        for block in contents.blocks():
            writer.write_table(_table(block))


def write_csv(contents: Contents, path: str) -> None:
    with csv.CSVWriter(path, _inert(_table(contents.fields)).schema) as writer:
        for block in contents.blocks():
            writer.write_table(_inert(_table(block)))


def _table(fields: Fields) -> pa.Table:
    return pa.table({name: _array(values) for name, values in flatten(fields).items()})


def _array(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in "OSTU":
        return pa.array(values.astype(object), pa.string(), from_pandas=True)
    return pa.array(values)


def _inert(table: pa.Table) -> pa.Table:
    """The table with an apostrophe before each text that a spreadsheet would evaluate."""
    columns = [
        pc.replace_substring_regex(column, _FORMULA, r"'\1")
        if column.type == pa.string()
        else column
        for column in table.columns
    ]
    return pa.table(columns, [re.sub(_FORMULA, r"'\1", name) for name in table.column_names])
