"""Cloud-Optimized GeoTIFF: a band for each field, on a north-up grid in the system computed in."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from msvd.errors import InputError
from msvd.queries.raster import MAX_CELLS
from msvd_pipeline.export.contents import Contents
from msvd_pipeline.readers.crs import horizontal_part, parse_crs

STATISTICS = ("mean", "min", "max", "sum", "count", "top")
#: Fields whose values are names, of which a mean says nothing.
_LABELS = ("predicted_class", "classification", "segment", "dimension", "source")
_POINTS_IN_A_CELL = 4


class RasterOptions(NamedTuple):
    cell: float | None = None
    statistic: str | None = None
    fill_gaps: float | None = None


class _Grid(NamedTuple):
    """Columns count from the west and rows from the north. Edges are multiples of `cell`."""

    cell: float
    west: int
    north: int
    shape: tuple[int, int]

    def cells(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        row, column = self.north - _number(y, self.cell), _number(x, self.cell) - self.west
        return (row * self.shape[1] + column).astype(np.int64)


def _number(coordinates: np.ndarray, cell: float) -> np.ndarray:
    """A point on an edge, up to rounding, belongs to the cell above it."""
    return np.floor(coordinates / cell * (1 + np.copysign(1e-15, coordinates)))


class _Band:
    def __init__(self, name: str, statistic: str | None, n_cells: int) -> None:
        self.name, self.is_label = name, name.lower() in _LABELS
        self.statistic = statistic or ("top" if self.is_label else "mean")
        start = {"min": np.inf, "max": -np.inf, "top": -np.inf}.get(self.statistic, 0.0)
        self._values, self._counts = np.full(n_cells, start), np.zeros(n_cells, np.uint32)
        self._tops = np.full(n_cells if self.statistic == "top" else 0, -np.inf)

    def add(self, cells: np.ndarray, values: np.ndarray, heights: np.ndarray) -> None:
        values = values.astype(np.float64)
        known = values >= 0 if self.is_label else ~np.isnan(values)
        cells, values, heights = cells[known], values[known], heights[known]
        np.add.at(self._counts, cells, np.uint32(1))
        if self.statistic == "top":  # among equally high points the largest value, in any order
            self._values[cells[heights > self._tops[cells]]] = -np.inf
            np.maximum.at(self._tops, cells, heights)
            is_top = heights == self._tops[cells]
            cells, values = cells[is_top], values[is_top]
        combine = {"min": np.minimum, "max": np.maximum, "top": np.maximum}
        combine.get(self.statistic, np.add).at(self._values, cells, values)

    def finish(self) -> np.ndarray:
        if self.statistic == "count":
            return self._counts.astype(np.float64)
        self._values[self._counts == 0] = np.nan
        if self.statistic == "mean":
            self._values /= self._counts
        return self._values


def check_raster(options: RasterOptions) -> None:
    try:
        import rasterio  # noqa: F401
    except ImportError:
        raise InputError("Writing GeoTIFF needs rasterio: pip install 'msvd[geotiff]'") from None
    if options.statistic not in (None, *STATISTICS):
        raise InputError(
            f"There is no statistic {options.statistic!r}. Use {', '.join(STATISTICS)}."
        )
    for name, length in (("cell", options.cell), ("fill_gaps", options.fill_gaps)):
        if length is not None and not (type(length) is not bool and 0 < length < math.inf):
            raise InputError(
                f"{name} must be a positive length in the cloud's unit, not {length!r}."
            )


def plan_grid(
    contents: Contents, bands: list[str], cell: float | None, split: bool = False
) -> _Grid:
    """By default a cell holds a few points. A grid that is `split` into files has no limit."""
    fields = [contents.fields[name] for name in bands]
    if not fields or any(each.ndim > 1 or each.dtype.kind not in "biuf" for each in fields):
        raise InputError("A raster's bands hold numbers. Name some with --features, such as z.")
    crs = parse_crs(contents.crs) if contents.crs else None
    if len(contents.axes) not in (2, 3) or (crs and crs.is_geocentric):
        raise InputError("A raster needs a cloud on a map, of two or three axes. Export a table.")
    low, high = np.full(2, np.inf), np.full(2, -np.inf)
    for block in contents.skim([]):
        position = np.array([block[axis] for axis in contents.axes])
        plan = position[:2, np.isfinite(position).all(axis=0)]
        low = np.minimum(low, plan.min(axis=1, initial=np.inf))
        high = np.maximum(high, plan.max(axis=1, initial=-np.inf))
    if not (low <= high).all():
        raise InputError("There is nothing to put on a raster: no point has a position.")
    area = np.prod(high - low) or 1
    cell = cell or float(f"{math.sqrt(_POINTS_IN_A_CELL * area / contents.n_rows):.1g}")
    (west, south), (east, north) = _number(low, cell), _number(high, cell)
    height, width = north - south + 1, east - west + 1
    if not (split or width * height * len(bands) <= MAX_CELLS):
        raise InputError(
            f"A raster of {width:,.0f} × {height:,.0f} cells in {len(bands)} band(s) is past the "
            f"limit of {MAX_CELLS:,} values. Use a larger --cell, fewer --scales, or {{stem}}."
        )
    return _Grid(cell, int(west), int(north), (int(height), int(width)))


def write_geotiff(contents: Contents, path: str, names: list[str], options: RasterOptions) -> None:
    import rasterio

    grid = plan_grid(contents, names, options.cell)
    bands = [_Band(name, options.statistic, math.prod(grid.shape)) for name in names]
    for block in contents.read():
        position = np.array([block[axis] for axis in contents.axes])
        finite = np.isfinite(position).all(axis=0)
        x, y, *z = position[:, finite]
        cells = grid.cells(x, y)
        for band in bands:
            band.add(cells, block[band.name][finite], z[0] if z else np.zeros(len(x)))
    layers = [band.finish().reshape(grid.shape) for band in bands]
    # Floats of 32 bits round whole numbers from here on, such as labels and times.
    is_large = any((np.abs(layer) >= 2**24).any() for layer in layers)
    cell, has_labels = grid.cell, any(band.is_label for band in bands)
    with rasterio.open(
        path,
        "w",
        driver="COG",
        height=grid.shape[0],
        width=grid.shape[1],
        count=len(bands),
        dtype="float64" if is_large else "float32",
        nodata=np.nan,
        crs=contents.crs and horizontal_part(parse_crs(contents.crs)).to_wkt(),
        transform=rasterio.Affine(cell, 0, grid.west * cell, 0, -cell, (grid.north + 1) * cell),
        compress="deflate",
        predictor="yes",
        bigtiff="if_safer",
        resampling="nearest" if has_labels else "average",
    ) as file:
        for number, (band, layer) in enumerate(zip(bands, layers, strict=True), 1):
            if options.fill_gaps:
                layer = _filled(layer, options.fill_gaps / cell, band.is_label)
            file.write(layer, number)
            file.set_band_description(number, band.name)
            file.update_tags(number, statistic=band.statistic)


def _filled(layer: np.ndarray, reach: float, is_label: bool) -> np.ndarray:
    """Empty cells within `reach` cells of a value get one: interpolated, or the nearest label."""
    from rasterio.fill import fillnodata
    from scipy.ndimage import distance_transform_edt

    empty = np.isnan(layer)
    if empty.all() or not empty.any():
        return layer
    distance, nearest = distance_transform_edt(empty, return_indices=True)
    filled = layer[tuple(nearest)]
    if not is_label:
        # GDAL interpolates in 32 bits, and looks further than `reach` to find values on all sides.
        middle = np.nanmean(layer)
        smooth = fillnodata((layer - middle).astype(np.float32), ~empty, 2 * reach + 1) + middle
        filled = np.where(empty & ~np.isnan(smooth), smooth, filled)
    return np.where(distance <= reach, filled, np.nan)
