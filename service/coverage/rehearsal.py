"""Puts a place to the localizer's own proof, with the map standing in for the camera.

A map matches itself perfectly, so its descriptors are first faded to the share of their agreement
that outlasts a change of date. `python -m benchmarks.map_check --calibrate` measures that share.
"""

import math
from dataclasses import replace
from enum import IntEnum

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Mask
from ...engines.graph import POOL_CELLS, WINDOW_CELLS
from ...engines.matcher import CELL_PX, PATCH_CELLS
from ...engines.model_folder import ModelFolder
from ...maps.pack import MapPack
from ...maps.windows import STRIDE_CELLS
from ..localization import integrity
from ..localization.camera import Camera
from ..localization.frame import Frame
from ..localization.integrity import Match
from ..localization.pose import HEADING, LOG_HEIGHT, POSE_SIZE, POSITION
from ..localization.records import Attitude, Reason
from ..localization.registration import register
from ..localization.tracking import SMALL_SPAN_PX
from ..localization.view import View, make_view

# The share that nine patches in ten keep between two dates: this much on bold ground, and half
# of it at this contrast, in grey levels.
_MOST_KEPT, _HALF_KEPT_CONTRAST = 0.5, 7.7
# What is lost turns into noise, which costs a real frame as much proof as fading by half again.
_NOISE_ALLOWANCE = 0.5
# Those dates are both in leaf. Generated woods keep about half as much from summer to winter, and
# nothing in a picture says reliably what is woods.
_SEASON_ALLOWANCE = 0.5

_RADIUS_CELLS = 12
_HEADING_STEP_DEG = 15
_LOG_HEIGHT_STEP = 0.05
_NEIGHBOURS = 4
_TWIN_SCORE = 0.6  # of a window in the index; other ground seldom reaches it
_TIGHT_COVARIANCE = np.diag([100.0, 100.0, *[1e-6] * (POSE_SIZE - 2)])


class Grade(IntEnum):
    """Worst first. These are also the values in the GeoTIFF."""

    NO_MAP = 0
    TOO_PLAIN = 1  # or too little of it is in view
    REPEATING = 2
    TWINNED = 3  # a track gets fixes, but a lost aircraft cannot tell this from another place
    HOLDS = 4  # a track gets fixes, but a lost aircraft needs more than one view
    FINDS = 5


class Rehearsal:
    def __init__(
        self,
        pack: MapPack,
        models: ModelFolder,
        camera: Camera,
        pitch_deg: float,
        same_season: bool = False,
    ) -> None:
        models = pack.require_models(models)
        self.pack, self.pitch_deg, self.same_season = pack, pitch_deg, same_season
        self._matcher, self._graph = models.matcher(1), models.graph(1)
        blank = np.zeros((camera.height_px, camera.width_px), np.uint8)
        self._frame = Frame(blank, camera, Attitude(0.0, pitch_deg, 0.0))
        self._layouts: dict[tuple[int, int], View | Reason] = {}

    def layout(self, height_m: float, heading_deg: float) -> View | Reason:
        """How a frame taken over the map's origin would be cut into patches."""
        key = (
            math.floor(math.log(max(height_m, 1.0)) / _LOG_HEIGHT_STEP),
            round(heading_deg / _HEADING_STEP_DEG) % (360 // _HEADING_STEP_DEG),
        )
        if key not in self._layouts:
            pose = np.zeros(POSE_SIZE)
            pose[LOG_HEIGHT] = key[0] * _LOG_HEIGHT_STEP
            pose[HEADING] = math.radians(key[1] * _HEADING_STEP_DEG)
            view = make_view(
                self._frame, pose, self.pack, self._matcher, magnify_below_px=SMALL_SPAN_PX
            )
            self._layouts[key] = view
        return self._layouts[key]

    def grade(
        self, place_m: Floats, height_m: float, heading_deg: float, twins: bool = True
    ) -> Grade:
        """For an aircraft at (east, north), heading from grid north.

        Without `twins` the rest of the map is not searched for ground that looks the same.
        """
        layout = self.layout(height_m, heading_deg)
        if isinstance(layout, Reason):
            return Grade.TOO_PLAIN
        view, cells = self._view(layout, place_m)
        match = _match(view, view.pose)
        if match is None:
            return Grade.NO_MAP
        if match.strength >= integrity.TRACKING_PROOF and integrity.is_repeating(
            match.registration
        ):
            return Grade.REPEATING
        if match.fresh_proof < integrity.TRACKING_PROOF:
            return Grade.TOO_PLAIN
        rival = self._rival(view, cells) if twins else None
        if rival and rival.strength > integrity.RIVAL_SHARE * match.strength:
            return Grade.TWINNED
        return Grade.FINDS if match.global_proof >= integrity.DECISIVE_PROOF else Grade.HOLDS

    def _view(self, layout: View, place_m: Floats) -> tuple[View, Floats]:
        """The layout moved to a place, within a cell, and the map's descriptors under it."""
        size_px, cell_m = layout.canvas.size_px, layout.cell_m
        side = size_px // CELL_PX
        corner_m = layout.canvas.centre_m + side / 2 * np.array([-cell_m, cell_m])
        left, top = np.rint((corner_m + place_m) * (1, -1) / cell_m).astype(int).tolist()
        pose = layout.pose.copy()
        pose[POSITION] += np.array([left, -top]) * cell_m - corner_m

        cells = layout.reference.descriptors(top, left, side, side)
        bgr, valid = layout.reference.imagery(top * CELL_PX, left * CELL_PX, size_px, size_px)
        first = np.rint(layout.patch_centres_px / CELL_PX - PATCH_CELLS / 2).astype(int)
        span = np.arange(PATCH_CELLS)
        within = (first[:, 1, None] + span)[:, :, None], (first[:, 0, None] + span)[:, None, :]
        contrast = np.sqrt(np.mean(shapes_in(bgr, valid)[within] ** 2, axis=(1, 2)))
        allowance = _NOISE_ALLOWANCE * (1.0 if self.same_season else _SEASON_ALLOWANCE)
        fade = (allowance * kept_share(contrast)).astype(np.float32)
        return replace(layout, pose=pose, patches=cells[within] * fade[:, None, None, None]), cells

    def _rival(self, view: View, cells: Floats) -> Match | None:
        """The match at the other place that the index finds most like the middle of the view."""
        zoom = view.level.gsd_m / view.canvas.gsd_m
        if zoom != 1:  # the index knows only the level's own scale
            cells = cv2.resize(
                cells, None, fx=1 / zoom, fy=1 / zoom, interpolation=cv2.INTER_LINEAR
            )
        # One of these windows lines up with the index's own, wherever the twin lies.
        first = (len(cells) - WINDOW_CELLS - STRIDE_CELLS) // 2 // POOL_CELLS * POOL_CELLS
        corners = np.mgrid[:STRIDE_CELLS:POOL_CELLS, :STRIDE_CELLS:POOL_CELLS].reshape(2, -1).T
        middle = np.ascontiguousarray(cells[first:, first:][: 3 * STRIDE_CELLS, : 3 * STRIDE_CELLS])
        scores, found_m = view.level.index.search(
            self._graph.embed_global(middle, corners), _NEIGHBOURS
        )
        cell_m = view.level.gsd_m * CELL_PX
        from_centre = (first + corners[:, ::-1] + (WINDOW_CELLS - len(cells)) / 2) * (1, -1)
        windows_m = view.pose[POSITION] + view.canvas.centre_m + from_centre * cell_m
        shifts_m = found_m - windows_m[:, None]
        elsewhere = np.linalg.norm(shifts_m, axis=2) > 2 * _RADIUS_CELLS * cell_m
        others = np.where(elsewhere, scores, -np.inf)
        if others.max() < _TWIN_SCORE * scores.max():
            return None
        pose = view.pose.copy()
        pose[POSITION] += shifts_m.reshape(-1, 2)[others.argmax()]
        return _match(view, pose)


def shapes_in(bgr: Image, valid: Mask) -> Floats:
    """Each cell's grey less that of the cells around it: what is left without grain and shading."""
    grey, covered = (
        cv2.resize(plane, None, fx=1 / CELL_PX, fy=1 / CELL_PX, interpolation=cv2.INTER_AREA)
        for plane in (cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), valid * np.uint8(255))
    )
    whole = (covered == 255).astype(np.float32)
    around, weight = (cv2.GaussianBlur(plane, (13, 13), 2) for plane in (grey * whole, whole))
    return np.asarray((grey - around / np.maximum(weight, 1e-3)) * whole)


def kept_share(contrast: Floats) -> Floats:
    """Faint texture is crops, ripples and noise, which are not there on another day."""
    return np.asarray(_MOST_KEPT * contrast**2 / (contrast**2 + _HALF_KEPT_CONTRAST**2))


def _match(view: View, pose: Floats) -> Match | None:
    registration = register(view, pose, _TIGHT_COVARIANCE, _RADIUS_CELLS)
    return None if isinstance(registration, Reason) else Match(registration, credit=1.0)
