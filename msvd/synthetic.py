"""Seeded noisy manifolds with known answers: choose a shape, and `sample` it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from msvd.errors import InputError

if TYPE_CHECKING:
    import dask.array

# Each block of this many coordinates has a random stream of its own, so blocks can be drawn in
# any order and in any process.
_BLOCK_VALUES = 3 * 2**19


@dataclass(frozen=True)
class Manifold:
    """A shape to draw points from.

    Parameters
    ----------
    dimension
        Its intrinsic dimension.
    draw
        `draw(rng, n)` gives random parameters, of shape (n, P).
    embed
        Maps parameters (n, P) to points (n, D). It must accept complex numbers, because tangents
        are its complex-step derivatives.

    Examples
    --------
    >>> parabola = msvd.synthetic.Manifold(
    ...     1, lambda rng, n: rng.uniform(-1, 1, (n, 1)), lambda t: np.hstack([t, t**2])
    ... )
    >>> msvd.synthetic.sample(parabola, 100).points.shape
    (100, 2)
    """

    dimension: int
    draw: Callable[[np.random.Generator, int], np.ndarray]
    embed: Callable[[np.ndarray], np.ndarray] = np.asarray

    def __post_init__(self) -> None:
        _check_count("dimension", self.dimension)

    @property
    def n_axes(self) -> int:
        """The number of coordinates that the shape itself needs."""
        return self.embed(self.draw(np.random.default_rng(0), 1)).shape[1]


@dataclass(frozen=True)
class Sample:
    """Noisy points of a manifold, and the truth about them.

    Attributes
    ----------
    points
        The points, of shape (n, D).
    noise
        The standard deviation of the noise on each axis.
    manifold
        The shape that they were drawn from.
    parameters
        Where each point lies on it, of shape (n, P).
    frame
        The shape's own axes within the ambient space, of shape (D, `manifold.n_axes`).
    """

    points: np.ndarray
    noise: float
    manifold: Manifold
    parameters: np.ndarray
    frame: np.ndarray

    @property
    def dimension(self) -> int:
        """The intrinsic dimension."""
        return self.manifold.dimension

    def clean(self) -> np.ndarray:
        """Return the points before noise was added: (point, axis)."""
        return self.manifold.embed(self.parameters) @ self.frame.T

    def tangents(self) -> np.ndarray:
        """Return an orthonormal tangent basis at each clean point: (point, axis, dimension)."""
        steps = 1e-20j * np.eye(self.parameters.shape[1])
        slopes = np.stack([self.manifold.embed(self.parameters + h).imag for h in steps], axis=2)
        return self.frame @ np.linalg.svd(slopes, full_matrices=False).U[:, :, : self.dimension]


def sample(
    manifold: Manifold, n: int, *, ambient: int | None = None, noise: float = 0.0, seed: int = 0
) -> Sample:
    """Draw points from a shape, and add Gaussian noise.

    Parameters
    ----------
    manifold
        The shape, such as `sphere(2)`.
    n
        The number of points.
    ambient
        Turn the shape at random in a space of this many axes, D. By default it keeps its own.
    noise
        The standard deviation of the noise on every axis.
    seed
        The same seed gives the same points.

    Returns
    -------
    Sample
        `points` of shape (n, D), with their true dimension, clean positions and tangents.

    Examples
    --------
    >>> cloud = msvd.synthetic.sample(msvd.synthetic.sphere(2), 1000, ambient=10, noise=0.01)
    >>> cloud.points.shape, cloud.dimension, cloud.tangents().shape
    ((1000, 10), 2, (1000, 10, 2))
    """
    frame, sizes = _layout(manifold, n, ambient, noise, seed)
    blocks = [_block(manifold, frame, noise, seed, i, size) for i, size in enumerate(sizes)]
    points, parameters = (np.concatenate(part) for part in zip(*blocks, strict=True))
    return Sample(points, noise, manifold, parameters, frame)


def lazy_points(
    manifold: Manifold, n: int, *, ambient: int | None = None, noise: float = 0.0, seed: int = 0
) -> dask.array.Array:
    """Draw the points of `sample` lazily, for clouds too large for memory.

    Parameters
    ----------
    manifold, n, ambient, noise, seed
        As for `sample`.

    Returns
    -------
    dask.array.Array
        The points, of shape (n, D). `msvd.run` takes it as its input.

    Examples
    --------
    >>> msvd.synthetic.lazy_points(msvd.synthetic.torus(), 10**9).shape
    (1000000000, 3)
    """
    import dask.array

    frame, sizes = _layout(manifold, n, ambient, noise, seed)
    return dask.array.map_blocks(
        partial(_block_points, manifold, frame, noise, seed, sizes),
        chunks=(sizes, (len(frame),)),
        meta=np.empty((0, 0)),
        dtype=float,
    )


def sphere(dimension: int = 2) -> Manifold:
    """The unit sphere in `dimension + 1` axes."""
    return Manifold(dimension, lambda rng, n: rng.normal(size=(n, dimension + 1)), _to_unit_length)


def ball(dimension: int = 3) -> Manifold:
    """The solid unit ball."""
    # Dropping two coordinates of a point on a sphere leaves a uniform point in a ball.
    return Manifold(
        dimension, lambda rng, n: _to_unit_length(rng.normal(size=(n, dimension + 2)))[:, 2:]
    )


def cube(dimension: int = 3) -> Manifold:
    """The solid unit cube: a segment for 1, a square for 2."""
    return Manifold(dimension, _uniform([0] * dimension, 1))


def gaussian(dimension: int = 3, thinnest: float = 1.0) -> Manifold:
    """A normal distribution whose standard deviations fall evenly from 1 to `thinnest`."""
    return Manifold(
        dimension, lambda rng, n: rng.normal(0, np.linspace(1, thinnest, dimension), (n, dimension))
    )


def flat_torus(dimension: int = 2) -> Manifold:
    """A product of unit circles, in `2 * dimension` axes."""
    angles = _uniform([-np.pi] * dimension, np.pi)
    return Manifold(dimension, angles, lambda a: np.hstack([np.cos(a), np.sin(a)]))


def saddle(dimension: int = 2) -> Manifold:
    """The graph of ½ Σ ±xᵢ² with alternating signs, over [-1, 1] in every direction."""
    bends = np.resize([0.5, -0.5], dimension)
    return Manifold(
        dimension, _uniform([-1] * dimension, 1), lambda x: np.column_stack([x, x**2 @ bends])
    )


def ripples(dimension: int = 2) -> Manifold:
    """The cube [-1, 1]ᵐ lifted by a sine wave along each pair of consecutive axes."""
    return Manifold(
        dimension,
        _uniform([-1] * dimension, 1),
        lambda x: np.hstack([x, np.sin(x + 0.5 * np.roll(x, 1, axis=1)) / 1.5]),
    )


def helix() -> Manifold:
    """Four turns of radius 1, two units apart."""
    return _curve(8 * np.pi, lambda t: (np.cos(t), np.sin(t), t / np.pi))


def trefoil() -> Manifold:
    """The trefoil knot, about six units across."""
    return _curve(
        2 * np.pi,
        lambda t: (np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), np.sin(3 * t)),
    )


def cylinder() -> Manifold:
    """A tube of radius 1 and length 4."""
    return _surface([0, -2], [2 * np.pi, 2], lambda a, z: (np.cos(a), np.sin(a), z))


def torus() -> Manifold:
    """A tube of radius 1 around a circle of radius 3."""
    return _surface([0, 0], [2 * np.pi] * 2, lambda a, b: _around(a, 3 + np.cos(b), np.sin(b)))


def moebius() -> Manifold:
    """A Möbius band of width 2 around a circle of radius 2."""
    return _surface(
        [0, -1], [2 * np.pi, 1], lambda a, w: _around(a, 2 + w * np.cos(a / 2), w * np.sin(a / 2))
    )


def swiss_roll() -> Manifold:
    """A sheet of width 3 rolled up in one and a half turns that lie one unit apart."""
    return _surface([1, 0], [2.5, 3], lambda r, z: _around(2 * np.pi * r, r, z))


def _around(angle: np.ndarray, radius: np.ndarray, height: np.ndarray) -> tuple[np.ndarray, ...]:
    return radius * np.cos(angle), radius * np.sin(angle), height


def _curve(end: float, coordinates: Callable) -> Manifold:
    return Manifold(1, _uniform([0], end), lambda t: np.hstack(coordinates(t)))


def _surface(lower: list, upper: list, coordinates: Callable) -> Manifold:
    return Manifold(2, _uniform(lower, upper), lambda uv: np.column_stack(coordinates(*uv.T)))


def _uniform(lower: list, upper: list | float) -> Callable[[np.random.Generator, int], np.ndarray]:
    return lambda rng, n: rng.uniform(lower, upper, (n, len(lower)))


def _to_unit_length(x: np.ndarray) -> np.ndarray:
    # Not np.linalg.norm, whose absolute values would break the complex step.
    return x / np.sqrt((x * x).sum(axis=1, keepdims=True))


def _check_count(name: str, value: int, least: int = 1) -> None:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _layout(
    manifold: Manifold, n: int, ambient: int | None, noise: float, seed: int
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the shape's axes within the ambient space, and the number of rows in each block."""
    _check_count("n", n)
    if not 0 <= noise < np.inf:
        raise InputError(f"noise is a standard deviation and must be 0 or more, not {noise!r}.")
    frame = np.eye(manifold.n_axes)
    if ambient is not None:
        _check_count("ambient", ambient, least=len(frame))
        frame = np.linalg.qr(np.random.default_rng(seed).normal(size=(ambient, len(frame)))).Q
    rows = max(1, _BLOCK_VALUES // len(frame))
    return frame, tuple(min(rows, n - start) for start in range(0, n, rows))


def _block(
    manifold: Manifold, frame: np.ndarray, noise: float, seed: int, number: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
    parameters = manifold.draw(rng, size)
    clean = manifold.embed(parameters) @ frame.T
    return clean + rng.normal(0, noise, clean.shape), parameters


def _block_points(
    manifold: Manifold,
    frame: np.ndarray,
    noise: float,
    seed: int,
    sizes: tuple[int, ...],
    block_id: tuple[int, int] = (0, 0),
) -> np.ndarray:
    return _block(manifold, frame, noise, seed, block_id[0], sizes[block_id[0]])[0]
