"""Clouds with known normals, outliers and parts, for the tests and the benchmark of geometry."""

from pathlib import Path
from typing import NamedTuple

import numpy as np


class Scan(NamedTuple):
    points: np.ndarray
    clean: np.ndarray
    normals: np.ndarray  # outward


def read_mesh(path):
    """The triangles (·, 3, 3) of an OBJ file, scaled so that their box has a diagonal of 1."""
    rows = [line.split() for line in Path(path).read_text().splitlines()]
    vertices = np.array([row[1:4] for row in rows if row[:1] == ["v"]], float)
    faces = [[int(w.partition("/")[0]) - 1 for w in row[1:]] for row in rows if row[:1] == ["f"]]
    fans = [(face[0], *face[i : i + 2]) for face in faces for i in range(1, len(face) - 1)]
    return vertices[fans] / np.linalg.norm(vertices.max(axis=0) - vertices.min(axis=0))


def box_mesh(sides=(1, 1, 1)):
    """The triangles of a box about the origin."""
    square = np.array([[-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]])
    faces = [np.roll(square * [s, 1, s], k, axis=1) for s in (1, -1) for k in range(3)]
    return np.array([face[[0, i, i + 1]] for face in faces for i in (1, 2)]) * sides / 2


def scan_mesh(triangles, n, noise, seed=0, density=None):
    """`density` gives each triangle's relative density from its centre (·, 3)."""
    rng = np.random.default_rng(seed)
    origin, edges = triangles[:, 0], triangles[:, 1:] - triangles[:, :1]
    normals = np.cross(edges[:, 0], edges[:, 1])
    areas = np.linalg.norm(normals, axis=1)
    shares = areas * (density(triangles.mean(axis=1)) if density else 1)
    faces = np.searchsorted(np.cumsum(shares), rng.random(n) * shares.sum())
    steps = rng.random((n, 2))
    steps = np.where(steps.sum(axis=1, keepdims=True) > 1, 1 - steps, steps)
    clean = origin[faces] + np.einsum("pe,pea->pa", steps, edges[faces])
    return Scan(clean + rng.normal(0, noise, (n, 3)), clean, normals[faces] / areas[faces, None])


def scan_sphere(n, noise, radius=1.0, seed=0):
    rng = np.random.default_rng(seed)
    normals = rng.normal(size=(n, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return Scan(radius * normals + rng.normal(0, noise, (n, 3)), radius * normals, normals)


def angle_error(found, true):
    """The root mean square angle in degrees, of either sign. A missing normal is one radian off."""
    cosines = np.minimum(abs(np.einsum("pa,pa->p", found, true)), 1)
    return np.degrees(np.sqrt(np.mean(np.nan_to_num(np.arccos(cosines), nan=1) ** 2)))


def surface_distance(points, scan):
    """The root mean square distance of each point from its own true tangent plane."""
    return np.sqrt(np.mean(np.einsum("pa,pa->p", points - scan.clean, scan.normals) ** 2))


def crossing_shapes(n, noise, ambient=3, seed=0):
    """Scenes by name, each as points and the true part of each. A surface has `n` points."""
    rng = np.random.default_rng(seed)

    def plane(degrees, start=-1):
        along, across = rng.uniform([start, -1], 1, (n, 2)).T
        angle = np.radians(degrees)
        return np.column_stack([along * np.cos(angle), across, along * np.sin(angle)])

    def sphere(radius=1.0):
        return scan_sphere(n, 0, radius, rng).points

    def line(*direction):
        return rng.uniform(-1, 1, (n // 5, 1)) * direction

    box = scan_mesh(box_mesh((2, 2, 2)), 3 * n, 0, rng)
    faces, far = box.normals.round() @ [1, 2, 3], np.array([1.5, 0, 0])
    scenes = {
        "two planes": [plane(0), plane(90)],
        "two planes at 50°": [plane(0), plane(50)],
        "two spheres": [sphere(), sphere() + np.array([1, 0, 0])],
        "sphere and plane": [sphere(0.7), plane(0)],
        "line and plane": [plane(0), line(0.3, 0.2, 1)],
        "two lines": [line(1, 0, 0), line(0.3, 0.9, 0)],
        "line, sphere and solid": [line(0, 0, 2), sphere(), rng.uniform(-0.5, 0.5, (n, 3)) + far],
        "roof": [plane(0, start=0), plane(135, start=0)],
        "box": [box.points[faces == face] for face in np.unique(faces)],
    }
    turn = np.linalg.qr(rng.normal(size=(ambient, 3))).Q.T
    for name, parts in scenes.items():
        points = np.vstack(parts) @ turn
        labels = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        yield name, points + rng.normal(0, noise, points.shape), labels
