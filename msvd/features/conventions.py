"""The ways in which other tools define the features of the same names."""

from dataclasses import dataclass

from msvd.errors import InputError


@dataclass(frozen=True)
class Convention:
    """How a tool turns a ball's covariance into the values that its formulas use."""

    sample_covariance: bool = False  # divided by n − 1
    square_roots: bool = False  # formulas take √λ
    raw_entropy: bool = False  # entropy of the values themselves, not of their shares
    axis_verticality: bool = False  # verticality of the weighted axes, not of the normal
    others_plane: bool = False  # roughness is from the plane of the ball's other points
    fewest_points: int = 2  # a smaller ball has no shape


CONVENTIONS = {
    "default": Convention(),
    "cloudcompare": Convention(raw_entropy=True, others_plane=True, fewest_points=4),
    "jakteristics": Convention(sample_covariance=True, raw_entropy=True),
    "pdal": Convention(
        sample_covariance=True,
        square_roots=True,
        raw_entropy=True,
        axis_verticality=True,
        fewest_points=3,
    ),
}


def find_convention(name: str) -> Convention:
    """The convention of that name, in any case."""
    try:
        return CONVENTIONS[str(name).lower()]
    except KeyError:
        raise InputError(
            f"There is no convention {name!r}. Choose one of {', '.join(CONVENTIONS)}."
        ) from None
