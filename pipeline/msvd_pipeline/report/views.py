"""Pictures of a cloud. A view decides once which point each pixel shows; colouring is a look-up."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

_MARGIN = 12
_LARGEST_DOT = 4.5
_NO_POINT = -1


@dataclass(frozen=True)
class View:
    """The visible `rows`; at each pixel one of them (or -1) and its light; a pixel's size."""

    rows: np.ndarray
    point: np.ndarray
    light: np.ndarray
    pixel: float

    @property
    def aspect(self) -> float:
        """Width over height."""
        return self.point.shape[1] / self.point.shape[0]

    def paint(self, colours: np.ndarray) -> str:
        """The picture with these colours (visible row, RGB from 0 to 1), as a data URL."""
        rgb = colours.astype(np.float32)[self.point] * self.light[..., None]
        rgb[self.point == _NO_POINT] = 1
        file = io.BytesIO()
        Image.fromarray((255 * rgb).round().astype(np.uint8)).save(
            file, "WEBP", quality=80, method=2
        )
        return data_url("image/webp", file.getvalue())


def data_url(media_type: str, content: bytes) -> str:
    """A URL that holds its own content."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def plan_view(position: np.ndarray, on_top: np.ndarray | None = None) -> View:
    """From above in up to three dimensions, and on the two principal axes beyond.

    Each pixel shows its highest point, or the one with the greatest value in `on_top`.
    """
    n_points, n_axes = position.shape
    if n_axes > 3:
        position = _principal(position, 2)
    padded = np.zeros((n_points, 3))
    # Without a height, chance decides which point is on top, so that late rows hide no others.
    padded[:, 2] = np.random.default_rng(0).random(n_points) * np.ptp(position[:, 0]) / 1000
    padded[:, : position.shape[1]] = position
    return _render(padded, 420_000, 0.35 if n_axes == 3 and on_top is None else 0, on_top)


def oblique_view(position: np.ndarray) -> View:
    """A 3-D cloud from 35° above the horizon, looking across its long side."""
    centred = position - np.median(position, axis=0)
    plan = centred[_in_frame(centred), :2]
    (xx, xy), (_, yy) = plan.T @ plan
    heading, tilt = np.arctan2(2 * xy, xx - yy) / 2 + np.radians(16), np.radians(35)
    right = np.array([np.cos(heading), np.sin(heading), 0])
    ahead, zenith = np.array([-right[1], right[0], 0]), np.array([0, 0, 1])
    up = np.sin(tilt) * ahead + np.cos(tilt) * zenith
    return _render(centred @ np.array([right, up, np.cross(right, up)]).T, 1_100_000, relief=0.55)


def _principal(position: np.ndarray, count: int) -> np.ndarray:
    centred = position - np.median(position, axis=0)
    bulk = centred[_in_frame(np.linalg.norm(centred, axis=1)[:, None])]
    # Axes from a few thousand rows serve a picture, and keep the SVD quick in any dimension.
    bulk = bulk[:: 1 + len(bulk) // 2000]
    axes = np.linalg.svd(bulk - bulk.mean(axis=0), full_matrices=False)[2]
    return centred @ axes[:count].T


def _in_frame(coordinates: np.ndarray) -> np.ndarray:
    """Leave out strays so far away that the cloud itself would shrink to a speck."""
    low, high = np.quantile(coordinates, [0.01, 0.99], axis=0, method="nearest")
    room = (high - low).max()
    return ((coordinates >= low - room) & (coordinates <= high + room)).all(axis=1)


def _render(
    screen: np.ndarray, n_pixels: int, relief: float, on_top: np.ndarray | None = None
) -> View:
    """Draw points given as (right, up, towards the viewer); the nearest one wins a pixel."""
    shown = np.flatnonzero(_in_frame(screen))
    shown = shown[np.argsort((screen[:, 2] if on_top is None else on_top)[shown])]
    right, up, near = screen[shown].T
    extent = np.array([np.ptp(up), np.ptp(right)])
    frame = np.maximum(extent, extent.max() / 8 or 1)
    pixel = float(np.sqrt(frame[0] / n_pixels) * np.sqrt(frame[1]))
    offsets = np.array([up.max() - up, right - right.min()]) + (frame - extent)[:, None] / 2
    rows, columns = (offsets / pixel).astype(int) + _MARGIN

    rank = np.full((frame / pixel).astype(int) + 2 * _MARGIN + 1, _NO_POINT, np.int32)
    np.maximum.at(rank, (rows, columns), np.arange(len(shown), dtype=np.int32))
    rank = _close_up(rank)
    hit = rank != _NO_POINT
    depth = np.where(hit, (near[rank] - near[0]) / pixel, 0)
    visible = np.bincount(rank[hit], minlength=len(shown)) > 0
    point = np.where(hit, np.cumsum(visible)[rank] - 1, _NO_POINT)
    return View(shown[visible], point, _light(depth, relief), pixel)


def _close_up(rank: np.ndarray) -> np.ndarray:
    """Grow points into dots that about touch, and fill the pinholes left between them."""
    hit = rank != _NO_POINT
    spacing = np.sqrt(ndimage.maximum_filter(hit, size=15).sum() / hit.sum())
    radius = np.clip(0.8 * spacing, 1, _LARGEST_DOT)
    reach = np.arange(-int(radius), int(radius) + 1)
    dots = ndimage.maximum_filter(rank, footprint=np.hypot(*np.meshgrid(reach, reach)) <= radius)
    # A sparse cloud stays a scatter of dots.
    return ndimage.grey_closing(dots, size=len(reach) + 2) if radius < _LARGEST_DOT else dots


def _light(depth: np.ndarray, relief: float) -> np.ndarray:
    """Eye-dome lighting: a pixel darkens by how far its neighbours stand in front of it."""
    shifts = [(2, 0), (-2, 0), (0, 2), (0, -2)]
    behind = np.mean([np.maximum(np.roll(depth, s, (0, 1)) - depth, 0) for s in shifts], axis=0)
    return (1 - relief * behind / (behind + 6)).astype(np.float32)
