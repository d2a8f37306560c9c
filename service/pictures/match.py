"""Why a frame was placed where it was: its landmarks, the places proposed, and the map there."""

from typing import NamedTuple

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Mask
from ...engines.graph import WINDOW_PX
from ...maps.geodesy import Bounds
from ..localization.explanation import Explanation
from .drawing import INK, LANDMARK, PANEL_PX, WHITE, captioned, dot, line, outline, stretched, text
from .map_view import MapView

_EDGE = (255, 225, 120)
_AGREES, _DIFFERS = (110, 225, 50), (70, 60, 240)
_NEIGHBOURS = 3
_SQUARES = 6  # across the overlay


class Panel(NamedTuple):
    picture: Image  # (PANEL_PX, PANEL_PX, 3)
    caption: str


def draw_match(explanation: Explanation) -> Image:
    return captioned(draw_panels(explanation))


def draw_panels(explanation: Explanation) -> list[Panel]:
    """North is up in each. Without a position there is no map to lay the frame on."""
    zoom = _Zoom(explanation)
    valid = zoom.picture(explanation.valid * np.uint8(255)) > 127
    grey = zoom.picture(stretched(explanation.grey, explanation.valid))
    view = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    view[~valid] = INK
    count = len(explanation.landmarks)
    found = {0: "no landmarks", 1: "1 landmark"}.get(count, f"{count} landmarks and their graph")
    panels = [Panel(_detections(view, explanation, zoom), f"The frame: {found}")]
    if explanation.candidates:
        panels.append(_candidates(explanation))
    if explanation.map_bgr is None:
        return panels

    ground = zoom.picture(explanation.map_bgr)
    overlay = _overlay(view, valid, ground, explanation, zoom)
    for edge in cv2.findContours(valid.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        cv2.polylines(ground, [cv2.approxPolyDP(edge, 3, True)], True, WHITE, 2, cv2.LINE_AA)
    across_m = PANEL_PX / zoom.scale * explanation.gsd_m
    return [*panels, Panel(ground, f"The map there, {across_m:.0f} m across"), overlay]


class _Zoom:
    """Fills a panel with the square round the part of the view that the camera saw."""

    def __init__(self, explanation: Explanation) -> None:
        left, top, width, height = cv2.boundingRect(explanation.valid.astype(np.uint8))
        limit_px = min(explanation.valid.shape)
        self._side_px = min(max(width, height) + 8, limit_px)
        corner_px = np.array([2 * left + width, 2 * top + height]) // 2 - self._side_px // 2
        self._corner_px = np.clip(corner_px, 0, limit_px - self._side_px)
        self.scale = PANEL_PX / self._side_px

    def picture(self, image: Image) -> Image:
        (left, top), side = self._corner_px, self._side_px
        part = image[top : top + side, left : left + side]
        return cv2.resize(part, (PANEL_PX, PANEL_PX), interpolation=cv2.INTER_CUBIC)

    def points(self, points_px: Floats) -> Floats:
        """From the view's top-left corner to the centres of the panel's pixels."""
        return np.asarray((points_px - self._corner_px) * self.scale - 0.5)


def _detections(view: Image, explanation: Explanation, zoom: _Zoom) -> Image:
    picture = cv2.convertScaleAbs(view, alpha=0.85)
    centres_px, sizes_px = np.hsplit(explanation.landmarks.boxes_px, 2)
    for pair in _edges(centres_px):
        line(picture, zoom.points(centres_px[list(pair)]), _EDGE, 1)
    for centre_px, size_px in zip(centres_px, sizes_px, strict=True):
        line(picture, zoom.points(outline(centre_px, size_px)), LANDMARK, 2)
        dot(picture, zoom.points(centre_px), WHITE, 6)
    return picture


def _candidates(explanation: Explanation) -> Panel:
    frame, centre_m = explanation.pack.frame, explanation.centre_m
    places_m = np.array(explanation.candidates)[:, :2]
    shown_m = np.vstack([places_m, centre_m or places_m[0]])
    half_m = explanation.gsd_m * len(explanation.grey) / 2
    margin_m = half_m + 0.05 * np.ptp(shown_m, axis=0).max()
    bounds = Bounds(*(shown_m.min(axis=0) - margin_m), *(shown_m.max(axis=0) + margin_m))
    view = MapView.showing(frame, bounds, PANEL_PX, PANEL_PX)
    picture = cv2.convertScaleAbs(view.draw([explanation.pack]), alpha=0.8)

    caption, here = "Places proposed, best first", None
    if centre_m:
        outline_m = outline(centre_m, 2 * half_m)
        line(picture, view.pixels(*frame.to_geodetic(*outline_m.T)), WHITE, 2)
        gaps_m = np.linalg.norm(places_m - centre_m, axis=1)
        near = np.flatnonzero(gaps_m < explanation.gsd_m * WINDOW_PX / 2)
        here = near[0] if len(near) else None
        caption = (
            f"Places proposed: {'none' if here is None else f'no. {here + 1}'} is the position"
        )
    for rank, point_px in reversed(list(enumerate(view.pixels(*frame.to_geodetic(*places_m.T))))):
        dot(picture, point_px, INK, 34)
        dot(picture, point_px, _AGREES if rank == here else WHITE, 30)
        label = str(rank + 1)
        left_px, bottom_px = np.add(point_px, (-6 * len(label), 7)).astype(int).tolist()
        text(picture, label, (left_px, bottom_px), 0.65, INK)
    return Panel(picture, caption)


def _edges(centres_px: Floats) -> set[tuple[int, ...]]:
    """Each landmark to the nearest few that can share a window with it: all windows' graphs in one
    sketch. The network itself ranks neighbours by CIoU, window by window."""
    offsets_px = centres_px[:, None] - centres_px
    nearest = np.argsort(np.linalg.norm(offsets_px, axis=2))[:, 1 : _NEIGHBOURS + 1]
    return {
        tuple(sorted((one, other)))
        for one, others in enumerate(nearest.tolist())
        for other in others
        if np.abs(offsets_px[one, other]).max() < WINDOW_PX
    }


def _overlay(
    view: Image, valid: Mask, ground: Image, explanation: Explanation, zoom: _Zoom
) -> Panel:
    """As a chequerboard, where a wrong place shows as roads that break at each square's edge."""
    squares = np.arange(PANEL_PX) * _SQUARES // PANEL_PX
    chosen = valid & ((squares[:, None] + squares) % 2 == 0)
    picture, agreeing = np.where(chosen[..., None], view, ground), explanation.agreeing
    if not agreeing.any():
        return Panel(picture, "Overlaid, but not proved")
    for point_px, agrees in zip(zoom.points(explanation.patches_px), agreeing, strict=True):
        dot(picture, point_px, INK, 11 if agrees else 8)  # the size tells too, not colour alone
        dot(picture, point_px, _AGREES if agrees else _DIFFERS, 8 if agrees else 5)
    return Panel(picture, f"Overlaid: {agreeing.sum()} of {len(agreeing)} patches agree")
