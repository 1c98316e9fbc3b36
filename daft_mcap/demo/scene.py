"""Draws the simulated arm as its two cameras see it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from daft_mcap.demo.arm import CUBE, Pose, skeleton

Colour = tuple[int, int, int]

_WHITE, _GRAPHITE, _ORANGE, _STEEL = (240, 242, 246), (62, 66, 78), (255, 128, 40), (150, 158, 172)
_LIGHT = np.array([0.35, -0.3, 0.89])
_UP = np.array([0.0, 0.0, 1.0])
_FINE = 2
"""Solids are drawn this many times too large and then reduced, which smooths their edges."""

_TABLE_PIXELS, _TABLE_METRES = 1500, 1.7
_TABLE_CORNER = np.array([-0.5, -0.85])
_CORNERS = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]) / 2
_FACES = np.array([(0, 1, 3, 2), (4, 5, 7, 6), (0, 1, 5, 4), (2, 3, 7, 6), (0, 2, 6, 4), (1, 3, 7, 5)])


class _Viewpoint:
    def __init__(self, eye: np.ndarray, ahead: np.ndarray, up: np.ndarray, zoom: float, size: tuple[int, int]) -> None:
        self.eye, self.size = eye, (size[1], size[0])
        ahead = ahead / np.linalg.norm(ahead)
        right = np.cross(ahead, up)
        right /= np.linalg.norm(right)
        self.focal = zoom * min(size)
        lens = np.array([[self.focal, 0, size[1] / 2], [0, self.focal, size[0] / 2], [0, 0, 1]])
        self._matrix = lens @ np.array([right, np.cross(ahead, right), ahead])

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixels and depths."""
        seen = (points - self.eye) @ self._matrix.T
        return seen[..., :2] / seen[..., 2:], seen[..., 2]

    def view(self, table: Image.Image, fill: Colour) -> Image.Image:
        step = _TABLE_METRES / _TABLE_PIXELS
        to_world = np.array([[step, 0, 0], [0, step, 0], [*(_TABLE_CORNER - self.eye[:2]), -self.eye[2]]]).T
        back = np.linalg.inv(self._matrix @ to_world)
        weights = (back / back[2, 2]).ravel()[:8].tolist()
        return table.transform(
            self.size, Image.Transform.PERSPECTIVE, weights, Image.Resampling.BILINEAR, fillcolor=fill
        )


class _Canvas:
    """Collects solids, then paints their shadows and themselves, the farthest first."""

    def __init__(self, camera: _Viewpoint) -> None:
        self._camera = camera
        self._solids: list[tuple[float, Callable[[ImageDraw.ImageDraw], None]]] = []
        self._shadow = Image.new("L", (camera.size[0] // 4 + 1, camera.size[1] // 4 + 1))
        self._shade = ImageDraw.Draw(self._shadow)

    def rod(self, start: np.ndarray, end: np.ndarray, radius: float, colour: Colour, nearer: float = 0) -> None:
        ends = np.array([start, end])
        pixels, depths = self._camera.project(ends)
        radii = radius * self._camera.focal / depths
        self._solids.append((depths.mean() - nearer, partial(_paint_rod, pixels * _FINE, radii * _FINE, colour)))
        pixels, depths = self._camera.project(_on_table(ends))
        _capsule(self._shade, (pixels / 4).tolist(), (radius * self._camera.focal / depths / 4).tolist(), 80)

    def box(self, centre: np.ndarray, turn: float, sides: tuple[float, float, float], colour: Colour) -> None:
        axes = _axes(turn)
        corners = centre + (_CORNERS * sides) @ axes
        pixels, depths = self._camera.project(corners)
        normals = np.repeat(axes, 2, axis=0) * np.tile([-1, 1], 3)[:, None]
        facing = ((self._camera.eye - corners[_FACES[:, 0]]) * normals).sum(axis=1) > 0
        tones = np.outer(0.72 + 0.3 * normals @ _LIGHT, colour).astype(int)
        faces = (pixels[_FACES[facing]] * _FINE).reshape(-1, 8).tolist()
        distance = float(np.linalg.norm(centre - self._camera.eye))
        self._solids.append((min(distance, depths.mean()), partial(_paint_faces, faces, tones[facing].tolist())))
        for face in (self._camera.project(_on_table(corners))[0][_FACES] / 4).reshape(-1, 8).tolist():
            self._shade.polygon(face, 80)

    def paint(self, ground: Image.Image) -> Image.Image:
        shadow = self._shadow.filter(ImageFilter.BoxBlur(1))
        shadow = shadow.resize(ground.size, Image.Resampling.BILINEAR, (0, 0, ground.width / 4, ground.height / 4))
        picture = ground.copy()
        picture.paste((8, 14, 26), mask=shadow)
        picture = picture.resize((ground.width * _FINE, ground.height * _FINE), Image.Resampling.NEAREST)
        draw = ImageDraw.Draw(picture)
        for _, paint in sorted(self._solids, key=lambda solid: -solid[0]):
            paint(draw)
        return picture.reduce(_FINE)


def _axes(turn: float) -> np.ndarray:
    return np.array([[np.cos(turn), np.sin(turn), 0], [-np.sin(turn), np.cos(turn), 0], _UP])


def _on_table(points: np.ndarray) -> np.ndarray:
    return points - points[:, 2:] * _LIGHT / _LIGHT[2]


def _capsule(
    draw: ImageDraw.ImageDraw, ends: list[list[float]], radii: list[float], fill: int | tuple[int, ...]
) -> None:
    (x0, y0), (x1, y1), (r0, r1) = *ends, radii
    draw.circle((x0, y0), r0, fill)
    if length := ((x1 - x0) ** 2 + (y1 - y0) ** 2) ** 0.5:
        draw.circle((x1, y1), r1, fill)
        across, down = (y0 - y1) / length, (x1 - x0) / length
        rim = ((x0, y0, r0), (x1, y1, r1), (x1, y1, -r1), (x0, y0, -r0))
        draw.polygon([(x + across * radius, y + down * radius) for x, y, radius in rim], fill)


def _paint_rod(pixels: np.ndarray, radii: np.ndarray, colour: Colour, draw: ImageDraw.ImageDraw) -> None:
    for width, tone in ((1, 0.62), (0.92, 0.72), (0.81, 0.81), (0.67, 0.89), (0.5, 0.95), (0.3, 1)):
        towards_light = (1 - width) * radii[:, None] * (-0.35, -0.5)
        fill = tuple(int(channel * tone) for channel in colour)
        _capsule(draw, (pixels + towards_light).tolist(), (radii * width).tolist(), fill)


def _paint_faces(faces: list[list[float]], tones: list[list[int]], draw: ImageDraw.ImageDraw) -> None:
    for face, tone in zip(faces, tones, strict=True):
        draw.polygon(face, tuple(tone))


def _table_pixel(x: float, y: float) -> tuple[float, float]:
    column, row = (np.array([x, y]) - _TABLE_CORNER) * _TABLE_PIXELS / _TABLE_METRES
    return column, row


@cache
def _bare_table() -> Image.Image:
    """Oak boards under a cutting mat."""
    grain = np.random.default_rng(0).integers(0, 256, (7, 420), np.uint8)
    wood = Image.fromarray(grain).resize((_TABLE_PIXELS, _TABLE_PIXELS), Image.Resampling.BICUBIC)
    table = Image.merge("RGB", [wood.point(lambda v, base=base: base + v // 12) for base in (205, 170, 124)])
    draw = ImageDraw.Draw(table)
    for seam in range(0, _TABLE_PIXELS, 150):
        draw.line((seam, 0, seam, _TABLE_PIXELS), (178, 143, 100), 2)
    draw.rounded_rectangle((*_table_pixel(0.13, -0.32), *_table_pixel(0.52, 0.32)), 16, (30, 74, 96))
    for x in np.linspace(0.15, 0.5, 8):
        draw.line((*_table_pixel(x, -0.3), *_table_pixel(x, 0.3)), (84, 132, 152), 2)
    for y in np.linspace(-0.3, 0.3, 13):
        draw.line((*_table_pixel(0.15, y), *_table_pixel(0.5, y)), (84, 132, 152), 2)
    return table


class Scene:
    """One episode's table. `size` is the pictures' height and width."""

    def __init__(self, plate: np.ndarray, cube_colour: Colour, size: tuple[int, int]) -> None:
        self._cube_colour, self._size = cube_colour, size
        self._table = _bare_table().copy()
        draw = ImageDraw.Draw(self._table)
        draw.circle(_table_pixel(plate[0] - 0.003, plate[1] + 0.003), 66, (20, 52, 70))
        for radius, colour in ((64, _WHITE), (58, (96, 150, 214)), (55, _WHITE), (46, (208, 213, 222)), (43, _WHITE)):
            draw.circle(_table_pixel(*plate[:2]), radius, colour)
        draw.circle(_table_pixel(0, 0), 70, _GRAPHITE)
        draw.circle(_table_pixel(0, 0), 62, _STEEL)
        x, y = map(round, _table_pixel(*plate[:2]))
        around = (x - 80, y - 80, x + 80, y + 80)
        self._table.paste(self._table.crop(around).filter(ImageFilter.GaussianBlur(0.6)), around)
        eye, target = np.array([0.92, -0.5, 0.6]), np.array([0.22, 0, 0.15])
        self._front = _Viewpoint(eye, target - eye, _UP, 1.5, size)
        large = _Viewpoint(eye, target - eye, _UP, 1.5, (size[0] * _FINE, size[1] * _FINE))
        self._ground = large.view(self._table, (206, 214, 224)).reduce(_FINE)

    def front(self, pose: Pose) -> Image.Image:
        canvas = _Canvas(self._front)
        shoulder, elbow, wrist, tip = skeleton(pose.joints)
        canvas.rod(0.035 * _UP, 0.07 * _UP, 0.052, _GRAPHITE, nearer=-0.1)
        canvas.rod(shoulder, shoulder, 0.046, _ORANGE, nearer=-0.03)
        canvas.rod(shoulder + (elbow - shoulder) * 0.16, elbow, 0.033, _WHITE)
        canvas.rod(elbow, elbow, 0.039, _ORANGE)
        canvas.rod(elbow + (wrist - elbow) * 0.14, wrist, 0.026, _WHITE, nearer=0.02)
        canvas.rod(wrist, wrist, 0.031, _ORANGE, nearer=0.05)
        canvas.rod(wrist, tip + 0.085 * _UP, 0.021, _STEEL, nearer=0.04)
        canvas.box(tip + 0.06 * _UP, pose.joints[0] + pose.joints[4], (0.036, 0.115, 0.026), _GRAPHITE)
        self._add_grasp(canvas, pose, tip)
        return canvas.paint(self._ground)

    def wrist(self, pose: Pose) -> Image.Image:
        tip, forward = skeleton(pose.joints)[3], _axes(pose.joints[0] + pose.joints[4])[0]
        camera = _Viewpoint(tip + 0.035 * forward + 0.13 * _UP, -_UP, forward, 0.62, self._size)
        canvas = _Canvas(camera)
        self._add_grasp(canvas, pose, tip)
        canvas.box(tip + 0.06 * _UP - 0.027 * forward, pose.joints[0] + pose.joints[4], (0.03, 0.115, 0.02), _GRAPHITE)
        return canvas.paint(camera.view(self._table, (206, 214, 224)))

    def _add_grasp(self, canvas: _Canvas, pose: Pose, tip: np.ndarray) -> None:
        turn = pose.joints[0] + pose.joints[4]
        canvas.box(pose.cube, pose.cube_turn, (CUBE, CUBE, CUBE), self._cube_colour)
        for side in (-1, 1):
            centre = tip + side * (pose.joints[5] / 2 + 0.005) * _axes(turn)[1] + 0.018 * _UP
            canvas.box(centre, turn, (0.022, 0.01, 0.06), _STEEL)
