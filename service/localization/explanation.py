"""What the localizer saw in a frame, for pictures and reports."""

from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats, Image, Mask
from ...engines.detector import Landmarks
from ...engines.matcher import Matcher
from ...maps.pack import MapPack
from .acquisition import Acquirer
from .frame import Frame, Relief
from .pose import POSE_SIZE
from .records import Reason
from .registration import register
from .view import make_view

_RADIUS_CELLS = 9
_PINNED = 1e-10 * np.eye(POSE_SIZE)  # a covariance that leaves the pose where it is


@dataclass(frozen=True)
class Explanation:
    pack: MapPack
    grey: Image  # the frame, levelled and north-up
    valid: Mask
    gsd_m: float
    landmarks: Landmarks  # in the pixels of `grey`
    candidates: tuple[tuple[float, float, float], ...]  # east, north, score; the best first
    centre_m: tuple[float, float] | None  # of `grey` on the map; None without a position
    map_bgr: Image | None  # the map under `grey`
    patches_px: Floats  # (N, 2) x, y of each patch's centre
    agreeing: Mask  # (N,) whether the map bears each out; none does without a fix


def explain(
    frame: Frame,
    pose: Floats,
    pack: MapPack,
    matcher: Matcher,
    relief: Relief,
    acquirer: Acquirer,
    placed: bool,
    fixed: bool,
) -> Explanation | None:
    view = make_view(frame, pose, pack, matcher, relief)
    if isinstance(view, Reason):
        return None
    landmarks, candidates = acquirer.survey(view)
    canvas, centre_m, map_bgr = view.canvas, None, None
    agreeing = np.zeros(len(view.patches), bool)
    if placed:
        centre_m = float(canvas.centre_m[0]), float(canvas.centre_m[1])
        left, top = np.rint(canvas.centre_m * (1, -1) / canvas.gsd_m - canvas.size_px / 2)
        map_bgr, _ = view.level.imagery(int(top), int(left), canvas.size_px, canvas.size_px)
    if fixed:
        registration = register(view, pose, _PINNED, _RADIUS_CELLS, relief)
        if not isinstance(registration, Reason):
            agreeing = registration.chances > 0.5
    return Explanation(
        pack,
        view.grey,
        view.valid,
        canvas.gsd_m,
        landmarks,
        tuple((float(c.centre_m[0]), float(c.centre_m[1]), c.score) for c in candidates),
        centre_m,
        map_bgr,
        view.patch_centres_px,
        agreeing,
    )
