"""Features as labelled data: per scale, at each point's optimal scale, and as a table."""

from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from msvd.errors import InputError
from msvd.features.balls import BallSpectra, Need
from msvd.features.conventions import find_convention
from msvd.features.formulas import Feature, catalogue
from msvd.heights.datasets import height_variables
from msvd.heights.named import HEIGHT_NAMES, find_height, with_windows

Names = str | Iterable[str] | None

AXES = ("x", "y", "z")
_SPECTRA = ("eigenvalues", "n_neighbors", "total_variance", "radius")
_DIRECTIONS = ("normal", "eigenvectors")
_DISTANCES = ("plane_distance", "leave_one_out_distance")


def available(ds: xr.Dataset, convention: str = "default") -> list[str]:
    """The names of the features that `features(ds)` gives."""
    return list(_choose(BallSpectra(ds, find_convention(convention)), None))


def variables_read(names: Iterable[str], convention: str = "default") -> tuple[str, ...]:
    """The variables that these features may read, of those that a result can hold."""
    known = catalogue(find_convention(convention))
    needs = {known[name].need for name in names}
    directions = _DIRECTIONS if needs & {Need.NORMALS, Need.VECTORS} else ()
    return _SPECTRA + directions + (_DISTANCES if Need.PLANES in needs else ())


def features(ds: xr.Dataset, names: Names = None, convention: str = "default") -> xr.Dataset:
    """One variable (point, scale) per feature: those named, or all that the result allows.

    `convention` is "default", or "cloudcompare", "jakteristics" or "pdal" for those tools' values.
    """
    find_convention(convention)
    names = None if names is None else list(spelled_out(names))
    heights = {name: height for name in names or () if (height := find_height(name))}
    variables = height_variables(ds, heights) if heights else {}
    if not (names and heights.keys() == set(names)):
        variables |= _of_balls(ds, names and [n for n in names if n not in heights], convention)
    elif "scale" in ds.dims:
        ds = ds.drop_dims("scale")
    for variable in variables.values():
        variable.attrs |= georeference(ds)
    attrs = ds.attrs | {"convention": convention.lower()}
    return xr.Dataset({n: variables[n] for n in names or variables}, _coordinates(ds), attrs)


def _of_balls(ds: xr.Dataset, names: Names, convention: str) -> dict[str, xr.Variable]:
    balls = BallSpectra(ds, find_convention(convention))
    dims = ds["n_neighbors"].dims
    variables = {}
    for name, feature in _choose(balls, names).items():
        attrs = {"long_name": feature.long_name}
        attrs |= _units(ds["position"].attrs.get("units"), feature.length_power(balls))
        values = feature.formula(balls).transpose(*dims)
        variables[name] = xr.Variable(dims, values.data, attrs)
    return variables


def optimal(
    ds: xr.Dataset, names: Names = None, convention: str = "default", min_neighbors: int = 8
) -> xr.Dataset:
    """Each point's `optimal_scale`, where eigenentropy is least, and the features there.

    A handful of points always looks ordered, so balls with fewer than `min_neighbors` do not
    compete. A point with no other ball gets NaN. Ties go to the smaller scale.
    """
    if "scale" not in ds.dims:
        raise InputError("The optimal scale is chosen among several: do not select one first.")
    ds = ds if ds.indexes["scale"].is_monotonic_increasing else ds.sortby("scale")
    entropy = features(ds, "eigenentropy").variables["eigenentropy"]
    entropy = entropy.where(ds.variables["n_neighbors"] >= min_neighbors)
    best = _along_scale(_least, [entropy], np.int64)
    known = best >= 0

    scale = ds.variables["scale"].to_base_variable().astype(float)
    names = list(_choose(BallSpectra(ds, find_convention(convention)), names))
    read = [name for name in variables_read(names, convention) if name in ds]
    spectra = {"radius": scale} | {name: ds.variables[name] for name in read}
    there = {name: _pick(values, best) for name, values in spectra.items()}
    there["n_neighbors"] = there["n_neighbors"].where(known, 0)
    chosen = _pick(scale, best).where(known)
    chosen.attrs = ds["scale"].attrs | {"long_name": "scale of least eigenentropy"}
    result = features(ds.drop_dims("scale").assign(there), names, convention)
    return result.assign(optimal_scale=chosen)


def table(ds: xr.Dataset, names: Names = None, convention: str = "default") -> xr.DataArray:
    """The features as an array (point, feature), with a column for each feature and scale."""
    found = features(ds, names, convention)
    if "scale" in found.coords and "scale" not in found.dims:
        found = found.assign_coords(scale=[found["scale"].item()])
    if "point" not in found.dims:
        raise InputError("A table needs the point dimension: select with a list, as in [17].")
    labels, blocks = [], []
    for name, column in found.data_vars.items():
        is_height = find_height(str(name)) is not None
        labels += [str(name)] if is_height else column_names(str(name), found["scale"].values)
        blocks.append(column.variable)
    values = _along_scale(_side_by_side, blocks, blocks[0].dtype, feature=len(labels))
    coords = found.drop_dims("scale", errors="ignore").coords
    return xr.DataArray(values.data, coords, ("point", "feature"), "features").assign_coords(
        feature=labels
    )


def column_names(feature: str, scales: np.ndarray) -> list[str]:
    """Names such as planarity_0p5. They have no full stop, which PDAL and SQL would not take.

    LAS allows only short names, so scales get six digits unless it takes all to tell them apart.
    """
    short = [float(f"{scale:.6g}") if scale % 1 else scale for scale in scales]
    shown = short if len(set(short)) == len(scales) else scales.tolist()
    texts = [np.format_float_positional(scale, trim="-") for scale in shown]
    return [f"{feature}_{text.replace('.', 'p')}" for text in texts]


def georeference(ds: xr.Dataset) -> dict[Hashable, str]:
    """The attribute that ties a variable to the result's coordinate system, if it has one."""
    return {"grid_mapping": "spatial_ref"} if "spatial_ref" in ds.variables else {}


def _coordinates(ds: xr.Dataset) -> xr.Coordinates:
    """The result's, with x, y and z for `position`, whose axis would spoil arrays and tables."""
    position = ds.variables["position"]
    rest = ds.coords.to_dataset().drop_dims(["axis", "component", "tangent"], errors="ignore")
    if position.sizes["axis"] > len(AXES):
        return rest.coords
    plain = {name: position.isel(axis=i) for i, name in enumerate(AXES[: position.sizes["axis"]])}
    for name, column in plain.items():
        column.attrs, column.encoding = position.attrs | {"long_name": name}, {}
    return rest.assign_coords(plain).coords


def _choose(balls: BallSpectra, names: Names) -> dict[str, Feature]:
    known = catalogue(balls.convention)
    if names is None:
        usual = {name: feature for name, feature in known.items() if not feature.by_name_only}
        return {name: feature for name, feature in usual.items() if balls.meets(feature.need)}
    chosen = {}
    for name in spelled_out(names):
        if name not in known:
            options = ", ".join([*known, *HEIGHT_NAMES])
            if find_height(name):
                raise InputError(f"{name} has no scale. Ask `features` for it.")
            raise InputError(f"There is no feature {name!r}. Choose from {options}.")
        need = known[name].need
        if not balls.meets(need):
            raise InputError(f"The feature {name} needs {need.value}.")
        chosen[name] = known[name]
    if not chosen:
        raise InputError("Name at least one feature, or leave the names out to get them all.")
    return chosen


def spelled_out(names: str | Iterable[str]) -> Iterator[str]:
    """Names as people type them, in the catalogue's spelling."""
    for given in names.split(",") if isinstance(names, str) else names:
        name = str(given).strip().lower().replace(" ", "_")
        yield from [f"normal_{axis}" for axis in AXES] if name == "normals" else with_windows(name)


def _units(length: str | None, power: int | None) -> dict[str, str]:
    if power == 0:
        return {"units": "1"}
    if power is None or not length:
        return {}
    return {"units": length if power == 1 else f"{length}^{power}"}


def _least(values: np.ndarray) -> np.ndarray:
    """The index of the least value along the last axis, or -1 where all are NaN."""
    unknown = np.isnan(values)
    return np.where(unknown.all(axis=-1), -1, np.where(unknown, np.inf, values).argmin(axis=-1))


def _side_by_side(*blocks: np.ndarray) -> np.ndarray:
    return np.column_stack(blocks)


def _take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    values, index = np.broadcast_arrays(values, np.asarray(index)[..., None])
    return np.take_along_axis(values, index[..., :1], -1)[..., 0]


def _pick(values: xr.Variable, choice: xr.Variable) -> xr.Variable:
    """For each point, the entry along `scale` that `choice` gives."""
    return _along_scale(_take, [values, choice], values.dtype)


def _along_scale(
    function: Callable[..., np.ndarray], inputs: list[xr.Variable], dtype: DTypeLike, **sizes: int
) -> xr.Variable:
    """Apply a function to whole ladders, chunk by chunk. `sizes` names the dimensions it adds."""
    return xr.apply_ufunc(
        function,
        *inputs,
        input_core_dims=[["scale"] if "scale" in values.dims else [] for values in inputs],
        output_core_dims=[list(sizes)],
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"allow_rechunk": True, "output_sizes": sizes},
        keep_attrs=False,
    )
