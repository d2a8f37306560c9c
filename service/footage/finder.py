"""Finds single pictures on a map, when their tilt may be unknown and their edges cut off."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ...engines.model_folder import ModelFolder
from ...maps.pack import MapPack
from ..flightlog.files import printable
from ..localization.camera import Camera
from ..localization.explanation import Explanation
from ..localization.localizer import Localizer
from ..localization.records import Attitude, Estimate, Observation, Prior, Reason
from ..localization.settings import LocalizerSettings
from .aim import GIVEN_SIGMA_DEG, UNKNOWN_SIGMA_DEG
from .photos import Photo
from .tilt import LIKELY_PITCHES_DEG, TILT_CURE, FreeFit, false_tilt_deg, fit_freely, refused

_HOPELESS = (Reason.BAD_FRAME, Reason.NO_TEXTURE, Reason.NO_ATTITUDE, Reason.NO_HEIGHT)

_log = logging.getLogger(__name__)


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
        self._for_lone_pictures = lru_cache(maxsize=6)(self.new_localizer)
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
            self._latest = tracker = self._for_series(photo.camera, photo.aim.tilt_sigma_deg)
            if (estimate := tracker.process(observation)).place:
                if not self._is_contradicted(photo, observation, estimate):
                    return estimate
                tracker.reset()
                return refused(estimate)
        return self.locate(photo, observation)

    def locate(self, photo: Photo, observation: Observation) -> Estimate:
        """`observation` is the photo's own, which the caller may have decoded ahead."""
        if photo.aim.tilt_is_known:
            self._latest = self._for_lone_pictures(photo.camera, photo.aim.tilt_sigma_deg)
            estimate = self._latest.locate(observation)
            if self._is_contradicted(photo, observation, estimate):
                return refused(estimate)
        else:
            estimate = self.fit_at_any_pitch(photo.camera, observation).estimate
        return self._allow_for_cropping(photo, estimate)

    def fit_freely(self, camera: Camera, observation: Observation, *, thorough: bool) -> FreeFit:
        self._latest = self._for_lone_pictures(camera, UNKNOWN_SIGMA_DEG)
        return fit_freely(self._latest, observation, thorough=thorough)

    def fit_at_any_pitch(self, camera: Camera, observation: Observation) -> FreeFit:
        stated, failures = observation.attitude, []
        for pitch_deg in LIKELY_PITCHES_DEG:
            guess = replace(observation, attitude=stated and replace(stated, pitch_deg=pitch_deg))
            fit = self.fit_freely(camera, guess, thorough=True)
            if fit.attitude or fit.estimate.reason in _HOPELESS:
                return fit
            failures.append(fit)
        # So that the likeliest guess is explained, and not the last.
        localizer = self._for_lone_pictures(camera, UNKNOWN_SIGMA_DEG)
        localizer.reset()
        localizer.track(observation)
        return failures[0]

    def false_tilt_deg(
        self, camera: Camera, observation: Observation, estimate: Estimate
    ) -> float | None:
        doubting = partial(self._for_lone_pictures, camera, UNKNOWN_SIGMA_DEG)
        return false_tilt_deg(observation, estimate, doubting)

    def _is_contradicted(self, photo: Photo, observation: Observation, estimate: Estimate) -> bool:
        if off_deg := self.false_tilt_deg(photo.camera, observation, estimate):
            name = printable(str(photo.path))
            _log.warning(
                "%s is tilted %.0f degrees from what is stated. %s", name, off_deg, TILT_CURE
            )
        return off_deg is not None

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
            return refused(estimate)
        return replace(
            estimate,
            place=replace(place, sigma_m=sigma_m),
            covariance_en_m2=estimate.covariance_en_m2 + (slack_m / 2) ** 2 * np.eye(2),
        )
