"""The few axes along which a cloud is cut, and balls and boxes in those axes.

An orthogonal projection never lengthens a distance. So a ball that misses a box in the projection
holds none of that box's points, in any dimension. Boxes are arrays (2, count, axes) of corners.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msvd.interface import MOST_CUT_AXES
from msvd_pipeline.tiles import kernels

_RUN = 128


def project(points: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The points along `axes` (D, P). A cloud of few axes is cut on its own."""
    # Clipping keeps the sums finite, and lengthens no distance either.
    return points if len(axes) <= MOST_CUT_AXES else points.clip(-1e300, 1e300) @ axes


def run_bounds(points: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The boxes about consecutive runs of points."""
    boxes = np.empty((2, len(lengths), points.shape[1]))
    kernels.run_bounds(points, lengths, boxes)
    return boxes


def bounds(points: np.ndarray) -> np.ndarray:
    """The box (2, D) about some points."""
    return run_bounds(points, np.array([len(points)]))[:, 0]


def middle(points: np.ndarray) -> np.ndarray:
    """About the median of each axis. Where most points are copies of one, it is that one."""
    sample = points[:: 1 + len(points) // _RUN]
    return np.sort(sample, axis=0)[len(sample) // 2]


def run_lengths(total: int, length: int) -> np.ndarray:
    """The lengths of consecutive runs that hold `total` items; the last may be short."""
    return np.diff(np.append(np.arange(0, total, length), total))


def magnitudes(points: np.ndarray) -> np.ndarray:
    """The largest absolute coordinate of each point, or infinity where one is not finite."""
    largest = np.empty(len(points))
    kernels.magnitudes(points, largest)
    return largest


def reach(centres: np.ndarray, radii: float | np.ndarray) -> np.ndarray:
    """A little more than the radii (…, n), so that no point of a ball is farther off."""
    # The last term covers the allowance for ties, and the rounding of a projection.
    rounding = 16 * np.finfo(float).eps * centres.shape[1] ** 1.5
    return np.asarray(radii * (1 + 1e-6) + rounding * magnitudes(centres))


def inside(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    found = np.empty(len(points), bool)
    kernels.inside(points, box, found)
    return found


def closest(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The number of the box nearest to each point."""
    found = np.empty(len(points), np.int64)
    kernels.closest(points, boxes, found)
    return found


@dataclass(frozen=True)
class Reach:
    """Balls in the projection, a little wider than asked, so that rounding never loses a point.

    Tests against boxes are fastest where consecutive centres lie close together.
    """

    centres: np.ndarray
    reach: np.ndarray

    @classmethod
    def about(cls, centres: np.ndarray, radius: float | np.ndarray, axes: np.ndarray) -> Reach:
        return cls(project(centres, axes), reach(centres, radius))

    def __getitem__(self, rows: np.ndarray) -> Reach:
        return Reach(self.centres[rows], self.reach[rows])

    def boxes_touched(self, boxes: np.ndarray) -> np.ndarray:
        touched = overlap(self.window, boxes)
        near = boxes.compress(touched, axis=1)
        found = np.zeros(near.shape[1], bool)
        kernels.touching(self.centres, self.reach, *self._runs, near, False, found)
        touched[touched] = found
        return touched

    def touch_any(self, boxes: np.ndarray) -> np.ndarray:
        touching = np.zeros(len(self.centres), bool)
        kernels.touching(self.centres, self.reach, *self._runs, boxes, True, touching)
        return touching

    @cached_property
    def window(self) -> np.ndarray:
        """A box (2, axes) with every ball strictly inside."""
        margin = 1.01 * self.reach.max()
        return bounds(self._runs[1].reshape(-1, self.centres.shape[1])) + np.array(
            [[-margin], [margin]]
        )

    def halves(self) -> list[np.ndarray]:
        """The rows on either side of the median of the widest axis."""
        lower, upper = bounds(self.centres)
        along = self.centres[:, np.argmax(upper / 2 - lower / 2)]
        cut = len(along) // 2
        return [np.sort(half) for half in np.split(np.argpartition(along, cut), [cut])]

    @cached_property
    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        lengths = run_lengths(len(self.centres), _RUN)
        return lengths, run_bounds(self.centres, lengths)


def beyond(window: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Boxes that cover the given ones, and all space outside the window."""
    face = np.eye(window.shape[1], dtype=bool)
    endless = np.full(face.shape, np.inf)
    lower = np.concatenate([-endless, np.where(face, window[1], -endless)])
    upper = np.concatenate([np.where(face, window[0], endless), endless])
    return np.ascontiguousarray(
        np.concatenate([[lower, upper], boxes[:, overlap(window, boxes)]], axis=1)
    )


def overlap(window: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Which boxes share a point with the window."""
    return ((boxes[0] <= window[1]) & (boxes[1] >= window[0])).all(axis=1)
