"""Sports fields are built to one plan, so one that matches says little about which it is."""

from dataclasses import dataclass, replace

import numpy as np

from ...engines.arrays import Floats
from ...engines.detector import CLASS_NAMES, Landmarks
from ...engines.matcher import CELL_PX, PATCH_CELLS
from .integrity import Match
from .pose import ground_points, rays_to
from .records import Attitude
from .view import View

_STOCK = [
    i for i, name in enumerate(CLASS_NAMES) if name.endswith(("field", "court", "playground"))
]
_MARGIN_PX = PATCH_CELLS * CELL_PX / 2  # a patch that far outside still holds the object's edge


@dataclass(frozen=True)
class StockObjects:
    """Those in one frame, as rays, so that they can be put on the map by any pose."""

    attitude: Attitude
    centre_rays: Floats  # (N, 3)
    rim_rays: Floats  # (N, 3), toward a point of the circle around each

    @classmethod
    def among(cls, landmarks: Landmarks, view: View) -> "StockObjects":
        boxes_px = landmarks.boxes_px[np.isin(landmarks.classes, _STOCK)]
        radii_px = boxes_px[:, 2:].max(axis=1, keepdims=True) / 2 + _MARGIN_PX
        centres, rims = (
            rays_to(view.pose, view.attitude, view.canvas.to_ground(points_px), 0.0)
            for points_px in (boxes_px[:, :2], boxes_px[:, :2] + radii_px * (1, 0))
        )
        return cls(view.attitude, centres, rims)

    def discount(self, match: Match) -> Match:
        """With only the ground around them left to prove the place."""
        if not len(self.centre_rays):
            return match
        found = match.registration
        centres_m, rims_m = (
            ground_points(found.pose, self.attitude, rays)
            for rays in (self.centre_rays, self.rim_rays)
        )
        apart_m = np.linalg.norm(found.landed_m[:, None] - centres_m, axis=2)
        outside = (apart_m > np.linalg.norm(rims_m - centres_m, axis=1)).all(axis=1)
        left = float(found.cornered_votes[outside].sum())
        cornered, beyond = min(found.cornered, left), min(found.beyond_best_spot, left)
        return replace(
            match, registration=replace(found, cornered=cornered, beyond_best_spot=beyond)
        )
