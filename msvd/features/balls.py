"""The quantities that feature formulas are written in, for every ball of a result."""

from collections.abc import Callable
from enum import Enum
from functools import cached_property

import numpy as np
import xarray as xr

from msvd.errors import InputError
from msvd.features.conventions import Convention

# Below this share of λ1, λ2 is rounding error, and the points span no plane.
_FLAT = 1e-12


class Need(Enum):
    """What a feature asks of a result. The value completes the sentence "X needs ..."."""

    NOTHING = "nothing"
    TWO_VALUES = "at least two eigenvalues"
    THREE_VALUES = "at least three eigenvalues"
    ALL_VALUES = "every eigenvalue: compute the result without n_components"
    TOTAL = "every eigenvalue or total_variance"
    TWO_SHARES = "two eigenvalues, and all the others or total_variance"
    SPACE = "all three eigenvalues of a 3-D cloud"
    LOW_DIMENSION = "a cloud of at most three dimensions"
    NORMALS = "the normals of a 3-D cloud: compute the result with --normals (normals=True)"
    PLANES = "the planes of a 3-D cloud: compute the result with --normals (normals=True)"
    VECTORS = "the eigenvectors of a 3-D cloud: compute the result with --vectors (vectors=True)"


class BallSpectra:
    """A result under one convention. Each quantity is worked out once, when first used."""

    def __init__(self, ds: xr.Dataset, convention: Convention) -> None:
        for name in ("eigenvalues", "n_neighbors", "position"):
            if name not in ds.variables:
                raise InputError(
                    f"Features need a result's {name}, and this data has none. "
                    "Start from the whole result, or name it when selecting variables."
                )
        if not {"axis", "component"} <= ds.sizes.keys():
            raise InputError("Features need every axis and component: do not select one first.")
        self._variables = ds.variables
        self.convention = convention
        self.n_axes = ds.sizes["axis"]
        self.n_values = ds.sizes["component"]

    def meets(self, need: Need) -> bool:
        """Whether the result holds what a feature needs."""
        complete = self.n_values == self.n_axes
        total = complete or "total_variance" in self._variables
        space = complete and self.n_axes == 3
        vectors = space and "eigenvectors" in self._variables
        normals = self.n_axes == 3 and "normal" in self._variables
        return {
            Need.NOTHING: True,
            Need.TWO_VALUES: self.n_values >= 2,
            Need.THREE_VALUES: self.n_values >= 3,
            Need.ALL_VALUES: complete,
            Need.TOTAL: total,
            Need.TWO_SHARES: total and self.n_values >= 2,
            Need.SPACE: space,
            Need.LOW_DIMENSION: self.n_axes <= 3,
            Need.NORMALS: normals or vectors,
            Need.PLANES: self._roughness_name in self._variables,
            Need.VECTORS: vectors,
        }[need]

    @cached_property
    def count(self) -> xr.Variable:
        """The number of points in the ball, in the precision of the eigenvalues."""
        return self._variables["n_neighbors"].astype(self._variables["eigenvalues"].dtype)

    @cached_property
    def radius(self) -> xr.Variable:
        """The ball's radius; NaN where it is empty or has no extent."""
        radius = self._variables["radius" if "radius" in self._variables else "scale"]
        radius = radius.to_base_variable().astype(float)
        return radius.where(radius > 0).where(self.count > 0)

    @cached_property
    def _factor(self) -> xr.Variable:
        """What the convention multiplies stored variances by; NaN where a ball has no shape."""
        has_shape = (self.count >= self.convention.fewest_points) & (self._stored(0) > 0)
        count = self.count.where(has_shape)
        return count / (count - 1 if self.convention.sample_covariance else count)

    def _stored(self, component: int) -> xr.Variable:
        return self._variables["eigenvalues"].isel(component=component)

    @cached_property
    def variances(self) -> list[xr.Variable]:
        """λ1, λ2 and λ3, as far as the result has them."""
        return [self._stored(i) * self._factor for i in range(min(self.n_values, 3))]

    @cached_property
    def values(self) -> list[xr.Variable]:
        """The leading values that the convention's formulas take: λ or √λ."""
        return [self._rooted(variance) for variance in self.variances]

    @property
    def spectrum(self) -> xr.Variable:
        """All of the values, along `component`."""
        return self._rooted(self._variables["eigenvalues"] * self._factor)

    def _rooted(self, variance: xr.Variable) -> xr.Variable:
        return variance**0.5 if self.convention.square_roots else variance

    @cached_property
    def total(self) -> xr.Variable:
        """Σλ, which is never a sum of roots."""
        if "total_variance" in self._variables:
            return self._variables["total_variance"] * self._factor
        return sum_components(self._variables["eigenvalues"]) * self._factor

    @cached_property
    def shares(self) -> list[xr.Variable]:
        """The leading eigenvalues as shares of Σλ."""
        return [variance / self.total for variance in self.variances]

    @cached_property
    def _spans_plane(self) -> xr.Variable:
        enough = self.count >= max(3, self.convention.fewest_points)
        return enough & (self._stored(min(1, self.n_values - 1)) > _FLAT * self._stored(0))

    def normal(self, axis: int) -> xr.Variable:
        """One coordinate of the normal; NaN where the points lie on a line, which has many."""
        if "normal" in self._variables:
            return self._variables["normal"].isel(axis=axis).where(self._spans_plane)
        return self.vector(2, axis).where(self._spans_plane)

    @property
    def _roughness_name(self) -> str:
        return "leave_one_out_distance" if self.convention.others_plane else "plane_distance"

    @property
    def roughness(self) -> xr.Variable:
        """The centre's distance from the plane that the convention fits."""
        return abs(self._variables[self._roughness_name]).where(self._spans_plane)

    def vector(self, component: int, axis: int) -> xr.Variable:
        """One coordinate of one eigenvector."""
        return self._variables["eigenvectors"].isel(component=component, axis=axis)


def sum_components(
    values: xr.Variable, term: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> xr.Variable:
    """Σ term(value) along `component`. Over so short an axis, einsum is far quicker than sum."""
    return xr.apply_ufunc(
        lambda block: np.einsum("...i->...", term(block)),
        values,
        input_core_dims=[["component"]],
        dask="parallelized",
        output_dtypes=[values.dtype],
        dask_gufunc_kwargs={"allow_rechunk": True},
    )
