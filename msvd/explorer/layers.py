"""What the points can be coloured by, as small arrays that a browser unpacks."""

import base64
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from msvd.features import features
from msvd.variables import computed

Layer = dict[str, Any]

#: Colours of a value at each scale. More could not be told apart, and would double the page.
_LEVELS = 63
_LABELS = {"predicted_class", "segment", "dimension", "source", "noise_limited", "classification"}
_MOST_NUMBERS_AS_LABELS = 20
_FIRST = ["predicted_class", "segment", "dimension", "height_above_ground", "planarity"]


def packed(values: np.ndarray, dtype: str) -> dict[str, str]:
    """An array for the page's script. `dtype` names both a NumPy type and a typed array."""
    data = np.ascontiguousarray(values, np.dtype(dtype.lower()).newbyteorder("<"))
    return {"type": dtype, "data": base64.b64encode(zlib.compress(data.tobytes(), 1)).decode()}


def layers(sample: xr.Dataset) -> list[Layer]:
    """A layer for each variable and feature that varies, the most telling one first."""
    found = [
        {"name": name, "group": group, "units": values.attrs.get("units", "1")} | layer
        for group, name, values in _candidates(sample)
        if (layer := _by_scale(values) if "scale" in values.dims else _by_point(name, values))
    ]
    return sorted(found, key=lambda layer: [*_FIRST, layer["name"]].index(layer["name"]))


def _candidates(sample: xr.Dataset) -> Iterator[tuple[str, str, xr.Variable]]:
    own = computed(sample)
    for name, values in sample.variables.items():
        if values.dims in (("point",), ("point", "scale")) and name not in ("point", "row"):
            is_ours = name in own or name == "height_above_ground"
            yield "Results" if is_ours else "Columns", str(name), values
    for name, feature in features(sample).data_vars.items():
        yield "Features", str(name), feature.variable


def _by_point(name: str, variable: xr.Variable) -> Layer | None:
    values = variable.values
    if values.dtype.kind in "biuf":
        values = np.where(np.isfinite(values), values, np.nan)
        distinct = np.unique(values[values == values])
        are_few = len(distinct) <= _MOST_NUMBERS_AS_LABELS and not (distinct % 1).any()
        if not (are_few or name in _LABELS):
            offset = float(distinct[len(distinct) // 2]) if values.dtype == np.float64 else 0
            numbers = packed(values - offset, "Float32")
            return {"values": numbers, "offset": offset, "range": _usual_range(values)}
        if name == "segment":
            values[values < 0] = np.nan
    else:
        values = np.array([str(value) or None for value in values.tolist()], object)
    codes, labels = pd.factorize(values, sort=True)
    if len(labels) < 2 and name not in _FIRST:
        return None
    texts = [label if isinstance(label, str) else f"{label:.15g}" for label in labels]
    is_las = name.endswith(("classification", "predicted_class"))
    return {"values": packed(codes, "Int32"), "labels": texts, "isClass": is_las}


def _by_scale(variable: xr.Variable) -> Layer | None:
    if variable.dtype.kind not in "biuf":
        return None
    scales = []
    for values in variable.transpose("scale", "point").values.astype(float):
        low, high = _usual_range(values)
        levels = ((values - low) / (high - low or 1)).clip(0, 1) * (_LEVELS - 1)
        codes = np.where(np.isfinite(values), levels.round(), -1)
        scales.append({"values": packed(codes, "Int8"), "range": [low, high]})
    return {"scales": scales, "levels": _LEVELS}


def _usual_range(values: np.ndarray) -> list[float]:
    """The middle 98%, so that a few extremes do not take all the colours."""
    known = values[np.isfinite(values)]
    if not len(known):
        return [0, 1]
    low, high = np.quantile(known, [0.01, 0.99], method="nearest").astype(float)
    return [low, high] if low < high else [float(known.min()), float(known.max())]
