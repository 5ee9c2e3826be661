"""The arrays that a method asks the kernels to fill, and the checks on what comes back."""

from __future__ import annotations

import numpy as np

from msvd.cloud import Arrays, Floats
from msvd.errors import InputError
from msvd.kernels.spectra import Results
from msvd.method import RADIUS_RANGE, Method
from msvd.variables import VARIABLES

# Between these radii, float32 holds every eigenvalue to well within 1e-9·r².
_FLOAT32_RADII = (1e-17, 1e19)
_ROUNDING = 1e-15
# Each variable that holds normals, and the one whose sign follows it.
_SIGNED_BY = {"normal": "plane_distance", "best_normal": "mean_curvature", "eigenvectors": ""}


def smallest_radius(dtype: str) -> float:
    """The least radius whose eigenvalues this dtype can hold."""
    return _FLOAT32_RADII[0] if dtype == "float32" else RADIUS_RANGE[0]


def _wanted(method: Method) -> list[str]:
    optional = {
        "radius": method.neighbors,
        "weight": method.kernel != "uniform",
        "total_variance": method.n_components,
        "eigenvectors": method.vectors,
        "normal": method.normals,
        "plane_distance": method.normals,
        "leave_one_out_distance": method.normals,
    }
    return [name for name in Results._fields if optional.get(name, True)]


def allocate_results(n_centres: int, n_axes: int, method: Method) -> Results:
    """Return empty arrays for these many centres. Unwanted ones have no rows."""
    sizes = {
        "scale": len(method.scales),
        "component": method.n_components or n_axes,
        "axis": n_axes,
    }
    wanted, arrays = _wanted(method), []
    for name in Results._fields:
        variable = VARIABLES[name]
        shape = [n_centres * (name in wanted), *(sizes[dim] for dim in variable.dims[1:])]
        arrays.append(np.empty(shape, variable.dtype or method.dtype))
    return Results(*arrays)


def finish_results(out: Results, centres: Floats | None, method: Method) -> Arrays:
    """Return the wanted arrays by name, with normals turned to the viewpoint."""
    n_centres = len(out.n_neighbors)
    arrays: Arrays = {
        name: getattr(out, name) for name in _wanted(method) if len(getattr(out, name)) == n_centres
    }
    _check_range(out, centres, method)
    if method.viewpoint and centres is not None:
        turn_towards(arrays, np.subtract(method.viewpoint, centres))
    return arrays


def turn_towards(arrays: Arrays, directions: Floats) -> None:
    """Flip, in place, each normal that points away from its row of `directions` (n, 3).

    What is measured along a normal flips with it. A direction of NaN changes nothing.
    """
    for name, signed in _SIGNED_BY.items():
        if name not in arrays:
            continue
        normals = arrays[name][:, :, 2:] if name == "eigenvectors" else arrays[name]
        away = np.einsum("p...a,pa->p...", normals, directions) < 0
        np.negative(normals, out=normals, where=away[..., None])
        if signed in arrays:
            np.negative(arrays[signed], out=arrays[signed], where=away)


def _check_range(out: Results, centres: Floats | None, method: Method) -> None:
    """Refuse to pass off an overflow or an underflow as a result."""
    if not len(out.n_neighbors):
        return
    radii = np.array([method.radii]) if method.radii else out.radius
    widest = np.fmax.reduce(radii[:, -1], initial=0)
    if widest == np.inf:
        raise InputError(
            "Some points are over 1e154 from their neighbours, which float64 cannot square. "
            "If such coordinates mark missing data, set them to NaN."
        )
    if method.dtype != "float32" or not len(radii):
        return
    tiny = (radii > 0) & (radii < _FLOAT32_RADII[0])
    if tiny.any() and method.neighbors and centres is not None:
        # Copies that differ by a rounding, as at the poles of a globe, are no tiny unit.
        tiny &= radii > _ROUNDING * np.abs(centres).max(where=np.isfinite(centres), initial=0)
    overflow = widest > _FLOAT32_RADII[1] and np.isinf(out.eigenvalues).any()
    underflow = tiny.any() and (tiny & (out.n_neighbors > 1)).any()
    if overflow or underflow:
        raise InputError(
            f"Some eigenvalues are too {'large' if overflow else 'small'} for float32. Set dtype "
            "to float64, or use another unit. Set coordinates that mark missing data to NaN."
        )
