"""The demo's picture: the track on the map, a frame, and error and sigma over time."""

import math

import cv2
import numpy as np

from ...engines.arrays import Floats, Image
from ...maps.imagery import Imagery
from ..pictures.drawing import FAINT, INK, PAPER, WHITE, Colour, dot, line, paste, text
from ..pictures.map_view import round_step
from .score import Score

_RULE, _ORANGE, _BLUE = (226, 222, 219), (20, 110, 245), (200, 125, 40)
_WIDTH_PX, _HEIGHT_PX, _MARGIN_PX = 1440, 880, 32
_TOP_PX, _MAP_PX = 108, 740
_RIGHT_PX = 2 * _MARGIN_PX + _MAP_PX
_FRAME_PX = (300, 225)


def draw_plot(score: Score, track_m: Floats, imagery: Imagery, frame: Image, caption: str) -> Image:
    """`track_m` is the true track, (N, 2) east and north in the imagery's grid."""
    page = np.full((_HEIGHT_PX, _WIDTH_PX, 3), PAPER, np.uint8)
    text(page, "Pilotage: the position that the autopilot received", (_MARGIN_PX, 52), 0.95, INK)
    text(page, caption, (_MARGIN_PX, 84), 0.55, FAINT)
    paste(page, _map(score, track_m, imagery), _MARGIN_PX, _TOP_PX)

    paste(page, cv2.resize(frame, _FRAME_PX, interpolation=cv2.INTER_AREA), _RIGHT_PX, _TOP_PX)
    text(page, "What the camera saw", (_RIGHT_PX, _TOP_PX + _FRAME_PX[1] + 24), 0.5, FAINT)
    for row, (name, value) in enumerate(score.figures().items()):
        x_px, y_px = _RIGHT_PX + _FRAME_PX[0] + 24, _TOP_PX + 12 + 46 * row
        text(page, name, (x_px, y_px), 0.42, FAINT)
        text(page, value, (x_px, y_px + 20), 0.52, INK)
    _chart(page, score, _RIGHT_PX + 30, 450, _WIDTH_PX - _MARGIN_PX, _TOP_PX + _MAP_PX - 46)
    return page


def _map(score: Score, track_m: Floats, imagery: Imagery) -> Image:
    low_m, high_m = track_m.min(axis=0), track_m.max(axis=0)
    side_m = float((high_m - low_m).max()) + 160.0
    corner_m = (low_m + high_m) / 2 + (-side_m / 2, side_m / 2)
    gsd_m = side_m / _MAP_PX
    picture, _ = imagery.read(corner_m[0], corner_m[1], _MAP_PX, _MAP_PX, gsd_m)

    def pixels(points_m: Floats) -> Floats:
        return np.asarray((points_m - corner_m) / (gsd_m, -gsd_m) - 0.5)

    line(picture, pixels(track_m), INK, 9)
    line(picture, pixels(track_m), WHITE, 7)
    for point_px in pixels(score.received_m):
        dot(picture, point_px, _ORANGE, 3)
    start_x, start_y = pixels(track_m)[0].astype(int).tolist()
    cv2.circle(picture, (start_x, start_y), 8, WHITE, cv2.FILLED, cv2.LINE_AA)
    cv2.circle(picture, (start_x, start_y), 8, INK, 1, cv2.LINE_AA)

    legend = picture[_MAP_PX - 44 :]
    legend[:] = 0.25 * legend + 0.75 * np.array(INK)
    _key(legend, 18, 22, "true track", WHITE, WHITE)
    _key(legend, 170, 22, "received", _ORANGE, WHITE)
    bar_x = _MAP_PX - 18 - round(50 / gsd_m)
    line(legend, [(bar_x, 16), (bar_x, 24), (_MAP_PX - 18, 24), (_MAP_PX - 18, 16)], WHITE, 1)
    text(legend, "50 m", (bar_x - 52, 27), 0.5, WHITE)
    return picture


def _chart(page: Image, score: Score, left: int, top: int, right: int, bottom: int) -> None:
    highest_m = 1.1 * max(score.errors_m.max(), score.sigmas_m.max())
    step_m = round_step(highest_m / 6)
    steps = math.ceil(highest_m / step_m)
    for step in range(steps + 1):
        y_px = round(bottom - (bottom - top) * step / steps)
        cv2.line(page, (left, y_px), (right, y_px), _RULE if step else FAINT)
        text(page, f"{step * step_m:g}", (left - 30, y_px + 5), 0.45, FAINT)
    px_per_s = (right - left) / max(score.duration_s, score.arrivals_s[-1])
    for time_s in range(0, math.ceil(score.duration_s - 1), 5):
        text(page, str(time_s), (round(left + time_s * px_per_s) - 5, bottom + 20), 0.45, FAINT)
    text(
        page, "seconds since the first frame", ((left + right) // 2 - 110, bottom + 44), 0.5, FAINT
    )
    text(page, "metres", (left - 30, top - 19), 0.5, FAINT)

    gaps = np.flatnonzero(np.diff(score.arrivals_s) > 0.3) + 1
    for values_m, colour in ((score.sigmas_m, _BLUE), (score.errors_m, _ORANGE)):
        y_px = bottom - (bottom - top) * values_m / (steps * step_m)
        for run in np.split(np.column_stack([left + score.arrivals_s * px_per_s, y_px]), gaps):
            line(page, run, colour, 2)
    _key(page, right - 270, top - 24, "error", _ORANGE, INK)
    _key(page, right - 150, top - 24, "stated sigma", _BLUE, INK)


def _key(image: Image, x_px: int, y_px: int, label: str, colour: Colour, ink: Colour) -> None:
    line(image, [(x_px, y_px), (x_px + 24, y_px)], colour, 3)
    text(image, label, (x_px + 34, y_px + 5), 0.5, ink)
