"""Which numbers describe a point to a classifier, and how they are computed."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from msvd.classifier.surroundings import REACH, describe_surroundings, surrounding_features
from msvd.cloud import Arrays, Cloud, Floats
from msvd.errors import InputError
from msvd.heights.cells import extremes
from msvd.heights.relief import ExtremesIn, map_relief
from msvd.kernels.parallel import spans
from msvd.method import Method
from msvd.scales import LADDER_PROBES, choose_radii
from msvd.units import metres_in

#: The settings of a method that change its features. A model fixes them.
DECIDING = ("radii", "neighbors", "kernel", "center", "n_components", "metric")
_USUAL_COUNTS = (8, 16, 32, 64)
_MOST_COMPONENTS = 8
_CELLS_PER_LARGEST_RADIUS = 3
# Thicknesses and offsets, in radii, enter as arsinh(value / this), to tell small ones apart.
_THIN, _NEAR = 0.02, 0.05
_BATCH_VALUES = 1 << 18


@dataclass(frozen=True)
class FeatureSet:
    """The features of a model. All are free of units, as lengths are divided by `length`.

    In 3-D, `length` is also the side of the cells on which heights are found.
    """

    n_axes: int
    units: str | None
    length: float
    #: Keywords of `Method`.
    settings: Mapping[str, Any]
    #: Columns of the input, such as intensity.
    attributes: tuple[str, ...] = ()
    #: Whether the coordinates themselves are features. They come last.
    coordinates: bool = False

    @property
    def has_heights(self) -> bool:
        return self.n_axes == 3

    @property
    def height_reach(self) -> float:
        """No point that is farther off along x or y than this changes a point's heights."""
        return (REACH + 1) * self.length * self.has_heights

    def in_units(self, units: str | None) -> FeatureSet:
        """The same features of a cloud in another unit. A unit that is not stated is this one."""
        if not units or not self.units or units == self.units:
            return self
        ours, theirs = metres_in(self.units), metres_in(units)
        if ours is None or theirs is None:
            raise InputError(
                f"The model was trained on coordinates in {self.units!r}, and the input's are in "
                f"{units!r}, which cannot be converted. Train a model on input in that unit."
            )
        settings = dict(self.settings)
        if radii := settings.get("radii"):
            settings["radii"] = tuple(radius * ours / theirs for radius in radii)
        return replace(self, units=units, length=self.length * ours / theirs, settings=settings)

    def method(self, asked: Method) -> Method:
        """The method that gives these features, and all else that is asked for."""
        own, usual = Method(**self.settings), Method()
        for name, value in deciding_settings(asked).items():
            if value not in (getattr(usual, name), getattr(own, name)):
                raise InputError(
                    f"A model computes with the scales and settings that it was trained with, and "
                    f"{name} differs from them. Leave {name} out, or train a model with it."
                )
        return replace(asked, **deciding_settings(own), normals=asked.normals or self.has_heights)

    def check_input(self, label: str, n_axes: int, columns: Container[str]) -> None:
        """Refuse points that cannot give these features. `columns` are those that hold numbers."""
        if n_axes != self.n_axes:
            raise InputError(
                f"The model was trained on {self.n_axes} axes, and {label} has {n_axes}. "
                "Choose the same coordinates, or train a model on such input."
            )
        if missing := [name for name in self.attributes if name not in columns]:
            kept = ",".join(name for name in self.attributes if name in columns) or "none"
            raise InputError(
                f"The model needs the column {', '.join(map(repr, missing))}, which {label} lacks. "
                f"Train a model that does without: --attributes {kept}"
            )

    def extremes(self, position: Floats, columns: Mapping[str, np.ndarray]) -> Floats:
        """All that heights need of a part of a cloud."""
        cells = np.divide(position, self.length, dtype=float)
        return extremes(np.column_stack([cells, *self._attributes(columns)]))

    def batches(
        self,
        position: Floats,
        columns: Mapping[str, np.ndarray],
        spectra: Arrays,
        extremes_in: ExtremesIn,
    ) -> Iterator[np.ndarray]:
        """The features (feature, point) of consecutive centres. Those that are unknown are NaN."""
        if self.has_heights:
            relief = map_relief(position / self.length, extremes_in, REACH, describe_surroundings)
        width = 64 + self.n_axes * self.coordinates
        for rows in (slice(*span) for span in spans(len(position), 1 + _BATCH_VALUES // width)):
            points = position[rows] / self.length
            parts = self._of_balls(spectra, rows)
            if self.has_heights:
                parts += surrounding_features(relief.at(points), points)
            parts += [values[None] for values in self._attributes(columns, rows)]
            yield np.concatenate([*parts, *[points.T] * self.coordinates], dtype=np.float32)

    def _attributes(
        self, columns: Mapping[str, np.ndarray], rows: slice = slice(None)
    ) -> list[np.ndarray]:
        return [np.arcsinh(columns[name][rows].astype(np.float32)) for name in self.attributes]

    def _of_balls(self, spectra: Arrays, rows: slice) -> list[np.ndarray]:
        def by_scale(name: str) -> np.ndarray:
            return np.ascontiguousarray(spectra[name][rows].T)

        with np.errstate(divide="ignore", invalid="ignore"):
            if radii := self.settings.get("radii"):
                radius = np.array(radii, spectra["eigenvalues"].dtype)[:, None]
                size = np.log(by_scale("n_neighbors"), dtype=np.float32)
            else:
                radius = by_scale("radius")
                size = np.log(radius / self.length)
            spread = np.sqrt(by_scale("eigenvalues").clip(0)) / radius
            parts = [size, *spread[:-1], np.arcsinh(spread[-1] / _THIN)]
            if self.settings.get("n_components"):
                parts.append(np.sqrt(by_scale("total_variance")) / radius)
            if self.has_heights:
                # Measured along the normal that points up, however the run turns its normals.
                normal, offset = by_scale("normal"), by_scale("plane_distance")
                leading = np.where(normal[2] != 0, normal[2], normal[1])
                offset = offset * np.sign(np.where(leading != 0, leading, normal[0]))
                parts.append(np.sqrt(1 - np.abs(normal[2]).clip(0, 1)))
                parts.append(np.arcsinh(offset / radius / _NEAR))
        return parts


def deciding_settings(method: Method) -> dict[str, Any]:
    return {name: value for name, value in asdict(method).items() if name in DECIDING}


def usual_method(asked: Method, n_points: int, n_axes: int) -> Method:
    """The method to train with, but for its radii. Above 3 axes, counts suit better than radii."""
    if n_axes > 3 and not asked.scales:
        asked = replace(asked, neighbors=tuple(min(k, n_points) for k in _USUAL_COUNTS))
    if n_axes > _MOST_COMPONENTS and not asked.n_components:
        asked = replace(asked, n_components=_MOST_COMPONENTS)
    return replace(asked, normals=n_axes == 3)


def choose_features(
    cloud: Cloud, probes: Floats, method: Method, units: str | None, attributes: Sequence[str]
) -> FeatureSet:
    """Features that suit a cloud, with the scales of `usual_method` if it has any."""
    if not method.scales:
        ladder = choose_radii(cloud, probes)
        # Adjacent steps say much the same.
        method = replace(method, radii=(ladder[0], *ladder[3::2]))
    if method.neighbors:
        distances = cloud.distances(probes[:LADDER_PROBES], method.neighbors[-1])
        largest = float(np.median(distances[:, -1])) or 1.0
    else:
        largest = method.scales[-1]
    length = 2.0 ** round(math.log2(largest / _CELLS_PER_LARGEST_RADIUS))
    if cloud.n_axes == 3 and (metres := metres_in(units)):
        length = 1 / metres
    settings = deciding_settings(method)
    return FeatureSet(cloud.n_axes, units, length, settings, tuple(attributes), cloud.n_axes != 3)
