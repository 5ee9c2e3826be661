"""The demo: a generated survey goes through the main job and ends as a report."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import laspy
import numpy as np
import pyproj

from msvd.errors import InputError
from msvd_pipeline.config import make_settings
from msvd_pipeline.events import OnEvent, ignore
from msvd_pipeline.jobs import run_job

# LAS class codes.
GROUND, VEGETATION, BUILDING, WIRE, POLE = 2, 5, 6, 14, 15

_SIZE = np.array([120.0, 80.0])
_ORIGIN = np.array([500_000.0, 5_200_000.0, 400.0])
_SPACING = 0.27
_NOISE = 0.015

# x, y, length, width, height of the walls, rise of the roof, heading in radians.
_HOUSES = [
    (22, 26, 18, 11, 6, 4, 0.15),
    (48, 30, 13, 9, 5, 3.5, 1.72),
    (76, 36, 24, 15, 11, 0, 0.15),
    (103, 38, 14, 9, 5, 4, 0.15),
    (38, 56, 16, 10, 7, 4.5, 0.15),
]
_POLES = [(3, 5), (41, 9), (79, 13), (117, 17)]

Random = np.random.Generator


def run_demo(folder: str | Path, on_event: OnEvent | None = None) -> Path:
    """Write a scene into the folder, compute its spectra, and return the path of its report."""
    folder = Path(folder)
    scene, result, report = (folder / f"demo-survey.{end}" for end in ("laz", "zarr", "html"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_scene(scene)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"The demo cannot write to {folder}: {error.strerror}.") from None
    settings = make_settings(
        input=str(scene),
        output=str(result),
        report=str(report),
        radii=[0.5, 0.7, 1, 1.5, 2, 3],
        normals=True,
        estimate=True,
        overwrite=True,
    )
    run_job(settings, on_event=on_event or ignore)
    return report


def write_scene(path: str | Path) -> None:
    """Write a classified survey of a hamlet: ground, houses, trees and a power line."""
    rng = np.random.default_rng(7)
    parts = {
        GROUND: _ground(rng),
        BUILDING: np.vstack([_house(rng, *house) for house in _HOUSES]),
        VEGETATION: np.vstack(list(_trees(rng))),
        WIRE: np.vstack(list(_wires(rng))),
        POLE: np.vstack(list(_poles(rng))),
    }
    points = np.vstack(list(parts.values()))
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = np.full(3, 0.001), _ORIGIN
    header.add_crs(pyproj.CRS.from_epsg(32633))
    cloud = laspy.LasData(header)
    cloud.xyz = points + rng.normal(0, _NOISE, points.shape) + _ORIGIN
    cloud.classification = np.repeat(list(parts), [len(part) for part in parts.values()])
    cloud.return_number = cloud.number_of_returns = np.ones(len(points), np.uint8)
    cloud.write(str(path))


def _on_ground(plan: np.ndarray) -> np.ndarray:
    x, y = np.moveaxis(np.asarray(plan, float), -1, 0)
    hill = 6 * np.exp(-(((x - 88) / 30) ** 2) - ((y - 78) / 18) ** 2)
    return np.stack([x, y, 0.03 * y + 0.5 * np.sin(x / 11) * np.cos(y / 14) + hill], axis=-1)


def _turn(heading: float) -> np.ndarray:
    """The matrix that takes row vectors from a house's axes to the scene's."""
    cos, sin = np.cos(heading), np.sin(heading)
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def _clear_of_houses(points: np.ndarray, margin: float) -> np.ndarray:
    clear = np.ones(len(points), bool)
    for x, y, length, width, _, _, heading in _HOUSES:
        along, across, _ = np.abs((points - [x, y, 0]) @ _turn(heading).T).T
        clear &= (along > length / 2 + margin) | (across > width / 2 + margin)
    return points[clear]


def _ground(rng: Random) -> np.ndarray:
    return _clear_of_houses(_on_ground(_scan(rng, _SIZE) * _SIZE), 0)


def _scan(rng: Random, sides: np.ndarray) -> np.ndarray:
    """Where a scanner's pulses land on a rectangle, as shares of its sides: a jittered grid."""
    counts = np.ceil(sides / _SPACING).astype(int)
    cells = np.indices(tuple(counts)).reshape(2, -1).T
    return (cells + rng.uniform(0.15, 0.85, cells.shape)) / counts


def _patch(rng: Random, corner: list[float], *edges: list[float]) -> np.ndarray:
    """Points on the rectangle that two edges span."""
    return corner + _scan(rng, np.linalg.norm(edges, axis=1)) @ np.array(edges)


def _house(rng: Random, x: float, y: float, *shape: float) -> np.ndarray:
    length, width, height, rise, heading = shape
    faces = []
    for side in (-1, 1):
        end, eave = side * length / 2, side * width / 2
        gable = _patch(rng, [end, -width / 2, -2], [0, width, 0], [0, 0, height + rise + 2])
        faces += [
            gable[gable[:, 2] < height + rise * (1 - np.abs(gable[:, 1] / eave))],
            _patch(rng, [-length / 2, eave, -2], [length, 0, 0], [0, 0, height + 2]),
            _patch(rng, [-length / 2, eave, height], [length, 0, 0], [0, -eave, rise]),
        ]
    points = np.vstack(faces) @ _turn(heading) + _on_ground(np.array([x, y]))
    return points[points[:, 2] > _on_ground(points[:, :2])[:, 2]]


def _rod(rng: Random, start: np.ndarray, end: np.ndarray, sag: float = 0) -> np.ndarray:
    along = rng.random((int(20 * np.linalg.norm(end - start)), 1))
    return start + along * (end - start) - 4 * sag * along * (1 - along) * [0, 0, 1]


def _trees(rng: Random) -> Iterator[np.ndarray]:
    wood = rng.uniform([58, 55], [115, 76], (17, 2))
    gardens = [(7, 44), (12, 68), (21, 48), (25, 72), (60, 45), (6, 57), (46, 74)]
    for foot in _clear_of_houses(_on_ground(np.vstack([wood, gardens])), 3):
        radius = rng.uniform(2.8, 4.2)
        cube = rng.uniform(-1, 1, (int(140 * radius**3), 3))
        spread, level = np.hypot(cube[:, 0], cube[:, 1]), cube[:, 2]
        conifer = foot[0] > 75
        crown = cube[spread < (1 - level) / 2] if conifer else cube[np.hypot(spread, level) < 1]
        half_height = radius * (1.8 if conifer else 1.1)
        middle = foot + np.array([0, 0, 2.5 + half_height])
        yield middle + crown * [radius, radius, half_height]
        yield _rod(rng, foot, middle)


def _crossarm(pole: tuple[int, int], offset: float) -> np.ndarray:
    return _on_ground(np.array(pole)) + np.array([0, offset, 12])


def _poles(rng: Random) -> Iterator[np.ndarray]:
    for pole in _POLES:
        yield _rod(rng, _on_ground(np.array(pole)), _crossarm(pole, 0))
        yield _rod(rng, _crossarm(pole, -3.2), _crossarm(pole, 3.2))


def _wires(rng: Random) -> Iterator[np.ndarray]:
    for start, end in pairwise(_POLES):
        for offset in (-3.2, 0, 3.2):
            yield _rod(rng, _crossarm(start, offset), _crossarm(end, offset), sag=2)
