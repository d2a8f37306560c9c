"""Finds single pictures on a map, when their tilt may be unknown and their edges cut off."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...engines.model_folder import ModelFolder
from ...maps.pack import MapPack
from ..localization.camera import Camera
from ..localization.explanation import Explanation
from ..localization.localizer import Localizer
from ..localization.records import (
    Attitude,
    Datum,
    Estimate,
    Height,
    Observation,
    Prior,
    Reason,
    Status,
)
from ..localization.settings import LocalizerSettings
from .aim import GIVEN_SIGMA_DEG, UNKNOWN_SIGMA_DEG
from .photos import Photo

_LIKELY_PITCHES_DEG = (0.0, 45.0, 25.0, 60.0)
_REACH_DEG = 8.0  # a search finds a picture whose pitch is out by this much
_SETTLED_DEG = 2.0
_MOST_SETTLING_STEPS = 4


class Finder:
    """Keeps a localizer for each camera that it meets. It explains the latest picture."""

    def __init__(
        self,
        pack: MapPack,
        models: ModelFolder,
        settings: LocalizerSettings | None = None,
        prior: Prior | None = None,
        threads: int = 1,
    ) -> None:
        pack.require_models(models)
        self.pack = pack
        self._models, self._prior, self._threads = models, prior, threads
        self._settings = settings or LocalizerSettings()
        self._for_lone_pictures = lru_cache(maxsize=4)(self.new_localizer)
        self._for_series = lru_cache(maxsize=4)(self.new_localizer)
        self._latest: Localizer | None = None

    def new_localizer(
        self, camera: Camera, mount_sigma_deg: float = 0.0, attitude_sigma_deg: float = 0.0
    ) -> Localizer:
        """With at least that much doubt about the steady and the changing part of the tilt."""
        settings = self._settings
        doubts = {
            "mount_sigma_deg": max(mount_sigma_deg, settings.mount_sigma_deg),
            "attitude_sigma_deg": max(attitude_sigma_deg, settings.attitude_sigma_deg),
        }
        settings = settings.model_copy(update=doubts)
        return Localizer(self.pack, camera, self._models, settings, self._prior, self._threads)

    def explain_later(self) -> Callable[[], Explanation | None]:
        return self._latest.explain_later() if self._latest else lambda: None

    def forget(self) -> None:
        self._latest = None

    def follow(self, photo: Photo, observation: Observation) -> Estimate:
        """Tracks from this camera's last photo where that is safe, and else takes it alone."""
        if photo.aim.tilt_sigma_deg <= GIVEN_SIGMA_DEG and not photo.uncropped:
            self._latest = self._for_series(photo.camera, photo.aim.tilt_sigma_deg)
            if (estimate := self._latest.process(observation)).place:
                return estimate
        return self.locate(photo, observation)

    def locate(self, photo: Photo, observation: Observation) -> Estimate:
        """`observation` is the photo's own, which the caller may have decoded ahead."""
        if photo.aim.tilt_is_known:
            self._latest = self._for_lone_pictures(photo.camera, photo.aim.tilt_sigma_deg)
            estimate = self._latest.locate(observation)
        else:
            estimate, _ = self.locate_and_aim(photo.camera, observation)
        return self._allow_for_cropping(photo, estimate)

    def locate_and_aim(
        self, camera: Camera, observation: Observation
    ) -> tuple[Estimate, Attitude | None]:
        """For a picture of unknown tilt, which its perspective then has to tell."""
        self._latest = localizer = self._for_lone_pictures(camera, UNKNOWN_SIGMA_DEG)
        stated = observation.attitude or Attitude(0.0, 0.0, None)
        refusals = []
        others_deg = [p for p in _LIKELY_PITCHES_DEG if abs(p - stated.pitch_deg) > _REACH_DEG]
        for pitch_deg in (stated.pitch_deg, *others_deg):
            guess = replace(observation, attitude=replace(stated, pitch_deg=pitch_deg))
            estimate, attitude = _settle(localizer, guess)
            if attitude:
                return estimate, attitude
            refusals.append(estimate)
            if estimate.reason in (Reason.BAD_FRAME, Reason.NO_TEXTURE):
                break
        localizer.reset()
        localizer.track(observation)  # so that the likeliest guess is explained, not the last
        return refusals[0], None

    def _allow_for_cropping(self, photo: Photo, estimate: Estimate) -> Estimate:
        """A fix takes the picture's middle for the lens's axis, which a crop may have moved."""
        place, whole, part = estimate.place, photo.uncropped, photo.camera
        if whole is None or place is None or estimate.covariance_en_m2 is None:
            return estimate
        # A small cut looks like a picture from lower down. Without a height, it could be any size.
        seen_m = estimate.above_ground_m or 0.0
        flown_m = max(photo.height.metres, seen_m) if photo.height else math.inf
        tilt_rad = math.radians(photo.aim.attitude.tilt_from_deg(Attitude(0.0, 0.0, None)))
        slack_m = math.hypot(
            flown_m * whole.width_px / whole.fx_px - seen_m * part.width_px / part.fx_px,
            flown_m * whole.height_px / whole.fy_px - seen_m * part.height_px / part.fy_px,
        ) / (2 * math.cos(tilt_rad) ** 2)
        sigma_m = math.hypot(place.sigma_m, slack_m / 2)
        if not sigma_m <= self._settings.max_sigma_m:
            return _refused(estimate)
        return replace(
            estimate,
            place=replace(place, sigma_m=sigma_m),
            covariance_en_m2=estimate.covariance_en_m2 + (slack_m / 2) ** 2 * np.eye(2),
        )


def _settle(localizer: Localizer, observation: Observation) -> tuple[Estimate, Attitude | None]:
    """A fit leans toward the tilt that it started from, so it is repeated until it stays put."""
    for _ in range(_MOST_SETTLING_STEPS):
        estimate, guess = localizer.locate(observation), observation.attitude
        learned, above_m = estimate.calibration, estimate.above_ground_m
        if estimate.status is not Status.FIX or not (learned and guess and above_m):
            return estimate, None
        attitude = Attitude(
            guess.roll_deg + learned.mount_roll_deg,
            guess.pitch_deg + learned.mount_pitch_deg,
            estimate.heading_deg,
        )
        if attitude.tilt_from_deg(guess) < _SETTLED_DEG:
            return estimate, attitude
        observation = replace(observation, attitude=attitude, height=Height(above_m, Datum.TAKEOFF))
    return _refused(estimate), None


def _refused(estimate: Estimate) -> Estimate:
    return Estimate(estimate.time_s, Status.NONE, reason=Reason.UNCERTAIN)
