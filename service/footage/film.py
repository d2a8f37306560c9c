"""A video, with what the sensors said at each of its moments."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ...engines.arrays import Image
from ..flightlog.files import printable
from ..flightlog.replay import GNSS_SIGMA_M, Frame
from ..localization.camera import Camera, angles_deg, ned_from_camera
from ..localization.records import Attitude, Datum, Observation, Place
from .aim import GUESSED_HEIGHT
from .track import Channel, Track, slow_channel
from .video import Video

_LONGEST_S = 24 * 3600.0


@dataclass(frozen=True)
class Film:
    video: Video
    camera: Camera  # of the frames as they are decoded
    track: Track
    carrier: Channel | None  # roll, pitch and yaw of what holds the camera; None is level
    has_heading: bool
    mount_deg: tuple[float, float, float]  # the camera's roll, pitch and yaw on that
    mount_sigma_deg: float | None  # None if nothing states the pitch
    attitude_sigma_deg: float = 0.0
    offset_s: float = 0.0  # the channels' time at the first frame
    zoom: Channel | None = None  # the focal length over the camera's
    facts: dict[str, str] = field(default_factory=dict)  # for the user, of what was found

    def frames(self, period_s: float, gnss_until_s: float | None = None) -> Iterator[Frame]:
        name = printable(self.video.path.name)
        for time_s, image in self.video.frames(
            period_s, (self.camera.width_px, self.camera.height_px)
        ):
            observation = self._observation(time_s, image)
            reference = self.track.position(time_s + self.offset_s)
            if reference and time_s < (gnss_until_s or 0.0):
                observation = replace(observation, gnss=Place(*reference, GNSS_SIGMA_M))
            yield Frame(observation, reference, f"{name}#t={time_s:.3f}")

    def at_height(self, height_m: float | None) -> "Film":
        """With its middle height moved to the given one, or to a guess if it has no zero."""
        heights = {datum: channel for datum, channel in self.track.heights.items() if len(channel)}
        if height_m is None and set(heights) - {Datum.SEA_LEVEL}:
            return self
        facts = self.facts
        if height_m is None:
            height_m, facts = (
                GUESSED_HEIGHT.metres,
                facts | {"Height": "not recorded; searched for"},
            )
        times_s = self.offset_s + np.arange(min(self.video.duration_s or math.inf, _LONGEST_S) + 2)
        logged = heights.get(Datum.TAKEOFF) or heights.get(Datum.SEA_LEVEL) or Channel()
        metres = logged.over(times_s)[:, 0]
        if np.isnan(metres).all():
            metres[:] = 0.0
        metres += height_m - np.nanmedian(metres)
        moved = slow_channel(list(zip(times_s.tolist(), metres.tolist(), strict=True)))
        return replace(self, track=replace(self.track, heights={Datum.TAKEOFF: moved}), facts=facts)

    def _observation(self, time_s: float, image: Image | None) -> Observation:
        logged_s = time_s + self.offset_s
        zoom = self.zoom.at(logged_s) if self.zoom else None
        if zoom and not math.isclose(zoom[0], 1.0, abs_tol=0.03):
            image = None
        carrier_deg = [0.0, 0.0, 0.0] if self.carrier is None else self.carrier.at(logged_s)
        attitude = None
        if carrier_deg:
            carrier, mount = (
                ned_from_camera(*map(math.radians, angles))
                for angles in (carrier_deg, self.mount_deg)
            )
            roll_deg, pitch_deg, yaw_deg = angles_deg(carrier @ mount)
            attitude = Attitude(roll_deg, pitch_deg, yaw_deg if self.has_heading else None)
        return Observation(round(time_s, 4), image, attitude, self.track.height(logged_s))
