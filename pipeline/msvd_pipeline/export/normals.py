"""One normal for each point, which is what meshing and viewing programs take."""

from __future__ import annotations

import numpy as np
import xarray as xr

from msvd.variables import computed

# Noise would average out as 1 / count, but bending does not. This power suits scanned shapes.
_COUNT_POWER = 0.25
_ROUNDING = 1e-9


def sources(result: xr.Dataset) -> list[str]:
    """The variables that `one_normal` needs. Empty if the result gives no normals."""
    if "best_normal" in computed(result):
        return ["best_normal"]
    vectors = [name for name in ("normal", "eigenvectors") if name in result][:1]
    is_complete = result.sizes["axis"] == 3 and (
        vectors == ["normal"] or result.sizes["component"] == 3
    )
    spectra = [name for name in ("eigenvalues", "n_neighbors") if name in result]
    return [*vectors, *spectra] if vectors and is_complete else []


def one_normal(block: xr.Dataset) -> np.ndarray:
    """Shape (point, 3): `best_normal`, or else the scales' normals, weighted by their accuracy."""
    if "best_normal" in computed(block):
        return block["best_normal"].transpose("point", "axis").to_numpy().astype(np.float64)
    stored = block["normal"] if "normal" in block else block["eigenvectors"].isel(component=2)
    normal = stored.transpose("point", "scale", "axis").to_numpy().astype(np.float64)
    weight = np.where(np.isfinite(normal).all(axis=2), _weights(block), 0)
    normal = np.nan_to_num(normal)
    # A normal's sign is arbitrary where it is nearly level, so all follow the most accurate.
    leading = normal[np.arange(len(normal)), weight.argmax(axis=1)]
    weight *= np.sign(np.einsum("psa,pa->ps", normal, leading))
    total = np.einsum("ps,psa->pa", weight, normal)
    with np.errstate(invalid="ignore"):
        return total / np.linalg.norm(total, axis=1, keepdims=True)


def _weights(block: xr.Dataset) -> np.ndarray:
    """Shape (point, scale): more for a ball whose normal has a smaller expected error."""
    values = block["eigenvalues"].transpose("point", "scale", "component").to_numpy()
    if values.shape[2] < 3 or "n_neighbors" not in block:
        return np.ones(values.shape[:2])
    count = block["n_neighbors"].transpose("point", "scale").to_numpy().astype(np.float64)
    _, width, thickness = values.astype(np.float64).transpose(2, 0, 1)
    with np.errstate(all="ignore"):
        error = (thickness / width * count / (count - 3) + _ROUNDING) / count**_COUNT_POWER
        error[count <= 3] = np.nan  # three points always fit a plane
        weight = (np.fmin.reduce(error, axis=1, keepdims=True, initial=np.inf) / error) ** 2
    return np.fmax(weight, 1e-30)
