"""What retrieval proposes for one frame, before anything is registered."""

import math

import numpy as np
from pilotage.engines.arrays import Floats
from pilotage.engines.model_folder import ModelFolder
from pilotage.maps.pack import MapPack
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.frame import Frame
from pilotage.service.localization.pose import HEADING, LOG_HEIGHT, POSE_SIZE, POSITION
from pilotage.service.localization.records import Observation
from pilotage.service.localization.retrieval import Candidate, retrieve
from pilotage.service.localization.view import View, make_view

PLACES = 5
FULL, GLOBAL = "with landmarks", "global node alone"


class Proposer:
    """One view at the given heading and height: no second guesses, and no prior."""

    def __init__(self, pack: MapPack, models: ModelFolder) -> None:
        self.pack = pack
        self.graph = models.graph()
        self._matcher, self._detector = models.matcher(), models.detector()

    def view(self, seen: Observation, camera: Camera) -> View | None:
        assert seen.image is not None and seen.height and seen.attitude
        assert seen.attitude.yaw_deg is not None
        pose = np.zeros(POSE_SIZE)
        pose[HEADING] = math.radians(seen.attitude.yaw_deg)
        pose[LOG_HEIGHT] = math.log(seen.height.metres)
        view = make_view(Frame(seen.image, camera, seen.attitude), pose, self.pack, self._matcher)
        return view if isinstance(view, View) else None

    def positions_m(self, seen: Observation, camera: Camera) -> dict[str, Floats]:
        """By kind of embedding, (5, 2) positions of the aircraft, best first. NaN fills up."""
        if (view := self.view(seen, camera)) is None:
            return {FULL: _positions_m([]), GLOBAL: _positions_m([])}
        inputs = {FULL: self._detector.detect(view.grey, view.valid), GLOBAL: None}
        return {
            kind: _positions_m(retrieve(view, landmarks, self.graph, PLACES, None))
            for kind, landmarks in inputs.items()
        }


def _positions_m(candidates: list[Candidate]) -> Floats:
    positions_m = np.full((PLACES, 2), np.nan)
    for rank, candidate in enumerate(sorted(candidates, key=lambda each: -each.score)):
        positions_m[rank] = candidate.pose[POSITION]
    return positions_m
