"""Names for the fields of a file: free of clashes, and one for each value of an array."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from msvd_pipeline.readers.table import Fields


def free_name(name: str, taken: set[str]) -> str:
    """An input's name, prefixed until it is not among `taken`, to which it is then added."""
    while name in taken:
        name = f"input_{name}"
    taken.add(name)
    return name


def flatten(fields: Mapping[str, np.ndarray]) -> Fields:
    """The fields with one value a row each: `colors` becomes `colors_0`, `colors_1`, ..."""
    flat, taken = {}, set(fields)
    for name, values in fields.items():
        if values.ndim == 1:
            flat[name] = values
            continue
        for index in np.ndindex(values.shape[1:]):
            flat[free_name("_".join([name, *map(str, index)]), taken)] = values[:, *index]
    return flat
