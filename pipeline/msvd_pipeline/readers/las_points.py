"""From the point records of LAS to fields. Through laspy, each small file costs 0.2 ms more."""

from __future__ import annotations

from typing import Any, NamedTuple

import laspy
import numpy as np

from msvd_pipeline.readers.table import Fields, distinct


class _Dimension(NamedTuple):
    name: str
    #: The record's field that holds it, and its bits there if it has only some.
    stored: str
    mask: int
    scales: Any
    offsets: Any

    def of(self, records: np.ndarray) -> np.ndarray:
        values = records[self.stored]
        if self.mask:
            return (values & self.mask) >> ((self.mask & -self.mask).bit_length() - 1)
        return values if self.scales is None else values * self.scales + self.offsets


class PointLayout(NamedTuple):
    """How one file stores its points. The first three `dimensions` are the coordinates."""

    record: np.dtype
    dimensions: tuple[_Dimension, ...]

    @classmethod
    def of(cls, point_format: laspy.PointFormat) -> PointLayout:
        """Without the scales and offsets of the coordinates, which `on_grid` adds."""
        bits = laspy.PackedPointRecord.empty(point_format).sub_fields_dict
        names = distinct(["x", "y", "z", *list(point_format.dimension_names)[3:]])
        dimensions = []
        for name, each in zip(names, point_format.dimensions, strict=True):
            stored, mask = each.name, 0
            if each.is_standard and each.name in bits:
                stored, mask = bits[each.name][0], bits[each.name][1].mask
            dimensions.append(_Dimension(name, stored, mask, each.scales, each.offsets))
        return cls(point_format.dtype(), tuple(dimensions))

    def on_grid(self, header: laspy.LasHeader) -> PointLayout:
        grid = zip(self.dimensions, header.scales, header.offsets, strict=False)
        axes = (_Dimension(each.name, each.stored, 0, *numbers) for each, *numbers in grid)
        return PointLayout(self.record, (*axes, *self.dimensions[3:]))

    def fields(self, data: np.ndarray) -> Fields:
        """Scaled coordinates and every other dimension, with bit fields unpacked."""
        records = data.view(self.record)
        return {each.name: each.of(records) for each in self.dimensions}
